package upgrade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

var unitInstance = regexp.MustCompile(`@.*\.`)

// units has systemd's units take up changed files, and the old ones again in a rollback.
type units struct {
	*job.Env
	reload, restart []string
	// watched are those that must stay as they were once they had been reloaded or restarted.
	watched map[string]watch
}

type watch struct {
	invocation string
	// mayEnd is set for a unit of Type=oneshot.
	mayEnd bool
}

// newUnits leaves out those that the job starts anyway.
func newUnits(env *job.Env, actions node.UnitActions, started []string) *units {
	without := func(names, others []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
	}
	return &units{Env: env, restart: without(actions.Restart, started), reload: without(actions.Reload, slices.Concat(started, actions.Restart))}
}

func (u *units) named() []string { return slices.Concat(u.restart, u.reload) }

// check is given the paths that the run changes, and the units that must keep running.
func (u *units) check(ctx context.Context, changed, protected []string) error {
	for _, name := range u.named() {
		if !unitName.MatchString(name) {
			return fmt.Errorf("%q is not the name of a systemd unit: correct the file's onChange", name)
		}
		definition, err := u.Host.Definition(ctx, name)
		if err != nil {
			return err
		}
		affected := []string{definition.ID}
		if slices.Contains(u.restart, name) || !definition.CanReload {
			if affected, err = u.withDependents(ctx, definition.ID); err != nil {
				return err
			}
		}
		for _, unit := range affected {
			if slices.Contains(protected, unit) {
				return fmt.Errorf("%s cannot take up the change without disturbing %s: remove the file's onChange, or %s", name, unit, upgradeInFull)
			}
			if slices.Contains([]string{host.NodeupUnit, host.FinishUnit, host.AgentUnit, host.RecoveryUnit, host.BootUnit}, unit) {
				return fmt.Errorf("%s cannot take up the change without disturbing %s, which sets up the node: correct the file's onChange", name, unit)
			}
		}
		if err := checkDefinition(name, definition, slices.Contains(u.reload, name), changed); err != nil {
			return err
		}
	}
	return nil
}

func checkDefinition(name string, definition host.Definition, reload bool, changed []string) error {
	var brought, amended bool
	for _, file := range changed {
		for _, own := range []string{name, unitInstance.ReplaceAllString(name, "@.")} {
			brought = brought || strings.HasSuffix(file, "/systemd/system/"+own)
			amended = amended || strings.HasSuffix(path.Dir(file), "/systemd/system/"+own+".d")
		}
	}
	switch state := definition.LoadState; {
	case brought:
	case state == "not-found":
		return fmt.Errorf("%s does not exist on this node: correct the file's onChange, or leave it out until the unit is installed", name)
	case state == "masked", state != "loaded" && !amended:
		return fmt.Errorf("systemd has %s as %s: fix the unit, or correct the file's onChange", name, state)
	case reload && !definition.CanReload && !amended:
		return fmt.Errorf("%s cannot be reloaded: make the file's onChange action Restart", name)
	}
	return nil
}

// withDependents returns a unit, followed by the active ones that systemd restarts along with it.
func (u *units) withDependents(ctx context.Context, name string) ([]string, error) {
	found := []string{name}
	for i := 0; i < len(found); i++ {
		definition, err := u.Host.Definition(ctx, found[i])
		if err != nil {
			return nil, err
		}
		for _, dependent := range definition.Dependents {
			// systemctl would take the root's mount and slice for options.
			if slices.Contains(found, dependent) || !unitName.MatchString(dependent) {
				continue
			}
			if unit, err := u.Host.Unit(ctx, dependent); err != nil {
				return nil, err
			} else if unit.Active {
				found = append(found, dependent)
			}
		}
	}
	return found, nil
}

// note puts in the journal how the units are before the run.
func (u *units) note(ctx context.Context) error {
	names := u.named()
	for _, name := range u.restart {
		dependents, err := u.withDependents(ctx, name)
		if err != nil {
			return err
		}
		names = append(names, slices.DeleteFunc(dependents, func(unit string) bool { return slices.Contains(names, unit) })...)
	}
	var noted []journal.Unit
	for _, name := range names {
		state, _, err := u.state(ctx, name)
		if err != nil {
			return err
		}
		noted = append(noted, journal.Unit{Name: name, State: state})
	}
	if len(noted) == 0 {
		return nil
	}
	return u.Journal.Commit(func(r *journal.Record) error {
		r.Units = noted
		return nil
	})
}

func (u *units) state(ctx context.Context, name string) (journal.UnitState, host.Definition, error) {
	status, statusErr := u.Host.Status(ctx, name)
	definition, err := u.Host.Definition(ctx, name)
	state := journal.UnitStopped
	switch {
	case status.Active || status.Reloading:
		state = journal.UnitActive
	case definition.LoadState == "not-found":
		state = journal.UnitAbsent
	case definition.Oneshot && !status.Failed:
		state = journal.UnitIdle
	case status.Failed || status.Daemon || status.Busy:
		state = journal.UnitFailed
	}
	return state, definition, errors.Join(statusErr, err)
}

