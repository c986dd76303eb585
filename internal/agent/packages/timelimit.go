package packages

import (
	"cmp"
	"time"

	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/protocol"
)

func (c *change) applyLimit() time.Duration {
	var removed, added []protocol.Timeouts
	for _, name := range c.to.Remove {
		removed = append(removed, timeouts(c.before[name]))
	}
	for _, p := range c.arriving {
		added = append(added, timeouts(p))
	}
	return c.Timing.Limits().ApplyPackages(removed, added)
}

// timeLimit bounds applying and rolling back the run's packages.
func (c *change) timeLimit(r journal.Record) time.Duration {
	list, _ := journal.ReadPackages(c.Host.Disk) // The run fails on a list that cannot be read.
	before := map[string]protocol.Timeouts{}
	for name, p := range list {
		before[name] = timeouts(p)
	}
	// The list may describe the new versions by now.
	for _, t := range r.Touched {
		before[cmp.Or(t.Old.Name, t.New.Name)] = timeouts(t.Old)
	}
	return c.Timing.Limits().Packages(c.to, before)
}

func timeouts(p journal.Package) protocol.Timeouts {
	return protocol.Timeouts{Install: p.Install.Timeout, Uninstall: p.Uninstall.Timeout, Health: p.Health.Timeout}
}
