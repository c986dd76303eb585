package selection_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/selection"
)

func picked(selector labels.Selector) (names string) {
	for _, n := range []labels.Set{
		{"name": "M", "team": "a"},
		{"name": "W", "team": "a", bootstrapv1.NodeTypeLabel: "Worker", bootstrapv1.InstanceGroupLabel: "nodes"},
		{"name": "P", bootstrapv1.NodeTypeLabel: "MachinePool", bootstrapv1.MachinePoolLabel: "spot"},
		{"name": "C", bootstrapv1.NodeTypeLabel: "ControlPlane", bootstrapv1.InstanceGroupLabel: "control-plane-a"},
	} {
		if selector.Matches(n) {
			names += n["name"]
		}
	}
	return names
}

func TestOnlyASelectorThatMeansKopsNodesPicksThem(t *testing.T) {
	for _, c := range []struct {
		selector            string
		include             bool
		byPolicy, byPackage string
	}{
		{"", false, "M", "M"},
		{"team=a", false, "M", "M"},
		{"team notin (b)", false, "M", "M"},
		{"!gpu", false, "M", "M"},
		{bootstrapv1.NodeTypeLabel + " notin (ControlPlane)", false, "M", "M"},
		{"", true, "MWPC", "MWP"},
		{"team=a", true, "MW", "MW"},
		{bootstrapv1.InstanceGroupLabel + "=nodes", false, "W", "W"},
		{bootstrapv1.MachinePoolLabel + " in (spot)", false, "P", "P"},
		{bootstrapv1.NodeTypeLabel, false, "WPC", "WPC"},
	} {
		g := NewWithT(t)
		selector, err := metav1.ParseToLabelSelector(c.selector)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(selection.OfPolicy(&bootstrapv1.KopsMaintenancePolicySpec{Selector: *selector, IncludeKopsNodes: c.include})).To(WithTransform(picked, Equal(c.byPolicy)), "%+v", c)
		g.Expect(selection.OfPackage(&bootstrapv1.KopsPackageSpec{Selector: *selector, IncludeKopsNodes: c.include})).To(WithTransform(picked, Equal(c.byPackage)), "%+v", c)
	}
}

func TestAMalformedPolicyHoldsNoKopsNodeThatItCannotMean(t *testing.T) {
	g := NewWithT(t)
	spec := &bootstrapv1.KopsMaintenancePolicySpec{Selector: metav1.LabelSelector{MatchLabels: map[string]string{"not a key": ""}}}
	selector, err := selection.OfPolicy(spec)
	g.Expect(err).To(HaveOccurred())
	g.Expect(picked(selector)).To(Equal("M"))
	spec.IncludeKopsNodes = true
	selector, _ = selection.OfPolicy(spec)
	g.Expect(picked(selector)).To(Equal("MWPC"))
}
