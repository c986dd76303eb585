package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

// A new agent is installed last and must itself conclude the upgrade. It gets one start: before
// each, systemd has the fallback agent run Guard, which puts the old agent back before a second.

func (a *agent) handOver() error {
	digest, err := a.Host.Digest(stagedAgent(a.Host.Disk))
	if err == nil {
		err = a.Host.Link(a.Host.Agent(), a.Host.FallbackAgent())
	}
	if err == nil {
		err = a.journal.commit(func(r *record) error {
			r.Successor = digest
			return nil
		})
	}
	if err == nil {
		err = a.Host.Link(stagedAgent(a.Host.Disk), a.Host.Agent())
	}
	if err != nil {
		return fmt.Errorf("installing the new agent: %w", err)
	}
	return nil
}

// Guard runs before each start of the agent.
func Guard(h host.Host) error {
	j, err := openJournal(h.Disk, func() {})
	if err != nil {
		return err
	}
	r := j.get()
	if !r.Mixed || r.Successor == "" {
		return nil
	}
	if !r.SuccessorStarted && j.commit(func(r *record) error {
		r.SuccessorStarted = true
		return nil
	}) == nil {
		return nil
	}
	return h.Link(h.FallbackAgent(), h.Agent())
}

// resume decides what becomes of an upgrade that another process was applying.
func (a *agent) resume(ctx context.Context) {
	r := a.journal.get()
	if r.State != node.StateApplying {
		return
	}
	switch bootID, _ := a.Host.BootID(); {
	case r.Successor == a.self && r.BootID == bootID:
		if err := a.takeOver(ctx, r); err != nil {
			a.abandon(fmt.Errorf("trying the new agent: %w", err))
		}
	case r.SuccessorStarted:
		a.abandon(errors.New("the new agent did not start"))
	default:
		a.abandon(errors.New("the agent was interrupted in mid-upgrade"))
	}
}

// takeOver shows that this agent could take another plan, and concludes the upgrade.
func (a *agent) takeOver(ctx context.Context, r record) error {
	if _, err := readSettings(a.Host.Disk); err != nil {
		return err
	}
	err := retry(ctx, a.Timing.Outage, a.Timing.Retry, func(ctx context.Context) error {
		_, err := a.api.Node(ctx)
		return err
	})
	if err != nil {
		return err
	}
	return a.conclude(ctx, a.jobFor(r))
}
