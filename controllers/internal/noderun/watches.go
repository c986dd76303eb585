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
		Watches(&clusterv1.Machine{}, nodestate.OnChange(r.machineChanged)).
		Watches(&clusterv1.MachineDeployment{}, r.wakeCluster(deploymentChanged)).
		Watches(&bootstrapv1.KopsMaintenancePolicy{}, r.wakeCluster(nodestate.PolicyChanged)).
		Watches(&bootstrapv1.KopsPackage{}, r.wakeCluster(nodestate.PackageChanged)).
		Watches(&controlplanev1.KopsManagedControlPlane{}, r.wakeCluster(haltsChanged)).
		// A move may bring a Machine before its Cluster or its control plane.
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(r.machinesWithRuns), builder.WithPredicates(
			predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{}))).
		WatchesRawSource(r.State.Clusters.GetClusterSource(controllerName, r.machinesWithRuns)).
		Build(r)
	return err
}

func hasRun(machine client.Object) bool {
	current, err := record.Read(machine)
	return err == nil && current.Run != nil
}

func (r *Reconciler) machinesWithRuns(ctx context.Context, cluster client.Object) (requests []ctrl.Request) {
	machines := &clusterv1.MachineList{}
	if err := r.State.Cached.List(ctx, machines, client.InNamespace(cluster.GetNamespace()),
		client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.GetName()}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Finding the runs of a Cluster")
	}
	for i := range machines.Items {
		if hasRun(&machines.Items[i]) {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&machines.Items[i])})
		}
	}
	return requests
}

// machineChanged drops the echo of a step's own write.
func (r *Reconciler) machineChanged(old, machine client.Object, enqueue nodestate.Enqueue) {
	key := client.ObjectKeyFromObject(machine)
	if old != nil && maps.Equal(old.GetAnnotations(), machine.GetAnnotations()) && old.GetDeletionTimestamp().Equal(machine.GetDeletionTimestamp()) {
		return
	}
	r.mu.RLock()
	known := r.running[key]
	seen := known != nil && old != nil && known.machineVersion != "" && !nodestate.IsNewer(machine.GetResourceVersion(), known.machineVersion)
	r.mu.RUnlock()
	if !seen && (known != nil || hasRun(machine)) {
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

func deploymentChanged(old, deployment client.Object) (client.ObjectKey, bool) {
	return nodestate.ClusterOf(deployment), nodestate.RequestsDiffer(old, deployment)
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

func (r *Reconciler) track(machine client.ObjectKey, scope *nodestate.Scope, current *record.Run) *running {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running == nil {
		r.running = map[client.ObjectKey]*running{}
	}
	if known := r.running[machine]; known == nil || known.runID != current.ID {
		r.running[machine] = &running{runID: current.ID, cluster: scope.Key(), nodeName: current.NodeName, nodeUID: current.NodeUID, confirmed: scope.BegunHere(current.ID)}
	}
	return r.running[machine]
}

func (r *Reconciler) forget(machine client.ObjectKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.running, machine)
}

func (s *step) noteVersions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.machineVersion = s.machine.ResourceVersion; s.node != nil {
		s.nodeVersion = s.node.ResourceVersion
	}
}
