package enrollment_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func TestAPrunedKopsNodeComesBackAsTheManagersOwn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "pruned")
	f.start()
	h := f.addNode("a").enroll()
	f.stop()
	h.setRecord(record.Record{Results: []record.Result{{Request: rebootRequest, Outcome: bootstrapv1.OutcomeSucceeded, Time: metav1.Now()}}})
	untracked := h.kopsNode.DeepCopy()
	f.change(h.kopsNode, func() {
		h.kopsNode.Labels["kustomize.toolkit.fluxcd.io/name"] = "prod"
		h.kopsNode.Annotations["argocd.argoproj.io/tracking-id"] = "prod"
		h.kopsNode.Annotations[node.RebootAnnotation] = rebootRequest.ID
	})
	f.delete(h.kopsNode)
	f.start()
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionTrue, bootstrapv1.EnrolledReason, ""))
	f.Eventually(f.latest(h.kopsNode)).Should(And(
		HaveField("UID", Not(Equal(untracked.UID))), HaveField("Labels", untracked.Labels), HaveField("Annotations", untracked.Annotations),
	))
}
