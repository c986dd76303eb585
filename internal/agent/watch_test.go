package agent

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
)

// The API server's cache of Nodes is then behind etcd. This test is not parallel, so that no other changes a Node.
func TestAgentFindsItsNodeWhenOnlyOtherObjectsHaveChanged(t *testing.T) {
	m := newMachine(t)
	must(admin.CoreV1().ConfigMaps("kube-system").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: m.name}}, metav1.CreateOptions{}))
	m.powerOn()
	m.g.Eventually(m.annotation).WithArguments(node.ComponentAnnotationPrefix + "kubelet").Should(Equal(oldVersion))
}
