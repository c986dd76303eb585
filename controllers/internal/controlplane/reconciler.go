// Package controlplane reconciles KopsManagedControlPlanes: it adopts a kOps cluster on behalf of
// a Cluster, and changes nothing of kOps's.
package controlplane

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/cluster-api/util/patch"
	"sigs.k8s.io/cluster-api/util/paused"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/controllers/internal/kstatus"
	"github.com/capkops/capkops/controllers/internal/poll"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/version"
)

// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes/status,verbs=patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes/finalizers,verbs=update
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=get;list;watch

const probeTimeout = 5 * time.Second

var kind = controlplanev1.GroupVersion.WithKind("KopsManagedControlPlane")

// Reconciler reconciles KopsManagedControlPlanes.
type Reconciler struct {
	Client     client.Client
	Secrets    secrets.Client
	Stores     *statestore.Cache
	Workload   *workload.Gate
	DaemonPods *daemonpods.Tracker
	Recorder   events.EventRecorder
	Clock      clock.PassiveClock

	WatchFilter        string
	RefreshInterval    time.Duration
	KubeconfigLifetime time.Duration

	// background outlives each reconcile, as the pollers must.
	background context.Context
	probes     poll.Poller[[]byte, workload.ControlPlane]
	probeNews  poll.Changes
}

// SetupWithManager starts the controller.
func (r *Reconciler) SetupWithManager(ctx context.Context, mgr ctrl.Manager, options controller.Options) error {
	r.background = ctx
	r.probes = poll.Poller[[]byte, workload.ControlPlane]{
		Fetch: func(ctx context.Context, _ client.ObjectKey, kubeconfig []byte) (workload.ControlPlane, error) {
			return workload.Probe(ctx, kubeconfig)
		},
		Same: func(a, b workload.ControlPlane) bool {
			return slices.Equal(a.Versions, b.Versions) && slices.Equal(a.ClientCAs, b.ClientCAs) && a.Certificate.Equal(b.Certificate)
		},
		Changed:  r.probeNews.Announce,
		Interval: r.RefreshInterval,
		Timeout:  probeTimeout,
	}
	itself := func(_ context.Context, key client.ObjectKey) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: key}}
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(&controlplanev1.KopsManagedControlPlane{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: notOnlySlots})).
		WithOptions(options).
		Owns(&corev1.Secret{}).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(controlPlaneOfCluster)).
		WatchesRawSource(r.Stores.Changes.Source(itself)).
		WatchesRawSource(r.probeNews.Source(itself)).
		WatchesRawSource(r.DaemonPods.ClusterNews.Source(r.controlPlaneOf)).
		WatchesRawSource(r.Workload.Clusters.GetClusterSource("kopsmanagedcontrolplane", controlPlaneOfCluster)).
		Complete(r)
}

// notOnlySlots drops the writes of the slot table, of which a rollout makes several a second.
func notOnlySlots(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*controlplanev1.KopsManagedControlPlane).DeepCopy(), e.ObjectNew.(*controlplanev1.KopsManagedControlPlane).DeepCopy()
	if before.Annotations[schedule.TableAnnotation] == after.Annotations[schedule.TableAnnotation] {
		return true
	}
	delete(before.Annotations, schedule.TableAnnotation)
	delete(after.Annotations, schedule.TableAnnotation)
	before.ResourceVersion = after.ResourceVersion
	return !equality.Semantic.DeepEqual(before, after)
}

func controlPlaneOfCluster(_ context.Context, cluster client.Object) []ctrl.Request {
	if key, ours := capi.ControlPlaneKey(cluster.(*clusterv1.Cluster)); ours {
		return []ctrl.Request{{NamespacedName: key}}
	}
	return nil
}

func (r *Reconciler) controlPlaneOf(ctx context.Context, key client.ObjectKey) []ctrl.Request {
	cluster := &clusterv1.Cluster{}
	if r.Client.Get(ctx, key, cluster) != nil {
		return nil
	}
	return controlPlaneOfCluster(ctx, cluster)
}

