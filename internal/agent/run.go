package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/backup"
	"github.com/capkops/capkops/internal/agent/host"
)

// step is one named piece of a run.
type step struct {
	doing string
	do    func(context.Context) error
}

// job is what a Body comes to. Each part of the Body adds to it, and all share one rollback.
type job struct {
	// prepare changes nothing that runs, and may be repeated.
	prepare []step
	// saved covers all that apply may change.
	saved backup.Set
	// found and applyLimit, if set, give the saved files and the time for apply that only prepare can tell.
	found      func() []string
	applyLimit func() time.Duration
	apply      []step
	// afterReboot checks the result in the new boot, when it can no longer be undone.
	afterReboot []step
	// afterwards is housekeeping once the result stands. It may fail or be missed.
	afterwards []step
}

func (a *agent) jobFor(r record) job {
	var j job
	if r.Body.Configuration != nil {
		(&upgrade{agent: a, to: r.Body.Configuration}).addTo(&j)
	}
	if r.Body.Packages != nil {
		(&packageChange{agent: a, to: r.Body.Packages}).addTo(&j)
	}
	return j
}

func runSteps(ctx context.Context, steps []step) error {
	for _, s := range steps {
		klog.InfoS("Step", "doing", s.doing)
		if err := s.do(ctx); err != nil {
			return fmt.Errorf("%s: %w", s.doing, err)
		}
	}
	return nil
}

// work does what the journal calls for. It returns when ctx ends or another agent should take over.
func (a *agent) work(ctx context.Context) {
	for ctx.Err() == nil {
		r := a.journal.get()
		switch {
		case r.State == node.StatePreparing, r.State == node.StatePrepared && r.Plan.Step == node.StepApply:
			a.advance(ctx, r)
		case r.State == node.StateApplying:
			return // Only a handover leaves this state standing.
		case r.State == node.StateRollingBack:
			a.rollBack(ctx)
		case r.State == node.StateRebooting:
			a.reboot(ctx, r)
		case !a.journal.flush():
			a.wakeRun.await(ctx, a.Timing.Retry)
		default:
			if replaced := a.rest(ctx, r); replaced {
				return
			}
			a.wakeRun.await(ctx, time.Hour)
		}
	}
	// Asked to stop in mid-upgrade, the agent does not leave the kubelet down.
	if a.journal.get().State == node.StateRollingBack {
		a.rollBack(ctx)
	}
}

// rest tidies up between runs, and reports whether the installed agent is no longer this one.
func (a *agent) rest(ctx context.Context, r record) (replaced bool) {
	if r.waiting() {
		return false
	}
	if digest, err := a.Host.Digest(a.Host.Agent()); err == nil && digest != a.self {
		return true
	}
	err := errors.Join(discardStaged(a.Host.Disk), a.releaseNodeup(ctx))
	if !r.Mixed {
		err = errors.Join(err, a.saved.Discard(), a.journal.reserve(), ensureInstalled(ctx, a.Host))
	}
	if err != nil {
		klog.ErrorS(err, "Cannot tidy up")
	}
	return false
}

// lapsedError ends a run as Cancelled.
type lapsedError struct{ error }

var errSuperseded = errors.New("a later plan came")

// advance takes a run that has not begun as far as its plan allows.
func (a *agent) advance(ctx context.Context, r record) {
	inHand := func(current record) bool { return current.is(r.Plan.Run, r.Plan.NodeUID) && current.waiting() }
	var err error
	settle := func(state node.State, reason string) {
		a.journal.note(func(current *record) {
			if inHand(*current) {
				current.Culprit = culpritOf(err)
				current.enter(state, reason)
			}
		})
	}
	preparation, cancel := context.WithTimeout(ctx, a.Timing.Prepare)
	defer cancel()
	interrupt := func(current record) {
		if !inHand(current) {
			cancel()
		}
	}
	a.interrupt.Store(&interrupt)
	interrupt(a.journal.get())

	// Apply prepares again, which costs only a check of digests unless something has been lost since.
	j := a.jobFor(r)
	err = a.prepare(preparation, r, j)
	if err == nil && r.Plan.Step == node.StepApply {
		if err = a.begin(preparation, j, inHand); err == nil {
			a.apply(ctx, j)
			return
		}
	}
	_, lapsed := errors.AsType[lapsedError](err)
	switch {
	case ctx.Err() != nil, errors.Is(err, errSuperseded):
	case lapsed:
		settle(node.StateCancelled, err.Error())
	case err != nil:
		settle(node.StateFailed, err.Error())
	default:
		settle(node.StatePrepared, "")
	}
}

