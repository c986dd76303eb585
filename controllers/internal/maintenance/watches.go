package maintenance

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
	"github.com/capkops/capkops/internal/capi"
)

const (
	controllerName = "maintenance"
	nodeWatchName  = "maintenance-nodes"
	// settleDelay lets a burst of events make one pass.
	settleDelay = 100 * time.Millisecond
	// censusDelay does the same for Machines that only come and go, as in a large scale-up.
	censusDelay = time.Second
)

// SetupWithManager adds the Reconciler to a manager.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager, options controller.Options) error {
	r.recorder = mgr.GetEventRecorder(fieldOwner)
	var err error
	r.controller, err = ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		WithOptions(options).
		For(&clusterv1.Cluster{}, builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{}))).
		Watches(&controlplanev1.KopsManagedControlPlane{}, r.handler(func(old, cp client.Object) (client.ObjectKey, urgency) {
			key, owned := capi.ClusterKey(cp)
			return key, alwaysIf(owned && (old == nil || controlPlaneNews(old, cp)))
		})).
		Watches(&bootstrapv1.KopsMaintenancePolicy{}, r.handler(func(old, policy client.Object) (client.ObjectKey, urgency) {
			key := client.ObjectKey{Namespace: policy.GetNamespace(), Name: policy.(*bootstrapv1.KopsMaintenancePolicy).Spec.ClusterName}
			return key, alwaysIf(old == nil || ownersOrSpecDiffer(old, policy))
		})).
		Watches(&bootstrapv1.KopsPackage{}, r.handler(packageChanged)).
		Watches(&bootstrapv1.KopsPackageBundle{}, handler.EnqueueRequestsFromMapFunc(r.clustersWithBundles),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&clusterv1.MachineDeployment{}, r.handler(deploymentChanged)).
		Watches(&clusterv1.Machine{}, r.handler(machineChanged)).
		Watches(&bootstrapv1.KopsConfig{}, r.handler(configChanged)).
		WatchesRawSource(r.Clusters.GetClusterSource(controllerName, func(_ context.Context, cluster client.Object) []ctrl.Request {
			return []ctrl.Request{{NamespacedName: client.ObjectKeyFromObject(cluster)}}
		})).
		Build(r)
	return err
}

func (r *Reconciler) watchNodes(ctx context.Context, cluster client.ObjectKey) error {
	return r.Clusters.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name:    nodeWatchName,
		Watcher: r.controller,
		Kind:    &corev1.Node{},
		EventHandler: r.handler(func(old, n client.Object) (client.ObjectKey, urgency) {
			return cluster, nodeChanged(old, n.(*corev1.Node))
		}),
	}))
}

// urgency says whether a change needs a pass. A Cluster with no request and no policy gets none
// for its Machines and Nodes, however many they are.
type urgency int

const (
	never urgency = iota
	census
	ifAttentive
	always
)

func alwaysIf(matters bool) urgency {
	if matters {
		return always
	}
	return never
}

