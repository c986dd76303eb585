package nodestatus

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/preflight"
)

// Upgrade is what is known of whether a node could be upgraded now.
type Upgrade struct {
	Holder capi.Holder
	// ControlPlane and Node may be nil.
	ControlPlane *controlplanev1.KopsManagedControlPlane
	Node         *corev1.Node
	// HasAgent and Kubelet are what is expected of a Node that is not at hand.
	HasAgent bool
	Kubelet  string
	// Version is the one that it would get, if that is known.
	Version string
	// Refusal and NeedsUpdate are those of preflight's Judgment.
	Refusal     string
	NeedsUpdate bool
}

// Advice says how the node can get what a new one has.
func (u Upgrade) Advice() string {
	annotate := fmt.Sprintf("annotate the Machine with %s=ID", node.UpgradeAnnotation)
	switch why := u.refusal(); {
	case why != "":
		return run.RefusedAdvice + why
	case u.NeedsUpdate:
		return preflight.RollingUpdateAdvice + ", or " + annotate + ", after which " + run.NeedsUpdateWarning
	case capi.TypeOf(u.Holder) != "":
		return annotate + ", or replace the instance"
	}
	return annotate + ", or replace it"
}

func (u Upgrade) refusal() string {
	if why := run.TypeRefusal(capi.TypeOf(u.Holder), bootstrapv1.MaintenanceUpgrade); why != "" {
		return why
	}
	if u.Node != nil {
		u.HasAgent, u.Kubelet = run.HasAgent(u.Node), cmp.Or(u.Node.Status.NodeInfo.KubeletVersion, u.Kubelet)
	}
	// An enrolled node's agent reports a moment after it is installed, and the Enrolled condition tells of one that is missing.
	if !u.HasAgent && !capi.IsEnrolled(u.Holder) {
		return "the node has no capkops-agent: replace the Machine"
	}
	if u.ControlPlane != nil {
		if why := run.CloudRefusal(u.ControlPlane.Status.CloudProvider); why != "" {
			return why
		}
	}
	if u.Kubelet == "" || u.Version == "" {
		return u.Refusal
	}
	return cmp.Or(run.VersionRefusal(u.Kubelet, u.Version), u.Refusal)
}
