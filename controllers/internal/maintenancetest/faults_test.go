package maintenancetest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/scheduler"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/test/scripted"
)

func TestKillAfterEveryWrite(t *testing.T) {
	for survived, writes := false, 1; !survived && !t.Failed(); writes++ {
		survived = true
		t.Run(fmt.Sprint(writes), func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			w.pod("web", "")
			protected := w.OnApply
			w.OnApply = func(n *corev1.Node) {
				protected(n)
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
	f.annotate(f.deployment(3), node.RebootAnnotation, "one")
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
	deposed := f.scheduler
	// The other leader takes the slot after this one has decided, and before it writes.
	f.beforeWrite = func(client.Object) error {
		f.beforeWrite = nil
		f.annotate(first.node(), node.RebootAnnotation, "one")
		f.restart()
		f.killAfter = 1
		f.reconcile(f.scheduler, f.cluster.Name)
		f.killAfter = -1
		return nil
	}
	f.Expect(f.reconcile(deposed, f.cluster.Name).RequeueAfter).To(Equal(scheduler.Soon))
	f.Expect(f.controlPlaneNow().Annotations).To(HaveKeyWithValue(schedule.TableAnnotation, And(ContainSubstring(first.Node), Not(ContainSubstring(second.Node)))))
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
	f.Expect(f.controlPlaneNow().Annotations).To(HaveKey(schedule.TableAnnotation))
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
	f.unannotate(w.node(), bootstrapv1.MaintenanceCopyAnnotation)
	f.annotate(w.node(), node.RebootAnnotation, "two")
	f.after(time.Second)
	f.Expect(w.Plans).To(HaveLen(4))
	f.Expect(w.Plans[2].Sequence).To(BeNumerically(">", w.Plans[1].Sequence))
}

func TestDeletionOfAMachineInMidRunFreesTheSlot(t *testing.T) {
	for name, remove := range map[string]func(*fixture, *worker){
		"at once": func(f *fixture, w *worker) { f.delete(w.machine()) },
		"while Cluster API drains it": func(f *fixture, w *worker) {
			f.patch(w.machine(), `{"metadata":{"finalizers":[%q]}}`, clusterv1.MachineFinalizer)
			f.delete(w.machine())
			f.settle()
			f.Expect(w.cordoned()).To(BeTrue())
			f.Expect(w.node().Annotations).NotTo(HaveKey(node.PlanAnnotation))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, w := rolloutHeldAt(t, node.StateApplying)
			remove(f, w)
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{1, 1}))
			f.expectCompletedWithout(w)
		})
	}
}

func rolloutHeldAt(t *testing.T, state node.State) (*fixture, *worker) {
	f := newFixture(t)
	f.annotate(f.deployment(2), node.RebootAnnotation, "one")
	f.workers[0].HoldAt = state
	f.settle()
	return f, f.workers[0]
}

func (f *fixture) expectCompletedWithout(w *worker) {
	f.t.Helper()
	f.Expect(w.bodies()).To(BeEmpty())
	f.Expect(f.rollout(bootstrapv1.MaintenanceReboot).State).To(Equal(bootstrapv1.RolloutCompleted))
	f.expectIdle()
}

func TestDeletionOfANodeHaltsOnceTheHostHasChanged(t *testing.T) {
	for name, remove := range map[string]func(*fixture, *worker){
		"for good": func(f *fixture, w *worker) { f.delete(w.node()) },
		"and it registers again": func(f *fixture, w *worker) {
			f.delete(w.node())
			f.create(scripted.NewNode(w.Node, oldVersion))
		},
	} {
		t.Run("while preparing, "+name, func(t *testing.T) {
			f, w := rolloutHeldAt(t, node.StatePreparing)
			remove(f, w)
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{0, 1}))
			f.expectCompletedWithout(w)
		})
		t.Run("while applying, "+name, func(t *testing.T) {
			f, w := rolloutHeldAt(t, node.StateApplying)
			remove(f, w)
			f.invariant = func() {
				if !metav1.HasAnnotation(w.machine().ObjectMeta, clusterv1.MachineSkipRemediationAnnotation) {
					f.Expect(f.controlPlaneNow().Annotations[schedule.TableAnnotation]).To(ContainSubstring("halted"), "a health check could have erased the failure")
				}
			}
			f.settle()
			f.invariant = nil
			f.Expect(f.applied()).To(Equal([]int{1, 0}))
			f.Expect(w.record()).To(ended(bootstrapv1.OutcomeBroken, "after the host began to change"))
			f.Expect(record.StatusOf(w.machine()).Failed()).To(BeTrue())
			f.Expect(f.rollout(bootstrapv1.MaintenanceReboot).State).To(Equal(bootstrapv1.RolloutHalted))

			f.unannotate(f.deploymentNow(), node.RebootAnnotation)
			f.settle()
			f.annotate(f.deploymentNow(), node.RebootAnnotation, "one")
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{1, 1}))
			f.expectCompletedWithout(w)
		})
	}
}

func TestAnOutageOfTheWorkloadClusterIsReported(t *testing.T) {
	f, w := rebootHeldAt(t, node.StateApplying)
	f.disconnect()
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

	f.annotate(f.controlPlane, schedule.TableAnnotation, "{")
	f.settle()
	f.Expect(f.maintaining()).To(condition(metav1.ConditionUnknown, controlplanev1.MaintenanceStalledReason, schedule.TableAnnotation))
}

func TestABodyThatIsTooLargeFailsTheRun(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.deployment(1), node.UpgradeAnnotation, "one")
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
	f.state.WatchFilter = "a"
	f.settle()
	f.Expect(f.writes).To(BeZero())
	f.patch(f.cluster, `{"metadata":{"labels":{%q:"a"}}}`, clusterv1.WatchLabel)
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1}))
}
