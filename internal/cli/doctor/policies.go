package doctor

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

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

func (d *doctor) checkPolicies(ctx context.Context) finding {
	return worstOf(d.checkPolicyClusters(ctx), d.checkAutomatic())
}

// checkPolicyClusters finds a policy that protects nothing, since it names no Cluster.
func (d *doctor) checkPolicyClusters(ctx context.Context) finding {
	for _, p := range d.OtherPolicies {
		if apierrors.IsNotFound(d.get(ctx, p.Spec.ClusterName, &clusterv1.Cluster{})) {
			return found(warning, "KopsMaintenancePolicy %s has no effect, because there is no Cluster %s", p.Name, p.Spec.ClusterName).
				fix("if it is meant for this cluster, delete it and create it again with spec.clusterName: %s", d.Cluster.Name)
		}
	}
	return finding{}
}

// checkAutomatic finds automatic work that never starts, since each of a node's policies must allow it.
func (d *doctor) checkAutomatic() finding {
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
