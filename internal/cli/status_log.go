package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/capkops/capkops/internal/cli/term"
)

// fact is one line of status --watch into a pipe. It is printed when its text changes, and gone when it no longer holds.
type fact struct{ key, text, gone string }

func (r report) facts(ifEmpty string) (facts []fact) {
	if len(r.Clusters) == 0 {
		return []fact{{text: "Nothing to show: " + ifEmpty}}
	}
	for _, c := range r.Clusters {
		add := func(key, text, gone string) {
			prefix := c.Namespace + "/" + c.Name + " "
			facts = append(facts, fact{prefix + key, prefix + text, prefix + gone})
		}
		add("cluster", "Cluster "+c.versions(), "Cluster is gone")
		for _, warning := range c.Warnings {
			add("warning "+warning, "Warning: "+warning, "No longer so: "+warning)
		}
		for _, rollout := range slices.Concat(c.Rollouts, c.GroupRollouts) {
			add("rollout "+rollout.groupKey()+" "+rollout.Kind, rollout.line().Text,
				fmt.Sprintf(`%s: %s "%s" is gone`, rollout.title(), strings.ToLower(rollout.Kind), rollout.ID))
		}
		for _, canary := range slices.Concat(c.Canaries, c.GroupCanaries) {
			add("canary "+canary.groupKey()+" "+canary.Kind+" "+canary.ID, canary.line.Text, fmt.Sprintf(`The canary of "%s" is over`, canary.ID))
		}
		for _, m := range slices.Concat(c.Machines, c.KopsNodes) {
			add("machine "+m.key, m.fact(), m.title()+" is gone")
			for _, note := range append(m.enrollmentNotes(), m.osNotes()...) {
				add("os "+m.key+" "+note.Text, m.title()+": "+note.Text, "No longer so: "+m.title()+": "+note.Text)
			}
		}
	}
	return facts
}

func (m machineReport) fact() string {
	text := m.title() + ":"
	for i, cell := range m.row()[1:] {
		text += " " + strings.ToLower(m.columns()[i+1]) + "=" + cell.Text
	}
	if m.reportsOS() {
		for i, cell := range m.osRow() {
			text += " " + strings.ToLower(osColumns[i]) + "=" + cell.Text
		}
	}
	if m.Maintenance.ID != "" {
		text += ` id="` + m.Maintenance.ID + `"`
	}
	return explained(text, m.Maintenance.Reason, m.Maintenance.Message)
}

// changeLog remembers what has been printed.
type changeLog struct{ before []fact }

func (l *changeLog) print(out *term.Printer, now time.Time, facts []fact) {
	say := func(text string) { out.Line(term.None, "%s %s", now.UTC().Format(time.RFC3339), text) }
	was := make(map[string]string, len(l.before))
	for _, f := range l.before {
		was[f.key] = f.text
	}
	for _, f := range facts {
		if was[f.key] != f.text {
			say(f.text)
		}
		delete(was, f.key)
	}
	for _, f := range l.before {
		if _, gone := was[f.key]; gone && f.gone != "" {
			say(f.gone)
		}
	}
	l.before = facts
}
