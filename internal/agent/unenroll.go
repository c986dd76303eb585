package agent

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/ospkg"
)

// Unenroll removes the agent that Enroll installed. When it returns, no agent is left to annotate the Node.
// What runs have installed stays: the node needs nodeup's files to boot, and its pods may need the packages.
func Unenroll(ctx context.Context, h host.Host, timing job.Timing) error {
	env := newEnv(h, timing)
	settings, err := enrolledSettings(ctx, env)
	if err != nil {
		return err
	}
	if !settings.Enrolled {
		if h.Exists(h.Agent()) {
			return fmt.Errorf("the host has an agent but no %s, so nothing shows that a pod enrolled it: enroll it again first, or replace the node", node.AgentSettingsPath)
		}
		return h.RemoveEmptyDirs(path.Dir(node.AgentSettingsPath))
	}
	if err := checkRunEnded(ctx, env); err != nil {
		return err
	}
	if err := stopIdleAgent(ctx, env); err != nil {
		return errors.Join(err, h.Systemctl(context.WithoutCancel(ctx), "start", "--no-block", host.AgentUnit))
	}
	if err := stopUnits(ctx, h, host.RecoveryUnit, host.BootUnit); err != nil {
		return err
	}
	return adviseOnDisk(removeAgent(ctx, h))
}

// stopIdleAgent looks at the journal again, since a plan may have come before the agent ended.
func stopIdleAgent(ctx context.Context, env *job.Env) error {
	if err := stopUnits(ctx, env.Host, host.AgentUnit); err != nil {
		return err
	}
	return checkRunEnded(ctx, env)
}

// stopUnits stops those of the agent's units that are installed.
func stopUnits(ctx context.Context, h host.Host, units ...string) error {
	if units = installed(h.Disk, units); len(units) == 0 {
		return nil
	}
	return h.Stop(ctx, units...)
}

func installed(disk host.Disk, units []string) []string {
	return slices.DeleteFunc(slices.Clone(units), func(unit string) bool { return !disk.Exists(host.UnitDir + unit) })
}

// removeAgent needs the units to be stopped. It may be interrupted and repeated.
func removeAgent(ctx context.Context, h host.Host) error {
	if err := removeUnits(ctx, h); err != nil {
		return err
	}
	// nodeup gets the run at boot that it would have had without the agent.
	if h.Exists(holdPath) {
		if err := h.Systemctl(ctx, "start", "--no-block", host.NodeupUnit); err != nil {
			return err
		}
	}
	settingsDir := path.Dir(node.AgentSettingsPath)
	if err := errors.Join(h.DiscardStaged(), h.Remove(
		h.Agent(), h.FallbackAgent(), h.PreviousAgent(), host.StateDir, ospkg.CacheDir, host.RunDir,
		path.Join(path.Dir(h.Agent()), host.TempName), path.Join(host.NodeupCache, host.TempName), path.Join(settingsDir, host.TempName),
	)); err != nil {
		return err
	}
	return errors.Join(h.Remove(node.AgentSettingsPath), h.RemoveEmptyDirs(settingsDir))
}

func removeUnits(ctx context.Context, h host.Host) error {
	if enabled := installed(h.Disk, []string{host.RecoveryUnit, host.AgentUnit}); len(enabled) > 0 {
		if err := h.Systemctl(ctx, append([]string{"disable"}, enabled...)...); err != nil {
			return err
		}
	}
	patterns := []string{host.UnitDir + host.TempName}
	for _, unit := range agentUnits {
		_ = h.Systemctl(ctx, "reset-failed", unit) // A failed unit would outlast its file.
		patterns = append(patterns, host.UnitDir+unit, host.UnitDir+"*.wants/"+unit)
	}
	for _, dropIn := range append(h.Glob(host.RuntimeUnitDir+"*"+host.HookHold), host.UnitDir+nodeupDropInName) {
		dir := path.Dir(dropIn)
		if err := errors.Join(h.RemoveFiles(dropIn, path.Join(dir, host.TempName)), h.RemoveEmptyDirs(dir)); err != nil {
			return err
		}
	}
	if err := h.RemoveFiles(h.Glob(patterns...)...); err != nil {
		return err
	}
	return h.Systemctl(ctx, "daemon-reload")
}
