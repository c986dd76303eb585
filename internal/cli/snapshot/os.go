package snapshot

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

const withoutNode = "its Node cannot be read; the %s's RebootRequired condition has what the manager last saw"

var rebootNeeds = map[string]node.RebootNeed{
	bootstrapv1.RebootRequiredReason:      node.RebootRequired,
	bootstrapv1.RebootStillRequiredReason: node.RebootRequired,
	bootstrapv1.RebootNotRequiredReason:   node.RebootNotRequired,
}

// OS goes by the KopsConfig's condition, which has the count of updates only as text, if the Node was not read.
func (w Worker) OS() record.OS {
	if w.Node != nil {
		rec, _ := record.Read(w.Holder) // Damage is reported with its maintenance.
		return record.OSOf(w.Node, &rec)
	}
	c := Condition(w.Config, bootstrapv1.RebootRequiredCondition)
	if c.Reason == "" {
		return record.OS{}
	}
	source := "KopsConfig"
	if w.KopsNode() != nil {
		source = "KopsNode"
	}
	return record.OS{
		OSStatus:      node.OSStatus{Reboot: cmp.Or(rebootNeeds[c.Reason], node.RebootUnknown), RebootReason: c.Message, UpdatesUnknown: fmt.Sprintf(withoutNode, source)},
		StillRequired: c.Reason == bootstrapv1.RebootStillRequiredReason,
	}
}

// NodeInfo is what the kubelet says. It goes by the Machine or the KopsNode if the Node was not read.
func (w Worker) NodeInfo() corev1.NodeSystemInfo {
	switch {
	case w.Node != nil:
		return w.Node.Status.NodeInfo
	case w.KopsNode() != nil:
		return corev1.NodeSystemInfo{KubeletVersion: w.KopsNode().Status.Version}
	case w.Machine().Status.NodeInfo != nil:
		return *w.Machine().Status.NodeInfo
	}
	return corev1.NodeSystemInfo{}
}
