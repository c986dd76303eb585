package maintenancetest

import (
	"errors"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// allowAllBut gives the manager a kubeconfig that lacks the permissions for some resources.
func (f *fixture) allowAllBut(resources ...string) {
	workload, err := suppliedClient(f.ctx, resources...)
	f.Expect(err).NotTo(HaveOccurred())
	f.connect(workload)
	f.expectedError = "is forbidden"
}

func failing(phase bootstrapv1.MaintenancePhase, cause string) OmegaMatcher {
	return HaveField("Run", And(Not(BeNil()), HaveField("Phase", phase), HaveField("Reason", bootstrapv1.WaitAPIErrorReason), HaveField("Error", ContainSubstring(cause))))
}

func TestAFailedReadIsTheMessageAndStopsNoTimeout(t *testing.T) {
	for outcome, then := range map[bootstrapv1.MaintenanceOutcome]func(*fixture, *worker){
		bootstrapv1.OutcomeFailed: func(f *fixture, w *worker) {
			f.after(15 * time.Minute)
			f.Expect(w.record()).To(ended(bootstrapv1.OutcomeFailed, `cannot get resource "replicasets"`))
		},
		bootstrapv1.OutcomeWithdrawn: func(f *fixture, w *worker) { f.unannotate(w.node(), node.RebootAnnotation) },
		bootstrapv1.OutcomeSucceeded: func(f *fixture, _ *worker) { f.connect(supplied) },
	} {
		t.Run(string(outcome), func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			w.pod("web", "ReplicaSet")
			f.allowAllBut("replicasets")
			f.annotate(w.node(), node.RebootAnnotation, "one")
			f.settle()
			f.Expect(w.record()).To(failing(bootstrapv1.PhaseDraining, `cannot get resource "replicasets"`))
			f.Expect(w.record().Run.Message).To(ContainSubstring("allow that to the user in the cluster's kubeconfig Secret"))
			f.Expect(f.maintaining().Message).To(ContainSubstring("replicasets"))
			f.Expect(w.events()).To(ContainElement("RebootError"))
			f.Expect(f.pods()).To(ConsistOf("web"))

			then(f, w)
			f.settle()
			f.Expect(w.record()).To(ended(outcome, ""))
			w.expectInService()
			f.expectIdle()
		})
	}
}

func TestNoMissingPermissionIsSilentOrStrandsANode(t *testing.T) {
	for _, resource := range []string{"secrets", "roles", "rolebindings", "pods", "pods/eviction"} {
		t.Run(resource, func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			w.pod("web", "")
			f.allowAllBut(resource)
			f.annotate(w.node(), node.RebootAnnotation, "one")
			f.settle()
			f.Expect(f.maintaining().Message).To(ContainSubstring("resource %q", resource))
			f.after(15 * time.Minute)
			f.Expect(w.record()).To(ended(bootstrapv1.OutcomeFailed, fmt.Sprintf("resource %q", resource)))
			f.Expect(w.cordoned()).To(BeFalse())
			f.Expect(w.bodies()).NotTo(ContainElement(BeAssignableToTypeOf(&corev1.Secret{})))
			f.expectIdle()
		})
	}
}

func TestWithoutNodesMaintenanceIsStalled(t *testing.T) {
	for cause, cutOff := range map[string]func(*fixture){
		"cannot be reached":            (*fixture).disconnect,
		`cannot list resource "nodes"`: func(f *fixture) { f.allowAllBut("nodes") },
	} {
		t.Run(cause, func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{})
			f.settle()
			cutOff(f)
			f.settle()
			f.expectIdle()

			f.annotate(w.machine(), node.RebootAnnotation, "first")
			f.settle()
			stalled := condition(metav1.ConditionUnknown, controlplanev1.MaintenanceStalledReason, cause)
			f.Expect(f.maintaining()).To(stalled)
			f.Expect(f.policyStatus().Conditions).To(ContainElement(stalled))
			f.connect(supplied)
			f.settle()
			f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
		})
	}
}

var errRefused = errors.New("the API server refuses the connection")

