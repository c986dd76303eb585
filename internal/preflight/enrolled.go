package preflight

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/problem"
)

const rollingUpdateAdvice = "replace it with kops rolling-update cluster"

// StaysNeedsUpdate reports whether kOps will go on listing the node as NeedsUpdate once it has the configuration with that digest.
func (s Subject) StaysNeedsUpdate(digest string) bool {
	return capi.IsEnrolled(s.Holder) && (digest != s.CreatedWith || s.markedByKops())
}

func (s Subject) markedByKops() bool {
	return s.Node != nil && metav1.HasAnnotation(s.Node.ObjectMeta, drift.NeedsUpdateAnnotation)
}

// enrolledRefusal lets an upgrade that changes nothing through, since that is how certificates are renewed.
func (s Subject) enrolledRefusal(to Target) string {
	if !capi.IsEnrolled(s.Holder) {
		return ""
	}
	switch why := run.TypeRefusal(capi.TypeOf(s.Holder), bootstrapv1.MaintenanceUpgrade); {
	case why != "":
		return why
	case s.Installed() == "":
		return "what the node has installed is not known, because it has not been seen with its group's current configuration: " + rollingUpdateAdvice
	case (s.Installed() != to.Digest || s.markedByKops()) && !s.ControlPlane.Spec.Enroll.AllowWorkerUpgrades:
		return "it is one of kOps's own workers, and its configuration is not current: " + rollingUpdateAdvice +
			", or set the KopsManagedControlPlane's spec.enroll.allowWorkerUpgrades, after which " + run.NeedsUpdateWarning
	case s.Node != nil && run.RepeatsUserData(s.Node.Status.NodeInfo.OSImage) && to.Digest != s.CreatedWith:
		return "Flatcar runs kOps's user data at every boot, so a reboot would undo the upgrade: " + rollingUpdateAdvice
	}
	return ""
}

func enrolledRebootRefusal(s Subject, n *bootstrapv1.KopsNode) (string, error) {
	// The status may not have caught up with a kops update cluster.
	accepted := n.Spec.Enrollment.NodeupConfigHash
	justApplied := s.Installed() == s.CreatedWith && accepted != "" && s.AppliedHash != "" && accepted != s.AppliedHash
	switch outdated := n.Status.NodeupConfigOutdated; {
	case justApplied:
	case outdated == nil:
		return "", problem.Wait(bootstrapv1.WaitForDriftStatusReason, "the manager has yet to compare the node with the state store: see its UpToDate condition")
	case !capi.OutdatedAtBoot(n):
		return "", nil
	}
	return "after a reboot its nodeup would fail, so that hooks may not run and volumes not be mounted, because kOps has applied " +
		"another configuration to its group since it was launched: " + rollingUpdateAdvice, nil
}
