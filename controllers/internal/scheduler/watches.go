package scheduler

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

const (
	controllerName = "maintenance"
	// NodeWatch names the scheduler's watch of a cluster's Nodes.
	NodeWatch = "maintenance-nodes"
	// These delays let a burst of events make one round.
	promptDelay = 100 * time.Millisecond
	lazyDelay   = time.Second
	maxBackoff  = 30 * time.Second
)

// SetupWithManager adds the Reconciler to a manager.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager, options controller.Options) (err error) {
	options.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](promptDelay, maxBackoff)
	r.controller, err = ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		WithOptions(options).
		For(&clusterv1.Cluster{}, builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{}))).
		Watches(&controlplanev1.KopsManagedControlPlane{}, r.onChange(promptlyIf(controlPlaneChanged))).
		Watches(&bootstrapv1.KopsMaintenancePolicy{}, r.onChange(promptlyIf(nodestate.PolicyChanged))).
		Watches(&bootstrapv1.KopsPackage{}, r.onChange(promptlyIf(nodestate.PackageChanged))).
		Watches(&bootstrapv1.KopsPackageBundle{}, handler.EnqueueRequestsFromMapFunc(r.State.ClustersWithBundles), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&clusterv1.MachineDeployment{}, r.onChange(groupChanged)).
		Watches(&clusterv1.MachinePool{}, r.onChange(groupChanged)).
		Watches(&bootstrapv1.KopsNodeGroup{}, r.onChange(groupChanged)).
		Watches(&clusterv1.Machine{}, r.onChange(holderChanged)).
		Watches(&bootstrapv1.KopsNode{}, r.onChange(holderChanged)).
		Watches(&bootstrapv1.KopsConfig{}, r.onChange(configChanged)).
		WatchesRawSource(r.State.Clusters.GetClusterSource(controllerName, nodestate.Itself)).
		Build(r)
	return err
}

func (ro *round) watchNodes(ctx context.Context) error {
	cluster := ro.scope.Key()
	return nodestate.Explain(ro.State.Clusters.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: NodeWatch, Watcher: ro.controller, Kind: &corev1.Node{},
		EventHandler: ro.onChange(func(old, n client.Object) (client.ObjectKey, urgency) {
			return cluster, nodeChanged(old, n.(*corev1.Node))
		}),
	})))
}

// urgency says whether a change needs a round. A Cluster with no request and no policy gets none
// for its Machines and Nodes, however many they are.
type urgency int

const (
	never urgency = iota
	ifActive
	lazily
	promptly
)

type judge func(old, object client.Object) (client.ObjectKey, urgency)

func promptlyIf(changed func(old, object client.Object) (client.ObjectKey, bool)) judge {
	return func(old, object client.Object) (client.ObjectKey, urgency) {
		if key, matters := changed(old, object); matters {
			return key, promptly
		}
		return client.ObjectKey{}, never
	}
}

func (r *Reconciler) onChange(judge judge) handler.EventHandler {
	return nodestate.OnChange(func(old, object client.Object, enqueue nodestate.Enqueue) {
		key, need := judge(old, object)
		switch _, active := r.active.Load(key); {
		case key.Name == "":
		case need == promptly:
			enqueue(key, promptDelay)
		case need == lazily, need == ifActive && active:
			enqueue(key, lazyDelay)
		}
	})
}

