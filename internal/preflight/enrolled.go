package preflight

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/protocol"
)

const (
	// RollingUpdateAdvice is for one of kOps's own nodes that capkops cannot bring up to date.
	RollingUpdateAdvice = "replace it with kops rolling-update cluster"
	// ForcedUpdateAdvice is for one whose launch template may be current, so that kOps would skip it.
	ForcedUpdateAdvice = RollingUpdateAdvice + " --force, naming its group with --instance-group"
)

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
		return "what the node has installed is not known, because it has not been seen with its group's current configuration: " + RollingUpdateAdvice
	case (s.Installed() != to.Digest || s.markedByKops()) && !s.ControlPlane.Spec.Enroll.AllowWorkerUpgrades:
		return "it is one of kOps's own workers, and its configuration is not current: " + RollingUpdateAdvice +
			", or set the KopsManagedControlPlane's spec.enroll.allowWorkerUpgrades, after which " + run.NeedsUpdateWarning
	case s.Node != nil && run.RepeatsUserData(s.Node.Status.NodeInfo.OSImage) && to.Digest != s.CreatedWith:
		return "Flatcar runs kOps's user data at every boot, so a reboot would undo the upgrade: " + RollingUpdateAdvice
	}
	return ""
}

// HasOtherStaticPods reports whether nodeup would replace one of the node's static pods at its next boot.
func HasOtherStaticPods(n *bootstrapv1.KopsNode, applied bootstrap.Cluster) bool {
	return !sets.New(n.Spec.Enrollment.StaticPods...).HasAll(applied.StaticPods[n.Spec.InstanceGroup]...)
}

// NodeupConfigOutdated reports whether a nodeup that accepts a hash would fail at its next boot, or replace a static pod.
// Without a hash nodeup takes any configuration.
func NodeupConfigOutdated(n *bootstrapv1.KopsNode, accepted string, applied bootstrap.Cluster) bool {
	hash := applied.NodeupConfigHashes[n.Spec.InstanceGroup]
	return (accepted != "" && hash != "" && accepted != hash) || HasOtherStaticPods(n, applied)
}

// CheckApplied returns a Problem if the store does not tell what an enrolled node's nodeup would find at boot.
func CheckApplied(group string, applied bootstrap.Cluster) error {
	switch {
	case applied.BareMetal:
	case !slices.Contains(applied.InstanceGroups, group):
		return problem.New(bootstrapv1.InstanceGroupNotFoundReason, "cluster %s has no instance group %q, which the node was launched in: replace the instance", applied.Name, group)
	case applied.NodeupConfigHashes[group] == "":
		return problem.New(bootstrapv1.StoreObjectInvalidReason,
			"the configuration or a manifest that kOps applied to instance group %s is missing, damaged or unreadable: run kops update cluster --name %s --yes", group, applied.Name)
	}
	return nil
}

// justOutdated is for a status that has not caught up with a kops update cluster.
func (s Subject) justOutdated(n *bootstrapv1.KopsNode) bool {
	return s.Applied != nil && s.Installed() == s.CreatedWith && NodeupConfigOutdated(n, n.Spec.Enrollment.NodeupConfigHash, *s.Applied)
}

// etcdChanged reports whether an edit or another's reboot has outdated the enrollment's digests.
func (s Subject) etcdChanged() bool {
	return s.Node != nil && slices.ContainsFunc(protocol.HostStatus(s.Node.Annotations).Modified, func(path string) bool {
		return strings.HasPrefix(path, protocol.EtcdManifestPrefix)
	})
}

func enrolledRebootRefusal(s Subject, n *bootstrapv1.KopsNode) (string, error) {
	const cause = "because kOps has applied another configuration to its group since it was launched: "
	isControlPlane := n.Spec.Type == bootstrapv1.NodeTypeControlPlane
	switch outdated := capi.OutdatedAtBoot(n) || s.justOutdated(n); {
	case outdated && isControlPlane:
		return "after a reboot its nodeup would fail, or start another etcd, " + cause + ForcedUpdateAdvice, nil
	case s.etcdChanged():
		return "a manifest of etcd has changed on the host since it was enrolled, so a reboot may start another etcd: " + ForcedUpdateAdvice, nil
	case outdated:
		return "after a reboot its nodeup would fail, so that hooks may not run and volumes not be mounted, " + cause + RollingUpdateAdvice, nil
	case n.Status.NodeupConfigOutdated == nil:
		return "", problem.Wait(bootstrapv1.WaitForDriftStatusReason, "the manager has yet to compare the node with the state store: see its UpToDate condition")
	case isControlPlane && s.Applied != nil:
		return "", CheckApplied(n.Spec.InstanceGroup, *s.Applied)
	}
	return "", nil
}
