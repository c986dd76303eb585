// Package scheduler decides, for each Cluster, which nodes may start a run, and starts them.
// Package noderun takes each run on from there.
//
// A round reads a snapshot, checks the candidates, lets package schedule assign the slots, stores
// the slot table, and only then acts. All state is in annotations, so any round may be the last.
package scheduler

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

const (
	roundTimeout = 2 * time.Minute
	// nodeTimeout bounds what a round does for one node, and nodesAtOnce how many it serves side by side.
	nodeTimeout = 20 * time.Second
	nodesAtOnce = 16

	// The slots in use grow by at most rampBurst at once, and then by rampRate a second. Runs that
	// began together would also drain and end together, and in bursts overload the API servers.
	rampBurst, rampRate = 10, 3

	// Soon is the delay of a round that the last one has left work for.
	Soon = 100 * time.Millisecond
	// Poll is that of one for a wait which no watch covers, such as for a user's Secret.
	Poll = 2 * time.Second
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsmaintenancepolicies,verbs=patch;delete
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsmaintenancepolicies/status,verbs=update
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes;kopsmanagedcontrolplanes/status,verbs=patch

// Reconciler schedules the maintenance of each adopted Cluster.
type Reconciler struct {
	State   *nodestate.Client
	Stores  *statestore.Cache
	Targets *target.Resolver

	controller controller.Controller
	// active holds the Clusters to which the health of any node may matter.
	active sync.Map
	// histories holds a *history for each Cluster.
	histories sync.Map
}

// history is what one round leaves to the next. Losing it costs only repeated work.
type history struct {
	rounds uint64
	// ramp holds a token for each slot by which the table may grow.
	ramp *rate.Limiter
	// leftovers could not be removed yet.
	leftovers []schedule.Leftover
	// answered holds the requests on unmanaged Nodes that were refused.
	answered map[string]bool
	// heldIn holds, for each node that waits, the latest round in which more than its turn held it back.
	heldIn map[string]uint64
	// progressAt is when progress alone was last written.
	progressAt time.Time
	// examinedAt is when each canary node was last examined.
	examinedAt map[string]time.Time
	// gateReads holds the latest for each policy that a node waits for.
	gateReads map[string]*gateRead
	// unmet is as in the snapshot.
	unmet map[schedule.NodeWork]time.Time

	mu           sync.Mutex
	reads        map[readKey]*storeRead
	failedStarts map[string]failedStart
}

// round is one Reconcile.
type round struct {
	*Reconciler
	*history
	scope    *nodestate.Scope
	snapshot *nodestate.Snapshot
	decision *schedule.Decision
	// checked holds what the preflight checks have found for each node that may start.
	checked map[string]*checked
	// health holds the canary nodes that this round has examined.
	health map[string]run.Health
	next   time.Duration
}

// Reconcile runs one round for a Cluster.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	scope, err := r.State.Open(ctx, req.NamespacedName)
	if scope == nil {
		r.active.Delete(req.NamespacedName)
		r.histories.Delete(req.NamespacedName)
		return ctrl.Result{}, err
	}
	r.active.Store(req.NamespacedName, true)
	// A deleted KopsNode is about to return, and meanwhile its node would count against no limit.
	if scope.ControlPlane.Annotations[enroll.SuccessorAnnotation] != "" {
		return ctrl.Result{RequeueAfter: Poll}, nil
	}
	defer r.State.Scheduled.Announce(req.NamespacedName)
	past, _ := r.histories.LoadOrStore(req.NamespacedName, &history{
		ramp: rate.NewLimiter(rampRate, rampBurst), reads: map[readKey]*storeRead{}, failedStarts: map[string]failedStart{},
		unmet: map[schedule.NodeWork]time.Time{},
	})
	ro := &round{Reconciler: r, history: past.(*history), scope: scope}
	ro.rounds++

	if err := ro.decide(ctx); apierrors.IsConflict(err) {
		return ctrl.Result{RequeueAfter: Soon}, nil
	} else if err != nil {
		return ro.stall(ctx, err)
	}
	if err := ro.act(ctx); err != nil {
		if ro.next == 0 {
			return ctrl.Result{}, err
		}
		// The back-off for one node's error would keep the others waiting.
		ctrl.LoggerFrom(ctx).Error(err, "Scheduling maintenance")
		return ctrl.Result{RequeueAfter: min(ro.next, Poll)}, nil
	}
	if ro.next == 0 && ro.decision.AtRest() {
		r.active.Delete(req.NamespacedName)
	}
	return ctrl.Result{RequeueAfter: ro.next}, nil
}

