package drift

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

func TestANodeThatIsNewerThanItsUpgradeMustConfirmIt(t *testing.T) {
	g, installed := NewWithT(t), Installed{Digest: "d", UpgradedNodeUID: "first"}
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "first"}}
	g.Expect(Differences(n, installed, nil)).To(BeEmpty())
	n.UID = "second"
	g.Expect(Differences(n, installed, nil)).To(ConsistOf(ContainSubstring("registered anew")))
	n.Annotations = map[string]string{node.ComponentAnnotationPrefix + "agent": "v1", node.HostAnnotation: `{"agent":"v1","configuration":"d"}`}
	g.Expect(Differences(n, installed, nil)).To(BeEmpty())
}

func TestSetTaintsLeavesThoseOfOthers(t *testing.T) {
	taint := func(key, value string) bootstrapv1.Taint {
		return bootstrapv1.Taint{Key: key, Value: value, Effect: "NoSchedule"}
	}
	n := &corev1.Node{}
	SetTaints(n, []bootstrapv1.Taint{taint("changed", "old"), taint("dropped", "old"), taint("taken-over", "theirs"), taint("theirs", "")}, nil)
	SetTaints(n, []bootstrapv1.Taint{taint("changed", "new"), taint("added", "")}, []bootstrapv1.Taint{taint("dropped", "old"), taint("taken-over", "old")})
	NewWithT(t).Expect(n.Spec.Taints).To(ConsistOf(
		toCore(taint("changed", "new")), toCore(taint("added", "")), toCore(taint("taken-over", "theirs")), toCore(taint("theirs", ""))))
}
