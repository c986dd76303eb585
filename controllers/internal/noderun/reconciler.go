// Package noderun advances the run of each Machine or KopsNode that has one. Each has its own reconcile, with
// its own timeout and back-off, so one node's error or slowness touches no other.
//
// A step observes, lets package run judge, stores the record, and then makes the Node match it.
package noderun

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

const (
	stepTimeout = 90 * time.Second
	// workloadTimeout, for the reads and again for the writes, leaves time to record that they failed.
	workloadTimeout = 30 * time.Second

	// AtOnce is the delay of a step that can follow the last.
	AtOnce = time.Millisecond
	// conflictRetry lets the cache see the change that a write has lost to.
	conflictRetry = 100 * time.Millisecond
	// Pods and their controllers are not watched, so a run that waits for them polls, less often as time passes.
	minPodPoll, maxPodPoll = 500 * time.Millisecond, 10 * time.Second
	// The rest of a run is woken by its Node, and polls only for its timeouts.
	timeoutPoll = 15 * time.Second
)

// Reconciler advances runs.
type Reconciler struct {
	State *nodestate.Client

	controller controller.Controller
	podLists   podLists
	mu         sync.RWMutex
	running    map[client.ObjectKey]*running
}

// running is what this process knows of a run. Losing it costs only requests.
type running struct {
	runID    string
	cluster  client.ObjectKey
	nodeName string
	nodeUID  types.UID

	// confirmed says that the run's objects have been read afresh, so that a cache and this
	// process's own writes now tell all that has happened to the record.
	confirmed   bool
	bodyDeleted bool
	// storedReportKey is the one in the body, once that has been read.
	storedReportKey []byte
	// holderVersion and nodeVersion are the latest that a step has seen. The Reconciler's lock guards them.
	holderVersion, nodeVersion string
}

// step is one Reconcile.
type step struct {
	*Reconciler
	*running
	scope  *nodestate.Scope
	holder capi.Holder
	// node is nil if it is gone or cannot be read.
	node *corev1.Node
}

// Reconcile takes a run one step on. The request's name is a capi.Key.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	s, err := r.newStep(ctx, req.NamespacedName)
	if s == nil {
		if err == nil {
			r.forget(req.NamespacedName)
		}
		return ctrl.Result{}, err
	}
	next, err := s.advance(ctx)
	s.noteVersions()
	switch {
	case apierrors.IsConflict(err), errors.Is(err, errRecovered):
		s.confirmed = false
		return ctrl.Result{RequeueAfter: conflictRetry}, nil
	case errors.Is(err, nodestate.ErrUnreachable):
		// That is no news for the log, and a watch tells when it is over.
		return ctrl.Result{RequeueAfter: timeoutPoll}, nil
	case err != nil:
		return ctrl.Result{}, err
	case next == 0:
		r.forget(req.NamespacedName)
	}
	return ctrl.Result{RequeueAfter: next}, nil
}

// newStep returns nil if the node has no run for this manager to advance.
func (r *Reconciler) newStep(ctx context.Context, key client.ObjectKey) (*step, error) {
	cached, name := capi.NewHolder(key.Name)
	if err := r.State.Cached.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: name}, cached, client.UnsafeDisableDeepCopy); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	scope, err := r.State.Open(ctx, nodestate.ClusterOf(cached))
	if scope == nil {
		return nil, err
	}
	for _, fresh := range []bool{false, true} {
		holder, err := scope.ReadHolder(ctx, key.Name, fresh)
		if holder == nil {
			return nil, err
		}
		// The scheduler reports a damaged record.
		current, _ := scope.Record(holder)
		if current.Run == nil {
			break
		}
		if known := r.track(key, scope, current.Run); fresh || (known.confirmed && !nodestate.IsNewer(known.holderVersion, holder.GetResourceVersion())) {
			return &step{Reconciler: r, running: known, scope: scope, holder: holder}, nil
		}
	}
	return nil, nil
}

// advance returns when to look again, or zero once the run is over.
func (s *step) advance(ctx context.Context) (time.Duration, error) {
	seen, err := s.observe(ctx)
	if err != nil {
		return 0, err
	}
	next := run.Advance(seen.Input)
	before := [2]client.Object{s.holder, s.node}
	if err := s.store(ctx, next); err != nil || next.Run == nil {
		return 0, err
	}
	var wait record.Wait
	var writeErr error
	if s.node != nil && !seen.Deleting {
		wait, writeErr = s.carryOut(ctx, &next, seen)
	}
	if apierrors.IsConflict(writeErr) {
		return 0, writeErr
	}
	moved := before != [2]client.Object{s.holder, s.node} || s.bodyDeleted != seen.BodyDeleted

	if err := cmp.Or(seen.readErr, writeErr); err != nil {
		return 0, errors.Join(err, s.store(ctx, run.WithError(next, seen.Now, err.Error())))
	}
	if next = run.WithError(next, seen.Now, ""); !wait.IsZero() {
		next = run.WithWait(next, wait)
	}
	if moved && wait.IsZero() && !polls(seen.Record.Run, next.Run) {
		return AtOnce, s.store(ctx, next)
	}
	return pollDelay(next.Run, seen), s.store(ctx, next)
}

func (s *step) store(ctx context.Context, next record.Record) (err error) {
	s.holder, err = s.scope.StoreRecord(ctx, s.holder, s.node, next)
	return err
}

// polls reports that the run has just looked at its pods, and must wait for them.
func polls(before, now *record.Run) bool {
	return before.Phase == now.Phase &&
		(now.Reason == bootstrapv1.WaitForWorkloadsReason || now.Reason == bootstrapv1.WaitSoakingReason || now.Reason == bootstrapv1.WaitForLoadBalancersReason)
}

func pollDelay(current *record.Run, seen *observation) time.Duration {
	until := func(then time.Time) time.Duration { return max(AtOnce, min(maxPodPoll, then.Sub(seen.Now))) }
	since := current.Since.Time
	switch {
	case current.Reason == bootstrapv1.WaitForLoadBalancersReason:
		return until(run.EvictionsBegin(current, seen.Rules))
	case current.Phase == bootstrapv1.PhaseDraining:
		since = since.Add(seen.Rules.LoadBalancerDelay)
	case current.Phase != bootstrapv1.PhaseSettling && current.Reason != bootstrapv1.WaitForWorkloadsReason:
		return timeoutPoll
	case !current.SoakingSince.IsZero():
		return until(current.SoakingSince.Add(run.Soak(current, seen.Rules)))
	}
	return max(minPodPoll, min(maxPodPoll, seen.Now.Sub(since)/4))
}
