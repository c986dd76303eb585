package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

// holdPath keeps nodeup from running at this boot. See nodeupDropIn.
const holdPath = "/run/capkops/hold-nodeup"

// abandon turns the run into a rollback. If that cannot be written, Applying on disk leads to one as well.
func (a *agent) abandon(cause error) {
	a.journal.note(func(r *record) {
		r.Culprit = culpritOf(cause)
		r.enter(node.StateRollingBack, cause.Error())
	})
}

// rollBack puts the old files back, which needs no API server, and then judges the result.
func (a *agent) rollBack(ctx context.Context) {
	limited, cancel := context.WithTimeout(ctx, a.Timing.Rollback)
	defer cancel()
	r := a.journal.get()
	end := func(state node.State, format string, args ...any) {
		if ctx.Err() == nil {
			a.journal.note(func(r *record) { r.enter(state, r.Reason+fmt.Sprintf(format, args...)) })
		}
	}
	restore, judge := a.restore, func() error {
		return a.awaitHealth(limited, expectation{since: time.Now(), settle: a.Timing.Settle})
	}
	if r.Body.Packages != nil {
		restore, judge = a.restorePackages, func() error { return a.revivePackages(ctx, r) }
	}
	if r.Mixed {
		if err := restore(limited); err != nil {
			end(node.StateBroken, "; and the old files could not all be restored: %v: mend that and reboot, or replace the Machine", err)
			return
		}
		a.journal.note(func(r *record) { r.Mixed = false })
	}
	err := judge()
	_, unconfirmed := errors.AsType[unconfirmedError](err)
	switch {
	case err == nil:
		end(node.StateRolledBack, "; the old files are back")
	case unconfirmed:
		end(node.StateRolledBack, "; the old files are back and the kubelet runs, but %v", err)
	default:
		end(node.StateBroken, "; the old files are back, but %v: replace the Machine", err)
	}
}

// restore goes on whatever fails, and even when ctx has ended: old files and a started kubelet are the best hope.
func (a *agent) restore(ctx context.Context) error {
	attempt := func(limit time.Duration, do func(context.Context) error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
		if err := do(ctx); err != nil {
			klog.ErrorS(err, "Rolling back regardless")
		}
	}
	limit := a.Timing.Rollback / 9
	attempt(limit, func(ctx context.Context) error {
		return a.Host.Systemctl(ctx, "stop", host.KubeletUnit, host.NodeupUnit)
	})
	err := retry(ctx, a.Timing.Rollback/3, a.Timing.Retry, func(context.Context) error { return restoreFiles(a.Host) })
	attempt(limit, func(ctx context.Context) error { return a.Host.Systemctl(ctx, "daemon-reload") })
	attempt(limit, func(ctx context.Context) error { return a.Host.Restart(ctx, host.ContainerdUnit) })
	attempt(limit, a.reloadCredentialUsers)
	// So that the new kubelet's Ready is not taken for the old one's.
	attempt(a.Timing.Retry, a.api.MarkNotReady)
	attempt(limit, func(ctx context.Context) error { return a.Host.Restart(ctx, host.KubeletUnit) })
	return err
}

func restoreFiles(h host.Host) error {
	// Downloads go first, to make room.
	return errors.Join(discardStaged(h.Disk), savedFiles(h.Disk).Restore())
}

// finishRestoring comes before a new run, which would discard the files that a failed rollback has yet to put back.
func (a *agent) finishRestoring(r record) error {
	if !r.Mixed {
		return nil
	}
	if err := restoreFiles(a.Host); err != nil {
		return fmt.Errorf("the old files of run %s still cannot be restored: %w: mend that, or replace the Machine", r.Plan.Run, err)
	}
	a.journal.note(func(r *record) { r.Mixed = false })
	return nil
}

// Recover runs at boot, before the kubelet, containerd and nodeup. It undoes an upgrade that the
// last boot left unfinished.
func Recover(ctx context.Context, h host.Host) error {
	j, err := openJournal(h.Disk, func() {})
	if err != nil {
		return err
	}
	r := j.get()
	if bootID, err := h.BootID(); err != nil || r.BootID == bootID {
		return err
	}
	if r.underWay() {
		loadModules(ctx, h, r.Modules)
	}
	// Packages are left to the agent: their commands need a running system, and their own files.
	if !r.Mixed || r.Body.Packages != nil {
		return nil
	}
	// A Served node's nodeup would fetch the configuration that is being undone.
	holdErr := h.Write(holdPath, nil, host.Mode(0o600))
	if err := restoreFiles(h); err != nil {
		return errors.Join(holdErr, err)
	}
	reloadErr := h.Systemctl(ctx, "daemon-reload")
	j.note(func(r *record) {
		r.Mixed = false
		if r.State == node.StateApplying {
			r.enter(node.StateRollingBack, "the host went down in mid-upgrade")
		}
	})
	return errors.Join(holdErr, reloadErr)
}

// releaseNodeup lets nodeup have the run at boot that Recover held back. On a Ready node it changes nothing.
func (a *agent) releaseNodeup(ctx context.Context) error {
	if !a.Host.Exists(holdPath) {
		return nil
	}
	if err := a.Host.Remove(holdPath); err != nil {
		return err
	}
	return a.Host.Systemctl(ctx, "start", "--no-block", host.NodeupUnit)
}
