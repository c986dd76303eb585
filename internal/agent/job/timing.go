package job

import (
	"context"
	"errors"
	"time"

	"github.com/capkops/capkops/internal/protocol"
)

// Timing holds the agent's limits and intervals.
type Timing struct {
	// Poll is the interval of health checks, Retry that of failed calls, and Resync that of looking at an idle host.
	Poll, Retry, Resync time.Duration
	// Body is how long a plan's body may be unreadable, and Stall how long a mirror may be silent.
	Body, Stall time.Duration
	// Prepare, Apply and Rollback bound those phases.
	Prepare, Apply, Rollback time.Duration
	// Upgrade replaces Apply in an upgrade, where nodeup may install packages. Its wait for a healthy node has Apply.
	Upgrade time.Duration
	// Patch replaces Apply in a patch in the same way, and Repair bounds what follows its failure.
	Patch, Repair time.Duration
	// Lock is how long another process may keep the package database locked.
	Lock time.Duration
	// Boot is how long the kubelet waits for nodeup at a boot.
	Boot time.Duration
	// Outage is how long the API server may be away when a step needs it.
	Outage time.Duration
	// Settle is how long the node must stay healthy to count as healthy.
	Settle time.Duration
	// UnitSettle replaces it in a live change that reloads or restarts units.
	UnitSettle time.Duration
	// Reboot bounds going down, and then coming up.
	Reboot time.Duration
}

// OnControlPlane gives the host's own API server as long to come back, in any run, as it has after a boot.
func (t Timing) OnControlPlane() Timing {
	t.Body, t.Apply = max(t.Body, t.Reboot), max(t.Apply, t.Reboot)
	return t
}

// Limits are the part that the manager knows too.
func (t Timing) Limits() protocol.TimeLimits {
	return protocol.TimeLimits{Apply: t.Apply, Rollback: t.Rollback}
}

// Sleep waits until the time has passed or ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// Retry calls try until it succeeds or the limit has passed, and returns its last error.
// That of a try which the limit cut short says little, so an earlier one takes its place.
func Retry(ctx context.Context, limit, pause time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for last := error(nil); ; {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil || !errors.Is(err, context.DeadlineExceeded) {
			last = err
		}
		if Sleep(ctx, pause); ctx.Err() != nil {
			return last
		}
	}
}
