package nodestatus

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// NodeChanged reports whether an update of a Node may change a condition. A heartbeat does not.
func NodeChanged(before, after *corev1.Node) bool {
	return before.Status.NodeInfo.KubeletVersion != after.Status.NodeInfo.KubeletVersion ||
		nodestate.AnnotationsDiffer(before, after,
			node.CertificatesExpireAnnotation, node.HostAnnotation, run.AgentAnnotation, drift.NeedsUpdateAnnotation, node.FirstBootFailedAnnotation) ||
		!slices.Equal(othersTaints(before), othersTaints(after)) ||
		before.Status.NodeInfo.BootID != after.Status.NodeInfo.BootID && record.OSOf(after, &record.Record{}).Reported()
}

// othersTaints leaves out those that come and go with each run.
func othersTaints(n *corev1.Node) (taints []string) {
	for _, taint := range n.Spec.Taints {
		if taint.Key != run.ScheduledTaint.Key && !drift.IsConditionTaint(taint) {
			taints = append(taints, taint.ToString())
		}
	}
	return taints
}

// HistoryChanged reports whether an update of a node's record may change more than its Maintenance.
func HistoryChanged(before, after capi.Holder) bool { return historyOf(before) != historyOf(after) }

// ControlPlaneChanged reports whether an update of a control plane may change what its nodes should be.
func ControlPlaneChanged(before, after *controlplanev1.KopsManagedControlPlane) bool {
	inputs := []string{controlplanev1.AvailableCondition, controlplanev1.KubeconfigReadyCondition, controlplanev1.SigningKeyReadyCondition}
	return before.Generation != after.Generation || before.Status.Version != after.Status.Version ||
		before.Status.CloudProvider != after.Status.CloudProvider ||
		before.Annotations[controlplanev1.TrustedKeysAnnotation] != after.Annotations[controlplanev1.TrustedKeysAnnotation] ||
		slices.ContainsFunc(inputs, func(conditionType string) bool {
			return conditions.GetReason(before, conditionType) != conditions.GetReason(after, conditionType)
		})
}
