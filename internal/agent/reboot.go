package agent

import (
	"context"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
)

// reboot asks for a reboot only in the boot that the journal names, so there can be no second.
func (a *agent) reboot(ctx context.Context, r record) {
	bootID, err := a.Host.BootID()
	state := node.StateBroken
	switch {
	case err != nil:
	case bootID == r.BootID:
		state, err = a.goDown(ctx, r)
	default:
		limited, cancel := context.WithTimeout(ctx, a.Timing.Reboot)
		defer cancel()
		if err = a.awaitHealth(limited, expectation{since: r.Began, settle: a.Timing.Settle, patient: true}); err == nil {
			err = runSteps(ctx, a.jobFor(r).afterReboot)
		}
		if err != nil {
			err = fmt.Errorf("the host rebooted, but %w", err)
		}
	}
	if ctx.Err() != nil {
		return
	}
	a.journal.note(func(r *record) {
		if err != nil {
			r.Culprit = culpritOf(err)
			r.enter(state, err.Error())
		} else {
			r.enter(node.StateSucceeded, "")
		}
	})
}

// goDown returns the run's end if the agent outlives its request.
func (a *agent) goDown(ctx context.Context, r record) (node.State, error) {
	if time.Since(r.Began) < a.Timing.Reboot {
		if err := a.publish(ctx); err != nil {
			klog.ErrorS(err, "Rebooting unannounced")
		}
		if err := a.Host.Systemctl(ctx, "reboot"); err != nil {
			// The shutdown itself may be what ended systemctl, and then it ends this wait too.
			sleep(ctx, a.Timing.Outage)
			if r.PackagesChanged {
				return node.StateBroken, fmt.Errorf("the packages have changed, and the host would not %w: reboot it by hand", err)
			}
			return node.StateFailed, fmt.Errorf("the host would not %w", err)
		}
		sleep(ctx, a.Timing.Reboot-time.Since(r.Began))
	}
	return node.StateBroken, fmt.Errorf("the host did not go down within %s: reboot it by hand", a.Timing.Reboot)
}
