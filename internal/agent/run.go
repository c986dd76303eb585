package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/kube"
	"github.com/capkops/capkops/internal/agent/ospkg"
)

// work does what the journal calls for. It returns when ctx ends or another agent should take over.
func (a *agent) work(ctx context.Context) {
	for ctx.Err() == nil {
		r := a.Journal.Get()
		switch {
		case r.State == node.StatePreparing, r.State == node.StatePrepared && r.Plan.Step == node.StepApply:
			a.advance(ctx, r)
		case r.State == node.StateApplying:
			return // Only a handover leaves the run in this state.
		case r.State == node.StateRollingBack:
			a.rollBack(ctx)
		case r.State == node.StateRebooting:
			a.reboot(ctx, r)
		case !a.Journal.Flush():
			a.wakeRun.await(ctx, a.Timing.Retry)
		default:
			if replaced := a.rest(ctx, r); replaced {
				return
			}
			a.idle(ctx, r)
		}
	}
	// Asked to stop in mid-upgrade, the agent does not leave the kubelet down.
	if a.Journal.Get().State == node.StateRollingBack {
		a.rollBack(ctx)
	}
}

// rest cleans up between runs, and reports whether the installed agent should replace this process.
func (a *agent) rest(ctx context.Context, r journal.Record) (replaced bool) {
	if r.Waiting() {
		return false
	}
	if digest, err := a.Host.Digest(a.Host.Agent()); a.failedTrial || err == nil && digest != a.Self {
		return true
	}
	err := errors.Join(a.Host.DiscardStaged(), ospkg.DiscardDownloads(a.Host.Disk), a.releaseNodeup(ctx))
	if !r.Mixed {
		err = errors.Join(err, a.Saved().Discard(), a.Journal.Reserve(), ensureInstalled(ctx, a.Host), a.recordTaints(ctx))
	}
	if err != nil {
		klog.ErrorS(err, "Cannot clean up")
	}
	return false
}

// idle waits for the journal to change, and meanwhile for the host's first boot to end.
func (a *agent) idle(ctx context.Context, r journal.Record) {
	for done := r.Mixed; !done; {
		var err error
		pause := a.Timing.Retry
		if done, err = a.recordFirstBoot(ctx); err != nil {
			klog.ErrorS(err, "Cannot record the managed files; will try again")
			done, pause = false, a.Timing.Resync
		}
		if !done && a.wakeRun.await(ctx, pause) {
			return
		}
	}
	a.wakeRun.await(ctx, time.Hour)
}

// expiredError ends a run as Cancelled.
type expiredError struct{ error }

var errSuperseded = errors.New("a later plan came")

// advance takes a run that has not begun as far as its plan allows.
func (a *agent) advance(ctx context.Context, r journal.Record) {
	pending := func(current journal.Record) bool { return current.Is(r.Plan.Run, r.Plan.NodeUID) && current.Waiting() }
	var err error
	enter := func(state node.State, reason string) {
		a.Journal.Note(func(current *journal.Record) {
			if pending(*current) {
				current.Culprit = job.Culprit(err)
				current.Enter(state, reason)
			}
		})
	}
	preparation, cancel := context.WithTimeout(ctx, a.Timing.Prepare)
	defer cancel()
	interrupt := func(current journal.Record) {
		if !pending(current) {
			cancel()
		}
	}
	a.interrupt.Store(&interrupt)
	interrupt(a.Journal.Get())

	// Apply prepares again, which costs only a check of digests unless something has been lost since.
	j := jobFor(a.Env, r.Body)
	err = a.prepare(preparation, r, j)
	if err == nil && r.Plan.Step == node.StepApply {
		if err = a.begin(preparation, j, pending); err == nil {
			a.apply(ctx, j)
			return
		}
	}
	_, expired := errors.AsType[expiredError](err)
	switch {
	case ctx.Err() != nil, errors.Is(err, errSuperseded):
	case errors.Is(err, job.ErrNothingToDo):
		a.Journal.Note(func(current *journal.Record) {
			if pending(*current) {
				j.Succeed(current)
			}
		})
	case expired:
		enter(node.StateCancelled, err.Error())
	case err != nil:
		enter(node.StateFailed, err.Error())
	default:
		enter(node.StatePrepared, "")
	}
}

func (a *agent) prepare(ctx context.Context, r journal.Record, j job.Job) error {
	if err := checkStartBy(r.Plan); err != nil {
		return err
	}
	if r.State == node.StatePreparing {
		if err := a.Host.DiscardStaged(); err != nil {
			return err
		}
	}
	if err := a.recordEnrollment(); err != nil {
		return fmt.Errorf("recording the managed files: %w", err)
	}
	return job.Run(ctx, j.Prepare)
}

