package maintenance

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/scripted"
)

func TestOnlyARequestWakesAClusterAtRest(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.settle()
	f.Expect(f.writes).To(Equal(1), "the condition, once")
	_, attentive := f.reconciler.attentive.Load(clusterOf(w.machine()))
	f.Expect(attentive).To(BeFalse())

	need := func(old, machine *clusterv1.Machine) urgency {
		_, need := machineChanged(old, machine)
		return need
	}
	before, after := w.machine(), w.machine()
	after.Status.Phase = "Running"
	f.Expect(need(before, after)).To(Equal(never))
	after.Status.NodeRef.Name = "another"
	f.Expect(need(before, after)).To(Equal(census))
	metav1.SetMetaDataAnnotation(&after.ObjectMeta, node.RebootAnnotation, "")
	f.Expect(need(before, after)).To(Equal(always))

	old, n := scripted.NewNode("n", oldVersion), scripted.NewNode("n", oldVersion)
	n.Status.Conditions[0].LastHeartbeatTime = metav1.Time{}
	f.Expect(nodeChanged(old, n)).To(Equal(never))
	n.Annotations[node.UpgradeAnnotation] = "one"
	f.Expect(nodeChanged(old, n)).To(Equal(always))
	f.Expect(nodeChanged(nil, n)).To(Equal(always))
}
