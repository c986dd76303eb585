// Package kopsnode reports in each KopsNode how its node compares with a new one, and records what the node
// was created with. Package enrollment creates and deletes KopsNodes, and writes their Enrolled condition.
package kopsnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/problem"
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsnodes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsnodes/status,verbs=patch

const (
	// staleRetry follows a write that lost a race, or a workload cluster that was busy.
	staleRetry = 250 * time.Millisecond
	// problemRetry looks again at what no watch covers, such as a download that has failed.
	problemRetry = 10 * time.Second
)

// Reconciler reconciles the status of KopsNodes.
type Reconciler struct {
	Client     client.Client
	Stores     *statestore.Cache
	Targets    *target.Resolver
	Workload   *workload.Gate
	DaemonPods *daemonpods.Tracker
	Recorder   events.EventRecorder
	Clock      clock.PassiveClock

	WatchFilter string

	controller controller.Controller
	summaries  nodestatus.Summaries
}

// scope is what one reconcile knows.
type scope struct {
	kopsNode *bootstrapv1.KopsNode
	cluster  *clusterv1.Cluster
	// controlPlane is nil if it does not exist.
	controlPlane *controlplanev1.KopsManagedControlPlane
	// node is nil if it cannot be read, and nodeProblem then says why.
	node        *corev1.Node
	nodeProblem *problem.Problem

	// target is what an upgrade would install, and judgment what that would take, once they are known.
	target   *bootstrap.Node
	judgment preflight.Judgment

	requeueAfter time.Duration
}

func (s *scope) clusterKey() client.ObjectKey { return client.ObjectKeyFromObject(s.cluster) }

func (s *scope) subject() preflight.Subject {
	return preflight.Subject{ControlPlane: s.controlPlane, Holder: s.kopsNode, Node: s.node, CreatedWith: s.kopsNode.Spec.CreatedWith}
}

func (s *scope) requeueIn(delay time.Duration) {
	if delay > 0 && (s.requeueAfter == 0 || delay < s.requeueAfter) {
		s.requeueAfter = delay
	}
}

// Reconcile locks each of its writes, since other controllers write the same object.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	s := &scope{kopsNode: &bootstrapv1.KopsNode{}}
	err := r.Client.Get(ctx, req.NamespacedName, s.kopsNode)
	if apierrors.IsNotFound(err) {
		err = r.releaseMachines(ctx, req.NamespacedName)
	} else if err == nil {
		err = r.reconcile(ctx, s)
	}
	if apierrors.IsConflict(err) || errors.Is(err, workload.ErrBusy) {
		return ctrl.Result{RequeueAfter: staleRetry}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: s.requeueAfter}, nil
}

func (r *Reconciler) reconcile(ctx context.Context, s *scope) (err error) {
	n := s.kopsNode
	if s.cluster, err = r.watchedCluster(ctx, n); s.cluster == nil {
		return err
	}
	before := n.Status.DeepCopy()
	n.Status.Group = capi.GroupKey(n)
	reportMaintenance(s)
	if !nodestatus.ReportPause(n, "KopsNode", s.cluster) {
		if err = cmp.Or(r.protectMachine(ctx, n), r.observe(ctx, s)); err == nil {
			n.Status.ObservedGeneration = n.Generation
		}
	}
	writeErr := r.writeStatus(ctx, n, before)
	return cmp.Or(err, writeErr)
}

// watchedCluster returns the Cluster of a KopsNode or a Machine, or nil if there is none or it is another manager's.
func (r *Reconciler) watchedCluster(ctx context.Context, holder capi.Holder) (*clusterv1.Cluster, error) {
	cluster := &clusterv1.Cluster{}
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: holder.GetNamespace(), Name: capi.ClusterName(holder)}, cluster)
	if err != nil || r.WatchFilter != "" && !labels.HasWatchLabel(cluster, r.WatchFilter) {
		return nil, client.IgnoreNotFound(err)
	}
	return cluster, nil
}

func (r *Reconciler) observe(ctx context.Context, s *scope) (err error) {
	if s.controlPlane, err = capi.ControlPlane(ctx, r.Client, s.cluster); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the control plane: %w", err)
	}
	if err := r.readNode(ctx, s); err != nil {
		return err
	}
	switch {
	case s.controlPlane == nil:
		err = problem.New(bootstrapv1.WaitingForControlPlaneReason, "Cluster %s has no KopsManagedControlPlane: create one, and name it in spec.controlPlaneRef", s.cluster.Name)
	case capi.IsEnrolled(s.kopsNode):
		err = r.compareEnrolled(ctx, s)
	default:
		err = r.comparePoolNode(ctx, s)
	}
	reportNode(s, r.Clock.Now())
	return reportProblem(s, err)
}

func (r *Reconciler) readNode(ctx context.Context, s *scope) error {
	spec := s.kopsNode.Spec
	// Connecting starts another reconcile.
	if err := r.watchNodes(ctx, s.clusterKey()); err != nil && !errors.Is(err, clustercache.ErrClusterNotConnected) {
		return fmt.Errorf("watching Nodes: %w", err)
	}
	switch n, err := r.Workload.Node(ctx, s.clusterKey(), spec.NodeName); {
	case err != nil:
		err = nodestatus.NodeUnknown(ctx, r.Workload, s.clusterKey(), spec.NodeName, err)
		if s.nodeProblem = problem.From(err); s.nodeProblem == nil {
			return err
		}
		s.requeueIn(problemRetry)
	case n.UID != spec.NodeUID:
		s.nodeProblem = problem.New(bootstrapv1.NodeUnknownReason, "Node %s has registered anew, and will get a new KopsNode", spec.NodeName)
	default:
		s.node = n
	}
	return nil
}

// recordCreatedWith keeps the status that this reconcile has worked out so far.
func (r *Reconciler) recordCreatedWith(ctx context.Context, n *bootstrapv1.KopsNode, digest string) error {
	stored := n.DeepCopy()
	stored.Spec.CreatedWith = digest
	if err := r.Client.Patch(ctx, stored, client.MergeFromWithOptions(n, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("recording what the node was created with: %w", err)
	}
	n.ObjectMeta, n.Spec = stored.ObjectMeta, stored.Spec
	return nil
}

func (r *Reconciler) writeStatus(ctx context.Context, n *bootstrapv1.KopsNode, before *bootstrapv1.KopsNodeStatus) error {
	if equality.Semantic.DeepEqual(*before, n.Status) {
		return nil
	}
	base := n.DeepCopy()
	base.Status = *before
	if err := r.Client.Status().Patch(ctx, n, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{})); err != nil {
		return client.IgnoreNotFound(err)
	}
	nodestatus.WarnOfChanges(r.Recorder, n, "Compare", before.Conditions)
	return nil
}
