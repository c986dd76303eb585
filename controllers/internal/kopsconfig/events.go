package kopsconfig

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/internal/capi"
)

// effect is what an update asks of the reconciler. The zero value asks nothing.
type effect struct {
	// full says that it may have changed more than the maintenance status.
	full bool
	// delayed says that it is likely to be one of several in quick succession.
	delayed bool
}

func machineEffect(before, after *clusterv1.Machine) effect {
	if !capi.HasBooted(after) {
		return effect{full: before.Generation != after.Generation || capi.HasBooted(before) ||
			!maps.Equal(before.Annotations, after.Annotations) || !equality.Semantic.DeepEqual(before.OwnerReferences, after.OwnerReferences)}
	}
	changed := nodestate.AnnotationsDiffer(before, after, node.ConfigurationAnnotation, node.VersionManagedAnnotation) || nodestatus.HistoryChanged(before, after)
	return effect{
		full: changed || before.Generation != after.Generation || !capi.HasBooted(before) || before.Status.NodeRef != after.Status.NodeRef ||
			!equality.Semantic.DeepEqual(before.OwnerReferences, after.OwnerReferences),
		delayed: changed || nodestate.AnnotationsDiffer(before, after, bootstrapv1.MaintenanceAnnotation),
	}
}

func nodeEffect(before, after *corev1.Node) effect {
	changed := nodestatus.NodeChanged(before, after)
	return effect{
		full:    changed || nodestate.AnnotationsDiffer(before, after, clusterv1.MachineAnnotation, node.LabelsAnnotation),
		delayed: changed,
	}
}

// inFull makes each request that toRequests gives a full reconcile.
func inFull[T any](r *Reconciler, toRequests func(context.Context, T) []ctrl.Request) func(context.Context, T) []ctrl.Request {
	return func(ctx context.Context, from T) []ctrl.Request {
		requests := toRequests(ctx, from)
		for _, request := range requests {
			r.memos.invalidate(request.NamespacedName)
		}
		return requests
	}
}

// byEffect treats an update as its effect says, and any other event as a reason for a full reconcile.
func byEffect[T client.Object](r *Reconciler, toRequests handler.MapFunc, effectOf func(before, after T) effect) handler.EventHandler {
	others := handler.EnqueueRequestsFromMapFunc(inFull(r, toRequests))
	return handler.Funcs{
		CreateFunc: others.Create, DeleteFunc: others.Delete, GenericFunc: others.Generic,
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) {
			asked := effectOf(e.ObjectOld.(T), e.ObjectNew.(T))
			if asked == (effect{}) {
				return
			}
			for _, request := range toRequests(ctx, e.ObjectNew) {
				if asked.delayed {
					r.memos.delay(request.NamespacedName, r.Clock.Now())
				}
				if asked.full {
					r.memos.invalidate(request.NamespacedName)
				}
				queue.Add(request)
			}
		},
	}
}