func (ro *round) decide(ctx context.Context) error {
	for _, read := range []func(context.Context) error{ro.scope.ReadSettings, ro.scope.ReadHolders, ro.scope.ReadNodes, ro.watchNodes, ro.scope.RecoverRecords} {
		if err := read(ctx); err != nil {
			return err
		}
	}
	earlier := ro.scope.Verdicts()
	cluster, err := ro.evaluate(ctx)
	if err != nil {
		return err
	}
	if ro.examine(ctx, cluster.Examinations()); len(ro.health) > 0 {
		if cluster, err = ro.evaluate(ctx); err != nil {
			return err
		}
	}
	if cluster, err = ro.withGates(ctx, cluster, false); err != nil {
		return err
	}
	candidates, unconfirmed := cluster.Candidates(earlier), cluster.Unconfirmed()
	if len(unconfirmed) > 0 || slices.ContainsFunc(candidates, func(c schedule.Candidate) bool { return c.HasSlot }) {
		if cluster, err = ro.confirm(ctx, unconfirmed); err != nil {
			return err
		}
		// No node starts on an earlier round's reading.
		if cluster, err = ro.withGates(ctx, cluster, true); err != nil {
			return err
		}
		candidates = cluster.Candidates(earlier)
	}
	ro.decision = cluster.Assign(ro.preflight(ctx, candidates, earlier), func() string { return strings.ToLower(rand.Text()) })
	ro.scope.KeepVerdicts(ro.decision.Verdicts)
	return nil
}

func (ro *round) evaluate(ctx context.Context) (_ *schedule.Cluster, err error) {
	if ro.snapshot, err = ro.scope.Snapshot(ctx); err != nil {
		return nil, err
	}
	if ro.snapshot.Damage != nil {
		return nil, damaged{ro.snapshot.Damage}
	}
	ro.snapshot.Health, ro.snapshot.Gates, ro.snapshot.Unmet = ro.health, ro.gateReadings(), ro.unmet
	ro.snapshot.SlotLimit = max(1, len(ro.snapshot.Table.Slots)+max(0, int(ro.ramp.TokensAt(ro.snapshot.Now))))
	return schedule.Evaluate(&ro.snapshot.Snapshot), nil
}

// confirm evaluates the cluster again, with what a stale cache could get wrong read afresh.
func (ro *round) confirm(ctx context.Context, keys []string) (*schedule.Cluster, error) {
	if err := ro.scope.RereadSettings(ctx); err != nil {
		return nil, err
	}
	for _, key := range keys {
		if err := ro.scope.Reread(ctx, key); err != nil {
			return nil, err
		}
	}
	return ro.evaluate(ctx)
}

func (ro *round) act(ctx context.Context) error {
	d := ro.decision
	ro.removeLeftovers(ctx)
	rollouts := ro.nextRollouts(ctx)
	// Nothing below may happen unless the table that allows it is stored.
	if err := ro.storeTable(ctx, rollouts); err != nil {
		return ro.retryConflict(err)
	}
	if grown := len(d.Table.Slots) - len(ro.snapshot.Table.Slots); grown > 0 {
		ro.ramp.AllowN(ro.snapshot.Now, min(grown, int(ro.ramp.TokensAt(ro.snapshot.Now))))
	}
	ro.scope.KeepRoom(d.Room(), ro.snapshot.Now)
	startErrs := forEach(ctx, d.Starts, ro.begin)
	errs := slices.Concat(startErrs, forEach(ctx, d.Updates(), ro.update), ro.markNodes(ctx))
	if errors.Join(startErrs...) == nil {
		errs = append(errs, ro.report(ctx, rollouts)...)
	} else {
		// The decision tells of runs that have not begun. The next round frees their slots, and reports.
		ro.wakeIn(Soon)
	}
	ro.refuseUnmanagedNodes(ctx)
	ro.reviewReads()
	ro.reviewUnmet()

	if d.MoreToCheck {
		ro.wakeIn(Soon)
	}
	if d.RampsUp {
		ro.wakeIn(time.Second)
	}
	if d.Polls || len(ro.leftovers) > 0 {
		ro.wakeIn(Poll)
	}
	if wake := d.NextWake(); !wake.IsZero() {
		ro.wakeIn(wake.Sub(ro.snapshot.Now))
	}
	for i := range errs {
		errs[i] = ro.retryConflict(errs[i])
	}
	return errors.Join(errs...)
}

// forEach serves several nodes side by side, so that none waits for another's slowness.
func forEach[T any](ctx context.Context, items []T, do func(context.Context, T) error) []error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i, item := range items {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
			defer cancel()
			errs[i] = do(ctx, item)
			return nil
		})
	}
	_ = group.Wait()
	return errs
}

// retryConflict turns a lost race into another round.
func (ro *round) retryConflict(err error) error {
	if apierrors.IsConflict(err) {
		ro.wakeIn(Soon)
		return nil
	}
	return client.IgnoreNotFound(err)
}

func (ro *round) wakeIn(delay time.Duration) {
	if ro.next == 0 || delay < ro.next {
		ro.next = delay
	}
}
