// Package infracluster is the manager's part in the AWS and GCP providers' objects: it marks their
// clusters ready, and checks their machines. Neither provider need be installed.
package infracluster

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cloud/supported"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=awsclusters;gcpclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=awsclusters/status;gcpclusters/status,verbs=patch

// crdRetry is how often a Cluster looks for a provider that is not installed.
const crdRetry = 10 * time.Second

// Reconciler marks an AWSCluster or GCPCluster ready if it is annotated as managed by capkops.
// It goes by Clusters, and watches a provider's kind only once a Cluster refers to it.
type Reconciler struct {
	Client      client.Client
	Live        client.Reader
	WatchFilter string

	tracker external.ObjectTracker
}

// SetupWithManager starts the controller.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager, options controller.Options) error {
	built, err := ctrl.NewControllerManagedBy(mgr).
		Named("infrastructurecluster").
		For(&clusterv1.Cluster{}, builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{}))).
		WithOptions(options).
		Build(r)
	r.tracker = external.ObjectTracker{Controller: built, Cache: mgr.GetCache(), Scheme: mgr.GetScheme(), PredicateLogger: new(mgr.GetLogger())}
	return err
}

// Reconcile writes the status from the spec alone, so it comes back after a move.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster := &clusterv1.Cluster{}
	if err := r.Client.Get(ctx, req.NamespacedName, cluster); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	provider, known := supported.OfCluster(cluster.Spec.InfrastructureRef.GroupKind())
	if !known || r.WatchFilter != "" && !labels.HasWatchLabel(cluster, r.WatchFilter) {
		return ctrl.Result{}, nil
	}
	kind := provider.Kinds().Cluster
	object, err := get(ctx, r.Live, kind, cluster.Namespace, cluster.Spec.InfrastructureRef.Name)
	if meta.IsNoMatchError(err) {
		ctrl.LoggerFrom(ctx).V(2).Info("Waiting for the infrastructure provider's CRD", "kind", kind)
		return ctrl.Result{RequeueAfter: crdRetry}, nil
	}
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if err := r.tracker.Watch(ctrl.LoggerFrom(ctx), object, handler.EnqueueRequestsFromMapFunc(r.clustersOf)); err != nil {
		return ctrl.Result{}, err
	}
	if apierrors.IsNotFound(err) || object.GetAnnotations()[clusterv1.ManagedByAnnotation] != bootstrapv1.ManagedBy ||
		annotations.IsPaused(cluster, object) || object.GetDeletionTimestamp() != nil {
		return ctrl.Result{}, nil
	}

	ready := object.DeepCopy()
	if err := provider.MarkReady(ready); err != nil || equality.Semantic.DeepEqual(object, ready) {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, client.IgnoreNotFound(r.Client.Status().Patch(ctx, ready, client.MergeFrom(object)))
}

func (r *Reconciler) clustersOf(ctx context.Context, object client.Object) []ctrl.Request {
	clusters := &clusterv1.ClusterList{}
	if err := r.Client.List(ctx, clusters, client.InNamespace(object.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list Clusters", "namespace", object.GetNamespace())
		return nil
	}
	var requests []ctrl.Request
	for i := range clusters.Items {
		if clusters.Items[i].Spec.InfrastructureRef.Name == object.GetName() {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&clusters.Items[i])})
		}
	}
	return requests
}
