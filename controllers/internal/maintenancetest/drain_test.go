package maintenancetest

import (
	"context"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/run"
)

func blockedDrain(t *testing.T, drain bootstrapv1.MaintenanceDrain) (*fixture, *worker) {
	f := newFixture(t)
	w := f.worker()
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Drain: drain})
	w.pod("web", "ReplicaSet")
	f.disruptionBudget("web")
	f.annotate(w.node(), node.RebootAnnotation, "one")
	return f, w
}

func TestDrainWaitsForAPodDisruptionBudget(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	w.pod("web", "ReplicaSet")
	w.pod("bare", "")
	w.pod("daemon", "DaemonSet")
	f.patch(w.pod("skipped", ""), `{"metadata":{"labels":{%q:"skip"}}}`, clusterv1.PodDrainLabel)
	budget := f.disruptionBudget("web")
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(f.pods()).To(ConsistOf("web", "daemon", "skipped"))
	f.Expect(w.steps()).To(ConsistOf(node.StepPrepare))
	f.Expect(f.maintaining().Message).To(ContainSubstring("pod %s/web is held by PodDisruptionBudget %[1]s/web-budget", f.namespace))

	f.patchStatus(budget, `{"disruptionsAllowed":1,"currentHealthy":2}`)
	f.settle()
	f.Expect(f.pods()).To(ConsistOf("daemon", "skipped"))
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestDrainTimeoutForcesNothing(t *testing.T) {
	f, w := blockedDrain(t, bootstrapv1.MaintenanceDrain{Timeout: &metav1.Duration{Duration: time.Minute}})
	f.settle()
	f.after(58 * time.Second)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseDraining))
	f.after(2 * time.Second)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeFailed, "web-budget"))
	f.Expect(w.steps()).To(Equal([]node.Step{node.StepPrepare, node.StepCancel}))
	f.Expect(f.pods()).To(ConsistOf("web"))
	w.expectInService()
}

func TestForcedDrainDeletesAtTheTimeout(t *testing.T) {
	f, w := blockedDrain(t, bootstrapv1.MaintenanceDrain{Mode: bootstrapv1.DrainForce})
	f.settle()
	f.Expect(f.pods()).To(ConsistOf("web"))
	f.after(15 * time.Minute)
	f.Expect(f.pods()).To(BeEmpty())
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestSkippedDrainLeavesThePods(t *testing.T) {
	f, w := blockedDrain(t, bootstrapv1.MaintenanceDrain{Mode: bootstrapv1.DrainSkip})
	f.settle()
	f.Expect(f.pods()).To(ConsistOf("web"))
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestDrainWaitsForATerminatingPodWhileTheKubeletLives(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.patch(w.pod("slow", ""), `{"metadata":{"finalizers":["example.com/slow"]}}`)
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.after(10 * time.Minute)
	f.Expect(w.record().Run.Message).To(HaveSuffix("/slow is terminating"))
	w.setReady(corev1.ConditionUnknown)
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestTheNextNodeWaitsForPodsAndTheSoak(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	first := f.workers[0]
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Settle: bootstrapv1.MaintenanceSettle{Soak: &metav1.Duration{Duration: 5 * time.Minute}}})
	set, daemon := f.replicaSet("web", 3, 2), first.pod("daemon", "DaemonSet")
	first.pod("web", "ReplicaSet")
	f.setPodReady(first.pod("sick-before", "DaemonSet"), corev1.ConditionFalse)
	first.HoldAt = node.StateApplying
	f.annotate(deployment, node.RebootAnnotation, "one")
	f.settle()

	f.patchStatus(set, `{"readyReplicas":1}`)
	f.setPodReady(daemon, corev1.ConditionFalse)
	first.HoldAt = ""
	f.settle()
	f.Expect(first.cordoned()).To(BeFalse())
	f.Expect(first.record().Run.Message).To(MatchRegexp(`^ReplicaSet \w+/web has 1 of 2 pods ready; DaemonSet pod \w+/daemon is not ready$`))

	f.patchStatus(set, `{"readyReplicas":2}`)
	f.setPodReady(daemon, corev1.ConditionTrue)
	f.settle()
	f.after(4 * time.Minute)
	first.setReady(corev1.ConditionFalse)
	f.settle()
	first.setReady(corev1.ConditionTrue)
	f.settle()
	f.after(4 * time.Minute)
	f.Expect(first.record().Run.Message).To(HavePrefix("soaking until"), "a setback starts the soak again")
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
	f.after(time.Minute)
	f.Expect(f.applied()).To(Equal([]int{1, 1}))
}

func TestPodsThatStayUnhealthyHaltTheRollout(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	first := f.workers[0]
	daemon := first.pod("cni", "DaemonSet")
	first.OnApply = func(*corev1.Node) { f.setPodReady(daemon, corev1.ConditionFalse) }
	f.annotate(deployment, node.UpgradeAnnotation, "one")
	f.settle()
	f.after(10 * time.Minute)
	f.Expect(first.record()).To(ended(bootstrapv1.OutcomeUnsettled, "cni is not ready"))
	f.Expect(first.machine().Spec.Version).To(Equal(newVersion))
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade).State).To(Equal(bootstrapv1.RolloutHalted))
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
}