func checkStartBy(p node.Plan) error {
	if p.Step == node.StepApply && !p.StartBy.IsZero() && time.Now().After(p.StartBy) {
		return expiredError{fmt.Errorf("the plan expired at %s, by this node's clock, before it could begin", p.StartBy.UTC().Format(time.RFC3339))}
	}
	return nil
}

// begin saves the files and passes the point after which a run can no longer be withdrawn.
func (a *agent) begin(ctx context.Context, j job.Job, pending func(journal.Record) bool) error {
	bootID, err := a.Host.BootID()
	if err != nil {
		return err
	}
	var pods journal.StaticPods
	if err := job.Run(ctx, []job.Step{{Doing: "looking at the static pods", Do: func(ctx context.Context) (err error) {
		pods, err = a.NoteStaticPods(ctx)
		return err
	}}}); err != nil {
		return err
	}
	if len(j.Apply) > 0 {
		if err := job.Run(ctx, a.beforeApply(j)); err != nil {
			return err
		}
	}
	n, err := a.catchUp(ctx)
	if err != nil {
		return err
	}
	settings, err := a.Settings()
	if err != nil {
		return err
	}
	return a.Journal.Commit(func(r *journal.Record) error {
		if !pending(*r) || r.Plan.Step != node.StepApply {
			return errSuperseded
		}
		r.Began, r.BootID, r.Modules, r.Mixed = time.Now(), bootID, nodeupModules(a.Host.Disk), j.Rollback != nil
		r.StaticPods, r.Keeps = pods, journal.Identity{Kubelet: n.Status.NodeInfo.KubeletVersion, Configuration: settings.Configuration}
		if len(j.Apply) > 0 {
			r.Enter(node.StateApplying, "")
		} else {
			r.Enter(node.StateRebooting, "")
		}
		return checkStartBy(r.Plan)
	})
}

func (a *agent) beforeApply(j job.Job) []job.Step {
	steps := append([]job.Step{{Doing: "setting space aside", Do: func(context.Context) error { return a.Journal.Reserve() }}}, j.BeforeSave...)
	if j.Rollback == nil {
		return steps
	}
	return append(steps, job.Step{Doing: "saving the old files", Do: func(context.Context) error { return a.Saved().Save(j.Rollback.Files()) }})
}

// catchUp reads the Node again, so that a run does not begin in an outage or on a plan that has been canceled.
func (a *agent) catchUp(ctx context.Context) (*kube.Node, error) {
	for {
		p := a.Journal.Get().Plan
		n, err := a.API.Node(ctx)
		if err == nil && n.Metadata.UID != p.NodeUID {
			return nil, expiredError{errors.New("the Node was deleted and has registered again")}
		}
		if err == nil && n.Metadata.Annotations[node.PlanAnnotation] == "" {
			return nil, expiredError{errors.New("the plan was removed before it could begin")}
		}
		if err == nil {
			a.consider(ctx, n)
			return n, nil
		}
		if expired := checkStartBy(p); expired != nil {
			return nil, fmt.Errorf("%w: %w", expired, err)
		}
		if job.Sleep(ctx, a.Timing.Retry); ctx.Err() != nil {
			return nil, err
		}
	}
}

// apply runs a job that has begun, and leaves the journal at its result or at a handover.
func (a *agent) apply(ctx context.Context, j job.Job) {
	if len(j.Apply) == 0 {
		return
	}
	limited, cancel := context.WithTimeout(ctx, j.ApplyLimit())
	defer cancel()
	err := job.Run(limited, j.Apply)
	if err == nil {
		if !j.Durable {
			a.Host.Sync() // nodeup does not, and the saved files are about to go.
		}
		if a.Host.Exists(a.Host.StagedAgent()) {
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

// conclude makes the result final.
func (a *agent) conclude(ctx context.Context, j job.Job) error {
	err := a.Journal.Commit(func(r *journal.Record) error {
		r.Mixed = false
		if j.Applied != nil {
			j.Applied(r)
		}
		if r.Body.Reboot {
			r.Enter(node.StateRebooting, "")
		} else {
			j.Succeed(r)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("recording the result: %w", err)
	}
	if err := job.Run(ctx, j.Cleanup); err != nil {
		klog.ErrorS(err, "Cannot clean up")
	}
	return nil
}
