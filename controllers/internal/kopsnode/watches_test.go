package kopsnode

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/scripted"
)

func TestAHeartbeatWakesNothing(t *testing.T) {
	g, before := NewWithT(t), scripted.NewNode("n", "v1.34.0")
	after := before.DeepCopy()
	after.ResourceVersion, after.Status.Conditions[0].LastHeartbeatTime = "2", metav1.NewTime(time.Now().Add(time.Minute))
	g.Expect(nodeChanged(before, after)).To(BeFalse())
	after.Annotations[node.HostAnnotation] = "{}"
	g.Expect(nodeChanged(before, after)).To(BeTrue())
}
