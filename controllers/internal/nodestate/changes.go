package nodestate

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/run"
)

var requestAnnotations = run.Annotations()

// Enqueue asks for a reconcile after a delay.
type Enqueue func(key client.ObjectKey, delay time.Duration)

// OnChange returns a handler that lets judge enqueue for each change. Its old is nil for a creation or a deletion.
func OnChange(judge func(old, object client.Object, enqueue Enqueue)) handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	handle := func(q queue, old, object client.Object) {
		judge(old, object, func(key client.ObjectKey, delay time.Duration) { q.AddAfter(ctrl.Request{NamespacedName: key}, delay) })
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { handle(q, nil, e.Object) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { handle(q, e.ObjectOld, e.ObjectNew) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { handle(q, nil, e.Object) },
	}
}

// AnnotationsDiffer takes a nil a for an object without annotations.
func AnnotationsDiffer(a, b client.Object, keys ...string) bool {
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

// RequestsDiffer reports whether two versions of an object ask for different runs.
func RequestsDiffer(a, b client.Object) bool { return AnnotationsDiffer(a, b, requestAnnotations...) }

// SpecDiffers reports a creation, a deletion, or a change of an object's spec, owners or finalizers.
func SpecDiffers(a, b client.Object) bool {
	return a == nil || a.GetGeneration() != b.GetGeneration() ||
		len(a.GetOwnerReferences()) != len(b.GetOwnerReferences()) || len(a.GetFinalizers()) != len(b.GetFinalizers())
}

// PolicyChanged returns the Cluster to which a change of a KopsMaintenancePolicy matters, if it does.
func PolicyChanged(old, policy client.Object) (client.ObjectKey, bool) {
	return client.ObjectKey{Namespace: policy.GetNamespace(), Name: policy.(*bootstrapv1.KopsMaintenancePolicy).Spec.ClusterName}, SpecDiffers(old, policy)
}

// PackageChanged is PolicyChanged for a KopsPackage.
func PackageChanged(old, asked client.Object) (client.ObjectKey, bool) {
	return client.ObjectKey{Namespace: asked.GetNamespace(), Name: asked.(*bootstrapv1.KopsPackage).Spec.ClusterName},
		SpecDiffers(old, asked) || AnnotationsDiffer(old, asked, node.RetryAnnotation)
}

// ClustersWithBundles finds the clusters to which a bundle that comes or goes may matter.
func (c *Client) ClustersWithBundles(ctx context.Context, bundle client.Object) (requests []ctrl.Request) {
	list := &controlplanev1.KopsManagedControlPlaneList{}
	if err := c.Cached.List(ctx, list, client.InNamespace(bundle.GetNamespace())); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Finding the users of a bundle")
	}
	for i := range list.Items {
		if key, owned := capi.ClusterKey(&list.Items[i]); owned && list.Items[i].Spec.PackageBundleName != "" {
			requests = append(requests, ctrl.Request{NamespacedName: key})
		}
	}
	return requests
}

// Itself maps a Cluster to a reconcile of that name.
func Itself(_ context.Context, cluster client.Object) []ctrl.Request {
	return []ctrl.Request{{NamespacedName: client.ObjectKeyFromObject(cluster)}}
}
