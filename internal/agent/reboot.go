package agent

import (
	"context"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

// reboot asks for a reboot only in the boot that the journal names, so there can be no second.
func (a *agent) reboot(ctx context.Context, r journal.Record) {
	bootID, err := a.Host.BootID()
	state := node.StateBroken
	switch {
	case err != nil:
	case bootID == r.BootID:
		state, err = a.goDown(ctx, r)
	default:
		limited, cancel := context.WithTimeout(ctx, a.Timing.Reboot)
		defer cancel()
		if err = a.AwaitHealth(limited, job.Expectation{Since: r.Began, Settle: a.Timing.Settle, AtBoot: true}); err == nil {
			err = job.Run(ctx, jobFor(a.Env, r.Body).AfterReboot)
		}
		if err != nil {
			err = fmt.Errorf("the host rebooted, but %w", err)
		}
	}
	if ctx.Err() != nil {
		return
	}
	a.Journal.Note(func(r *journal.Record) {
		if err != nil {
			r.Culprit = job.Culprit(err)
			r.Enter(state, err.Error())
		} else {
			r.Enter(node.StateSucceeded, "")
		}
	})
}

// goDown returns the run's end if the agent outlives its request.
func (a *agent) goDown(ctx context.Context, r journal.Record) (node.State, error) {
	if time.Since(r.Began) < a.Timing.Reboot {
		if err := a.publish(ctx); err != nil {
			klog.ErrorS(err, "Rebooting unannounced")
		}
		if err := a.Host.Systemctl(ctx, "reboot"); err != nil {
			// The shutdown itself may be what ended systemctl, and then it ends this wait too.
			job.Sleep(ctx, a.Timing.Outage)
			if changed := jobFor(a.Env, r.Body).WithoutReboot; changed != "" {
				return node.StateBroken, fmt.Errorf("%s, and the host would not %w: reboot it by hand", changed, err)
			}
			return node.StateFailed, fmt.Errorf("the host would not %w", err)
		}
		job.Sleep(ctx, a.Timing.Reboot-time.Since(r.Began))
	}
	return node.StateBroken, fmt.Errorf("the host did not go down within %s: reboot it by hand", a.Timing.Reboot)
}
