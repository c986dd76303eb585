package generate_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestEnrollSuitsAnyCloud(t *testing.T) {
	t.Parallel()
	// On GCE the Cluster has the name that it needs for Machines.
	for caseName, want := range map[string]string{"minimal_hetzner": "minimal.example.com", "minimal_gce": "minimal-gce-example-com"} {
		g := NewWithT(t)
		store, err := teststore.Cloud(t.TempDir(), caseName)
		g.Expect(err).NotTo(HaveOccurred())
		result, err := generate.Generate(t.Context(), read(t, store), generate.Options{Enroll: true})
		g.Expect(err).NotTo(HaveOccurred())
		m := parse(g, result)
		g.Expect(m.kinds).To(ConsistOf("Cluster", "KopsManagedControlPlane"))
		g.Expect(m.cluster.Name).To(Equal(want))
		g.Expect(m.cluster.Spec.InfrastructureRef).To(And(Equal(m.cluster.Spec.ControlPlaneRef), HaveField("Name", m.controlPlane.Name)))
		g.Expect(m.controlPlane.Spec.Enroll.InstanceGroups).To(ConsistOf("*"))

		_, err = generate.Generate(t.Context(), read(t, store), generate.Options{Enroll: true, Update: true})
		g.Expect(err).To(MatchError(ContainSubstring("give the management cluster")))
	}
}
