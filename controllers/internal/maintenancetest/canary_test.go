package maintenancetest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/teststore"
)

const defaultCanarySoak = 10 * time.Minute

// canaryPolicy has room for every node at once, so that only the canary holds any back.
func (f *fixture) canaryPolicy(automatic bootstrapv1.MaintenanceAutomatic) *bootstrapv1.KopsMaintenancePolicy {
	return f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{
		MaxUnavailable: new(intstr.FromString("100%")), Automatic: automatic, Canary: bootstrapv1.MaintenanceCanary{Nodes: 1, RequireApproval: true},
	})
}

func (f *fixture) canary() schedule.Canary {
	f.t.Helper()
	table, err := schedule.ReadTable(f.controlPlaneNow().Annotations)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(table.Canaries).To(HaveLen(1))
	return table.Canaries[0]
}

func (f *fixture) approve(id string) {
	f.t.Helper()
	f.annotate(f.deploymentNow(), node.ApproveAnnotation, id)
	f.settle()
}

// setMaxPods changes the store as kops update cluster would. The manager has yet to read it.
func (f *fixture) setMaxPods(pods int64) {
	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), pods, "KubeletConfig", "maxPods")).To(Succeed())
}

func rolloutIs(state bootstrapv1.RolloutState, reason, message string) types.GomegaMatcher {
	return And(HaveField("State", state), HaveField("Reason", reason), HaveField("Message", ContainSubstring(message)))
}

func TestOnlyWhatWasApprovedGoesPastTheCanary(t *testing.T) {
	f := newFixture(t)
	f.canaryPolicy(bootstrapv1.MaintenanceAutomatic{})
	f.setMaxPods(50)
	f.annotate(f.deployment(3), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(rolloutIs(bootstrapv1.RolloutRunning, bootstrapv1.WaitForCanaryReason, "soaks until"))
	f.Expect(f.workers[1].node().Spec.Taints).NotTo(ContainElement(HaveField("Effect", corev1.TaintEffectPreferNoSchedule)))

	f.restart()
	f.after(defaultCanarySoak)
	f.approve("another")
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(rolloutIs(bootstrapv1.RolloutRunning, bootstrapv1.WaitForApprovalReason, "capkops approve md/"+deploymentName))
	f.expectNoWrite()

	t.Log("The store changes a moment before the approval")
	f.setMaxPods(60)
	f.approve("one")
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(rolloutIs(bootstrapv1.RolloutHalted, bootstrapv1.WaitTargetChangedReason, "ask with a new ID"))
	f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceHaltedReason, "no canary has tried"))

	f.Expect(f.deploymentNow().Annotations).NotTo(HaveKey(node.ApproveAnnotation), "it would approve a reboot with that ID")

	t.Log("The approval does not cover the new target if the same ID is set again")
	f.unannotate(f.deploymentNow(), node.UpgradeAnnotation)
	f.settle()
	f.annotate(f.deploymentNow(), node.UpgradeAnnotation, "one")
	f.restart()
	f.approve("one")
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade).Reason).To(Equal(bootstrapv1.WaitTargetChangedReason))
	f.Expect(f.applied()).To(Equal([]int{1, 0, 0}))

	f.setMaxPods(50)
	f.readStore()
	f.settle()
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade).State).To(Equal(bootstrapv1.RolloutCompleted))
	for _, w := range f.workers {
		f.Expect(w.machine().Annotations).To(HaveKeyWithValue(node.ConfigurationAnnotation, f.workers[0].targetDigest(newVersion)))
	}
	f.expectIdle()
}

func TestANodeThatHasDoneTheIDIsTheCanaryAndIsNotRepeated(t *testing.T) {
	f := newFixture(t)
	f.canaryPolicy(bootstrapv1.MaintenanceAutomatic{})
	deployment := f.deployment(2)
	picked := f.workers[1]
	proxy := picked.staticPod("kube-proxy")
	f.annotate(picked.machine(), node.UpgradeAnnotation, "one")
	f.settle()
	f.annotate(deployment, node.UpgradeAnnotation, "one")
	f.approve("one")
	f.Expect(f.applied()).To(Equal([]int{0, 1}))
	f.Expect(picked.record().Results).To(ContainElement(And(
		HaveField("Request.Source", bootstrapv1.SourceMachineDeployment), HaveField("Outcome", bootstrapv1.OutcomeSucceeded), HaveField("Action", bootstrapv1.ActionNone))))

	f.setCrashing(proxy)
	f.after(schedule.SoakInterval)
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(rolloutIs(bootstrapv1.RolloutHalted, bootstrapv1.WaitRolloutHaltedReason, "kube-proxy is not ready (CrashLoopBackOff)"))

	t.Log("Asking again spreads the change no further, and does not excuse what it has broken")
	f.annotate(f.deploymentNow(), node.UpgradeAnnotation, "two")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{0, 2}))
	f.approve("two")
	f.after(time.Hour)
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(rolloutIs(bootstrapv1.RolloutHalted, bootstrapv1.WaitRolloutHaltedReason, "CrashLoopBackOff"))
	f.delete(picked.machine())
	f.after(time.Hour)
	f.Expect(f.applied()).To(Equal([]int{0, 2}))
}

func TestEachTargetOfARolloutHasACanary(t *testing.T) {
	f := newFixture(t)
	f.canaryPolicy(bootstrapv1.MaintenanceAutomatic{})
	deployment := f.deployment(3)
	for _, w := range f.workers[1:] {
		w.setSpec(restartsChrony)
	}
	f.annotate(deployment, node.UpgradeAnnotation, "one")
	f.approve("one")
	for _, applied := range [][]int{{1, 1, 0}, {1, 1, 1}} {
		f.after(defaultCanarySoak)
		f.Expect(f.applied()).To(ConsistOf(applied))
	}
}

