package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

// nodeup restarts each hook that is not active, and systemd restarts or pulls in others along with
// containerd and the kubelet. So a hook is held by a drop-in that empties its commands: nodeup still
// installs and enables it, and it passes through the same states as on a new node. The drop-ins are
// in /run, so none outlasts the boot.
const (
	holdService = `[Service]
Type=oneshot
Restart=no
ExecCondition=
ExecStartPre=
ExecStart=
ExecStart=-/bin/true
ExecStartPost=
ExecStop=
ExecStopPost=
`
	// Other kinds of unit have no commands to empty.
	holdOther = "[Unit]\nConditionPathExists=!/\n"
)

var unitName = regexp.MustCompile(`^[\w:@\\][-\w:.@\\]*\.[a-z]+$`)

func hookUnits(change node.Upgrade) []string {
	return slices.Concat(change.HoldHooks, change.RunHooks, change.RemoveHooks)
}

func checkChange(change node.Upgrade) error {
	for _, unit := range hookUnits(change) {
		if !unitName.MatchString(unit) {
			return fmt.Errorf("the hook %q is not the name of a systemd unit: rename it in the kOps cluster or instance group", unit)
		}
	}
	for _, file := range change.RemovePaths {
		if !filepath.IsAbs(file) || inStateDir(file) {
			return fmt.Errorf("the file %q cannot be removed: its path must be absolute, and outside %s", file, host.StateDir)
		}
	}
	return nil
}

// hookPatterns cover the hooks' unit files, and the links that enable them.
func hookPatterns(units []string) (patterns []string) {
	for _, unit := range units {
		name := host.Literal(unit)
		patterns = append(append(patterns, host.InUnitDirs(name)...), host.UnitDir+"*.wants/"+name, host.UnitDir+"*.requires/"+name)
	}
	return patterns
}

func (u *upgrade) awaitHeldHooks(ctx context.Context) error {
	for _, unit := range u.change.HoldHooks {
		if err := u.awaitIdle(ctx, unit, u.Timing.Outage); err != nil {
			return fmt.Errorf("%w, and nodeup would interrupt it: wait until it has finished, or stop it", err)
		}
	}
	return nil
}

func (u *upgrade) awaitIdle(ctx context.Context, unit string, limit time.Duration) error {
	if job.Retry(ctx, limit, u.Timing.Poll, func(ctx context.Context) error {
		status, err := u.Host.Status(ctx, unit)
		if err == nil && status.Busy && !status.Daemon {
			return errors.New("busy")
		}
		return err
	}) != nil {
		return fmt.Errorf("the hook %s is still starting", unit)
	}
	return nil
}

func (u *upgrade) noteHooks(ctx context.Context) error {
	var hooks []journal.Hook
	for _, unit := range hookUnits(u.change) {
		status, err := u.Host.Status(ctx, unit)
		if err != nil {
			return err
		}
		// A held hook's stop commands never run.
		restartable := status.Daemon || status.Active && (path.Ext(unit) != ".service" || status.Undoes && !slices.Contains(u.change.HoldHooks, unit))
		hooks = append(hooks, journal.Hook{Unit: unit, Active: status.Active || status.Daemon, Restartable: restartable})
	}
	if len(hooks) == 0 {
		return nil
	}
	return u.Journal.Commit(func(r *journal.Record) error {
		r.Hooks = hooks
		return nil
	})
}

// noted returns those of the units that are meant to be restarted, or those that are not.
func (u *upgrade) noted(units []string, restartable bool) (found []string) {
	for _, hook := range u.Journal.Get().Hooks {
		if hook.Restartable == restartable && slices.Contains(units, hook.Unit) {
			found = append(found, hook.Unit)
		}
	}
	return found
}

func (u *upgrade) hold(ctx context.Context, held []string) error {
	if len(held) == 0 {
		return nil
	}
	var errs []error
	for _, unit := range held {
		text := holdOther
		if path.Ext(unit) == ".service" {
			text = holdService
		}
		errs = append(errs, u.Host.Write(host.RuntimeUnitDir+unit+host.HookHold, []byte(text), host.Mode(0o644)))
	}
	return errors.Join(append(errs, u.Host.Systemctl(ctx, "daemon-reload"))...)
}

