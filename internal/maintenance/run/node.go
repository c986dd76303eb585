package run

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
)

// AgentAnnotation on a Node holds the version of its agent.
const AgentAnnotation = node.ComponentAnnotationPrefix + "agent"

// Ready reports whether the Node's Ready condition is true.
func Ready(n *corev1.Node) bool { return ReadyCondition(n).Status == corev1.ConditionTrue }

// ReadyCondition returns the Node's Ready condition, which is zero if its kubelet has never reported.
func ReadyCondition(n *corev1.Node) corev1.NodeCondition {
	for i := range n.Status.Conditions {
		if n.Status.Conditions[i].Type == corev1.NodeReady {
			return n.Status.Conditions[i]
		}
	}
	return corev1.NodeCondition{}
}

// HasAgent reports whether an agent has announced itself on the Node.
func HasAgent(n *corev1.Node) bool { return metav1.HasAnnotation(n.ObjectMeta, AgentAnnotation) }

// AwaitsPackages reports whether the Node has the taint that keeps workloads off until its packages are installed.
func AwaitsPackages(n *corev1.Node) bool {
	return n != nil && slices.ContainsFunc(n.Spec.Taints, IsPackagesTaint)
}

// IsPackagesTaint reports whether the taint is that one.
func IsPackagesTaint(taint corev1.Taint) bool { return taint.Key == node.PackagesTaint }
