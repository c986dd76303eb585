package enrollment

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/run"
)

func TestOnlyWhatDecidesEnrollmentWakesTheController(t *testing.T) {
	before := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{run.AgentAnnotation: "v1", node.HostAnnotation: `{"agent":"v1","enrolled":true}`}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	for name, c := range map[string]struct {
		edit  func(*corev1.Node)
		wakes bool
	}{
		"a heartbeat": {func(n *corev1.Node) { n.Status.Conditions[0].LastHeartbeatTime = metav1.Now() }, false},
		"a host status": {func(n *corev1.Node) {
			n.Annotations[node.HostAnnotation] = `{"agent":"v1","enrolled":true,"configuration":"d"}`
		}, false},
		"another agent": {func(n *corev1.Node) { n.Annotations[node.HostAnnotation] = `{"agent":"v1"}` }, true},
		"readiness":     {func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse }, true},
		"a late label":  {func(n *corev1.Node) { n.Labels = map[string]string{enroll.GroupLabel: "nodes"} }, true},
	} {
		after := before.DeepCopy()
		if c.edit(after); nodeDiffers(before, after) != c.wakes {
			t.Errorf("%s: wakes is %t", name, !c.wakes)
		}
	}
}
