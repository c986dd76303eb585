package schedule

import (
	"cmp"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// RunInput returns what the next step of a node's run depends on, but for its Observation and
// its Room. The Snapshot need hold no other node, so the cost does not grow with the cluster.
func RunInput(snapshot *Snapshot, name string) run.Input {
	c := index(snapshot)
	c.readRequests()
	return c.runInput(c.byName[name])
}

// Room says, for each run that holds a slot, what the other nodes mean for its leaving service.
// It is keyed by the run's ID, and also heeds the failures that have yet to reach the slot table.
type Room map[string]run.Clearance

// RoomOf takes a Snapshot of the whole cluster, which needs no packages.
func RoomOf(snapshot *Snapshot) Room {
	c := index(snapshot)
	c.table = c.updatedTable()
	// Only the scheduler confirms that a slot is free. Until then the cache may just lack its run.
	for _, slot := range snapshot.Table.Slots {
		if other := c.byName[slot.Machine]; other != nil && !c.endedCleanly(slot) {
			other.holdsSlot = true
		}
	}
	return c.room(c.table, c.newUsage())
}

// Room is what RoomOf would give once the Decision is carried out.
func (d *Decision) Room() Room { return d.cluster.room(d.Table, d.usage) }

func (c *Cluster) room(table Table, u *usage) Room {
	room := make(Room, len(table.Slots))
	for _, slot := range table.Slots {
		m := c.byName[slot.Machine]
		clearance := run.Clearance{NoRoom: u.full(m).Message}
		if current := m.Record.Run; current != nil {
			clearance.Postponed = haltedByAnother(table.Halts, m, current.Request)
		}
		room[slot.Run] = clearance
	}
	return room
}

// AddTo completes the input of a run that NeedsRoom, and reports whether it knows that run.
func (r Room) AddTo(in *run.Input) bool {
	clearance, known := r[in.Record.Run.ID]
	in.NoRoom, in.Postponed = clearance.NoRoom, cmp.Or(in.Postponed, clearance.Postponed)
	return known
}

func haltedByAnother(halts []Halt, m *member, request record.Request) string {
	if halt := haltOf(halts, m, request); halt != nil && halt.Machine != m.Name {
		return "the rollout halted at " + record.NameNode(halt.Machine)
	}
	return ""
}

// unsafeReboot says why the node's run must not go on to a reboot, or nothing.
func (m *member) unsafeReboot() string {
	switch {
	case !run.MayReboot(m.Record.Run):
	case m.OutdatedAtBoot:
		return "kOps has applied another configuration to its group"
	case m.BootUnknown && m.isControlPlane():
		return "what its nodeup would read from the state store is not known"
	}
	return ""
}

func (c *Cluster) runInput(m *member) run.Input {
	current := m.Record.Run
	in := run.Input{
		Now: c.snapshot.Now, Name: m.Name, Type: m.Type, Record: m.Record, Node: m.Object, Deleting: m.Deleting, SkipRemediation: m.SkipRemediation,
		Requested: m.requested, Rules: m.rules(),
	}
	in.Withdrawn = m.withdrawn()
	in.HaltPending = run.Halts(current) && len(c.missingHalts(c.snapshot.Table.Halts, m, current.Request, current.Message)) > 0
	in.Postponed = haltedByAnother(c.table.Halts, m, current.Request)
	if closed := m.closed(); in.Postponed == "" && !closed.IsZero() {
		in.Postponed = "the window has closed; " + closed.Message
	}
	in.Postponed = cmp.Or(in.Postponed, run.ScheduledReplacement(m.Object))
	in.Postponed = cmp.Or(in.Postponed, m.unsafeReboot())
	if m.isControlPlane() && c.snapshot.ControlPlane.needsOptIn() {
		in.Postponed = cmp.Or(in.Postponed, "spec.enroll.allowControlPlaneDowntime is no longer set")
	}
	if current.Patch != nil && current.Patch.Selection != run.Selection(m.patchSettings()) {
		in.Postponed = cmp.Or(in.Postponed, "a policy's updates or holds have changed")
	}
	// A pause lets a run finish, but this one may yet wait for hours.
	if current.Phase == bootstrapv1.PhasePreparing && current.Checks.Stage != "" {
		in.Postponed = cmp.Or(in.Postponed, m.held().Message)
	}
	for _, p := range m.limitedBy() {
		if p.invalidGates != nil {
			in.Postponed = cmp.Or(in.Postponed, p.held.Message)
		}
	}
	return in
}
