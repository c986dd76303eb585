package maintenancetest

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/scheduler"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestUpgradeByNodeAnnotation(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	w.HoldAt = node.StatePreparing
	f.annotate(w.node(), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(w.cordoned()).To(BeFalse(), "a node is in service while it downloads")
	f.Expect(f.maintaining()).To(condition(metav1.ConditionTrue, controlplanev1.MaintenanceInProgressReason, w.Node+" is Preparing"))
	f.Expect(f.controlPlaneNow().Annotations).To(HaveKey(blockMoveAnnotation))

	w.HoldAt = ""
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, newVersion))
	f.Expect(w.steps()).To(Equal([]node.Step{node.StepPrepare, node.StepApply}))
	f.Expect(w.Applied).To(ConsistOf(HaveField("Configuration.KubernetesVersion", newVersion)))
	f.Expect(w.machine().Spec.Version).To(Equal(newVersion))
	f.Expect(w.machine().Annotations).To(HaveKeyWithValue(node.ConfigurationAnnotation, w.targetDigest(newVersion)))
	w.expectInService()
	f.expectIdle()

	reasons := []string{"UpgradePreparing", "UpgradeDraining", "UpgradeApplying", "UpgradeVerifying", "UpgradeRenewing", "UpgradeSettling", "UpgradeSucceeded"}
	f.Expect(w.events()).To(ConsistOf(reasons))
	for _, reason := range reasons {
		f.Expect(f.recorder.Events).To(Receive(ContainSubstring(reason)))
	}

	before := f.writes
	f.restart()
	f.after(24 * time.Hour)
	f.Expect(f.writes).To(Equal(before), "a request that is done causes no write")
	f.Expect(f.reconcileAll()).To(BeZero())
}

func TestEachIDIsCarriedOutOnce(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	long := strings.Repeat("x", 5000)
	for _, id := range []string{"a", long, "a", long} {
		f.annotate(w.machine(), node.RebootAnnotation, id)
		f.annotate(w.node(), node.RebootAnnotation, id)
		f.settle()
	}
	f.Expect(w.Applied).To(ConsistOf(HaveField("Reboot", true), HaveField("Reboot", true)))
	f.Expect(w.machine().Spec.Version).To(Equal(oldVersion))
	f.Expect(w.machine().Annotations).NotTo(HaveKey(node.ConfigurationAnnotation))
}

func TestRequestsInMidRunAreNotLost(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	w.HoldAt = node.StatePreparing
	f.annotate(w.node(), node.UpgradeAnnotation, "one")
	f.settle()
	f.annotate(w.node(), node.UpgradeAnnotation, "two")
	f.annotate(w.machine(), node.RebootAnnotation, "three")
	w.HoldAt = ""
	f.settle()
	f.Expect(w.record().Results).To(HaveExactElements(HaveField("Request.ID", "one"), HaveField("Request.ID", "two"), HaveField("Request.ID", "three")))
	f.Expect(w.record().Results).To(HaveEach(HaveField("Outcome", bootstrapv1.OutcomeSucceeded)))
}

func TestRefusals(t *testing.T) {
	for why, arrange := range map[string]func(*fixture, *worker){
		"is a downgrade": func(f *fixture, _ *worker) { f.applyVersion("v1.33.3") },
		"skips a minor":  func(f *fixture, _ *worker) { f.applyVersion("v1.35.0") },
		"on OpenStack": func(f *fixture, _ *worker) {
			f.Expect(f.store.Replace(teststore.CompletedSpec, "cloudProvider: aws", "cloudProvider: openstack")).To(Succeed())
			f.Expect(f.store.Set(teststore.CompletedSpec, map[string]any{"openstack": map[string]any{}}, "spec", "cloudConfig")).To(Succeed())
			f.Expect(f.store.Set(teststore.CompletedSpec, nil, "spec", "nodeTerminationHandler")).To(Succeed())
		},
		"newer than the control plane": func(_ *fixture, w *worker) { w.pinVersion("v1.36.0") },
		"no capkops-agent":             func(f *fixture, w *worker) { f.unannotate(w.node(), node.ComponentAnnotationPrefix+"agent") },
		"needs Linux":                  func(f *fixture, w *worker) { f.patchStatus(w.node(), `{"nodeInfo":{"operatingSystem":"windows"}}`) },
		"MachinePool": func(f *fixture, w *worker) {
			f.patch(w.machine(), `{"metadata":{"labels":{%q:"pool"}}}`, clusterv1.MachinePoolNameLabel)
		},
	} {
		t.Run(why, func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			arrange(f, w)
			f.annotate(w.machine(), node.UpgradeAnnotation, "one")
			untouched := w.nodeWithoutCopy()
			f.settle()
			f.Expect(w.record()).To(ended(bootstrapv1.OutcomeRefused, why))
			f.Expect(w.nodeWithoutCopy()).To(Equal(untouched))
			f.Expect(w.events()).To(ConsistOf("UpgradeRefused"))
			f.expectIdle()
		})
	}
}

