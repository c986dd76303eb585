package bootstrap_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestYAMLThatExpandsTooFarFailsOnlyWhatItDescribes(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	store := cloud(t, "cluster-autoscaler-priority-expander")
	from, broken, other := source(store), spec{InstanceGroup: "nodes-low-priority"}, spec{InstanceGroup: "nodes"}
	want := render(t, from, "", other)

	for object, fails := range map[string][]spec{
		teststore.CompletedSpec:                      {broken, other},
		teststore.CAKeyset:                           {broken, other},
		"instancegroup/" + broken.InstanceGroup:      {broken},
		teststore.WorkerConfig(broken.InstanceGroup): {broken},
		controlPlaneConfig(store):                    nil,
	} {
		whole := must(store.Read(object))
		for _, padding := range []string{teststore.ManyAliases(), teststore.DeepLists()} {
			check(store.Write(object, slices.Concat(whole, []byte("\n"+padding))))
			for _, config := range fails {
				g.Expect(failure(t, from, "", config)).To(beProblem(bootstrapv1.StoreObjectTooLargeReason, object, "16 MiB through aliases"))
			}
			if len(fails) < 2 {
				g.Expect(render(t, from, "", other)).To(Equal(want), object)
			}
		}
		check(store.Write(object, whole))
	}
}