func TestWindowIsCheckedAgainAfterTheDrain(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.clock.SetTime(time.Date(2100, 1, 1, 22, 0, 0, 0, time.UTC))
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Windows: []bootstrapv1.MaintenanceWindow{{Start: "23:55", Duration: metav1.Duration{Duration: 10 * time.Minute}}}})
	pod := w.pod("web", "")
	f.disruptionBudget("web")
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(waiting("opens at 2100-01-01T23:55:00Z"))
	f.Expect(f.reconcileAll().RequeueAfter).To(Equal(115 * time.Minute))

	f.after(115 * time.Minute)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseDraining))
	f.delete(pod)
	f.after(10 * time.Minute)
	f.Expect(w.Applied).To(BeEmpty())
	f.Expect(w.record()).To(waiting("opens at 2100-01-02T23:55:00Z"))
	f.Expect(w.events()).To(ContainElement("RebootPostponed"))
	w.expectInService()

	f.after(23*time.Hour + 55*time.Minute)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestDrainFollowsClusterAPIsLabelsAndRules(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	rule := func(app string, drain clusterv1.MachineDrainRuleDrainConfig) *clusterv1.MachineDrainRule {
		w.pod(app, "")
		return &clusterv1.MachineDrainRule{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: app}, Spec: clusterv1.MachineDrainRuleSpec{
			Drain: drain, Pods: []clusterv1.MachineDrainRulePodSelector{{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}},
		}}
	}
	ofOtherMachines := rule("web", clusterv1.MachineDrainRuleDrainConfig{Behavior: clusterv1.MachineDrainRuleDrainBehaviorSkip})
	ofOtherMachines.Spec.Machines = []clusterv1.MachineDrainRuleMachineSelector{{Selector: new(inPool("other"))}}
	f.create(ofOtherMachines,
		rule("monitor", clusterv1.MachineDrainRuleDrainConfig{Behavior: clusterv1.MachineDrainRuleDrainBehaviorSkip}),
		rule("storage", clusterv1.MachineDrainRuleDrainConfig{Behavior: clusterv1.MachineDrainRuleDrainBehaviorDrain, Order: new(int32(10))}))
	job := w.pod("job", "Job")
	f.patch(job, `{"metadata":{"labels":{%q:"wait-completed"}}}`, clusterv1.PodDrainLabel)
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(f.pods()).To(ConsistOf("job", "monitor", "storage"))
	f.Expect(w.record().Run.Message).To(MatchRegexp(`/job is left to complete; pod \w+/storage comes later`))

	f.patchStatus(job, `{"phase":"Succeeded"}`)
	f.settle()
	f.Expect(f.pods()).To(ConsistOf("job", "monitor"))
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestANodeLeavesItsLoadBalancersFirst(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	ours, theirs := f.workers[0], f.workers[1]
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Drain: bootstrapv1.MaintenanceDrain{LoadBalancerDelay: &metav1.Duration{Duration: time.Minute}}})
	f.patch(theirs.node(), `{"metadata":{"labels":{%q:""}}}`, corev1.LabelNodeExcludeBalancers)
	ours.pod("web", "")
	f.annotate(deployment, node.RebootAnnotation, "one")
	f.settle()
	f.after(50 * time.Second)
	f.Expect(ours.node().Labels).To(HaveKey(corev1.LabelNodeExcludeBalancers))
	f.Expect(ours.record().Run.Reason).To(Equal(bootstrapv1.WaitForLoadBalancersReason))
	f.Expect(f.pods()).To(ConsistOf("web"))

	f.after(10 * time.Second)
	f.Expect(f.pods()).To(BeEmpty())
	ours.expectInService()
	f.after(time.Minute)
	f.Expect(theirs.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
	f.Expect(theirs.node().Labels).To(HaveKeyWithValue(corev1.LabelNodeExcludeBalancers, ""))
}

