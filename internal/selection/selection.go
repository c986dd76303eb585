// Package selection says which nodes a policy or a package picks. A selector that was written for
// Machines picks no KopsNode, even if it is empty or only excludes.
package selection

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

var kopsNodeLabels = []string{bootstrapv1.NodeTypeLabel, bootstrapv1.InstanceGroupLabel, bootstrapv1.MachinePoolLabel}

// OfPolicy returns, along with an error, a selector of all that the policy may mean.
func OfPolicy(spec *bootstrapv1.KopsMaintenancePolicySpec) (labels.Selector, error) {
	selector, err := metav1.LabelSelectorAsSelector(&spec.Selector)
	if err != nil {
		selector = labels.Everything()
	}
	if !PolicyPicksKopsNodes(spec) {
		selector = withType(selector, selection.DoesNotExist)
	}
	return selector, err
}

// PolicyPicksKopsNodes reports whether the policy can pick any.
func PolicyPicksKopsNodes(spec *bootstrapv1.KopsMaintenancePolicySpec) bool {
	return spec.IncludeKopsNodes || requiresKopsNodeLabel(&spec.Selector)
}

// OfPackage leaves out the control plane, which takes no packages, unless the selector asks for KopsNodes by itself.
func OfPackage(spec *bootstrapv1.KopsPackageSpec) (labels.Selector, error) {
	switch selector, err := metav1.LabelSelectorAsSelector(&spec.Selector); {
	case err != nil:
		return nil, err
	case requiresKopsNodeLabel(&spec.Selector):
		return selector, nil
	case spec.IncludeKopsNodes:
		return withType(selector, selection.NotEquals, string(bootstrapv1.NodeTypeControlPlane)), nil
	default:
		return withType(selector, selection.DoesNotExist), nil
	}
}

func requiresKopsNodeLabel(selector *metav1.LabelSelector) bool {
	return slices.ContainsFunc(kopsNodeLabels, func(key string) bool {
		_, required := selector.MatchLabels[key]
		return required || slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
			return r.Key == key && (r.Operator == metav1.LabelSelectorOpIn || r.Operator == metav1.LabelSelectorOpExists)
		})
	})
}

func withType(selector labels.Selector, operator selection.Operator, values ...string) labels.Selector {
	requirement, _ := labels.NewRequirement(bootstrapv1.NodeTypeLabel, operator, values) // The key and the values are constants.
	return selector.Add(*requirement)
}
