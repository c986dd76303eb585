package kopsconfig

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/internal/capi"
)

// SetupWithManager starts the controller.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager, options controller.Options) (err error) {
	r.creationEvents = flowcontrol.NewTokenBucketPassiveRateLimiter(2, 50)
	r.unpaused = cache.NewExpiring()
	full := func(toRequests handler.MapFunc) handler.EventHandler {
		return handler.EnqueueRequestsFromMapFunc(inFull(r, toRequests))
	}
	// Reconcile finds out by itself whether a KopsConfig, or the version that a MachineDeployment gives it, has changed.
	r.controller, err = ctrl.NewControllerManagedBy(mgr).
		For(&bootstrapv1.KopsConfig{}).
		WithOptions(options).
		Watches(&clusterv1.MachineDeployment{}, handler.EnqueueRequestsFromMapFunc(r.configsOfDeployment), onChange(deploymentChanged)).
		Watches(&corev1.Secret{}, full(configOfSecret), builder.WithPredicates(notCreation)).
		Watches(&clusterv1.Machine{}, byEffect(r, configOfOwner, machineEffect)).
		Watches(&bootstrapv1.KopsConfigTemplate{}, full(r.configsOfTemplate), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&clusterv1.MachinePool{}, full(configOfOwner)).
		Watches(&bootstrapv1.KopsNode{}, full(configOfKopsNode), onChange(poolNodeChanged)).
		Watches(&clusterv1.Cluster{}, full(r.configsOfCluster), onChange(clusterChanged)).
		Watches(&controlplanev1.KopsManagedControlPlane{}, full(r.configsOfControlPlane), onChange(nodestatus.ControlPlaneChanged)).
		WatchesRawSource(r.Stores.Changes.Source(inFull(r, r.configsOfStore))).
		WatchesRawSource(r.DaemonPods.ClusterNews.Source(inFull(r, r.configsIn))).
		WatchesRawSource(r.DaemonPods.MachineNews.Source(inFull(r, r.configOfMachine))).
		WatchesRawSource(r.Workload.Clusters.GetClusterSource("kopsconfig", inFull(r, r.configsOfCluster))).
		Build(r)
	return err
}

// notCreation drops the echo of the controller's own write, which can outrun that of the status.
var notCreation = predicate.Funcs{CreateFunc: func(event.CreateEvent) bool { return false }}

func onChange[T client.Object](changed func(before, after T) bool) builder.Predicates {
	return builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return changed(e.ObjectOld.(T), e.ObjectNew.(T))
	}})
}

func deploymentChanged(before, after *clusterv1.MachineDeployment) bool {
	_, was := target.AnnotatedVersion(before)
	_, is := target.AnnotatedVersion(after)
	return was != is
}

func clusterChanged(before, after *clusterv1.Cluster) bool {
	return before.Generation != after.Generation ||
		!ptr.Equal(before.Status.Initialization.InfrastructureProvisioned, after.Status.Initialization.InfrastructureProvisioned)
}

func poolNodeChanged(before, after *bootstrapv1.KopsNode) bool {
	return installedOn(before) != installedOn(after) ||
		conditions.GetReason(before, bootstrapv1.UpToDateCondition) != conditions.GetReason(after, bootstrapv1.UpToDateCondition)
}

func configOfKopsNode(_ context.Context, n client.Object) []ctrl.Request {
	if name := capi.KopsConfigName(n); name != "" {
		return request(n.GetNamespace(), name)
	}
	return nil
}

func request(namespace, name string) []ctrl.Request {
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}}
}

// configOfSecret goes by name, so that it works for a Secret that has lost its owner reference.
func configOfSecret(_ context.Context, secret client.Object) []ctrl.Request {
	return request(secret.GetNamespace(), secret.GetName())
}

func configOfOwner(_ context.Context, owner client.Object) []ctrl.Request {
	var ref clusterv1.ContractVersionedObjectReference
	switch owner := owner.(type) {
	case *clusterv1.Machine:
		ref = owner.Spec.Bootstrap.ConfigRef
	case *clusterv1.MachinePool:
		ref = owner.Spec.Template.Spec.Bootstrap.ConfigRef
	}
	if ref.GroupKind() != kind.GroupKind() {
		return nil
	}
	return request(owner.GetNamespace(), ref.Name)
}