// handler enqueues by what judge says of a change. Its old is nil for a creation or a deletion.
func (r *Reconciler) handler(judge func(old, object client.Object) (client.ObjectKey, urgency)) handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	enqueue := func(q queue, old, object client.Object) {
		key, need := judge(old, object)
		if _, attentive := r.attentive.Load(key); need == never || key.Name == "" || (need != always && !attentive) {
			return
		}
		delay := settleDelay
		if need == census {
			delay = censusDelay
		}
		q.AddAfter(ctrl.Request{NamespacedName: key}, delay)
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { enqueue(q, nil, e.Object) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { enqueue(q, e.ObjectOld, e.ObjectNew) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { enqueue(q, nil, e.Object) },
	}
}

func clusterOf(object client.Object) client.ObjectKey {
	return client.ObjectKey{Namespace: object.GetNamespace(), Name: object.GetLabels()[clusterv1.ClusterNameLabel]}
}

func ownersOrSpecDiffer(a, b client.Object) bool {
	return a.GetGeneration() != b.GetGeneration() || len(a.GetOwnerReferences()) != len(b.GetOwnerReferences())
}

// annotationsDiffer takes a nil a for an object without annotations.
func annotationsDiffer(a, b client.Object, keys ...string) bool {
	var before map[string]string
	if a != nil {
		before = a.GetAnnotations()
	}
	return slices.ContainsFunc(keys, func(key string) bool {
		was, had := before[key]
		is, has := b.GetAnnotations()[key]
		return was != is || had != has
	})
}

func requestsDiffer(a, b client.Object) bool {
	return annotationsDiffer(a, b, node.UpgradeAnnotation, node.RebootAnnotation)
}

// controlPlaneNews leaves out the manager's own writes to the ledger, so that a start which keeps
// failing is retried at the pace of errors and not of events.
func controlPlaneNews(a, b client.Object) bool {
	ledgerRemoved := a.GetAnnotations()[ledgerAnnotation] != "" && b.GetAnnotations()[ledgerAnnotation] == ""
	return ledgerRemoved || ownersOrSpecDiffer(a, b) || annotationsDiffer(a, b, clusterv1.PausedAnnotation)
}

func deploymentChanged(old, d client.Object) (client.ObjectKey, urgency) {
	switch {
	case requestsDiffer(old, d) || annotationsDiffer(old, d, bootstrapv1.RolloutsAnnotation, bootstrapv1.RolloutVersionAnnotation):
		return clusterOf(d), always
	case old == nil || old.GetGeneration() != d.GetGeneration() || annotationsDiffer(old, d, clusterv1.PausedAnnotation):
		return clusterOf(d), ifAttentive
	}
	return client.ObjectKey{}, never
}

func machineNews(a, b *clusterv1.Machine) bool {
	return requestsDiffer(a, b) || a.Status.NodeRef != b.Status.NodeRef || a.DeletionTimestamp.IsZero() != b.DeletionTimestamp.IsZero() ||
		annotationsDiffer(a, b, bootstrapv1.MaintenanceAnnotation, bootstrapv1.InPlaceUpdateAnnotation, clusterv1.UpdateInProgressAnnotation, clusterv1.PausedAnnotation)
}

func machineChanged(old, object client.Object) (client.ObjectKey, urgency) {
	m := object.(*clusterv1.Machine)
	switch {
	case requestsDiffer(old, m) || annotationsDiffer(old, m, bootstrapv1.MaintenanceAnnotation, bootstrapv1.InPlaceUpdateAnnotation):
		return clusterOf(m), always
	case metav1.HasAnnotation(m.ObjectMeta, node.AwaitsPackagesAnnotation) && m.Status.NodeRef.IsDefined():
		return clusterOf(m), always
	case old == nil || machineNews(old.(*clusterv1.Machine), m) || !maps.Equal(old.GetLabels(), m.Labels):
		return clusterOf(m), census
	}
	return client.ObjectKey{}, never
}

func configChanged(old, config client.Object) (client.ObjectKey, urgency) {
	var before time.Time
	if old != nil {
		before = driftedSince(old.(*bootstrapv1.KopsConfig)).Time
	}
	if before.Equal(driftedSince(config.(*bootstrapv1.KopsConfig)).Time) {
		return client.ObjectKey{}, never
	}
	return clusterOf(config), census
}

func healthDiffers(a, b *corev1.Node) bool {
	return decide.Ready(a) != decide.Ready(b) || a.Spec.Unschedulable != b.Spec.Unschedulable
}

func nodeChanged(old client.Object, n *corev1.Node) urgency {
	switch {
	case requestsDiffer(old, n) || packageNews(old, n):
		return always
	case old == nil:
		return census
	case healthDiffers(old.(*corev1.Node), n) || annotationsDiffer(old, n, node.AppliedAnnotation, node.PlanAnnotation, decide.ScaleDownDisabledAnnotation):
		return ifAttentive
	case annotationsDiffer(old, n, node.CertificatesExpireAnnotation, node.ComponentAnnotationPrefix+"agent"),
		old.(*corev1.Node).Status.NodeInfo != n.Status.NodeInfo:
		return census
	case n.Spec.Unschedulable:
		// It may be in hand, and then every heartbeat counts.
		return ifAttentive
	}
	return never
}