func TestOneNodesErrorHoldsUpNoOther(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.deployment(3), node.RebootAnnotation, "one")
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{MaxUnavailable: new(intstr.FromInt(2))})
	unlucky := f.workers[0]
	f.expectedError, f.beforeWrite = errRefused.Error(), func(object client.Object) error {
		if _, isNode := object.(*corev1.Node); isNode && object.GetName() == unlucky.Node {
			return errRefused
		}
		return nil
	}
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{0, 1, 1}))
	f.Expect(unlucky.record()).To(failing(bootstrapv1.PhasePreparing, errRefused.Error()))
	f.after(3 * time.Minute)
	f.after(time.Minute)
	f.Expect(unlucky.record()).To(ended(bootstrapv1.OutcomeFailed, "the plan could not be given to the agent"))
}

func TestARunThatCannotBeginSaysWhyAndIsTriedAgain(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.expectedError, f.beforeWrite = errRefused.Error(), func(object client.Object) error {
		if _, isSecret := object.(*corev1.Secret); isSecret && len(object.GetOwnerReferences()) > 0 {
			return errRefused
		}
		return nil
	}
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(And(waiting(errRefused.Error()), HaveField("Waiting.Reason", bootstrapv1.WaitAPIErrorReason)))
	f.Expect(w.bodies()).To(BeEmpty())
	f.beforeWrite = nil
	f.after(time.Minute)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestAnAgentIsNotBlamedForAPlanThatItNeverGot(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.reconcile(f.scheduler, f.cluster.Name)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhasePreparing))
	f.restart()
	f.after(time.Hour)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestOnlyALastingOutageEndsASoak(t *testing.T) {
	for outcome, outage := range map[bootstrapv1.MaintenanceOutcome]time.Duration{bootstrapv1.OutcomeSucceeded: time.Second, bootstrapv1.OutcomeUnsettled: time.Minute} {
		t.Run(string(outcome), func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Settle: bootstrapv1.MaintenanceSettle{Soak: &metav1.Duration{Duration: time.Minute}}})
			f.annotate(w.node(), node.RebootAnnotation, "one")
			f.settle()
			// A manager that starts after a long time has no connection at first.
			f.restart()
			f.disconnect()
			f.after(time.Hour)
			f.Expect(w.record()).To(failing(bootstrapv1.PhaseSettling, "cannot be reached"))
			f.after(outage)
			f.connect(supplied)
			f.settle()
			f.Expect(w.record()).To(ended(outcome, ""))
			w.expectInService()
		})
	}
}

func TestAnOutageWithdrawsNoRequestOnANode(t *testing.T) {
	f, w := rebootHeldAt(t, node.StatePreparing)
	f.disconnect()
	f.after(5 * time.Minute)
	f.after(5 * time.Minute)
	f.connect(supplied)
	w.HoldAt = ""
	f.settle()
	f.Expect(w.steps()).To(Equal([]node.Step{node.StepPrepare, node.StepApply}))
}

func TestAFailureIsStoredBeforeItsSlotIsFreed(t *testing.T) {
	f, w := rolloutHeldAt(t, node.StateApplying)
	w.HoldAt, w.Ending = "", node.StateRolledBack
	f.Expect(w.Step(f.ctx)).To(BeTrue())
	for range 10 {
		f.reconcile(f.runs, w.Node)
	}
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseEnding), "the scheduler has yet to see the failure")
	f.Expect(w.cordoned()).To(BeFalse())
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeRolledBack, ""))
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
}

func TestLongPackageCommandsGetTheirTime(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	slow := get[bootstrapv1.KopsPackageBundle](f, f.namespace, "1.0.0")
	slow.ObjectMeta, slow.Spec.Version = metav1.ObjectMeta{Namespace: f.namespace, Name: "slow"}, "2.0.0"
	command, version := bootstrapv1.PackageCommand{Run: "true", TimeoutSeconds: 600}, &slow.Spec.Packages[0].Versions[0]
	version.Install, version.Health, version.Uninstall = command, command, command
	f.create(slow)
	f.patch(f.controlPlaneNow(), `{"spec":{"packageBundleName":"slow"}}`)
	w.HoldAt = node.StateApplying
	f.settle()
	f.after(55 * time.Minute)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseApplying))
	f.after(24 * time.Hour)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseUnresponsive))
}