func TestLoadBalancersGetTimeToTakeANodeBack(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "web"}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}}},
	}
	f.Expect(workloadAPI.Create(f.ctx, service)).To(Succeed())
	t.Cleanup(func() { f.Expect(workloadAPI.Client.Delete(context.Background(), service)).To(Succeed()) })
	f.annotate(deployment, node.RebootAnnotation, "one")
	f.settle()
	f.after(4 * time.Minute)
	for _, w := range f.workers {
		f.Expect(w.node().Labels).NotTo(HaveKey(corev1.LabelNodeExcludeBalancers))
	}
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
	f.after(time.Minute)
	f.Expect(f.applied()).To(Equal([]int{1, 1}))
}

func TestNodesStillToGoHaveASoftTaint(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(4)
	policy := f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{})
	kOpsOwn := corev1.Taint{Key: "kops.k8s.io/scheduled-for-update", Effect: corev1.TaintEffectPreferNoSchedule}
	// The last is not to go, since kOps is about to replace it.
	f.patch(f.workers[3].node(), `{"spec":{"taints":[{"key":%q,"effect":%q}]}}`, kOpsOwn.Key, kOpsOwn.Effect)
	tainted := func() (all []bool) {
		f.settle()
		for _, w := range f.workers {
			all = append(all, slices.Contains(w.node().Spec.Taints, run.ScheduledTaint))
		}
		return all
	}
	f.holdAll(node.StateApplying)
	f.annotate(deployment, node.RebootAnnotation, "one")
	f.Expect(tainted()).To(Equal([]bool{false, true, true, false}))
	f.patch(policy, `{"spec":{"paused":true}}`)
	f.Expect(tainted()).To(Equal([]bool{false, false, false, false}))
	f.patch(policy, `{"spec":{"paused":false}}`)
	f.workers[0].HoldAt = ""
	f.Expect(tainted()).To(Equal([]bool{false, false, true, false}))
	f.workers[1].HoldAt, f.workers[1].Ending = "", node.StateRolledBack
	f.Expect(tainted()).To(Equal([]bool{false, false, false, false}), "a halt may last")
	f.Expect(f.workers[3].node().Spec.Taints).To(ContainElement(kOpsOwn))
}

func TestAKubeconfigForAnEarlierReleaseStopsARunBeforeTheCordon(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.allowAllBut("namespaces", "daemonsets", "controllerrevisions")
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(failing(bootstrapv1.PhasePreparing, `cannot list resource "namespaces"`))
	f.Expect(w.cordoned()).To(BeFalse())
	f.connect(supplied)
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}
