package enrollment

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

const (
	controllerName = "enrollment"
	// eventDelay lets a burst of events make one reconcile.
	eventDelay = 200 * time.Millisecond
	maxBackoff = 30 * time.Second
)

// SetupWithManager adds the Reconciler to a manager.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager, options controller.Options) (err error) {
	options.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](retryDelay, maxBackoff)
	r.controller, err = ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		WithOptions(options).
		Watches(&clusterv1.Cluster{}, wake(client.ObjectKeyFromObject, definitionDiffers)).
		Watches(&controlplanev1.KopsManagedControlPlane{}, wake(ownerOf, controlPlaneDiffers)).
		Watches(&bootstrapv1.KopsNode{}, wake(clusterOf, kopsNodeDiffers)).
		Watches(&bootstrapv1.KopsNodeGroup{}, wake(clusterOf, definitionDiffers)).
		Watches(&clusterv1.MachinePool{}, wake(clusterOf, poolDiffers)).
		Watches(&clusterv1.Machine{}, wake(r.ifActive(clusterOf), machineDiffers)).
		WatchesRawSource(r.Stores.Changes.Source(r.clusterOfStore)).
		WatchesRawSource(r.Clusters.GetClusterSource(controllerName, nodestate.Itself)).
		Build(r)
	return err
}

func (s *scope) watchNodes(ctx context.Context) error {
	key := s.key
	return s.Clusters.Watch(ctx, key, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: controllerName + "-nodes", Watcher: s.controller, Kind: &corev1.Node{},
		EventHandler: wake(s.ifActive(func(client.Object) client.ObjectKey { return key }), nodeDiffers),
	}))
}

// wake enqueues an object's Cluster, if it has one, when the object comes, goes or differs.
func wake(cluster func(client.Object) client.ObjectKey, differs func(before, after client.Object) bool) handler.EventHandler {
	return nodestate.OnChange(func(old, object client.Object, enqueue nodestate.Enqueue) {
		if key := cluster(object); key.Name != "" && (old == nil || old.GetUID() != object.GetUID() || differs(old, object)) {
			enqueue(key, eventDelay)
		}
	})
}

func clusterOf(object client.Object) client.ObjectKey {
	return client.ObjectKey{Namespace: object.GetNamespace(), Name: capi.ClusterName(object)}
}

func ownerOf(controlPlane client.Object) client.ObjectKey {
	key, _ := capi.ClusterKey(controlPlane)
	return key
}

func (r *Reconciler) ifActive(cluster func(client.Object) client.ObjectKey) func(client.Object) client.ObjectKey {
	return func(object client.Object) client.ObjectKey {
		key := cluster(object)
		if _, active := r.active.Load(key); !active {
			return client.ObjectKey{}
		}
		return key
	}
}

func (r *Reconciler) clusterOfStore(ctx context.Context, key client.ObjectKey) []ctrl.Request {
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	if r.Client.Get(ctx, key, controlPlane) != nil || len(controlPlane.Spec.Enroll.InstanceGroups) == 0 || ownerOf(controlPlane).Name == "" {
		return nil
	}
	return []ctrl.Request{{NamespacedName: ownerOf(controlPlane)}}
}

func definitionDiffers(before, after client.Object) bool {
	return nodestate.SpecDiffers(before, after) || !maps.Equal(before.GetLabels(), after.GetLabels()) ||
		nodestate.AnnotationsDiffer(before, after, clusterv1.PausedAnnotation)
}

func conditionDiffers(before, after client.Object, conditionType string) bool {
	return !equality.Semantic.DeepEqual(
		meta.FindStatusCondition(before.(conditions.Getter).GetConditions(), conditionType),
		meta.FindStatusCondition(after.(conditions.Getter).GetConditions(), conditionType))
}

func controlPlaneDiffers(before, after client.Object) bool {
	return definitionDiffers(before, after) || conditionDiffers(before, after, controlplanev1.NodesEnrolledCondition) ||
		nodestate.AnnotationsDiffer(before, after, controlplanev1.TrustedKeysAnnotation, enroll.SuccessorAnnotation)
}

// kopsNodeDiffers leaves out the steps of a run.
func kopsNodeDiffers(before, after client.Object) bool {
	if definitionDiffers(before, after) || conditionDiffers(before, after, bootstrapv1.EnrolledCondition) {
		return true
	}
	if !nodestate.AnnotationsDiffer(before, after, bootstrapv1.MaintenanceAnnotation) {
		return false
	}
	was, errBefore := record.Read(before)
	is, errAfter := record.Read(after)
	return errBefore != nil || errAfter != nil || (was.Run == nil) != (is.Run == nil) || len(was.Packages.Installed) != len(is.Packages.Installed)
}

func poolDiffers(before, after client.Object) bool {
	return before.GetGeneration() != after.GetGeneration() ||
		!slices.Equal(before.(*clusterv1.MachinePool).Status.NodeRefs, after.(*clusterv1.MachinePool).Status.NodeRefs)
}

func machineDiffers(before, after client.Object) bool {
	return before.GetGeneration() != after.GetGeneration() || before.(*clusterv1.Machine).Status.NodeRef != after.(*clusterv1.Machine).Status.NodeRef
}

// nodeDiffers leaves out heartbeats, and what an agent reports of its runs and its host.
func nodeDiffers(before, after client.Object) bool {
	a, b := before.(*corev1.Node), after.(*corev1.Node)
	return a.Spec.ProviderID != b.Spec.ProviderID || a.Labels[enroll.GroupLabel] != b.Labels[enroll.GroupLabel] ||
		run.IsControlPlane(a) != run.IsControlPlane(b) || run.IsKarpenters(a) != run.IsKarpenters(b) ||
		run.Ready(a) != run.Ready(b) || a.DeletionTimestamp.IsZero() != b.DeletionTimestamp.IsZero() || a.Status.NodeInfo.OSImage != b.Status.NodeInfo.OSImage ||
		run.HasAgent(a) != run.HasAgent(b) ||
		(nodestate.AnnotationsDiffer(a, b, node.HostAnnotation, run.AgentAnnotation) && enroll.HasEnrolledAgent(a) != enroll.HasEnrolledAgent(b))
}