// scope is what one reconcile knows.
type scope struct {
	controlPlane *controlplanev1.KopsManagedControlPlane
	cluster      *clusterv1.Cluster
	// view is the last good view of the store, if any; storeErr is why the latest read failed.
	view     *statestore.View
	storeErr error
	// kubeconfig is nil until there is one that can be used.
	kubeconfig []byte
	// probe is the API server's latest answer.
	probe poll.Result[workload.ControlPlane]
}

func (s *scope) owner() secrets.Owner {
	return secrets.Owner{Object: s.controlPlane, Kind: kind, ClusterName: s.cluster.Name}
}

// Reconcile needs no finalizer: its Secrets go by their owner references, and kOps's cluster stays.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	err := r.Client.Get(ctx, req.NamespacedName, controlPlane)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if apierrors.IsNotFound(err) || !controlPlane.DeletionTimestamp.IsZero() || r.WatchFilter != "" && !labels.HasWatchLabel(controlPlane, r.WatchFilter) {
		r.Stores.Forget(req.NamespacedName)
		r.probes.Forget(req.NamespacedName)
		return ctrl.Result{}, nil
	}

	cluster, err := r.ownerCluster(ctx, controlPlane)
	if err != nil {
		return ctrl.Result{}, err
	}
	if cluster != nil {
		// Also while paused: a node that is under maintenance must still be able to finish.
		r.Stores.Track(r.background, controlPlane)
	}
	isPaused, patched, err := paused.EnsurePausedCondition(ctx, r.Client, cluster, controlPlane)
	if err != nil || patched {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	patcher, err := patch.NewHelper(controlPlane, r.Client)
	if err != nil {
		return ctrl.Result{}, err
	}
	patchOptions := []patch.Option{patch.WithOwnedConditions{Conditions: ownedConditions}}
	if isPaused {
		markRotationUnknown(controlPlane, "it is not followed while the Cluster or its control plane is paused")
		return ctrl.Result{}, patcher.Patch(ctx, controlPlane, patchOptions...)
	}
	err = r.reconcile(ctx, &scope{controlPlane: controlPlane, cluster: cluster})
	kstatus.SetForControlPlane(controlPlane)
	if err == nil {
		patchOptions = append(patchOptions, patch.WithStatusObservedGeneration{})
	} else if apierrors.IsConflict(err) {
		// The Secret's newer version is on its way to the cache, and will start another reconcile.
		err = nil
	}
	if err := errors.Join(err, patcher.Patch(ctx, controlPlane, patchOptions...)); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: min(r.RefreshInterval, r.KubeconfigLifetime/10)}, nil
}

func (r *Reconciler) ownerCluster(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane) (*clusterv1.Cluster, error) {
	key, ok := capi.ClusterKey(controlPlane)
	if !ok {
		return nil, nil
	}
	cluster := &clusterv1.Cluster{}
	if err := r.Client.Get(ctx, key, cluster); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return cluster, nil
}

func (r *Reconciler) reconcile(ctx context.Context, s *scope) error {
	s.controlPlane.Status.ExternalManagedControlPlane = new(true)
	s.controlPlane.Status.ManagerVersion = version.Version
	if s.cluster == nil {
		reportNoCluster(s.controlPlane)
		return nil
	}
	// Not left until the store answers: Machines would then blame the infrastructure for the store's faults.
	s.controlPlane.Status.Initialization.Provisioned = new(true)
	s.view, s.storeErr = r.Stores.View(s.controlPlane)
	r.reportStore(s)
	fillEndpoint(s)
	if err := r.reconcileKubeconfig(ctx, s); err != nil {
		return err
	}
	r.reportAPIServer(s)
	reportVersion(s.controlPlane)
	r.reportRotation(ctx, s)
	return r.reconcileSigningKey(ctx, s)
}
