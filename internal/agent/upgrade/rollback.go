package upgrade

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
)

// restore goes on whatever fails, and even when ctx has ended: old files and a started kubelet are the best chance.
func (u *upgrade) restore(ctx context.Context) error {
	attempt := func(limit time.Duration, do func(context.Context) error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
		if err := do(ctx); err != nil {
			klog.ErrorS(err, "Rolling back regardless")
		}
	}
	limit, hooks := u.Timing.Rollback/9, hookUnits(u.change)
	attempt(limit, func(ctx context.Context) error { return u.hold(ctx, u.noted(u.change.HoldHooks, false)) })
	attempt(limit, func(ctx context.Context) error { return u.stopHooks(ctx, u.change.RunHooks) })
	attempt(limit, func(ctx context.Context) error { return u.hold(ctx, u.noted(hooks, false)) })
	attempt(limit, func(ctx context.Context) error { return u.Host.Stop(ctx, host.KubeletUnit, host.NodeupUnit) })
	usersSysctls, _ := u.sysctlsChanged() // Restoring reports the error.
	nodeupsSysctls, _ := u.Saved().Changed(host.NodeupSysctls)
	err := u.restoreFiles(ctx)
	if usersSysctls || nodeupsSysctls {
		attempt(limit, u.loadSysctls)
	}
	attempt(limit, func(context.Context) error { return u.removeEmptyRegistries() })
	attempt(limit, func(ctx context.Context) error { return u.Host.Systemctl(ctx, "daemon-reload") })
	attempt(limit, func(ctx context.Context) error { return u.unhold(ctx, u.noted(hooks, true)) })
	attempt(limit, func(ctx context.Context) error { return u.Host.Restart(ctx, host.ContainerdUnit) })
	attempt(limit, u.reloadCredentialUsers)
	// So that the new kubelet's Ready is not taken for the old one's.
	attempt(u.Timing.Retry, u.API.MarkNotReady)
	attempt(limit, func(ctx context.Context) error { return u.resumeHooks(ctx, hooks) })
	attempt(limit, func(ctx context.Context) error { return u.Host.Restart(ctx, host.KubeletUnit) })
	attempt(3*limit, func(ctx context.Context) error { return u.unhold(ctx, hooks) })
	return err
}

func (u *upgrade) restoreFiles(ctx context.Context) error {
	return job.Retry(ctx, u.Timing.Limits().RestoreFiles(), u.Timing.Retry, func(context.Context) error { return u.RestoreFiles() })
}

func (u *upgrade) verifyRollback(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, u.Timing.Rollback)
	defer cancel()
	if err := u.startHooksAfterPowerCut(ctx); err != nil {
		klog.ErrorS(err, "Cannot start a hook")
	}
	if err := u.units.revert(ctx); err != nil {
		return err
	}
	return u.AwaitHealth(ctx, job.Expectation{Since: time.Now(), Settle: u.Timing.Settle, Holds: u.units.running})
}
