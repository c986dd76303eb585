package cli

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func TestWaitingFailsForACompletedRolloutThatLeftNodesOut(t *testing.T) {
	g := NewWithT(t)
	for _, message := range []string{"", "it leaves out 1 of the 3 nodes"} {
		text, err := record.EncodeRollouts(bootstrapv1.MaintenanceRollouts{
			bootstrapv1.MaintenancePatch: {ID: "a", State: bootstrapv1.RolloutCompleted, Started: metav1.Now(), Message: message},
		})
		g.Expect(err).NotTo(HaveOccurred())
		group := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{bootstrapv1.RolloutsAnnotation: text}}}
		p := rolloutProgress(group, bootstrapv1.MaintenancePatch, "a")
		g.Expect(p.ended).To(BeTrue())
		g.Expect(p.failure).To(Equal(message))
	}
}
