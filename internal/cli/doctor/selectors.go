package doctor

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/selection"
)

// checkSelectors finds KopsNodes that the policies and packages pass over, since those were written for Machines.
func (d *doctor) checkSelectors(ctx context.Context) finding {
	nodes := only(d.Workers, func(w snapshot.Worker) bool { return isKopsNode(w) && !isUnsupported(w) })
	if len(nodes) == 0 {
		return finding{}
	}
	f, problems := finding{verdict: warning}, []string{}
	if unpicked := only(nodes, func(w snapshot.Worker) bool { return len(d.PoliciesOf(w)) == 0 }); len(unpicked) > 0 && len(d.Policies) > 0 {
		problems = append(problems, "no KopsMaintenancePolicy picks "+countAndName(snapshot.Keys(unpicked))+", so no window or gate applies there")
		f = f.fix("set spec.includeKopsNodes in a policy, or write one whose selector requires the label %s", bootstrapv1.NodeTypeLabel)
	}
	packages := &bootstrapv1.KopsPackageList{}
	if err := d.client.List(ctx, packages, client.InNamespace(d.Cluster.Namespace)); err != nil {
		problems = append(problems, "the KopsPackages cannot be read: "+err.Error())
	}
	if narrow := slices.Concat(d.narrowPolicies(nodes), d.narrowPackages(packages.Items, nodes)); len(narrow) > 0 {
		problems = append(problems, "a selector matches the labels of KopsNodes, and picks none without includeKopsNodes ("+record.Summarize(narrow)+")")
		f = f.fix("if those are meant for these nodes too, set their spec.includeKopsNodes")
	}
	f.text = strings.Join(problems, "; ")
	if f.text == "" {
		return finding{}
	}
	return f
}

func (d *doctor) narrowPolicies(nodes []snapshot.Worker) (names []string) {
	for _, p := range d.Policies {
		wider := p.Spec
		wider.IncludeKopsNodes = true
		if selector, err := selection.OfPolicy(&wider); err == nil && !selection.PolicyPicksKopsNodes(&p.Spec) && matchesAny(selector, nodes) {
			names = append(names, "KopsMaintenancePolicy "+p.Name)
		}
	}
	return names
}

func (d *doctor) narrowPackages(packages []bootstrapv1.KopsPackage, nodes []snapshot.Worker) (names []string) {
	picks := func(spec bootstrapv1.KopsPackageSpec) bool {
		selector, err := selection.OfPackage(&spec)
		return err == nil && matchesAny(selector, nodes)
	}
	for _, p := range packages {
		wider := p.Spec
		wider.IncludeKopsNodes = true
		if p.Spec.ClusterName == d.Cluster.Name && !picks(p.Spec) && picks(wider) {
			names = append(names, "KopsPackage "+p.Name)
		}
	}
	return names
}

func matchesAny(selector labels.Selector, nodes []snapshot.Worker) bool {
	return slices.ContainsFunc(nodes, func(w snapshot.Worker) bool { return selector.Matches(w.Labels()) })
}
