package nodestatus

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/problem"
)

// UnfinishedUpgrade begins the message of a node whose preflight Judgment is Unfinished. Advice follows.
const UnfinishedUpgrade = "an earlier upgrade could not make all of its change, and "

// toleratedFailures is how many attempts to reach a workload cluster may fail before what was last seen of it no longer counts.
const toleratedFailures = 2

// Comparison is a Node that is recorded to have the current configuration.
type Comparison struct {
	Holder     capi.Holder
	Node       *corev1.Node
	DaemonPods *daemonpods.State
	// Leftovers are those of preflight's Judgment.
	Leftovers []string
	// Advice says how the node can get what a new one has.
	Advice string
	// Version is what its kubelet should have.
	Version string

	digest string
	taints []bootstrapv1.Taint
}

// With adds all that a rendered configuration says of the Node.
func (c Comparison) With(installed *bootstrap.Node, controlPlane *controlplanev1.KopsManagedControlPlane) Comparison {
	c.digest, c.Version = installed.Configuration.Digest, installed.Configuration.KubernetesVersion
	c.taints = drift.WithoutStartupTaints(installed.Taints, controlPlane.Spec.StartupTaints)
	return c
}

// UpToDate says whether the Node confirms that configuration. Its error is a Problem.
func (c Comparison) UpToDate() (metav1.Condition, error) {
	switch reason, message := c.whyNot(); {
	case reason != "":
		return metav1.Condition{Type: bootstrapv1.UpToDateCondition, Status: metav1.ConditionFalse, Reason: reason, Message: record.Truncate(message)}, nil
	case c.DaemonPods == nil:
		return metav1.Condition{}, problem.Wait(bootstrapv1.NodeUnknownReason, "the manager is reading the workload cluster's DaemonSet pods")
	case c.DaemonPods.Err != nil:
		return metav1.Condition{}, problem.New(bootstrapv1.NodeUnknownReason, "its DaemonSet pods cannot be judged: %v", c.DaemonPods.Err)
	}
	return metav1.Condition{Type: bootstrapv1.UpToDateCondition, Status: metav1.ConditionTrue, Reason: bootstrapv1.UpToDateReason}, nil
}

func (c Comparison) whyNot() (reason, message string) {
	n, past := c.Node, historyOf(c.Holder)
	differences := drift.Differences(n, drift.Installed{Digest: c.digest, Version: c.Version, UpgradedNodeUID: past.upgradedNode}, c.DaemonPods.Of(n.Name))
	if len(c.Leftovers) > 0 {
		differences = append(differences, "an earlier upgrade has left behind "+record.Summarize(c.Leftovers))
	}
	if edited := drift.Edited(n); edited != "" {
		differences = append(differences, edited+" (no upgrade restores a KopsPackage's files: remove the package and add it again)")
	}
	switch lost := drift.LostTaints(n, c.taints); {
	case lost != "":
		return bootstrapv1.DriftedReason, strings.Join(append([]string{lost}, differences...), "; besides, ")
	case len(differences) > 0:
		return bootstrapv1.DriftedReason, fmt.Sprintf("the node is not as a new one would be: %s: %s", strings.Join(differences, "; "), c.Advice)
	case drift.Unfinished(n) != "":
		return bootstrapv1.DriftedReason, fmt.Sprintf("%s: read journalctl -u kops-configuration on the host, and annotate the Machine with %s=ID or replace it",
			drift.Unfinished(n), node.RebootAnnotation)
	case past.broken:
		return bootstrapv1.NodeFailedReason, "a run has left the node broken: the Maintaining condition says how"
	case metav1.HasAnnotation(n.ObjectMeta, node.FirstBootFailedAnnotation):
		return bootstrapv1.NodeFailedReason, "a command of its first boot has failed: run capkops doctor, or replace the Machine"
	}
	return "", ""
}

// history is what a node's record means for UpToDate and RebootRequired.
type history struct {
	upgradedNode    types.UID
	rebootedFor     string
	broken, cleaned bool
}

func historyOf(holder capi.Holder) history {
	stored, _ := record.Read(holder) // The Maintaining condition tells of a damaged one.
	return history{upgradedNode: stored.UpgradedNodeUID, rebootedFor: stored.Rebooted.Cause, broken: stored.Broken != "", cleaned: stored.Cleaned}
}

// NodeUnknown turns a failure to read a Node into a Problem, unless the cluster is only busy.
// The Problem is a waiting one while a manager that has just started connects.
func NodeUnknown(ctx context.Context, gate *workload.Gate, cluster client.ObjectKey, name string, err error) error {
	switch {
	case errors.Is(err, workload.ErrBusy):
		return err
	case apierrors.IsNotFound(err):
		return problem.New(bootstrapv1.NodeUnknownReason, "Node %s does not exist: restart its kubelet, or delete the Machine", name)
	case !errors.Is(err, clustercache.ErrClusterNotConnected):
		return problem.New(bootstrapv1.NodeUnknownReason, "Node %s cannot be read: %v", name, nodestate.Explain(err))
	case gate.Clusters.GetHealthCheckingState(ctx, cluster).ConsecutiveFailures > toleratedFailures:
		return problem.New(bootstrapv1.NodeUnknownReason, "the workload cluster cannot be reached: the KopsManagedControlPlane's Available condition says why")
	}
	return problem.Wait(bootstrapv1.NodeUnknownReason, "the manager is connecting to the workload cluster")
}
