package maintenance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/scripted"
)

func TestKillAfterEveryWrite(t *testing.T) {
	for survived, writes := false, 1; !survived && !t.Failed(); writes++ {
		survived = true
		t.Run(fmt.Sprint(writes), func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			w.pod("web", "")
			shielded := w.OnApply
			w.OnApply = func(n *corev1.Node) {
				shielded(n)
				f.Expect(f.pods()).To(BeEmpty())
			}
			f.annotate(w.node(), node.RebootAnnotation, "one")
			f.killAfter = writes
			f.settle()
			survived = f.killAfter > 0
			f.Expect(w.Applied).To(HaveLen(1))
			f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
			w.expectInService()
			f.expectIdle()
		})
	}
}

func (f *fixture) freezeCache() {
	f.frozen = &clusterv1.MachineList{}
	f.Expect(api.Client.List(f.ctx, f.frozen, client.InNamespace(f.namespace))).To(Succeed())
}

func TestAStaleCacheExceedsNoLimitAndRepeatsNothing(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.fleet(3), node.RebootAnnotation, "one")
	f.freezeCache()
	f.neverCordonMoreThan(1)
	f.holdAll(node.StateApplying)
	f.settle()
	f.restart()
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 0, 0}))
	f.holdAll("")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 1, 1}))
}

func TestOfTwoLeadersOnlyOneGivesASlot(t *testing.T) {
	f := newFixture(t)
	first, second := f.worker(), f.worker()
	f.settle()
	f.annotate(second.node(), node.RebootAnnotation, "one")
	deposed, err := f.reconciler.newPass(f.ctx, client.ObjectKeyFromObject(f.cluster))
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(deposed.gather(f.ctx)).To(Succeed())

	f.annotate(first.node(), node.RebootAnnotation, "one")
	f.restart()
	f.killAfter = 1
	f.pass()
	f.Expect(f.controlPlaneNow().Annotations).To(HaveKeyWithValue(ledgerAnnotation, ContainSubstring(first.Node)))
	f.Expect(deposed.act(f.ctx)).To(MatchError(ContainSubstring("recording the slots")))
	f.Expect(second.phase()).To(BeEmpty())
	f.Expect(second.bodies()).To(BeEmpty())
}

func TestAMoveInMidRun(t *testing.T) {
	f, w := rebootHeldAt(t, node.StateApplying)
	f.patch(f.cluster, `{"spec":{"paused":true}}`)
	moved := w.machine()
	f.delete(moved)
	f.settle()
	f.Expect(w.bodies()).To(HaveLen(3))

	moved.ResourceVersion, moved.Status = "", clusterv1.MachineStatus{}
	f.create(moved)
	f.restart()
	f.settle()
	f.Expect(f.controlPlaneNow().Annotations).To(HaveKey(ledgerAnnotation))
	w.HoldAt = ""
	f.settle()
	f.patchStatus(moved, `{"nodeRef":{"name":%q}}`, w.Node)
	f.patch(f.cluster, `{"spec":{"paused":false}}`)
	f.settle()
	f.Expect(w.Applied).To(HaveLen(1))
	w.expectInService()
}

func TestPlanNumbersRiseAfterARestoreFromBackup(t *testing.T) {
	f, w := rebootHeldAt(t, "")
	f.unannotate(w.machine(), bootstrapv1.MaintenanceAnnotation)
	f.annotate(w.node(), node.RebootAnnotation, "two")
	f.after(time.Second)
	f.Expect(w.Plans).To(HaveLen(4))
	f.Expect(w.Plans[2].Sequence).To(BeNumerically(">", w.Plans[1].Sequence))
}

func TestDeletionInMidRunFreesTheSlot(t *testing.T) {
	for name, remove := range map[string]func(*fixture, *worker){
		"Machine": func(f *fixture, w *worker) { f.delete(w.machine()) },
		"Node":    func(f *fixture, w *worker) { f.delete(w.node()) },
		"Node, which registers again": func(f *fixture, w *worker) {
			f.delete(w.node())
			f.create(scripted.NewNode(w.Node, oldVersion))
		},
		"Machine, which Cluster API is draining": func(f *fixture, w *worker) {
			f.patch(w.machine(), `{"metadata":{"finalizers":[%q]}}`, clusterv1.MachineFinalizer)
			f.delete(w.machine())
			f.settle()
			f.Expect(w.cordoned()).To(BeTrue())
			f.Expect(w.node().Annotations).NotTo(HaveKey(node.PlanAnnotation))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.annotate(f.fleet(2), node.RebootAnnotation, "one")
			w := f.workers[0]
			w.HoldAt = node.StateApplying
			f.settle()
			remove(f, w)
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{1, 1}))
			f.Expect(w.bodies()).To(BeEmpty())
			f.Expect(f.rollout(bootstrapv1.MaintenanceReboot).State).To(Equal(bootstrapv1.RolloutCompleted))
			f.expectIdle()
		})
	}
}

func TestAnOutageOfTheWorkloadClusterIsReported(t *testing.T) {
	f, w := rebootHeldAt(t, node.StateApplying)
	f.reconciler.Clusters = clustercache.NewFakeEmptyClusterCache()
	w.HoldAt = ""
	f.after(time.Hour)
	f.Expect(f.maintaining()).To(condition(metav1.ConditionUnknown, controlplanev1.MaintenanceStalledReason, "cannot be reached"))
	f.Expect(f.controlPlaneNow().Annotations).To(HaveKey(blockMoveAnnotation))
	f.restart()
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestDamagedRecordsAreNamedAndLeftAlone(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.annotate(w.machine(), bootstrapv1.MaintenanceAnnotation, "{")
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(w.Plans).To(BeEmpty())
	f.Expect(f.maintaining().Message).To(ContainSubstring("of %s is damaged", w.Node))

	f.annotate(f.controlPlane, ledgerAnnotation, "{")
	f.settle()
	f.Expect(f.maintaining()).To(condition(metav1.ConditionUnknown, controlplanev1.MaintenanceStalledReason, ledgerAnnotation))
}

func TestABodyThatIsTooLargeFailsTheRun(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.fleet(1), node.UpgradeAnnotation, "one")
	w := f.workers[0]
	f.patch(get[bootstrapv1.KopsConfig](f, f.namespace, w.Node), `{"spec":{"files":[{"path":"/big","content":%q}]}}`, strings.Repeat("x", 900_000))
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeFailed, "Too long"))
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade).State).To(Equal(bootstrapv1.RolloutHalted))
	w.expectInService()
}

func TestAnotherShardsClusterIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.worker().node(), node.RebootAnnotation, "one")
	f.reconciler.WatchFilter = "a"
	f.settle()
	f.Expect(f.writes).To(BeZero())
	f.patch(f.cluster, `{"metadata":{"labels":{%q:"a"}}}`, clusterv1.WatchLabel)
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1}))
}