// controlPlaneChanged leaves out the scheduler's own writes to the slot table.
func controlPlaneChanged(old, controlPlane client.Object) (client.ObjectKey, bool) {
	key, _ := capi.ClusterKey(controlPlane)
	if nodestate.SpecDiffers(old, controlPlane) || nodestate.AnnotationsDiffer(old, controlPlane, clusterv1.PausedAnnotation, node.PausedAnnotation) {
		return key, true
	}
	if !slices.Equal(old.(*controlplanev1.KopsManagedControlPlane).Status.EtcdClusters, controlPlane.(*controlplanev1.KopsManagedControlPlane).Status.EtcdClusters) {
		return key, true
	}
	// The copies of the records are signed again when the key has changed or is back.
	if nodestate.AnnotationsDiffer(old, controlPlane, controlplanev1.TrustedKeysAnnotation) || hasSigningKey(old) != hasSigningKey(controlPlane) {
		return key, true
	}
	if !nodestate.AnnotationsDiffer(old, controlPlane, schedule.TableAnnotation) {
		return key, false
	}
	table, err := schedule.ReadTable(controlPlane.GetAnnotations())
	_, errBefore := schedule.ReadTable(old.GetAnnotations())
	return key, err != nil || errBefore != nil || table.IsEmpty()
}

func hasSigningKey(controlPlane client.Object) bool {
	return meta.IsStatusConditionTrue(controlPlane.(*controlplanev1.KopsManagedControlPlane).Status.Conditions, controlplanev1.SigningKeyReadyCondition)
}

func groupChanged(old, d client.Object) (client.ObjectKey, urgency) {
	switch {
	case nodestate.RequestsDiffer(old, d) || nodestate.AnnotationsDiffer(old, d, node.ApproveAnnotation, node.PausedAnnotation):
		return nodestate.ClusterOf(d), promptly
	case nodestate.AnnotationsDiffer(old, d, bootstrapv1.RolloutsAnnotation, bootstrapv1.RolloutVersionAnnotation):
		return nodestate.ClusterOf(d), lazily
	case nodestate.SpecDiffers(old, d) || nodestate.AnnotationsDiffer(old, d, clusterv1.PausedAnnotation, node.VersionAnnotation):
		return nodestate.ClusterOf(d), ifActive
	}
	return client.ObjectKey{}, never
}

func holderChanged(old, m client.Object) (client.ObjectKey, urgency) {
	key := nodestate.ClusterOf(m)
	machine, isMachine := m.(*clusterv1.Machine)
	switch {
	case nodestate.RequestsDiffer(old, m) || nodestate.AnnotationsDiffer(old, m, bootstrapv1.InPlaceUpdateAnnotation, node.ApproveAnnotation):
		return key, promptly
	case nodestate.AnnotationsDiffer(old, m, bootstrapv1.MaintenanceAnnotation):
		// The steps of a run change only what is reported.
		if r, err := record.Read(m); err == nil && old != nil && r.Run != nil && !run.Halts(r.Run) {
			return key, lazily
		}
		return key, promptly
	case isMachine && metav1.HasAnnotation(machine.ObjectMeta, node.AwaitsPackagesAnnotation) && machine.Status.NodeRef.IsDefined():
		return key, promptly
	case old == nil || holderDiffers(old, m):
		return key, ifActive
	}
	return client.ObjectKey{}, never
}

func configChanged(old, config client.Object) (client.ObjectKey, urgency) {
	var before time.Time
	if old != nil {
		before = capi.DriftedSince(old.(*bootstrapv1.KopsConfig))
	}
	if before.Equal(capi.DriftedSince(config.(*bootstrapv1.KopsConfig))) {
		return client.ObjectKey{}, never
	}
	return nodestate.ClusterOf(config), ifActive
}

func nodeChanged(old client.Object, n *corev1.Node) urgency {
	before, _ := old.(*corev1.Node)
	switch tainted := run.AwaitsPackages(n); {
	case nodestate.RequestsDiffer(old, n) || run.AwaitsPackages(before) != tainted || (tainted && nodestate.AnnotationsDiffer(old, n, run.AgentAnnotation)):
		return promptly
	case nodestate.AnnotationsDiffer(old, n, bootstrapv1.MaintenanceCopyAnnotation):
		return lazily
	case before == nil || nodeDiffers(before, n) || before.Status.NodeInfo.BootID != n.Status.NodeInfo.BootID ||
		nodestate.AnnotationsDiffer(old, n, node.CertificatesExpireAnnotation, node.HostAnnotation):
		return ifActive
	}
	return never
}