func (u *units) apply(ctx context.Context) error {
	var restarted []string
	u.watched = map[string]watch{}
	for _, before := range u.Journal.Get().Units {
		if !slices.Contains(u.named(), before.Name) {
			continue
		}
		if started, err := u.refresh(ctx, before); err != nil {
			return err
		} else if started {
			restarted = append(restarted, before.Name)
		}
	}
	// Only now, since one may have been restarted again along with another.
	return u.watch(ctx, restarted...)
}

// refresh has a unit read its files, and reports whether it had to be started for that. One that
// someone has stopped stays so, and reads them when it is started.
func (u *units) refresh(ctx context.Context, before journal.Unit) (started bool, err error) {
	name, reload := before.Name, slices.Contains(u.reload, before.Name)
	now, definition, err := u.state(ctx, name)
	switch {
	case err != nil:
		return false, err
	case now == before.State && (now == journal.UnitStopped || now == journal.UnitIdle && reload):
		return false, nil
	case now == journal.UnitActive && reload && definition.CanReload:
		// Before the reload, which may end the process.
		if err := u.watch(ctx, name); err != nil {
			return false, err
		}
		if err := u.Host.Systemctl(ctx, "reload", name); err != nil {
			return false, u.fault(ctx, name, "does not reload", err)
		}
		return false, nil
	case now != journal.UnitActive && reload:
		// A restart would reach the units that require it.
		err = u.start(ctx, name)
	default:
		err = u.Host.Restart(ctx, name)
	}
	if err != nil {
		return false, u.fault(ctx, name, "does not start", err)
	}
	return true, nil
}

func (u *units) start(ctx context.Context, name string) error {
	_ = u.Host.Systemctl(ctx, "reset-failed", name) // Fails for a unit that is not loaded, which has no limit to reset.
	return u.Host.Systemctl(ctx, "start", name)
}

// fault prefers what the unit has logged to systemctl's error, which only says where to look.
func (u *units) fault(ctx context.Context, name, what string, err error) error {
	klog.ErrorS(err, "A unit has failed", "unit", name)
	if ctx.Err() != nil {
		what += " within the time limit"
	}
	return u.UnitFault(ctx, name, errors.New(name+" "+what))
}

func (u *units) watch(ctx context.Context, names ...string) error {
	for _, name := range names {
		unit, unitErr := u.Host.Unit(ctx, name)
		definition, err := u.Host.Definition(ctx, name)
		if err = errors.Join(unitErr, err); err != nil {
			return err
		}
		u.watched[name] = watch{invocation: unit.Invocation, mayEnd: definition.Oneshot}
	}
	return nil
}

// running says which unit has failed, stopped or been restarted since it took up its files.
func (u *units) running(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(u.watched)) {
		switch now, err := u.Host.Status(ctx, name); {
		case err != nil:
			return err
		case u.watched[name].mayEnd && !now.Failed:
		case !now.Active && !now.Reloading || now.Invocation != u.watched[name].invocation:
			return u.UnitFault(ctx, name, errors.New(name+" does not keep running"))
		}
	}
	return nil
}

// revert follows the old files' return. It also serves after a power cut, when a unit may have started
// before they were back. Only a unit that was healthy before the run must be so again.
func (u *units) revert(ctx context.Context) error {
	var errs []error
	var restarted []string
	u.watched = map[string]watch{}
	for _, before := range u.Journal.Get().Units {
		switch {
		case before.State == journal.UnitAbsent:
			errs = append(errs, u.stop(ctx, before.Name))
		case !slices.Contains(u.named(), before.Name):
			// It was stopped along with a unit that then did not start.
			if unit, _ := u.Host.Unit(ctx, before.Name); !unit.Active {
				errs = append(errs, u.start(ctx, before.Name))
			}
		case before.State == journal.UnitFailed:
			_, _ = u.refresh(ctx, before) // It did not run with these files before either.
			delete(u.watched, before.Name)
		default:
			started, err := u.refresh(ctx, before)
			if errs = append(errs, err); started {
				restarted = append(restarted, before.Name)
			}
		}
	}
	return errors.Join(append(errs, u.watch(ctx, restarted...))...)
}

// stop does not mind a unit that systemd has not loaded.
func (u *units) stop(ctx context.Context, name string) error {
	err := u.Host.Stop(ctx, name)
	_ = u.Host.Systemctl(ctx, "reset-failed", name) // A failed unit would outlast its file.
	if unit, _ := u.Host.Unit(ctx, name); unit.Active {
		return err
	}
	return nil
}
