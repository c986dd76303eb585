// Package drift compares a Node and its DaemonSet pods with the configuration that the node is
// recorded to have, and changes a Node to match. It does no I/O.
package drift

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/protocol"
)

// NeedsUpdateAnnotation is how kOps marks a Node for replacement, as it does when an addon such as Cilium changes.
const NeedsUpdateAnnotation = "kops.k8s.io/needs-update"

// Installed is what a node's configuration says of its Node.
type Installed struct {
	Digest, Version string
	// UpgradedNodeUID is as in the node's record.
	UpgradedNodeUID types.UID
}

// Differences says how a Node differs from what is installed, in the ways that any upgrade may fix.
func Differences(n *corev1.Node, installed Installed, outdated []OutdatedPod) (differences []string) {
	if version := n.Status.NodeInfo.KubeletVersion; version != "" && version != installed.Version {
		differences = append(differences, fmt.Sprintf("its kubelet is at %s, not %s", record.TruncateTo(version, 64), installed.Version))
	}
	switch has := protocol.HostStatus(n.Annotations).Configuration; {
	case has != "" && has != installed.Digest:
		differences = append(differences, "its agent reports another configuration than the one that was installed")
	case has == "" && installed.UpgradedNodeUID != "" && installed.UpgradedNodeUID != n.UID:
		differences = append(differences, "its Node has registered anew since its last upgrade, so the instance may have been made again from its first user data")
	}
	return append(differences, Pending(n, outdated)...)
}

// Pending says which changes to the cluster wait for the node to be renewed, whatever its configuration.
func Pending(n *corev1.Node, outdated []OutdatedPod) (pending []string) {
	if metav1.HasAnnotation(n.ObjectMeta, NeedsUpdateAnnotation) {
		pending = append(pending, "it is annotated "+NeedsUpdateAnnotation)
	}
	if len(outdated) > 0 {
		pending = append(pending, describePods(outdated))
	}
	return pending
}

// Edited says which files someone has changed on the host, or nothing. An upgrade undoes that, so only a request may start one.
func Edited(n *corev1.Node) string {
	if files := ModifiedFiles(n); files != "" {
		return "these files were changed on the host: " + files
	}
	return ""
}

// LostTaints says which of its taints a Node lacks and what to do, or nothing. No upgrade sets such
// a taint again: if it is a startup taint, that would take each node out of service for good.
func LostTaints(n *corev1.Node, taints []bootstrapv1.Taint) string {
	missing := missingTaints(n, taints)
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("the Node lacks a taint that it is configured with: run kubectl taint --overwrite node %s %s, or, if something removes it on purpose, "+
		"list its key in the KopsManagedControlPlane's spec.startupTaints", n.Name, strings.Join(missing, " "))
}

// Unfinished says that the node lacks the end of its boot, or nothing. A reboot fixes that.
func Unfinished(n *corev1.Node) string {
	if protocol.HostStatus(n.Annotations).NodeupUnfinished {
		return "nodeup has not run to its end since the host booted, so hooks and volume mounts may be missing"
	}
	return ""
}

// ModifiedFiles names the managed files that the node's agent reports as changed, or nothing.
func ModifiedFiles(n *corev1.Node) string { return describeFiles(protocol.HostStatus(n.Annotations)) }

func describeFiles(status node.HostStatus) string {
	const shown, maxPathLength = 5, 120
	var paths []string
	for _, path := range status.Modified[:min(shown, len(status.Modified))] {
		paths = append(paths, fmt.Sprintf("%q", record.TruncateTo(path, maxPathLength)))
	}
	if more := len(status.Modified) - len(paths) + status.MoreModified; len(paths) > 0 && more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(paths, ", "), more)
	}
	return strings.Join(paths, ", ")
}
