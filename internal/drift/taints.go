package drift

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// These are the conventions of Cilium, the AWS CSI drivers, Istio, cloud providers, Karpenter, the cluster
// autoscaler and the node readiness controller.
var (
	startupSuffixes = []string{"not-ready", "/uninitialized", "karpenter.sh/unregistered"}
	startupPrefixes = []string{"startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/", "readiness.k8s.io/"}
)

// WithoutStartupTaints leaves out the taints that something removes once a new node is ready.
// Nothing might remove one that is put back. declared holds the keys of those that follow no convention.
func WithoutStartupTaints(taints []bootstrapv1.Taint, declared []string) []bootstrapv1.Taint {
	return slices.DeleteFunc(slices.Clone(taints), func(taint bootstrapv1.Taint) bool {
		return taint.Key == node.PackagesTaint || slices.Contains(declared, taint.Key) ||
			slices.ContainsFunc(startupSuffixes, func(suffix string) bool { return strings.HasSuffix(taint.Key, suffix) }) ||
			slices.ContainsFunc(startupPrefixes, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
	})
}

// IsConditionTaint reports whether Kubernetes sets the taint for a Node's condition or cordon. A
// DaemonSet's pods tolerate most of these without saying so, and the rest pass.
func IsConditionTaint(taint corev1.Taint) bool {
	return slices.Contains([]string{
		corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable,
		corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure,
	}, taint.Key)
}

func toCore(taint bootstrapv1.Taint) corev1.Taint {
	return corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)}
}

func fromCore(taint corev1.Taint) bootstrapv1.Taint {
	return bootstrapv1.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)}
}

func hasTaint(n *corev1.Node, taint bootstrapv1.Taint) bool {
	return slices.ContainsFunc(n.Spec.Taints, func(has corev1.Taint) bool { return fromCore(has) == taint })
}

func missingTaints(n *corev1.Node, taints []bootstrapv1.Taint) (missing []string) {
	for _, taint := range taints {
		if !hasTaint(n, taint) {
			missing = append(missing, new(toCore(taint)).ToString())
		}
	}
	return missing
}

// TaintsOn names those of the taints that the Node has.
func TaintsOn(n *corev1.Node, taints []bootstrapv1.Taint) (present []string) {
	for _, taint := range taints {
		if hasTaint(n, taint) {
			present = append(present, new(toCore(taint)).ToString())
		}
	}
	return present
}

// SetTaints gives a Node the wanted taints and takes the dropped ones away. A kubelet does so only when it registers.
func SetTaints(n *corev1.Node, wanted, dropped []bootstrapv1.Taint) {
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(has corev1.Taint) bool { return slices.Contains(dropped, fromCore(has)) })
	for _, taint := range wanted {
		if added := toCore(taint); !hasTaint(n, taint) {
			n.Spec.Taints = append(slices.DeleteFunc(n.Spec.Taints, func(has corev1.Taint) bool { return has.MatchTaint(&added) }), added)
		}
	}
}