func (a *agent) prepare(ctx context.Context, r record, j job) error {
	if err := checkStartBy(r.Plan); err != nil {
		return err
	}
	if len(j.apply) == 0 && !r.Body.Reboot {
		return errors.New("the plan asks for nothing that this agent knows: upgrade the node first")
	}
	if r.State == node.StatePreparing {
		if err := discardStaged(a.Host.Disk); err != nil {
			return err
		}
	}
	return runSteps(ctx, j.prepare)
}

func checkStartBy(p node.Plan) error {
	if p.Step == node.StepApply && !p.StartBy.IsZero() && time.Now().After(p.StartBy) {
		return lapsedError{fmt.Errorf("the plan lapsed at %s, by this node's clock, before it could begin", p.StartBy.UTC().Format(time.RFC3339))}
	}
	return nil
}

// begin saves the files and crosses the line after which a run can no longer be withdrawn.
func (a *agent) begin(ctx context.Context, j job, inHand func(record) bool) error {
	bootID, err := a.Host.BootID()
	if err != nil {
		return err
	}
	if j.found != nil {
		j.saved.Files = append(j.saved.Files, j.found()...)
	}
	if len(j.apply) > 0 {
		if err := runSteps(ctx, []step{
			{"setting space aside", func(context.Context) error { return a.journal.reserve() }},
			{"stopping nodeup", a.stopNodeup},
			{"saving the old files", func(context.Context) error { return a.saved.Save(j.saved) }},
		}); err != nil {
			return err
		}
	}
	if err := a.catchUp(ctx); err != nil {
		return err
	}
	return a.journal.commit(func(r *record) error {
		if !inHand(*r) || r.Plan.Step != node.StepApply {
			return errSuperseded
		}
		r.Began, r.BootID, r.Modules, r.Mixed = time.Now(), bootID, nodeupModules(a.Host.Disk), len(j.apply) > 0
		if r.Mixed {
			r.enter(node.StateApplying, "")
		} else {
			r.enter(node.StateRebooting, "")
		}
		return checkStartBy(r.Plan)
	})
}

// stopNodeup ends the nodeup that ran at boot, which may still be retrying and would write over an
// upgrade. A new node gets its packages while that nodeup may have work left.
func (a *agent) stopNodeup(ctx context.Context) error {
	if a.journal.get().Body.Configuration == nil {
		return nil
	}
	return a.Host.Systemctl(ctx, "stop", host.NodeupUnit)
}

// catchUp reads the Node afresh, so that a run does not begin in an outage or on a plan that has been cancelled.
func (a *agent) catchUp(ctx context.Context) error {
	for {
		p := a.journal.get().Plan
		n, err := a.api.Node(ctx)
		if err == nil && n.Metadata.UID != p.NodeUID {
			return lapsedError{errors.New("the Node was deleted and has registered again")}
		}
		if err == nil && n.Metadata.Annotations[node.PlanAnnotation] == "" {
			return lapsedError{errors.New("the plan was removed before it could begin")}
		}
		if err == nil {
			a.consider(ctx, n)
			return nil
		}
		if lapsed := checkStartBy(p); lapsed != nil {
			return fmt.Errorf("%w: %w", lapsed, err)
		}
		if sleep(ctx, a.Timing.Retry); ctx.Err() != nil {
			return err
		}
	}
}

// apply runs a job that has begun, and leaves the journal at its result or at a handover.
func (a *agent) apply(ctx context.Context, j job) {
	if len(j.apply) == 0 {
		return
	}
	limit := a.Timing.Apply
	if j.applyLimit != nil {
		limit = j.applyLimit()
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := runSteps(limited, j.apply)
	if err == nil {
		a.Host.Sync() // nodeup does not, and the saved files are about to go.
		if a.Host.Exists(stagedAgent(a.Host.Disk)) {
			err = a.handOver()
		} else {
			err = a.conclude(ctx, j)
		}
	}
	if err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("the agent was stopped: %w", err)
		}
		a.abandon(err)
	}
}

// conclude lets the new files stand.
func (a *agent) conclude(ctx context.Context, j job) error {
	err := a.journal.commit(func(r *record) error {
		r.Mixed, r.PackagesChanged = false, r.Body.Packages != nil
		if r.Body.Reboot {
			r.enter(node.StateRebooting, "")
		} else {
			r.enter(node.StateSucceeded, "")
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("recording the result: %w", err)
	}
	if err := runSteps(ctx, j.afterwards); err != nil {
		klog.ErrorS(err, "Cannot tidy up")
	}
	return nil
}