func (r *Reconciler) configOfMachine(ctx context.Context, key client.ObjectKey) []ctrl.Request {
	machine := &clusterv1.Machine{}
	if r.Client.Get(ctx, key, machine) != nil {
		return nil
	}
	return configOfOwner(ctx, machine)
}

func (r *Reconciler) configsOfCluster(ctx context.Context, cluster client.Object) []ctrl.Request {
	return r.configsIn(ctx, client.ObjectKeyFromObject(cluster))
}

// configsOfDeployment follows owner references, as the choice of a Machine's version does.
func (r *Reconciler) configsOfDeployment(ctx context.Context, deployment client.Object) []ctrl.Request {
	sets, machines := &clusterv1.MachineSetList{}, &clusterv1.MachineList{}
	inCluster := client.MatchingLabels{clusterv1.ClusterNameLabel: deployment.(*clusterv1.MachineDeployment).Spec.ClusterName}
	namespace := client.InNamespace(deployment.GetNamespace())
	if err := errors.Join(r.Client.List(ctx, sets, namespace, client.UnsafeDisableDeepCopy), r.Client.List(ctx, machines, namespace, inCluster, client.UnsafeDisableDeepCopy)); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list the Machines of a MachineDeployment", "MachineDeployment", client.ObjectKeyFromObject(deployment))
		return nil
	}
	owned := map[string]bool{}
	for i := range sets.Items {
		owned[sets.Items[i].Name] = controllerName(&sets.Items[i], "MachineDeployment") == deployment.GetName()
	}
	var requests []ctrl.Request
	for i := range machines.Items {
		if machine := &machines.Items[i]; owned[controllerName(machine, "MachineSet")] {
			requests = append(requests, configOfOwner(ctx, machine)...)
		}
	}
	return requests
}

func (r *Reconciler) configsOfTemplate(ctx context.Context, template client.Object) (requests []ctrl.Request) {
	configs := &bootstrapv1.KopsConfigList{}
	if err := r.Client.List(ctx, configs, client.InNamespace(template.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list the KopsConfigs of a template", "KopsConfigTemplate", client.ObjectKeyFromObject(template))
		return nil
	}
	for i := range configs.Items {
		if config := &configs.Items[i]; capi.ClonedFrom(config) == template.GetName() {
			requests = append(requests, request(config.Namespace, config.Name)...)
		}
	}
	return requests
}

func controllerName(object client.Object, kind string) string {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil && owner.Kind == kind {
		return owner.Name
	}
	return ""
}

func (r *Reconciler) configsOfControlPlane(ctx context.Context, controlPlane client.Object) []ctrl.Request {
	if cluster, ok := capi.ClusterKey(controlPlane); ok {
		return r.configsIn(ctx, cluster)
	}
	return nil
}

func (r *Reconciler) configsOfStore(ctx context.Context, key client.ObjectKey) []ctrl.Request {
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	if r.Client.Get(ctx, key, controlPlane) != nil {
		return nil
	}
	return r.configsOfControlPlane(ctx, controlPlane)
}

func (r *Reconciler) configsIn(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	configs := &bootstrapv1.KopsConfigList{}
	if err := r.Client.List(ctx, configs, client.InNamespace(cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list the KopsConfigs of a Cluster", "Cluster", cluster)
		return nil
	}
	requests := make([]ctrl.Request, len(configs.Items))
	for i := range configs.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&configs.Items[i])
	}
	return requests
}

func (r *Reconciler) watchNodes(ctx context.Context, cluster client.ObjectKey) error {
	return r.Workload.Clusters.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name:    "kopsconfig-nodes",
		Watcher: r.controller,
		Kind:    &corev1.Node{},
		EventHandler: byEffect(r, func(ctx context.Context, n client.Object) []ctrl.Request {
			return r.configOfMachine(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: n.GetAnnotations()[clusterv1.MachineAnnotation]})
		}, nodeEffect),
	}))
}
