package scheduler

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/scripted"
)

func TestOnlyARequestWakesAClusterAtRest(t *testing.T) {
	g := NewWithT(t)
	need := func(old, machine *clusterv1.Machine) urgency {
		_, need := holderChanged(old, machine)
		return need
	}
	before, after := &clusterv1.Machine{}, &clusterv1.Machine{}
	after.Status.Phase = "Running"
	g.Expect(need(before, after)).To(Equal(never))
	after.Status.NodeRef.Name = "another"
	g.Expect(need(before, after)).To(Equal(ifActive))
	metav1.SetMetaDataAnnotation(&after.ObjectMeta, node.RebootAnnotation, "")
	g.Expect(need(before, after)).To(Equal(promptly))

	old, n := scripted.NewNode("n", "v1.33.4"), scripted.NewNode("n", "v1.33.4")
	n.Status.Conditions[0].LastHeartbeatTime = metav1.Time{}
	g.Expect(nodeChanged(old, n)).To(Equal(never))
	n.Annotations[node.UpgradeAnnotation] = "one"
	g.Expect(nodeChanged(old, n)).To(Equal(promptly))
	g.Expect(nodeChanged(nil, n)).To(Equal(promptly))
}

func TestAClusterAtRestHearsOnlyOfWhatIsUrgent(t *testing.T) {
	g, key := NewWithT(t), client.ObjectKey{Name: "c"}
	enqueued := func(r *Reconciler, need urgency) bool {
		queue := &delayedQueue{}
		r.onChange(func(_, _ client.Object) (client.ObjectKey, urgency) { return key, need }).Create(t.Context(), event.CreateEvent{}, queue)
		return queue.added
	}
	r := &Reconciler{}
	g.Expect(enqueued(r, ifActive)).To(BeFalse())
	g.Expect(enqueued(r, promptly)).To(BeTrue())
	r.active.Store(key, true)
	g.Expect(enqueued(r, ifActive)).To(BeTrue())
	g.Expect(enqueued(r, never)).To(BeFalse())
}

type delayedQueue struct {
	workqueue.TypedRateLimitingInterface[ctrl.Request]
	added bool
}

func (q *delayedQueue) AddAfter(ctrl.Request, time.Duration) { q.added = true }
