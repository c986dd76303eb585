package run

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// NeedsUpdateWarning goes with an upgrade that changes one of kOps's own workers.
const NeedsUpdateWarning = "kOps will still list the node as NeedsUpdate, and its next rolling update will replace it"

// RollingUpdateTaint is how kops rolling-update marks the nodes that it is about to replace.
const RollingUpdateTaint = "kops.k8s.io/scheduled-for-update"

const (
	// KarpenterLabel is on each Node that Karpenter has launched.
	KarpenterLabel          = "karpenter.sh/nodepool"
	karpenterDisruptedTaint = "karpenter.sh/disrupted"
	// DoNotDisruptAnnotation keeps Karpenter from consolidating a Node that has been drained.
	DoNotDisruptAnnotation = "karpenter.sh/do-not-disrupt"
)

// The labels of kOps's roles that run an API server or etcd.
const (
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	apiServerLabel    = "node-role.kubernetes.io/api-server"
	etcdLabel         = "node-role.kubernetes.io/etcd"
)

// TypeRefusal says why such a node never has such a run, or nothing. A Machine has no type.
func TypeRefusal(nodeType bootstrapv1.KopsNodeType, kind bootstrapv1.MaintenanceKind) string {
	switch upgrade := kind == bootstrapv1.MaintenanceUpgrade; {
	case nodeType == bootstrapv1.NodeTypeControlPlane && upgrade:
		return "capkops never runs nodeup on a control-plane node, so it can neither upgrade it nor renew its certificates: replace it with kops rolling-update cluster"
	case nodeType == bootstrapv1.NodeTypeControlPlane && kind == bootstrapv1.MaintenancePackages:
		return "a control-plane node is only rebooted and patched: leave it out of the KopsPackage's selector"
	case nodeType == bootstrapv1.NodeTypeKarpenter && upgrade:
		return "Karpenter replaces its nodes when their configuration changes, so capkops neither upgrades them nor renews their certificates: delete the Node, or give its NodePool an expireAfter"
	}
	return ""
}

// IsEnrolled reports whether nodes of that type are kOps's own.
func IsEnrolled(nodeType bootstrapv1.KopsNodeType) bool {
	return nodeType != "" && nodeType != bootstrapv1.NodeTypeMachinePool
}

// IsControlPlane reports whether a Node's labels give it such a role.
func IsControlPlane(n *corev1.Node) bool {
	return n != nil && slices.ContainsFunc([]string{controlPlaneLabel, apiServerLabel, etcdLabel}, func(key string) bool { _, has := n.Labels[key]; return has })
}

// IsKarpenters reports whether Karpenter has launched the Node.
func IsKarpenters(n *corev1.Node) bool { return n != nil && n.Labels[KarpenterLabel] != "" }

// ScheduledReplacement says who has marked a Node for replacement, or nothing.
func ScheduledReplacement(n *corev1.Node) string {
	if n == nil {
		return ""
	}
	for _, taint := range n.Spec.Taints {
		switch taint.Key {
		case RollingUpdateTaint:
			return "kops rolling-update has marked it for replacement: let that finish, or remove the taint " + RollingUpdateTaint + " if it was given up"
		case karpenterDisruptedTaint:
			return "Karpenter has marked it for removal"
		}
	}
	return ""
}
