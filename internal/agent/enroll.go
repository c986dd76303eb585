package agent

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"syscall"
	"time"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
)

// unitLimit is how long systemd has to start the agent, and how long a failed enrollment has to put the host back.
const unitLimit = time.Minute

// Enroll installs an agent on one of kOps's own hosts, or replaces the agent and the keys of an enrolled one.
// It returns once that agent runs. If it fails, the host is as it was.
func Enroll(ctx context.Context, h host.Host, timing job.Timing, binary []byte, keys []ed25519.PublicKey) (node.EnrollReport, error) {
	if len(keys) == 0 || slices.ContainsFunc(keys, func(key ed25519.PublicKey) bool { return len(key) != ed25519.PublicKeySize }) {
		return node.EnrollReport{}, errors.New("the request needs trusted keys, each an Ed25519 public key: let the manager create this pod")
	}
	env := newEnv(h, timing)
	settings, err := enrolledSettings(ctx, env)
	if err != nil {
		return node.EnrollReport{}, err
	}
	report, err := inspectKopsHost(ctx, env)
	if err != nil {
		return node.EnrollReport{}, err
	}
	e := &enrollment{Env: env, binary: binary, before: settings, after: settings}
	if !settings.Enrolled {
		e.after = node.AgentSettings{Format: node.Format, Enrolled: true, Proxy: kopsProxy(h.Disk)}
	}
	e.after.TrustedKeys, e.after.KopsVersion = keys, report.KopsVersion
	if err := checkRunEnded(ctx, env); err != nil {
		return node.EnrollReport{}, err
	}
	if err := e.install(ctx); err != nil {
		return node.EnrollReport{}, errors.Join(adviseOnDisk(err), e.undo(ctx))
	}
	return report, h.Remove(h.PreviousAgent())
}

type enrollment struct {
	*job.Env
	binary []byte
	// before is zero on a host that is not enrolled.
	before, after node.AgentSettings
	// stopped says that the earlier agent was stopped, and replaced that its files may have changed.
	stopped, replaced bool
}

func (e *enrollment) install(ctx context.Context) error {
	if e.isCurrent(ctx) {
		return e.start(ctx)
	}
	// An agent that runs writes to the same directories.
	e.stopped = true
	if err := stopIdleAgent(ctx, e.Env); err != nil {
		return err
	}
	if err := e.replace(ctx); err != nil {
		return err
	}
	if err := enableUnits(ctx, e.Host); err != nil {
		return err
	}
	return e.start(ctx)
}

// isCurrent reports whether this same agent runs with the same settings, and will again after a boot.
func (e *enrollment) isCurrent(ctx context.Context) bool {
	installed, _ := e.Host.Digest(e.Host.Agent())
	unit, _ := e.Host.Unit(ctx, host.AgentUnit)
	enabled := e.Host.Glob(host.WantsDir+host.AgentUnit, host.WantsDir+host.RecoveryUnit)
	return installed == digestOf(e.binary) && reflect.DeepEqual(e.before, e.after) && unit.Active && len(enabled) == 2
}

func (e *enrollment) replace(ctx context.Context) error {
	h := e.Host
	if h.Exists(h.Agent()) {
		if err := h.Link(h.Agent(), h.PreviousAgent()); err != nil {
			return err
		}
	}
	e.replaced = true
	// The settings come first and go last, so whatever an interruption leaves is known to be an enrollment's.
	if err := e.record(e.after); err != nil {
		return err
	}
	if err := h.Write(h.StagedAgent(), e.binary, host.Mode(0o755)); err != nil {
		return err
	}
	if _, err := h.Run(ctx, host.Command{Path: h.Path(h.StagedAgent()), Args: []string{"version"}}); err != nil {
		return fmt.Errorf("the agent does not run from %s/bin: %w: mount that without noexec, or leave the group out of spec.enroll", h.InstallDir(), err)
	}
	if err := h.Link(h.StagedAgent(), h.Agent()); err != nil {
		return err
	}
	return h.Remove(h.StagedAgent())
}

func (e *enrollment) record(settings node.AgentSettings) error {
	if err := e.WriteSettings(settings); err != nil {
		return err
	}
	return e.Baseline.RecordSettings()
}

// start has systemd run the agent, and so outside the pod's cgroup. systemctl returns once the agent says that it works.
func (e *enrollment) start(ctx context.Context) error {
	h, began := e.Host, time.Now()
	limited, cancel := context.WithTimeout(ctx, unitLimit)
	defer cancel()
	err := h.Systemctl(limited, "start", host.RecoveryUnit, host.AgentUnit)
	if err == nil {
		first, firstErr := h.Unit(ctx, host.AgentUnit)
		job.Sleep(ctx, e.Timing.UnitSettle)
		now, nowErr := h.Unit(ctx, host.AgentUnit)
		if err = errors.Join(firstErr, nowErr); err == nil && (!now.Active || now != first) {
			err = errors.New("it does not keep running")
		}
	}
	if err == nil {
		return nil
	}
	if said := h.UnitError(ctx, host.AgentUnit, began); said != "" {
		err = fmt.Errorf("%w: it says: %s", err, said)
	}
	return fmt.Errorf("%s did not start: %w: fix that on the node, or replace the node", host.AgentUnit, err)
}

func (e *enrollment) undo(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unitLimit)
	defer cancel()
	var err error
	if e.before.Enrolled {
		err = e.restore(ctx)
	} else if err = stopUnits(ctx, e.Host, agentUnits...); err == nil {
		err = removeAgent(ctx, e.Host)
	}
	if err != nil {
		return fmt.Errorf("the host could not be put back as it was: %w", err)
	}
	return nil
}

func (e *enrollment) restore(ctx context.Context) error {
	h := e.Host
	var errs []error
	if e.replaced {
		errs = append(errs, stopUnits(ctx, h, host.AgentUnit), e.record(e.before))
		if h.Exists(h.PreviousAgent()) {
			errs = append(errs, h.Link(h.PreviousAgent(), h.Agent()), h.Link(h.PreviousAgent(), h.FallbackAgent()))
		}
	}
	errs = append(errs, h.Remove(h.StagedAgent(), h.PreviousAgent()))
	if e.stopped {
		errs = append(errs, h.Systemctl(ctx, "start", "--no-block", host.AgentUnit))
	}
	return errors.Join(errs...)
}

func adviseOnDisk(err error) error {
	switch {
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%w: make that directory writable, or leave the group out of spec.enroll", err)
	case errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%w: free some space there", err)
	}
	return err
}