func TestANodeWithoutAMachineIsRefusedOnce(t *testing.T) {
	f := newFixture(t)
	unmanaged := &worker{f: f, Agent: scripted.Agent{Node: f.namespace}}
	f.create(scripted.NewNode(unmanaged.Node, oldVersion))
	f.annotate(unmanaged.node(), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(unmanaged.events()).To(ConsistOf("UpgradeRefused"))
	f.delete(unmanaged.node())
}

func TestAStoreOutageOnlyDelays(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.s3.SetFault(teststore.Forbid)
	f.annotate(w.node(), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(And(waiting("s3://"), HaveField("Waiting.Reason", bootstrapv1.StoreForbiddenReason)))
	f.Expect(f.controlPlaneNow().Annotations).To(BeEmpty())
	f.Expect(f.reconcileAll().RequeueAfter).To(Equal(scheduler.Poll))
	f.s3.SetFault(teststore.NoFault)
	f.readStore()
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestWithdrawal(t *testing.T) {
	for name, c := range map[string]struct {
		hold    node.State
		blocked bool
		phase   bootstrapv1.MaintenancePhase
		outcome bootstrapv1.MaintenanceOutcome
	}{
		"while preparing":          {node.StatePreparing, false, bootstrapv1.PhasePreparing, bootstrapv1.OutcomeWithdrawn},
		"while draining":           {"", true, bootstrapv1.PhaseDraining, bootstrapv1.OutcomeWithdrawn},
		"before the kubelet stops": {node.StatePrepared, false, bootstrapv1.PhaseApplying, bootstrapv1.OutcomeWithdrawn},
		"too late":                 {node.StateApplying, false, bootstrapv1.PhaseApplying, bootstrapv1.OutcomeSucceeded},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			if w.HoldAt = c.hold; c.blocked {
				w.pod("web", "")
				f.disruptionBudget("web")
			}
			f.annotate(w.node(), node.UpgradeAnnotation, "one")
			f.settle()
			f.Expect(w.phase()).To(Equal(c.phase))
			f.unannotate(w.node(), node.UpgradeAnnotation)
			f.settle()
			w.HoldAt = ""
			f.settle()
			f.Expect(w.record()).To(ended(c.outcome, ""))
			f.Expect(len(w.Applied) > 0).To(Equal(c.outcome == bootstrapv1.OutcomeSucceeded))
			w.expectInService()
			f.expectIdle()
		})
	}
}

func TestFailuresThatLeaveTheNodeServing(t *testing.T) {
	for state, outcome := range map[node.State]bootstrapv1.MaintenanceOutcome{
		node.StateFailed: bootstrapv1.OutcomeFailed, node.StateRolledBack: bootstrapv1.OutcomeRolledBack,
	} {
		t.Run(string(state), func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			w.Ending, w.Reason = state, "unknown flag: --register-schedulable"
			f.annotate(w.node(), node.UpgradeAnnotation, "one")
			f.settle()
			plans := len(w.Plans)
			f.after(time.Hour)
			f.Expect(w.record()).To(ended(outcome, w.Reason))
			f.Expect(w.Plans).To(HaveLen(plans), "it is not tried again")
			f.Expect(w.machine().Spec.Version).To(Equal(oldVersion))
			w.expectInService()
		})
	}
}

