package noderun

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

const (
	controllerName = "maintenance-run"
	// NodeWatch names the runs' watch of a cluster's Nodes.
	NodeWatch = "maintenance-run-nodes"
	// workers outnumber the runs of a large rollout, so that those of a slow cluster leave some free.
	workers    = 256
	minBackoff = 250 * time.Millisecond
)

// SetupWithManager adds the Reconciler to a manager.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) (err error) {
	r.controller, err = ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](minBackoff, timeoutPoll),
		}).
		Watches(&clusterv1.Machine{}, nodestate.OnChange(r.holderChanged)).
		Watches(&bootstrapv1.KopsNode{}, nodestate.OnChange(r.holderChanged)).
		Watches(&clusterv1.MachineDeployment{}, r.wakeCluster(groupChanged)).
		Watches(&clusterv1.MachinePool{}, r.wakeCluster(groupChanged)).
		Watches(&bootstrapv1.KopsNodeGroup{}, r.wakeCluster(groupChanged)).
		Watches(&bootstrapv1.KopsMaintenancePolicy{}, r.wakeCluster(nodestate.PolicyChanged)).
		Watches(&bootstrapv1.KopsPackage{}, r.wakeCluster(nodestate.PackageChanged)).
		Watches(&controlplanev1.KopsManagedControlPlane{}, r.wakeCluster(haltsChanged)).
		// A move may bring a Machine before its Cluster or its control plane.
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(r.holdersWithRuns), builder.WithPredicates(
			predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{}))).
		WatchesRawSource(r.State.Clusters.GetClusterSource(controllerName, r.holdersWithRuns)).
		Build(r)
	return err
}

func requestFor(holder capi.Holder) client.ObjectKey {
	return client.ObjectKey{Namespace: holder.GetNamespace(), Name: capi.Key(holder)}
}

func hasRun(holder client.Object) bool {
	current, err := record.Read(holder)
	return err == nil && current.Run != nil
}

func (r *Reconciler) holdersWithRuns(ctx context.Context, cluster client.Object) (requests []ctrl.Request) {
	holders, err := nodestate.ListHolders(ctx, r.State.Cached, client.ObjectKeyFromObject(cluster))
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Finding the runs of a Cluster")
	}
	for _, holder := range holders {
		if hasRun(holder) {
			requests = append(requests, ctrl.Request{NamespacedName: requestFor(holder)})
		}
	}
	return requests
}

// holderChanged drops the echo of a step's own write.
func (r *Reconciler) holderChanged(old, holder client.Object, enqueue nodestate.Enqueue) {
	key := requestFor(holder)
	if old != nil && maps.Equal(old.GetAnnotations(), holder.GetAnnotations()) && old.GetDeletionTimestamp().Equal(holder.GetDeletionTimestamp()) {
		return
	}
	r.mu.RLock()
	known := r.running[key]
	seen := known != nil && old != nil && known.holderVersion != "" && !nodestate.IsNewer(holder.GetResourceVersion(), known.holderVersion)
	r.mu.RUnlock()
	if !seen && (known != nil || hasRun(holder)) {
		enqueue(key, 0)
	}
}

func (s *step) watchNodes(ctx context.Context) error {
	r, cluster := s.Reconciler, s.cluster
	return nodestate.Explain(r.State.Clusters.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: NodeWatch, Watcher: r.controller, Kind: &corev1.Node{},
		EventHandler: nodestate.OnChange(func(old, n client.Object, enqueue nodestate.Enqueue) {
			r.wake(enqueue, func(known *running) bool {
				return known.nodeName == n.GetName() && known.cluster == cluster && (old == nil || known.nodeVersion != n.GetResourceVersion())
			})
		}),
	})))
}

func (r *Reconciler) wakeCluster(changed func(old, object client.Object) (client.ObjectKey, bool)) handler.EventHandler {
	return nodestate.OnChange(func(old, object client.Object, enqueue nodestate.Enqueue) {
		if cluster, matters := changed(old, object); matters {
			r.wake(enqueue, func(known *running) bool { return known.cluster == cluster })
		}
	})
}

func (r *Reconciler) wake(enqueue nodestate.Enqueue, concerned func(*running) bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for key, known := range r.running {
		if concerned(known) {
			enqueue(key, 0)
		}
	}
}

func groupChanged(old, group client.Object) (client.ObjectKey, bool) {
	return nodestate.ClusterOf(group), nodestate.RequestsDiffer(old, group)
}

func haltsChanged(old, controlPlane client.Object) (client.ObjectKey, bool) {
	key, _ := capi.ClusterKey(controlPlane)
	if nodestate.SpecDiffers(old, controlPlane) {
		return key, true
	}
	if !nodestate.AnnotationsDiffer(old, controlPlane, schedule.TableAnnotation) {
		return key, false
	}
	before, _ := schedule.ReadTable(old.GetAnnotations())
	now, _ := schedule.ReadTable(controlPlane.GetAnnotations())
	return key, !slices.Equal(before.Halts, now.Halts)
}

func (r *Reconciler) track(holder client.ObjectKey, scope *nodestate.Scope, current *record.Run) *running {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running == nil {
		r.running = map[client.ObjectKey]*running{}
	}
	if known := r.running[holder]; known == nil || known.runID != current.ID {
		r.running[holder] = &running{runID: current.ID, cluster: scope.Key(), nodeName: current.NodeName, nodeUID: current.NodeUID, confirmed: scope.BegunHere(current.ID)}
	}
	return r.running[holder]
}

func (r *Reconciler) forget(holder client.ObjectKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.running, holder)
}

func (s *step) noteVersions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holderVersion = s.holder.GetResourceVersion(); s.node != nil {
		s.nodeVersion = s.node.ResourceVersion
	}
}
