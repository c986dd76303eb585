// Package kopsconfig reconciles KopsConfigs: it writes each Machine's and MachinePool's bootstrap
// data, and afterwards reports how the node compares with a new one.
package kopsconfig

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/controllers/internal/workload"
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs/status,verbs=patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs/finalizers,verbs=update
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machinedeployments;machinesets;machinepools,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;patch

const (
	// staleRetry follows a write that lost a race, or a workload cluster that was busy.
	staleRetry = 250 * time.Millisecond
	// problemRetry looks again at what no watch covers, such as a user's Secret or a missing CRD.
	problemRetry = 10 * time.Second
	wakingTime   = 5 * time.Second
)

var kind = bootstrapv1.GroupVersion.WithKind("KopsConfig")

// Reconciler reconciles KopsConfigs.
type Reconciler struct {
	Client   client.Client
	Live     client.Reader
	Secrets  secrets.Client
	Stores   *statestore.Cache
	Targets  *target.Resolver
	Workload *workload.Gate
	Recorder events.EventRecorder
	Clock    clock.PassiveClock

	WatchFilter     string
	RefreshInterval time.Duration

	controller controller.Controller
	// creationEvents thins out the good news in a burst, where an event for each Secret would be
	// a third of all writes.
	creationEvents flowcontrol.PassiveRateLimiter

	summarizing sync.Mutex
	summarized  *cache.Expiring
	// unpaused holds when each Cluster was first seen to be no longer paused.
	unpaused *cache.Expiring
}

// Reconcile makes at most one status write. Cluster API's patch and paused helpers would make
// several, which is what a burst of Machines would then wait for.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	config := &bootstrapv1.KopsConfig{}
	if err := r.Client.Get(ctx, req.NamespacedName, config); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if r.WatchFilter != "" && !labels.HasWatchLabel(config, r.WatchFilter) {
		return ctrl.Result{}, nil
	}
	s, err := r.gather(ctx, config)
	if err != nil {
		return ctrl.Result{}, err
	}

	before := config.Status.DeepCopy()
	err = r.reconcile(ctx, s)
	if s.waiting && meta.IsStatusConditionTrue(before.Conditions, clusterv1.PausedCondition) && r.isWaking(s.cluster) {
		return ctrl.Result{RequeueAfter: wakingTime}, err
	}
	switch err = errors.Join(err, r.writeStatus(ctx, s, before)); {
	case err == nil:
		return ctrl.Result{RequeueAfter: s.requeueAfter}, nil
	case apierrors.IsConflict(err) || errors.Is(err, workload.ErrBusy) || errors.Is(err, errJustBooted):
		return ctrl.Result{RequeueAfter: staleRetry}, nil
	default:
		return ctrl.Result{}, err
	}
}

// isWaking reports whether the Cluster was unpaused a moment ago. Its control plane is about to catch
// up, and a status for each of its Machines that says so would only delay their Secrets.
func (r *Reconciler) isWaking(cluster *clusterv1.Cluster) bool {
	key := fmt.Sprint(cluster.UID, cluster.Generation)
	since, seen := r.unpaused.Get(key)
	if !seen {
		r.unpaused.Set(key, r.Clock.Now(), time.Hour)
	}
	return !seen || r.Clock.Since(since.(time.Time)) < wakingTime
}

func (r *Reconciler) reconcile(ctx context.Context, s *scope) error {
	deleting := !s.config.DeletionTimestamp.IsZero()
	if !deleting && (s.owner == nil || s.cluster == nil) {
		return nil
	}
	if reportPause(s) {
		return nil
	}
	if deleting {
		return r.reconcileDelete(ctx, s)
	}
	if err := r.reconcileData(ctx, s); err != nil {
		return err
	}
	if err := r.reconcileNodes(ctx, s); err != nil {
		return err
	}
	s.config.Status.ObservedGeneration = s.config.Generation
	return nil
}

// writeStatus sends the events of this pass only once its status stands, so that a pass over a
// stale copy does not repeat them.
func (r *Reconciler) writeStatus(ctx context.Context, s *scope, before *bootstrapv1.KopsConfigStatus) error {
	if equality.Semantic.DeepEqual(*before, s.config.Status) {
		return nil
	}
	base := &bootstrapv1.KopsConfig{Status: *before}
	base.ResourceVersion = s.config.ResourceVersion
	patch, err := client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}).
		Data(&bootstrapv1.KopsConfig{ObjectMeta: base.ObjectMeta, Status: s.config.Status})
	if err != nil {
		return fmt.Errorf("encoding status: %w", err)
	}
	if err := r.Client.Status().Patch(ctx, s.config, client.RawPatch(client.Merge.Type(), patch)); err != nil {
		return client.IgnoreNotFound(err)
	}
	r.warnOfChanges(s.config, before.Conditions)
	return nil
}
