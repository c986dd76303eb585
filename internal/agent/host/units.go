package host

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Systemctl runs systemctl.
func (h Host) Systemctl(ctx context.Context, args ...string) error {
	out, err := h.Run(ctx, Command{Path: "systemctl", Args: args})
	if err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(out.Stderr))
	}
	return nil
}

// Stop stops units. It first waits for any package manager in them, whatever becomes of ctx.
func (h Host) Stop(ctx context.Context, units ...string) error {
	return h.interrupt(ctx, "stop", units)
}

// Restart starts a unit again, even if it has hit its start limit. It waits as Stop does.
func (h Host) Restart(ctx context.Context, unit string) error {
	_ = h.Systemctl(ctx, "reset-failed", unit) // Fails for a unit that is not loaded, which has no limit to reset.
	return h.interrupt(ctx, "restart", []string{unit})
}

func (h Host) interrupt(ctx context.Context, verb string, units []string) error {
	if waited := h.AwaitPackageManagers(units...); waited {
		// The wait may have used up the caller's time.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
		defer cancel()
	}
	return h.Systemctl(ctx, append([]string{verb}, units...)...)
}

// Unit is the state of a systemd unit.
type Unit struct {
	Active bool
	// Invocation changes each time the unit starts, and is empty if it has not in this boot.
	Invocation string
}

// Status is more of it.
type Status struct {
	Unit
	Failed bool
	// Reloading says that it runs, though it does not count as active.
	Reloading bool
	// Busy says that systemd has yet to finish starting or stopping it.
	Busy bool
	// Daemon says that it has started and its process runs, or is about to be restarted.
	Daemon bool
	// Undoes says that it has commands to run when it is stopped.
	Undoes bool
}

// Unit returns a unit's state.
func (h Host) Unit(ctx context.Context, name string) (Unit, error) {
	status, err := h.Status(ctx, name)
	return status.Unit, err
}

// Status returns a unit's status.
func (h Host) Status(ctx context.Context, name string) (Status, error) {
	out, err := h.Run(ctx, Command{Path: "systemctl", Args: []string{"show", "--property=ActiveState,SubState,InvocationID,Job,ExecStop,ExecStopPost", name}})
	var s Status
	for line := range strings.Lines(out.Stdout) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "ActiveState":
			s.Active, s.Failed, s.Reloading = value == "active", value == "failed", value == "reloading"
		case "SubState":
			s.Daemon = value == "running" || strings.HasPrefix(value, "auto-restart")
		case "InvocationID":
			s.Invocation = value
		case "Job":
			s.Busy = value != "" && value != "0"
		case "ExecStop", "ExecStopPost":
			s.Undoes = s.Undoes || value != ""
		}
	}
	return s, err
}

// Definition is what systemd has loaded for a unit.
type Definition struct {
	// ID is the unit's own name, where it was asked for by an alias.
	ID string
	// LoadState is loaded, or else says why not, such as not-found or masked.
	LoadState          string
	Oneshot, CanReload bool
	// Dependents are stopped and restarted along with it.
	Dependents []string
}

// Definition returns a unit's definition.
func (h Host) Definition(ctx context.Context, name string) (Definition, error) {
	out, err := h.Run(ctx, Command{Path: "systemctl", Args: []string{"show", "--property=Id,LoadState,Type,CanReload,RequiredBy,RequisiteOf,BoundBy,ConsistsOf,PropagatesStopTo", name}})
	if err != nil {
		return Definition{}, fmt.Errorf("looking at %s: %w: %s", name, err, strings.TrimSpace(out.Stderr))
	}
	d := Definition{ID: name}
	for line := range strings.Lines(out.Stdout) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "Id":
			d.ID = value
		case "LoadState":
			d.LoadState = value
		case "Type":
			d.Oneshot = value == "oneshot"
		case "CanReload":
			d.CanReload = value == "yes"
		case "RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo":
			for _, word := range strings.Fields(value) {
				// systemctl quotes a name that holds a backslash.
				if unquoted, err := strconv.Unquote(word); err == nil {
					word = unquoted
				}
				d.Dependents = append(d.Dependents, word)
			}
		}
	}
	return d, nil
}

// UnitError returns the most telling error that a unit has logged since a time, if any.
func (h Host) UnitError(ctx context.Context, name string, since time.Time) string {
	out, _ := h.Run(ctx, Command{Path: "journalctl", Args: []string{
		"--unit=" + name, fmt.Sprintf("--since=@%d", since.Unix()), "--lines=300", "--output=cat", "--no-pager", "--quiet",
	}})
	return ErrorLine(out.Stdout)
}
