package maintenancetest

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/protocol"
)

func rebootHeldAt(t *testing.T, state node.State) (*fixture, *worker) {
	f := newFixture(t)
	w := f.worker()
	w.HoldAt = state
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	return f, w
}

func TestOnlyThatNodeMayGetTheBody(t *testing.T) {
	f, w := rebootHeldAt(t, node.StatePreparing)
	body := w.Plans[0].Body
	may := func(nodeName, verb, name string) bool {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:node:" + nodeName, Groups: []string{"system:nodes"},
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: body.Namespace, Resource: "secrets", Verb: verb, Name: name},
		}}
		f.create(review)
		return review.Status.Allowed
	}
	f.Eventually(may, time.Minute).WithArguments(w.Node, "get", body.Name).Should(BeTrue())
	f.Expect(may("other", "get", body.Name)).To(BeFalse())
	f.Expect(may(w.Node, "get", "other")).To(BeFalse())
	f.Expect(may(w.Node, "update", body.Name)).To(BeFalse())
}

func TestOnlyThisRunsAgentIsBelieved(t *testing.T) {
	f, w := rebootHeldAt(t, "")
	earlier := w.node().Annotations[node.AppliedAnnotation]
	w.HoldAt = node.StateApplying
	f.annotate(w.node(), node.RebootAnnotation, "two")
	f.settle()
	wrongKey, err := protocol.SealReport(node.Report{Format: node.Format, Run: w.record().Run.ID, State: node.StateFailed}, []byte("guess"))
	f.Expect(err).NotTo(HaveOccurred())
	f.annotate(w.node(), node.StateAnnotation, string(node.StateSucceeded))
	for _, report := range []string{earlier, wrongKey, "Succeeded"} {
		f.annotate(w.node(), node.AppliedAnnotation, report)
		f.settle()
		f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseApplying))
		f.Expect(w.cordoned()).To(BeTrue())
	}
}

func TestAReportIsCheckedAgainstTheNode(t *testing.T) {
	for annotation, doubt := range map[string]string{node.UpgradeAnnotation: "not " + newVersion, node.RebootAnnotation: "boot ID has not changed"} {
		t.Run(doubt, func(t *testing.T) {
			f := newFixture(t)
			w := f.worker()
			w.Idle = true
			f.annotate(w.node(), annotation, "one")
			f.settle()
			f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseVerifying))
			f.after(6 * time.Minute)
			f.Expect(w.record()).To(ended(bootstrapv1.OutcomeBroken, doubt))
			f.Expect(w.cordoned()).To(BeTrue())
			f.Expect(w.Applied).To(HaveLen(1))
			f.Expect(w.machine().Spec.Version).To(Equal(oldVersion))
		})
	}
}

func TestAnAgentThatNeverAnswersIsQuoted(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	w.Silent = true
	f.annotate(w.node(), node.ReasonAnnotation, "untrusted key\n"+strings.Repeat("é", 50_000))
	f.annotate(w.node(), node.UpgradeAnnotation, "one")
	f.neverCordonMoreThan(0)
	f.settle()
	f.after(3 * time.Minute)
	f.after(time.Minute)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeFailed, `"untrusted key\né`))
	f.Expect(len(w.record().Results[0].Message)).To(BeNumerically("<=", 1024))
	w.expectInService()
}

func TestNoTimeoutReturnsAnApplyingNodeToService(t *testing.T) {
	f, w := rebootHeldAt(t, node.StateApplying)
	f.after(48 * time.Hour)
	f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseUnresponsive))
	f.Expect(w.cordoned()).To(BeTrue())
	f.Expect(w.machine().Annotations).NotTo(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
	f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceNodeBrokenReason, w.Node))
	w.HoldAt = ""
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
	w.expectInService()
}

func TestAnExpiredPlanFails(t *testing.T) {
	f, w := rebootHeldAt(t, node.StatePrepared)
	f.after(6 * time.Minute)
	f.Expect(w.cordoned()).To(BeTrue())
	w.HoldAt = ""
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeFailed, "expired"))
	w.expectInService()
}

func TestAnUncordonAfterTheDrainStartsOver(t *testing.T) {
	f, w := rebootHeldAt(t, node.StatePrepared)
	w.cordon(false)
	w.pod("newcomer", "")
	f.settle()
	w.HoldAt = ""
	w.OnApply = func(*corev1.Node) { f.Expect(f.pods()).To(BeEmpty()) }
	f.settle()
	f.Expect(w.steps()).To(Equal([]node.Step{node.StepPrepare, node.StepApply, node.StepCancel, node.StepPrepare, node.StepApply}))
	f.Expect(w.Applied).To(HaveLen(1))
	w.expectInService()
}

func TestARemovedPlanOrCordonIsPutBack(t *testing.T) {
	f, w := rebootHeldAt(t, node.StateApplying)
	signed := w.node().Annotations[node.PlanAnnotation]
	f.unannotate(w.node(), node.PlanAnnotation)
	w.cordon(false)
	f.settle()
	f.Expect(w.node().Annotations).To(HaveKeyWithValue(node.PlanAnnotation, signed))
	f.Expect(w.cordoned()).To(BeTrue())
}

func TestWithoutTheSigningKey(t *testing.T) {
	for state, want := range map[node.State]OmegaMatcher{
		node.StatePreparing: waiting("is missing: restore it"),
		node.StateApplying:  ended(bootstrapv1.OutcomeSucceeded, ""),
	} {
		t.Run(string(state), func(t *testing.T) {
			f, w := rebootHeldAt(t, state)
			f.delete(get[corev1.Secret](f, f.namespace, secrets.SigningKeyName(f.controlPlane).Name))
			w.HoldAt = ""
			f.settle()
			f.after(time.Minute)
			f.Expect(w.record()).To(want)
			w.expectInService()
		})
	}
}

func TestARunEndsAlthoughItsSecretWasDeleted(t *testing.T) {
	f, w := rebootHeldAt(t, node.StateApplying)
	f.delete(w.bodies()[0])
	w.HoldAt = ""
	f.settle()
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
	w.expectInService()
}