func TestABrokenNodeKeepsItsCordonAndItsSlot(t *testing.T) {
	for name, fix := range map[string]func(*fixture, *worker){
		"until it is deleted": func(f *fixture, w *worker) { f.delete(w.node()) },
		"until it is uncordoned": func(_ *fixture, w *worker) {
			w.setReady(corev1.ConditionTrue)
			w.cordon(false)
		},
		"until a new request succeeds": func(f *fixture, w *worker) {
			w.Ending = ""
			f.annotate(w.node(), node.UpgradeAnnotation, "two")
			f.settle()
			w.expectInService()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			broken, next := f.worker(), f.worker()
			broken.Ending, broken.Reason = node.StateBroken, "the kubelet will not start"
			f.annotate(broken.node(), node.UpgradeAnnotation, "one")
			f.annotate(next.node(), node.UpgradeAnnotation, "one")
			f.settle()
			f.Expect(broken.record()).To(ended(bootstrapv1.OutcomeBroken, broken.Reason))
			f.Expect(broken.cordoned()).To(BeTrue())
			f.Expect(broken.machine().Annotations).NotTo(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
			f.Expect(next.record()).To(waiting("under maintenance or broken"))
			f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceNodeBrokenReason, broken.Node))
			f.Expect(f.controlPlaneNow().Annotations).NotTo(HaveKey(blockMoveAnnotation))

			fix(f, broken)
			f.settle()
			f.Expect(next.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
			f.expectIdle()
		})
	}
}

func TestOthersMarksStay(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	w.cordon(true)
	f.annotate(w.node(), run.ScaleDownDisabledAnnotation, "true")
	f.annotate(w.machine(), clusterv1.MachineSkipRemediationAnnotation, "mine")
	f.annotate(f.controlPlane, blockMoveAnnotation, "mine")
	// Without the API server's account of who cordoned, the Machine's record still knows.
	f.patch(w.node(), `{"metadata":{"managedFields":[{}]}}`)
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
	f.Expect(w.cordoned()).To(BeTrue())
	f.Expect(w.node().Annotations).To(HaveKey(run.ScaleDownDisabledAnnotation))
	f.Expect(w.machine().Annotations).To(HaveKeyWithValue(clusterv1.MachineSkipRemediationAnnotation, "mine"))
	f.Expect(f.controlPlaneNow().Annotations).To(HaveKeyWithValue(blockMoveAnnotation, "mine"))
}

func TestAFinishedRequestDoesNotDefeatAWithdrawal(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.annotate(w.machine(), node.RebootAnnotation, "january")
	f.settle()
	w.HoldAt = node.StatePreparing
	f.annotate(w.node(), node.RebootAnnotation, "march")
	f.settle()
	f.unannotate(w.node(), node.RebootAnnotation)
	w.HoldAt = ""
	f.settle()
	f.Expect(w.Applied).To(HaveLen(1))
	w.expectInService()
}

func TestASoakingNodeIsKeptFromHealthChecks(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Settle: bootstrapv1.MaintenanceSettle{Soak: &metav1.Duration{Duration: time.Hour}}})
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	w.setReady(corev1.ConditionUnknown)
	f.after(10 * time.Minute)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseSettling))
	f.Expect(w.cordoned()).To(BeFalse())
	f.Expect(w.machine().Annotations).To(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
	f.after(2 * time.Hour)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeUnsettled, "not Ready"))
	f.Expect(w.machine().Annotations).NotTo(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
}

func TestACordonSetInMidRunStays(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	w.HoldAt = node.StateApplying
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	w.cordon(false)
	w.cordon(true)
	w.HoldAt = ""
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
	f.Expect(w.cordoned()).To(BeTrue())
}

func TestAPauseLetsOnlyTheNodeInProgressFinish(t *testing.T) {
	f := newFixture(t)
	first, second := f.worker(), f.worker()
	first.HoldAt = node.StatePreparing
	f.annotate(first.node(), node.UpgradeAnnotation, "one")
	f.annotate(second.node(), node.UpgradeAnnotation, "one")
	f.neverCordonMoreThan(1)
	f.settle()
	f.Expect(second.record()).To(waiting("no KopsMaintenancePolicy allows more than one"))

	f.patch(f.cluster, `{"spec":{"paused":true}}`)
	first.HoldAt = ""
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
	first.expectInService()
	f.Expect(f.controlPlaneNow().Annotations).NotTo(HaveKey(blockMoveAnnotation))
	f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenancePausedReason, second.Node))

	f.patch(f.cluster, `{"spec":{"paused":false}}`)
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 1}))
}
