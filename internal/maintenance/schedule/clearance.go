package schedule

import (
	"github.com/capkops/capkops/internal/maintenance/run"
)

// RunInput returns what the next step of a node's run depends on, but for its Observation and
// NoRoom. The Snapshot need hold no other node, so the cost does not grow with the cluster.
func RunInput(snapshot *Snapshot, name string) run.Input {
	c := index(snapshot)
	c.readRequests()
	return c.runInput(c.byName[name])
}

// RunInputWithRoom is RunInput with NoRoom, which takes a Snapshot of the whole cluster. It also
// heeds the failures of other nodes that have yet to reach the slot table.
func RunInputWithRoom(snapshot *Snapshot, name string) run.Input {
	c := index(snapshot)
	c.table = c.updatedTable()
	// Only the scheduler confirms that a slot is free. Until then the cache may just lack its run.
	for _, slot := range snapshot.Table.Slots {
		if other := c.byName[slot.Machine]; other != nil && !c.endedCleanly(slot) {
			other.holdsSlot = true
		}
	}
	c.planPackages()
	m := c.byName[name]
	m.requested = c.requestsOf(m)
	in := c.runInput(m)
	in.NoRoom = c.newUsage().full(m).Message
	return in
}

func (c *Cluster) runInput(m *member) run.Input {
	current := m.Record.Run
	in := run.Input{
		Now: c.snapshot.Now, Record: m.Record, Node: m.Object, Deleting: m.Deleting, SkipRemediation: m.SkipRemediation,
		Requested: m.requested, Rules: m.rules(),
	}
	in.Withdrawn = m.withdrawn()
	in.HaltPending = run.Halts(current) && len(c.missingHalts(c.snapshot.Table.Halts, m, current.Request, current.Message)) > 0
	if halt := haltOf(c.table.Halts, m, current.Request); halt != nil && halt.Machine != m.Name {
		in.Postponed = "the rollout halted at Machine " + halt.Machine
	} else if closed := m.closed(); !closed.IsZero() {
		in.Postponed = "the window has closed; " + closed.Message
	}
	return in
}
