package doctor

import (
	"context"
	"slices"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
)

var automaticFields = []struct {
	name  string
	isSet func(bootstrapv1.MaintenanceAutomatic) bool
}{
	{"certificatesExpiryDays", func(a bootstrapv1.MaintenanceAutomatic) bool { return a.CertificatesExpiryDays > 0 }},
	{"drift", func(a bootstrapv1.MaintenanceAutomatic) bool { return a.Drift }},
	{"patch", func(a bootstrapv1.MaintenanceAutomatic) bool { return a.Patch }},
	{"rebootRequired", func(a bootstrapv1.MaintenanceAutomatic) bool { return a.RebootRequired }},
}

// checkPolicies finds automatic work that never starts, since each of a node's policies must allow it.
func (d *doctor) checkPolicies(context.Context) finding {
	for _, w := range d.Workers {
		policies := d.PoliciesOf(w)
		for _, field := range automaticFields {
			wants := slices.IndexFunc(policies, func(p snapshot.Policy) bool { return field.isSet(p.Spec.Automatic) })
			lacks := slices.IndexFunc(policies, func(p snapshot.Policy) bool { return !field.isSet(p.Spec.Automatic) })
			if wants >= 0 && lacks >= 0 {
				return found(warning, "automatic.%s of KopsMaintenancePolicy %s has no effect on %s, because %s selects it too and does not set that",
					field.name, policies[wants].Name, w.Title(), policies[lacks].Name).fix("unless you mean that, set it in both, or merge the two")
			}
		}
	}
	return finding{}
}
