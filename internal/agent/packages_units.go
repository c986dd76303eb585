package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/installed"
)

// runScript runs one of a package's commands, if it has it.
func (a *agent) runScript(ctx context.Context, which string, script node.Script, p installed.Package, previousVersion string) error {
	if script.Text == "" {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, script.Timeout)
	defer cancel()
	out, err := a.Host.Run(limited, host.Command{
		Path: "bash",
		Args: []string{"-euo", "pipefail", "-c", script.Text},
		Env:  []string{"PACKAGE_VERSION=" + p.Version, "PACKAGE_PREVIOUS_VERSION=" + previousVersion},
		Log:  true,
	})
	switch said := strings.TrimSpace(out.Stderr); {
	case err == nil:
		return nil
	case limited.Err() != nil:
		return fmt.Errorf("its %s command had not finished after %s", which, script.Timeout)
	case said != "":
		return fmt.Errorf("its %s command failed (%w): %s", which, err, said[strings.LastIndex(said, "\n")+1:])
	}
	return fmt.Errorf("its %s command failed (%w)", which, err)
}

// stopUnits stops and disables a package's units, last first. It then stops those that they may have started.
func (a *agent) stopUnits(ctx context.Context, p installed.Package) error {
	for _, unit := range slices.Backward(p.Units) {
		// Someone may have removed the file, and systemctl then fails.
		if a.Host.Exists(unitDir + unit) {
			if err := a.Host.Systemctl(ctx, "disable", unit); err != nil {
				return err
			}
		}
		if err := a.stopUnit(ctx, unit); err != nil {
			return err
		}
	}
	for _, file := range slices.Backward(p.Files) {
		if unit := path.Base(file); file == unitDir+unit && !slices.Contains(p.Units, unit) {
			if err := a.stopUnit(ctx, unit); err != nil {
				return err
			}
		}
	}
	return nil
}

// stopUnit does not mind a unit that systemd has not loaded.
func (a *agent) stopUnit(ctx context.Context, unit string) error {
	err := a.Host.Systemctl(ctx, "stop", unit)
	_ = a.Host.Systemctl(ctx, "reset-failed", unit) // A failed unit would outlast its file.
	if state, _ := a.Host.Unit(ctx, unit); state.Active {
		return err
	}
	return ctx.Err()
}

func (a *agent) enableUnits(ctx context.Context, p installed.Package) error {
	for _, unit := range p.Units {
		if err := a.Host.Systemctl(ctx, "enable", unit); err != nil {
			return err
		}
	}
	return nil
}

func (a *agent) startPackage(ctx context.Context, p installed.Package) error {
	for _, unit := range p.Units {
		if err := a.Host.Restart(ctx, unit); err != nil {
			return a.unitFault(ctx, unit, fmt.Errorf("%s does not start", unit))
		}
	}
	return a.awaitPackage(ctx, p)
}

// awaitPackage waits for the health command to succeed and the units to be active.
func (a *agent) awaitPackage(ctx context.Context, p installed.Package) error {
	if p.Health.Text != "" {
		var fault error
		_ = retry(ctx, p.Health.Timeout, a.Timing.Retry/2, func(ctx context.Context) error {
			err := a.runScript(ctx, "health", p.Health, p, "")
			// A try that the timeout cut short says less than the one before it.
			if err == nil || fault == nil || ctx.Err() == nil {
				fault = err
			}
			return err
		})
		if fault != nil {
			return fault
		}
	}
	for _, unit := range p.Units {
		if retry(ctx, a.Timing.Outage, a.Timing.Poll, func(ctx context.Context) error { return a.checkActive(ctx, unit) }) != nil {
			return a.unitFault(ctx, unit, fmt.Errorf("%s is not running", unit))
		}
	}
	return nil
}

func (a *agent) checkActive(ctx context.Context, unit string) error {
	state, err := a.Host.Unit(ctx, unit)
	if err == nil && !state.Active {
		return fmt.Errorf("%s is not active", unit)
	}
	return err
}

func (a *agent) unitFault(ctx context.Context, unit string, problem error) error {
	return a.explain(ctx, sample{problem: problem, culprit: unit}, a.journal.get().Began)
}

// noteBystanders remembers the running units of the packages that stay as they are. systemd stops
// one along with a unit that it requires, and does not start it with that unit.
func (c *packageChange) noteBystanders(ctx context.Context) error {
	var running []string
	for _, name := range slices.Sorted(maps.Keys(c.before)) {
		if _, changes := c.arriving[name]; changes || slices.Contains(c.to.Remove, name) {
			continue
		}
		for _, unit := range c.before[name].Units {
			if c.checkActive(ctx, unit) == nil {
				running = append(running, unit)
			}
		}
	}
	return c.journal.commit(func(r *record) error {
		r.Bystanders = running
		return nil
	})
}

func (a *agent) startBystanders(ctx context.Context) error {
	var errs []error
	for _, unit := range a.journal.get().Bystanders {
		if a.checkActive(ctx, unit) != nil {
			errs = append(errs, a.startPackage(ctx, installed.Package{Units: []string{unit}}))
		}
	}
	return errors.Join(errs...)
}