func TestACanaryThatNeedsNoSecondRunSoaksAgain(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(1)
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Disruption: bootstrapv1.UpgradeMinimal, Canary: bootstrapv1.MaintenanceCanary{Nodes: 1}})
	first, second := f.workers[0], f.worker()
	f.annotate(deployment, node.UpgradeAnnotation, "one")
	f.settle()
	n := first.node()
	scripted.Announce(n, first.installed(), f.clock.Now())
	f.Expect(workloadAPI.Client.Update(f.ctx, n)).To(Succeed())
	f.setCrashing(first.staticPod("kube-proxy"))
	for _, id := range []string{"one", "two"} {
		f.annotate(f.deploymentNow(), node.UpgradeAnnotation, id)
		f.settle()
		f.after(defaultCanarySoak)
		f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(rolloutIs(bootstrapv1.RolloutHalted, bootstrapv1.WaitRolloutHaltedReason, first.Node))
	}
	f.Expect(first.latestAction()).To(Equal(bootstrapv1.ActionNone))
	f.Expect(second.Plans).To(BeEmpty())
}

func TestARolloutRepeatsANodeThatDidItsIDWithAnotherTarget(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(1)
	w := f.workers[0]
	f.annotate(w.machine(), node.UpgradeAnnotation, "one")
	f.annotate(w.machine(), node.RebootAnnotation, "one")
	f.settle()
	f.setMaxPods(60)
	f.annotate(deployment, node.UpgradeAnnotation, "one")
	f.annotate(deployment, node.RebootAnnotation, "one")
	f.settle()
	f.Expect(w.Applied).To(HaveLen(3))
	f.Expect(w.machine().Annotations).To(HaveKeyWithValue(node.ConfigurationAnnotation, w.targetDigest(newVersion)))
	f.Expect(f.rollout(bootstrapv1.MaintenanceReboot)).To(And(HaveField("State", bootstrapv1.RolloutCompleted), HaveField("Done", int32(1))))
}

func TestAutomaticUpgradesStartAgainFromTheCanary(t *testing.T) {
	f := newFixture(t)
	f.canaryPolicy(bootstrapv1.MaintenanceAutomatic{Drift: true})
	f.deployment(2)
	for _, w := range f.workers {
		w.drift()
	}
	f.settle()
	f.after(defaultCanarySoak)
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
	first := f.canary().Request.ID
	f.Expect(f.maintaining().Message).To(HaveSuffix(node.ApproveAnnotation + "=" + first))

	f.setMaxPods(60)
	f.readStore()
	f.settle()
	f.approve(first)
	f.after(defaultCanarySoak)
	f.Expect(f.applied()).To(Equal([]int{2, 0}))
	f.approve(f.canary().Request.ID)
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
}

func TestPackagesGoThroughTheCanary(t *testing.T) {
	f := newFixture(t)
	f.canaryPolicy(bootstrapv1.MaintenanceAutomatic{})
	f.deployment(3)
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	asked := f.want("a")
	f.settle()
	f.workers[0].setReady(corev1.ConditionFalse)
	f.settle()
	f.workers[0].setReady(corev1.ConditionTrue)
	f.after(time.Hour)
	f.Expect(f.applied()).To(Equal([]int{1, 0, 0}))
	f.Expect(f.packageStatus("a").Detail).To(ContainSubstring("the canary turned unhealthy: its Node is not Ready"))

	f.annotate(asked, node.RetryAnnotation, "one")
	f.settle()
	f.after(defaultCanarySoak)
	f.Expect(f.applied()).To(Equal([]int{1, 1, 0}))
	f.approve(f.canary().Request.ID)
	f.Expect(f.applied()).To(Equal([]int{1, 1, 1}))

	t.Log("The next version needs an approval of its own")
	f.activate("1.1.0", bootstrapv1.DisruptionNone)
	f.settle()
	f.after(time.Hour)
	f.Expect(f.applied()).To(ConsistOf(2, 1, 1))
}

func TestInPlaceUpdatesGoThroughTheCanary(t *testing.T) {
	f := newFixture(t)
	policy := f.canaryPolicy(bootstrapv1.MaintenanceAutomatic{})
	f.deployment(4)
	// Cluster API hands out one Machine at a time.
	update := func(w *worker) {
		w.pinVersion(newVersion)
		f.patch(w.machine(), `{"metadata":{"annotations":{%q:"",%q:%q}}}`, clusterv1.UpdateInProgressAnnotation, bootstrapv1.InPlaceUpdateAnnotation, w.Node)
		f.settle()
	}
	update(f.workers[0])
	f.delete(f.workers[0].machine())
	update(f.workers[1])
	f.after(time.Hour)
	f.Expect(f.applied()).To(Equal([]int{1, 0, 0, 0}))
	f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceHaltedReason, "pause and unpause"))

	for _, paused := range []bool{true, false} {
		f.patch(policy, `{"spec":{"paused":%t}}`, paused)
		f.settle()
	}
	update(f.workers[2])
	f.after(defaultCanarySoak)
	f.Expect(f.applied()).To(Equal([]int{1, 1, 0, 0}))
	f.approve(f.canary().Request.ID)
	update(f.workers[3])
	f.Expect(f.applied()).To(Equal([]int{1, 1, 1, 1}))
}
