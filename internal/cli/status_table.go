package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/protocol"
)

var (
	machineColumns  = []string{"MACHINE", "NODE", "STATE", "VERSION", "DRIFT", "MAINTENANCE", "PACKAGES", "CERTIFICATES"}
	kopsNodeColumns = slices.Concat([]string{"KOPSNODE", "NODE", "GROUP", "TYPE"}, machineColumns[2:])
)

func (r clusterReport) versions() string {
	return fmt.Sprintf("(%s): Kubernetes %s, store %s, kOps %s", cmp.Or(r.KopsCluster, "?"), cmp.Or(r.Version, "?"), cmp.Or(r.StoreVersion, "?"), cmp.Or(r.KopsVersion, "?"))
}

func (r clusterReport) print(out *term.Printer) {
	out.Line(term.Bold, "Cluster %s/%s %s", r.Namespace, r.Name, r.versions())
	for _, warning := range r.Warnings {
		out.Line(term.Yellow, "Warning: %s", warning)
	}
	for _, rollout := range slices.Concat(r.Rollouts, r.GroupRollouts) {
		out.Cells(rollout.line())
	}
	for _, canary := range slices.Concat(r.Canaries, r.GroupCanaries) {
		out.Cells(canary.line)
	}
	if len(r.Machines)+len(r.KopsNodes) == 0 {
		out.Cells()
		out.Line(term.None, "%s", r.ifEmpty)
	}
	printNodes(out, r.Machines)
	printNodes(out, r.KopsNodes)
}

// printNodes takes nodes of one kind.
func printNodes(out *term.Printer, nodes []machineReport) {
	if len(nodes) == 0 {
		return
	}
	out.Cells()
	rows := [][]term.Cell{headingCells(nodes[0].columns()...)}
	notes := sharedNotes(nodes, machineReport.enrollmentNotes)
	for _, m := range nodes {
		rows = append(rows, m.row())
		if note := nodeLine(m.key, m.Maintenance.status); m.Maintenance.Reason+m.Maintenance.Message != "" && note.Color != term.Green && note.Color != term.None {
			notes = append(notes, note)
		}
	}
	// One is enough: nodes mostly share the cause.
	if i := slices.IndexFunc(nodes, func(m machineReport) bool { return m.Drift.State == snapshot.Unknown && m.Drift.Message != "" }); i >= 0 {
		notes = append(notes, term.Cell{Text: nodes[i].title() + ": its drift is unknown: " + nodes[i].Drift.Message, Color: term.Yellow})
	}
	if slices.ContainsFunc(nodes, machineReport.reportsOS) {
		rows[0], notes = append(rows[0], headingCells(osColumns...)...), append(notes, sharedNotes(nodes, machineReport.osTableNotes)...)
		for i, m := range nodes {
			rows[i+1] = append(rows[i+1], m.osRow()...)
		}
	}
	out.Table(rows)
	if len(notes) > 0 {
		out.Cells()
	}
	for _, note := range notes {
		out.Cells(note)
	}
}

func (m machineReport) title() string { return record.NameNode(m.key) }

func (r rolloutReport) title() string { return snapshot.GroupTitle(r.groupKey()) }

func (m machineReport) columns() []string {
	if record.IsKopsNode(m.key) {
		return kopsNodeColumns
	}
	return machineColumns
}

func (m machineReport) lacksEnrollment() bool {
	return m.Enrollment.State != "" && m.Enrollment.State != bootstrapv1.EnrolledReason
}

func (m machineReport) enrollmentNotes() []term.Cell {
	if !m.lacksEnrollment() || m.Enrollment.Message == "" {
		return nil
	}
	return []term.Cell{{Text: explained(m.Enrollment.State, "", m.Enrollment.Message), Color: stateCell(m.Enrollment.State).Color}}
}

func (m machineReport) row() []term.Cell {
	state, drift, maintenance, certificates := stateCell(m.State), stateCell(m.Drift.State), stateCell(m.Maintenance.State), stateCell(m.Certificates.State)
	if m.Cordoned {
		state.Text += ",Cordoned"
	}
	if m.lacksEnrollment() {
		state.Text += "," + m.Enrollment.State
		if state.Color != term.Red {
			state.Color = stateCell(m.Enrollment.State).Color
		}
	}
	drift.Text = cmp.Or(m.Drift.Reason, drift.Text)
	if m.Maintenance.Kind != "" {
		maintenance.Text = m.Maintenance.Kind + ":" + maintenance.Text
	}
	if !m.Certificates.Expire.IsZero() {
		certificates.Text = strings.TrimSuffix(m.Certificates.Expire.Format(time.DateOnly)+","+certificates.Text, ","+string(protocol.CertificatesValid))
	}
	var packages []string
	for _, name := range slices.Sorted(maps.Keys(m.Packages)) {
		packages = append(packages, name+"="+m.Packages[name])
	}
	if m.Packages == nil && m.Node != "" {
		packages = []string{snapshot.Unknown}
	}
	const maxPackagesWidth = 80
	names := []term.Cell{{Text: m.Name}, {Text: cmp.Or(m.Node, "-")}}
	if record.IsKopsNode(m.key) {
		names = append(names, term.Cell{Text: cmp.Or(m.Group, "-")}, term.Cell{Text: m.Type})
	}
	return append(names,
		state, term.Cell{Text: cmp.Or(m.Version, "-")}, drift, maintenance,
		term.Cell{Text: cmp.Or(term.Shorten(strings.Join(packages, ","), maxPackagesWidth), "-")}, certificates)
}

func stateCell(state string) term.Cell {
	switch state {
	case string(record.StateIdle), string(bootstrapv1.OutcomeWithdrawn):
		return term.Cell{Text: state, Color: term.None}
	case snapshot.Ready, string(protocol.CertificatesValid), bootstrapv1.UpToDateReason, string(bootstrapv1.OutcomeSucceeded), string(bootstrapv1.RolloutCompleted):
		return term.Cell{Text: state, Color: term.Green}
	case snapshot.NotReady, string(protocol.CertificatesExpired), string(bootstrapv1.RolloutHalted), bootstrapv1.EnrollmentFailedReason:
		return term.Cell{Text: state, Color: term.Red}
	}
	if (record.Status{State: record.State(state)}).Failed() {
		return term.Cell{Text: state, Color: term.Red}
	}
	return term.Cell{Text: state, Color: term.Yellow}
}

func nodeLine(key string, status record.Status) term.Cell {
	c := stateCell(string(status.State))
	if status.Request.Kind != "" {
		c.Text = record.Describe(status.Request) + " " + c.Text
	}
	c.Text = explained(record.NameNode(key)+": "+c.Text, status.Reason, status.Message)
	return c
}

func explained(text, reason, message string) string {
	if reason != "" {
		text += " (" + reason + ")"
	}
	if message != "" {
		text += ": " + message
	}
	return text
}

func (r rolloutReport) line() term.Cell {
	const width = 20
	filled := min(max(width*int(r.Done)/max(int(r.Total), 1), 0), width)
	what := fmt.Sprintf(`%s "%s"`, strings.ToLower(r.Kind), r.ID)
	if r.Version != "" {
		what += " to " + r.Version
	}
	c := stateCell(r.State)
	c.Text = explained(fmt.Sprintf("%s: %s [%s%s] %d/%d %s",
		r.title(), what, strings.Repeat("#", filled), strings.Repeat("-", width-filled), r.Done, r.Total, r.State), r.Reason, r.Message)
	return c
}