// retireHooks stops and disables the hooks that change or go. nodeup enables those that stay.
func (u *upgrade) retireHooks(ctx context.Context) error {
	if err := u.hold(ctx, u.noted(u.change.HoldHooks, false)); err != nil {
		return err
	}
	units := slices.Concat(u.change.RemoveHooks, u.change.RunHooks)
	if err := u.stopHooks(ctx, units); err != nil {
		return err
	}
	for _, unit := range units {
		if u.installed(unit) {
			if err := u.Host.Systemctl(ctx, "disable", unit); err != nil {
				return err
			}
		}
	}
	if err := u.Host.RemoveFiles(u.Host.Glob(hookPatterns(u.change.RemoveHooks)...)...); err != nil {
		return err
	}
	return u.hold(ctx, u.change.RunHooks)
}

func (u *upgrade) installed(unit string) bool {
	return len(u.Host.Glob(host.InUnitDirs(host.Literal(unit))...)) > 0
}

func (u *upgrade) stopHooks(ctx context.Context, units []string) error {
	var errs []error
	for _, unit := range slices.DeleteFunc(slices.Clone(units), func(unit string) bool { return !u.installed(unit) }) {
		errs = append(errs, u.Host.Stop(ctx, unit))
		_ = u.Host.Systemctl(ctx, "reset-failed", unit) // A failed unit would outlast its file.
	}
	return errors.Join(errs...)
}

// runHooks starts the new and changed hooks together with the kubelet, so that systemd orders them as on a new node.
func (u *upgrade) runHooks(ctx context.Context) error {
	// nodeup writes no unit for a hook that is disabled or empty.
	units := slices.DeleteFunc(slices.Clone(u.change.RunHooks), func(unit string) bool { return !u.installed(unit) })
	if len(units) == 0 {
		return nil
	}
	if err := u.stopKubelet(ctx); err != nil {
		return err
	}
	if err := errors.Join(u.stopHooks(ctx, units), u.unhold(ctx, units)); err != nil {
		return err
	}
	err := u.Host.Systemctl(ctx, slices.Concat([]string{"start"}, units, []string{host.ContainerdUnit, host.KubeletUnit})...)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("they had not finished within the time limit: %w", err)
	}
	return cmp.Or(u.checkHooks(ctx), err)
}

// checkHooks also serves later, since systemd does not wait for a hook that is not of Type=oneshot.
func (u *upgrade) checkHooks(ctx context.Context) error {
	for _, unit := range u.change.RunHooks {
		status, err := u.Host.Status(ctx, unit)
		if err != nil {
			return err
		}
		if status.Failed {
			return u.UnitFault(ctx, unit, fmt.Errorf("the hook %s failed", unit))
		}
	}
	return nil
}

// resumeHooks starts those of the units that were active, and have stopped along with another.
func (u *upgrade) resumeHooks(ctx context.Context, units []string) error {
	var errs []error
	for _, hook := range u.Journal.Get().Hooks {
		if now, err := u.Host.Unit(ctx, hook.Unit); err == nil && hook.Active && !now.Active && slices.Contains(units, hook.Unit) {
			errs = append(errs, u.Host.Systemctl(ctx, "start", "--no-block", hook.Unit))
		}
	}
	return errors.Join(errs...)
}

// unhold first waits for what systemd has queued for the units, which would otherwise run for real.
func (u *upgrade) unhold(ctx context.Context, units []string) error {
	units = slices.DeleteFunc(slices.Clone(units), func(unit string) bool { return !u.Host.Exists(host.RuntimeUnitDir + unit + host.HookHold) })
	if len(units) == 0 {
		return nil
	}
	for _, unit := range units {
		if err := u.awaitIdle(ctx, unit, u.Timing.Rollback); err != nil {
			return fmt.Errorf("%w: systemctl list-jobs shows what it waits for", err)
		}
	}
	for _, unit := range units {
		file := host.RuntimeUnitDir + unit + host.HookHold
		if err := errors.Join(u.Host.RemoveFiles(file), u.Host.RemoveEmptyDirs(path.Dir(file))); err != nil {
			return err
		}
	}
	return u.Host.Systemctl(ctx, "daemon-reload")
}

// startHooksAfterPowerCut does nodeup's part in a boot at which it was held back.
func (u *upgrade) startHooksAfterPowerCut(ctx context.Context) error {
	if bootID, err := u.Host.BootID(); err != nil || bootID == u.Journal.Get().BootID || !u.Host.NodeupPending(ctx) {
		return err
	}
	var errs []error
	for _, unit := range hookUnits(u.change) {
		if now, err := u.Host.Unit(ctx, unit); err == nil && now.Invocation == "" && u.installed(unit) {
			errs = append(errs, u.Host.Systemctl(ctx, "start", "--no-block", unit))
		}
	}
	return errors.Join(errs...)
}
