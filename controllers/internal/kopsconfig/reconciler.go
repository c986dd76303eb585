// Package kopsconfig reconciles KopsConfigs: it writes each Machine's and MachinePool's bootstrap
// data, and afterwards reports how the node compares with a new one.
package kopsconfig

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	"sigs.k8s.io/controller-runtime/pkg/handler"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/controllers/internal/infracluster"
	"github.com/capkops/capkops/controllers/internal/kstatus"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/controllers/internal/workload"
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs/status,verbs=update
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs/finalizers,verbs=update
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsnodes,verbs=get;list;watch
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
	Client         client.Client
	Live           client.Reader
	Secrets        secrets.Client
	Infrastructure infracluster.Readers
	Stores         *statestore.Cache
	Targets        *target.Resolver
	Workload       *workload.Gate
	DaemonPods     *daemonpods.Tracker
	Recorder       events.EventRecorder
	Clock          clock.PassiveClock

	WatchFilter     string
	RefreshInterval time.Duration

	controller controller.Controller
	// creationEvents limits the events for new Secrets, which in a burst would be
	// a third of all writes.
	creationEvents flowcontrol.PassiveRateLimiter

	summaries nodestatus.Summaries
	// unpaused holds when each Cluster was first seen to be no longer paused.
	unpaused *cache.Expiring
	memos    memos
}

// Reconcile makes at most one status write. Cluster API's patch and paused helpers would make
// several, which is what a burst of Machines would then wait for.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	// The memo is read before the cache, so that an event in between leads to another full reconcile.
	now := r.Clock.Now()
	last, wait := r.memos.begin(req.NamespacedName, now)
	if wait > 0 {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	config := &bootstrapv1.KopsConfig{}
	if err := r.Client.Get(ctx, req.NamespacedName, config); err != nil || r.WatchFilter != "" && !labels.HasWatchLabel(config, r.WatchFilter) {
		r.memos.forget(req.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	s, err := r.gather(ctx, config)
	if err != nil {
		return ctrl.Result{}, err
	}
	if last.isStale(s) {
		return ctrl.Result{RequeueAfter: staleRetry}, nil
	}

	var compared comparison
	defer r.memos.update(req.NamespacedName, func(m *memo) { m.compared, m.superseded = compared, s.superseded })
	before, current := config.Status.DeepCopy(), last.compared
	if !last.covers(s, now) || r.versionChanged(ctx, s, current.version) {
		err = r.reconcile(ctx, s)
		current = comparison{changes: last.changes, version: s.version, at: now, requeueAfter: s.requeueAfter}
	}
	if s.waiting && meta.IsStatusConditionTrue(before.Conditions, clusterv1.PausedCondition) && r.isWaking(s.cluster) {
		return ctrl.Result{RequeueAfter: wakingTime}, err
	}
	if s.cluster != nil {
		reportMaintenance(s)
	}
	kstatus.SetForConfig(config)
	if writeErr := r.writeStatus(ctx, s, before); err != nil || writeErr != nil {
		return retry(errors.Join(err, writeErr))
	}
	compared = current
	compared.config = versionOf(config)
	if compared.requeueAfter == 0 {
		return ctrl.Result{}, nil
	}
	result := ctrl.Result{RequeueAfter: compared.requeueAfter - now.Sub(compared.at)}
	if config.Status.DataSecretName != "" {
		// In a burst, looking again at Machines that have their Secrets must not delay those that have none.
		result.Priority = new(handler.LowPriority)
	}
	return result, nil
}

// retry is quiet only if each of the errors is a lost race.
func retry(err error) (ctrl.Result, error) {
	if onlyRaces(err) {
		return ctrl.Result{RequeueAfter: staleRetry}, nil
	}
	return ctrl.Result{}, err
}

func onlyRaces(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !onlyRaces(err) })
	}
	return apierrors.IsConflict(err) || errors.Is(err, workload.ErrBusy) || errors.Is(err, errJustBooted)
}

func (r *Reconciler) patch(ctx context.Context, s *scope, object, before client.Object) error {
	return s.write(object, func() error {
		return r.Client.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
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
	if nodestatus.ReportPause(s.config, kind.Kind, s.cluster) {
		return nil
	}
	if deleting {
		return r.reconcileDelete(ctx, s)
	}
	if s.machine != nil && s.machine.Status.NodeRef.IsDefined() {
		// The data must not wait for the workload cluster. reconcileNodes reports a failure to read.
		s.node, _ = r.Workload.PeekNode(ctx, s.clusterKey(), s.machine.Status.NodeRef.Name)
	}
	if err := errors.Join(r.reconcileData(ctx, s), r.reportReboot(ctx, s)); err != nil {
		return err
	}
	if err := r.reconcileNodes(ctx, s); err != nil {
		return err
	}
	s.config.Status.ObservedGeneration = s.config.Generation
	return nil
}

// writeStatus sends events only once the status is stored, so that a reconcile of a
// stale copy does not repeat them.
func (r *Reconciler) writeStatus(ctx context.Context, s *scope, before *bootstrapv1.KopsConfigStatus) error {
	if equality.Semantic.DeepEqual(*before, s.config.Status) {
		return nil
	}
	// An update costs the API server less than a patch, and either would carry all the conditions.
	if err := s.write(s.config, func() error { return r.Client.Status().Update(ctx, s.config) }); err != nil {
		return client.IgnoreNotFound(err)
	}
	nodestatus.WarnOfChanges(r.Recorder, s.config, "Render", before.Conditions)
	return nil
}
