package schedule

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
)

// TableAnnotation on a KopsManagedControlPlane holds its Table as JSON.
const TableAnnotation = node.Prefix + "maintenance-slots"

// Table says which nodes hold a slot, which are canaries and which rollouts have halted. It is one
// value for a cluster, stored by compare-and-swap before any node acts on it. That is what keeps a
// stale cache, a restart or a second leader from exceeding a limit.
type Table struct {
	Format int    `json:"format,omitempty"`
	Slots  []Slot `json:"slots,omitempty"`
	Halts  []Halt `json:"halts,omitempty"`

	Canaries []Canary `json:"canaries,omitempty"`
}

// Slot lets one node have one run. A broken node keeps the slot afterward.
type Slot struct {
	Machine string `json:"machine"`
	Node    string `json:"node"`
	Run     string `json:"run"`
}

// ReadTable returns the table in a control plane's annotations.
func ReadTable(annotations map[string]string) (Table, error) {
	var table Table
	text, ok := annotations[TableAnnotation]
	if !ok {
		return table, nil
	}
	err := json.Unmarshal([]byte(text), &table)
	if newer := record.CheckFormat(table.Format); newer != nil {
		return Table{}, fmt.Errorf("annotation %s %w", TableAnnotation, newer)
	}
	if err == nil {
		err = table.validate()
	}
	if err != nil {
		return Table{}, fmt.Errorf("annotation %s is damaged (%w): remove it, which lifts the halts of automatic runs", TableAnnotation, err)
	}
	table.Format = 0
	return table, nil
}

func (t Table) validate() error {
	if slices.ContainsFunc(t.Slots, func(slot Slot) bool { return slot.Machine == "" }) {
		return errors.New("a slot names no Machine")
	}
	for _, halt := range t.Halts {
		if err := record.ValidateRequest(halt.Request); err != nil {
			return err
		}
	}
	for _, canary := range t.Canaries {
		if err := record.ValidateRequest(canary.Request); err != nil {
			return err
		}
	}
	return nil
}

// Encode returns the value of the annotation, or nothing for an empty table.
func (t Table) Encode() (string, error) {
	if t.IsEmpty() && len(t.Canaries) == 0 {
		return "", nil
	}
	t.Format = record.Format
	text, err := json.Marshal(t)
	return string(text), err
}

// IsEmpty reports that no node holds a slot and nothing has halted.
func (t Table) IsEmpty() bool { return len(t.Slots) == 0 && len(t.Halts) == 0 }

func (c *Cluster) updatedTable() Table {
	table := Table{Halts: slices.DeleteFunc(slices.Clone(c.table.Halts), c.lifted)}
	for _, slot := range c.table.Slots {
		m := c.byName[slot.Machine]
		if m == nil {
			continue
		}
		if m.lostRun = m.lost(slot); m.Damage != nil || m.lostRun || m.keeps(slot) {
			table.Slots, m.holdsSlot = append(table.Slots, slot), true
		}
	}
	for _, m := range c.members {
		current := m.Record.Run
		// A move or a restore may bring a record without its slot.
		if slot := (Slot{Machine: m.Name, Node: m.NodeName}); !m.holdsSlot && (current != nil || m.keeps(slot)) {
			if current != nil {
				slot.Run = current.ID
			}
			table.Slots, m.holdsSlot = append(table.Slots, slot), true
		}
		if current != nil && run.Halts(current) {
			table.Halts = append(table.Halts, c.missingHalts(table.Halts, m, current.Request, current.Message)...)
		}
	}
	table.Halts = append(table.Halts, c.lostHalts(table.Halts)...)
	return table
}

func (m *member) keeps(slot Slot) bool {
	if m.Record.Run != nil {
		return m.Record.Run.ID == slot.Run
	}
	return m.Record.Broken != "" && !m.nodeDeleted() && (slot.Run == "" || m.Record.LastRunID == slot.Run)
}

// lost tells a record that was removed, or restored from a backup, from a run that never began or has ended.
func (m *member) lost(slot Slot) bool {
	if slot.Run == "" || m.occupied() || m.Damage != nil || m.Deleting || m.Object == nil || m.Record.LastRunID == slot.Run {
		return false
	}
	_, hasPlan := m.Object.Annotations[node.PlanAnnotation]
	return hasPlan || (m.Record.Sequence == 0 && protocol.ClaimsRun(m.Object.Annotations[node.AppliedAnnotation], slot.Run))
}

// Unconfirmed names the nodes on whose account the table would change in a way that a stale cache
// could explain. They must be read afresh, together with the groups, the policies and the packages.
func (c *Cluster) Unconfirmed() []string {
	nodes := c.unconfirmedCanaries()
	for _, slot := range missingFrom(c.table, c.snapshot.Table) {
		if !c.endedCleanly(slot) {
			nodes = append(nodes, slot.Machine)
		}
	}
	for _, slot := range missingFrom(c.snapshot.Table, c.table) {
		nodes = append(nodes, slot.Machine)
	}
	for _, slot := range c.table.Slots {
		if c.byName[slot.Machine].lostRun {
			nodes = append(nodes, slot.Machine)
		}
	}
	for _, halt := range c.snapshot.Table.Halts {
		if !slices.Contains(c.table.Halts, halt) {
			nodes = append(nodes, halt.Machine)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// missingFrom returns the slots of other that table lacks.
func missingFrom(table, other Table) []Slot {
	has := make(map[Slot]bool, len(table.Slots))
	for _, slot := range table.Slots {
		has[slot] = true
	}
	return slices.DeleteFunc(slices.Clone(other.Slots), func(slot Slot) bool { return has[slot] })
}

func (c *Cluster) endedCleanly(slot Slot) bool {
	m := c.byName[slot.Machine]
	return m != nil && slot.Run != "" && m.Record.LastRunID == slot.Run && !m.nodeDeleted()
}
