package packages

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
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

// runScript runs one of a package's commands, if it has it.
func (c *change) runScript(ctx context.Context, which string, script node.Script, p journal.Package, previousVersion string) error {
	if script.Text == "" {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, script.Timeout)
	defer cancel()
	out, err := c.Host.Run(limited, host.Command{
		Path:  "bash",
		Args:  []string{"-euo", "pipefail", "-c", script.Text},
		Env:   []string{"PACKAGE_VERSION=" + p.Version, "PACKAGE_PREVIOUS_VERSION=" + previousVersion},
		Log:   true,
		Owner: c.Owner(),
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
func (c *change) stopUnits(ctx context.Context, p journal.Package) error {
	for _, unit := range slices.Backward(p.Units) {
		// Someone may have removed the file, and systemctl then fails.
		if c.Host.Exists(host.UnitDir + unit) {
			if err := c.Host.Systemctl(ctx, "disable", unit); err != nil {
				return err
			}
		}
		if err := c.stopUnit(ctx, unit); err != nil {
			return err
		}
	}
	for _, file := range slices.Backward(p.Files) {
		if unit := path.Base(file); file == host.UnitDir+unit && !slices.Contains(p.Units, unit) {
			if err := c.stopUnit(ctx, unit); err != nil {
				return err
			}
		}
	}
	return nil
}

// stopUnit does not mind a unit that systemd has not loaded.
func (c *change) stopUnit(ctx context.Context, unit string) error {
	err := c.Host.Stop(ctx, unit)
	_ = c.Host.Systemctl(ctx, "reset-failed", unit) // A failed unit would outlast its file.
	if state, _ := c.Host.Unit(ctx, unit); state.Active {
		return err
	}
	return ctx.Err()
}

func (c *change) enableUnits(ctx context.Context, p journal.Package) error {
	for _, unit := range p.Units {
		if err := c.Host.Systemctl(ctx, "enable", unit); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) startPackage(ctx context.Context, p journal.Package) error {
	for _, unit := range p.Units {
		if err := c.Host.Restart(ctx, unit); err != nil {
			return c.UnitFault(ctx, unit, fmt.Errorf("%s does not start", unit))
		}
	}
	return c.awaitPackage(ctx, p)
}

// awaitPackage waits for the health command to succeed and the units to be active.
func (c *change) awaitPackage(ctx context.Context, p journal.Package) error {
	if p.Health.Text != "" {
		var fault error
		_ = job.Retry(ctx, p.Health.Timeout, c.Timing.Retry/2, func(ctx context.Context) error {
			err := c.runScript(ctx, "health", p.Health, p, "")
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
		if job.Retry(ctx, c.Timing.Outage, c.Timing.Poll, func(ctx context.Context) error { return c.checkActive(ctx, unit) }) != nil {
			return c.UnitFault(ctx, unit, fmt.Errorf("%s is not running", unit))
		}
	}
	return nil
}

func (c *change) checkActive(ctx context.Context, unit string) error {
	state, err := c.Host.Unit(ctx, unit)
	if err == nil && !state.Active {
		return fmt.Errorf("%s is not active", unit)
	}
	return err
}

// noteBystanders remembers the running units of the packages that stay as they are. systemd stops
// one along with a unit that it requires, and does not start it with that unit.
func (c *change) noteBystanders(ctx context.Context) error {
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
	return c.Journal.Commit(func(r *journal.Record) error {
		r.Bystanders = running
		return nil
	})
}

func (c *change) startBystanders(ctx context.Context) error {
	var errs []error
	for _, unit := range c.Journal.Get().Bystanders {
		if c.checkActive(ctx, unit) != nil {
			errs = append(errs, c.startPackage(ctx, journal.Package{Units: []string{unit}}))
		}
	}
	return errors.Join(errs...)
}
