package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
)

// osColumns follow machineColumns, in a cluster where any agent reports on the operating system.
var osColumns = []string{"REBOOT", "SECURITY-UPDATES", "KERNEL"}

const rebootStillRequired = "StillRequired"

// osReport is zero if the node's agent does not report on the operating system.
type osReport struct {
	Kernel          string `json:"kernel,omitempty"`
	PackageManager  string `json:"packageManager,omitempty"`
	Reboot          string `json:"reboot"`
	RebootReason    string `json:"rebootReason,omitempty"`
	SecurityUpdates *int   `json:"securityUpdates,omitempty"`
	UpdatesUnknown  string `json:"updatesUnknown,omitempty"`
}

func reportOS(w snapshot.Worker) osReport {
	os := w.OS()
	if !os.Reported() {
		return osReport{}
	}
	r := osReport{
		Kernel: term.Shorten(term.Plain(cmp.Or(os.Kernel, w.NodeInfo().KernelVersion)), maxNodeText), PackageManager: term.Plain(os.PackageManager),
		Reboot: string(os.Reboot), RebootReason: term.Plain(os.RebootReason), SecurityUpdates: os.SecurityUpdates,
	}
	if os.StillRequired {
		r.Reboot = rebootStillRequired
	}
	if os.SecurityUpdates == nil {
		r.UpdatesUnknown = term.Plain(os.UpdatesUnknown)
	}
	return r
}

func (m machineReport) reportsOS() bool { return m.OS != osReport{} }

func (m machineReport) osRow() []term.Cell {
	if m.Node == "" {
		return slices.Repeat([]term.Cell{{Text: "-"}}, len(osColumns))
	}
	reboot, updates := stateCell(cmp.Or(m.OS.Reboot, snapshot.Unknown)), stateCell(snapshot.Unknown)
	switch m.OS.Reboot {
	case string(node.RebootNotRequired):
		reboot = term.Cell{Text: "No", Color: term.Green}
	case rebootStillRequired:
		reboot.Color = term.Red
	}
	if count := m.OS.SecurityUpdates; count != nil {
		if updates.Text = strconv.Itoa(*count); *count == 0 {
			updates.Color = term.Green
		}
	}
	return []term.Cell{reboot, updates, {Text: cmp.Or(m.OS.Kernel, snapshot.Unknown)}}
}

// osNotes says why a reboot is required, and why something is unknown.
func (m machineReport) osNotes() (notes []term.Cell) {
	add := func(color term.Color, text, why string) {
		notes = append(notes, term.Cell{Text: explained(text, "", why), Color: color})
	}
	switch m.OS.Reboot {
	case "":
		return nil
	case rebootStillRequired:
		add(term.Red, "a reboot is still required after one for the same cause", m.OS.RebootReason)
	case string(node.RebootRequired):
		add(term.Yellow, "a reboot is required", m.OS.RebootReason)
	case string(node.RebootUnknown):
		add(term.Yellow, "whether a reboot is required is unknown", m.OS.RebootReason)
	}
	if m.OS.SecurityUpdates == nil {
		add(term.Yellow, "the pending security updates are unknown", m.OS.UpdatesUnknown)
	}
	return notes
}

// osTableNotes also speaks of an agent that is too old. An enrolled node gets a current one by itself.
func (m machineReport) osTableNotes() []term.Cell {
	if nodeWasRead := m.Components != nil; nodeWasRead && !m.reportsOS() && m.Enrollment.State == "" {
		return []term.Cell{{Text: "no agent reports on the operating system: upgrade the node to get a current one", Color: term.Yellow}}
	}
	return m.osNotes()
}

// sharedNotes gives nodes that are alike one line, and puts what is red first so that it is not left off.
func sharedNotes(machines []machineReport, of func(machineReport) []term.Cell) []term.Cell {
	var red, others []term.Cell
	names := map[term.Cell][]string{}
	for _, m := range machines {
		for _, note := range of(m) {
			if names[note] == nil && note.Color == term.Red {
				red = append(red, note)
			} else if names[note] == nil {
				others = append(others, note)
			}
			names[note] = append(names[note], m.key)
		}
	}
	lines := slices.Concat(red, others)
	for i, note := range lines {
		lines[i].Text = nameNodes(names[note]) + ": " + note.Text
	}
	const shown = 8
	if left := len(lines) - shown; left > 1 {
		return append(lines[:shown], term.Cell{Text: fmt.Sprintf("and %d more such lines: name a %s, or use -o yaml", left, snapshot.Noun(machines[0].key)), Color: term.Yellow})
	}
	return lines
}
