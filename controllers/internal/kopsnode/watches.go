package kopsnode

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/controllers/internal/kopsconfig"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/internal/capi"
)

const (
	controllerName = "kopsnode-status"

	nodeIndex   = "kopsnode-status.node"
	configIndex = "kopsnode-status.config"

	// batchDelay lets the changes that a run or a scaling pool makes within a second become one write.
	batchDelay = time.Second
)

// SetupWithManager starts the controller.
func (r *Reconciler) SetupWithManager(ctx context.Context, mgr ctrl.Manager, options controller.Options) error {
	err := errors.Join(
		mgr.GetFieldIndexer().IndexField(ctx, &bootstrapv1.KopsNode{}, nodeIndex, func(object client.Object) []string {
			spec := object.(*bootstrapv1.KopsNode).Spec
			return []string{daemonpods.NodeKey(client.ObjectKey{Name: spec.ClusterName}, spec.NodeName).Name}
		}),
		mgr.GetFieldIndexer().IndexField(ctx, &bootstrapv1.KopsNode{}, configIndex, func(object client.Object) []string {
			return []string{capi.KopsConfigName(object)}
		}))
	if err != nil {
		return fmt.Errorf("indexing KopsNodes: %w", err)
	}
	r.controller, err = ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		WithOptions(options).
		Watches(&bootstrapv1.KopsNode{}, nodestate.OnChange(onKopsNode)).
		Watches(&clusterv1.Cluster{}, when(ctx, clusterChanged, 0, r.ofCluster)).
		Watches(&controlplanev1.KopsManagedControlPlane{}, when(ctx, nodestatus.ControlPlaneChanged, 0, r.ofControlPlane)).
		Watches(&clusterv1.MachinePool{}, when(ctx, nodestate.SpecDiffers, batchDelay, r.ofPool)).
		Watches(&bootstrapv1.KopsConfig{}, when(ctx, configChanged, 0, r.ofConfig)).
		Watches(&corev1.Secret{}, when(ctx, secretChanged, 0, r.ofConfig)).
		Watches(&clusterv1.Machine{}, when(ctx, machineChanged, 0, r.ofMachine)).
		WatchesRawSource(r.Stores.Changes.Source(r.ofStore)).
		WatchesRawSource(r.DaemonPods.ClusterNews.Source(r.inCluster)).
		WatchesRawSource(r.DaemonPods.NodeNews.Source(r.ofNode)).
		WatchesRawSource(r.Workload.Clusters.GetClusterSource(controllerName, r.ofCluster)).
		Build(r)
	return err
}

func (r *Reconciler) watchNodes(ctx context.Context, cluster client.ObjectKey) error {
	return r.Workload.Clusters.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: controllerName + "-nodes", Watcher: r.controller, Kind: &corev1.Node{},
		EventHandler: when(context.WithoutCancel(ctx), nodeChanged, batchDelay, func(ctx context.Context, n client.Object) []ctrl.Request {
			return r.ofNode(ctx, daemonpods.NodeKey(cluster, n.GetName()))
		}),
	}))
}

// when enqueues for each creation and deletion, and for the updates that have changed something.
func when[T client.Object](ctx context.Context, changed func(before, after T) bool, delay time.Duration, toRequests handler.MapFunc) handler.EventHandler {
	return nodestate.OnChange(func(old, object client.Object, enqueue nodestate.Enqueue) {
		if old != nil && !changed(old.(T), object.(T)) {
			return
		}
		for _, request := range toRequests(ctx, object) {
			enqueue(request.NamespacedName, delay)
		}
	})
}

func onKopsNode(old, n client.Object, enqueue nodestate.Enqueue) {
	delay := batchDelay
	if nodestate.SpecDiffers(old, n) || nodestate.AnnotationsDiffer(old, n, clusterv1.MachineSkipRemediationAnnotation) {
		delay = 0
	}
	enqueue(client.ObjectKeyFromObject(n), delay)
}

func clusterChanged(before, after *clusterv1.Cluster) bool {
	return before.Generation != after.Generation || before.Labels[clusterv1.WatchLabel] != after.Labels[clusterv1.WatchLabel]
}

func configChanged(before, after *bootstrapv1.KopsConfig) bool {
	return before.Generation != after.Generation ||
		conditions.GetReason(before, bootstrapv1.AgentConfiguredCondition) != conditions.GetReason(after, bootstrapv1.AgentConfiguredCondition)
}

// secretChanged also covers a change in the Secret of one of the pool's files, which the pool's reconciler polls.
func secretChanged(_, after *corev1.Secret) bool { return kopsconfig.IsDataSecret(after) }

func machineChanged(before, after *clusterv1.Machine) bool {
	return poolNodeOf(before) != poolNodeOf(after) || nodestate.AnnotationsDiffer(before, after, clusterv1.MachineSkipRemediationAnnotation)
}

func nodeChanged(before, after *corev1.Node) bool {
	return before.UID != after.UID || before.Spec.ProviderID != after.Spec.ProviderID || nodestatus.NodeChanged(before, after)
}

func (r *Reconciler) list(ctx context.Context, namespace string, matching client.ListOption) []ctrl.Request {
	list := &bootstrapv1.KopsNodeList{}
	if err := r.Client.List(ctx, list, client.InNamespace(namespace), matching, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list KopsNodes", "namespace", namespace)
	}
	requests := make([]ctrl.Request, len(list.Items))
	for i := range list.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&list.Items[i])
	}
	return requests
}

func (r *Reconciler) inCluster(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	return r.list(ctx, cluster.Namespace, client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name})
}

func (r *Reconciler) ofCluster(ctx context.Context, cluster client.Object) []ctrl.Request {
	return r.inCluster(ctx, client.ObjectKeyFromObject(cluster))
}

func (r *Reconciler) ofControlPlane(ctx context.Context, controlPlane client.Object) []ctrl.Request {
	if cluster, ok := capi.ClusterKey(controlPlane); ok {
		return r.inCluster(ctx, cluster)
	}
	return nil
}

func (r *Reconciler) ofStore(ctx context.Context, key client.ObjectKey) []ctrl.Request {
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	if r.Client.Get(ctx, key, controlPlane) != nil {
		return nil
	}
	return r.ofControlPlane(ctx, controlPlane)
}

// ofConfig takes a KopsConfig or its Secret, which has the same name.
func (r *Reconciler) ofConfig(ctx context.Context, config client.Object) []ctrl.Request {
	return r.list(ctx, config.GetNamespace(), client.MatchingFields{configIndex: config.GetName()})
}

func (r *Reconciler) ofPool(ctx context.Context, pool client.Object) []ctrl.Request {
	if name := capi.KopsConfigName(pool); name != "" {
		return r.list(ctx, pool.GetNamespace(), client.MatchingFields{configIndex: name})
	}
	return nil
}

// ofNode takes a daemonpods.NodeKey.
func (r *Reconciler) ofNode(ctx context.Context, key client.ObjectKey) []ctrl.Request {
	return r.list(ctx, key.Namespace, client.MatchingFields{nodeIndex: key.Name})
}

func (r *Reconciler) ofMachine(ctx context.Context, object client.Object) []ctrl.Request {
	machine := object.(*clusterv1.Machine)
	if name := protectorOf(machine); name != "" {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: machine.Namespace, Name: name}}}
	}
	if name := poolNodeOf(machine); name != "" {
		return r.ofNode(ctx, daemonpods.NodeKey(client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName}, name))
	}
	return nil
}
