package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

const (
	maxNames  = 5
	maxGroups = 8
)

// page lays a Preview out. Unless it is verbose, its length does not grow with the number of nodes.
type page struct {
	*Preview
	verbose bool
	// described spares nodes that are alike a comparison each.
	described map[[3]string]lines
}

// Print shows the Preview. verbose adds the whole diff, with its digests, and names every node.
func (p *Preview) Print(out *term.Printer, verbose bool) {
	pg := page{Preview: p, verbose: verbose, described: map[[3]string]lines{}}
	for i, part := range slices.DeleteFunc([]lines{pg.heading(), pg.changes(), pg.disruption(), pg.pace()}, func(l lines) bool { return len(l) == 0 }) {
		if i > 0 {
			out.Cells()
		}
		for _, line := range part {
			out.Cells(line)
		}
	}
}

func (p page) heading() (out lines) {
	q := p.question
	subject, id := record.NameNode(q.Scope.Node), fmt.Sprintf("%q", q.ID)
	if q.ofGroup() {
		subject = fmt.Sprintf("%s (%s)", snapshot.GroupTitle(q.Scope.Group), count(len(p.machines), q.Scope.Noun()))
	}
	if q.NewID {
		id = "with a new ID"
	}
	out.add(term.Bold, "%s: preview of %s %s", subject, strings.ToLower(string(q.Kind)), id)
	return out
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (p page) list(names []string) string {
	if len(names) > maxNames && !p.verbose {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames-2], ", "), len(names)-maxNames+2)
	}
	return strings.Join(names, ", ")
}

func (p page) named(machines []string) string {
	if len(machines) == 1 {
		return record.NameNode(machines[0])
	}
	return fmt.Sprintf("%s (%s)", count(len(machines), snapshot.Noun(machines...)), p.list(snapshot.Names(machines)))
}

// group is nodes of which the same is to be said.
type group struct {
	machines []string
	says     lines
}

// groups puts what is red first, so that no refusal is left off.
func (p page) groups(of func(*machine) lines) (groups []group, leftOff lines) {
	index := map[string]int{}
	for _, m := range p.machines {
		says := of(m)
		key := fmt.Sprint(says)
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, group{says: says})
		}
		groups[index[key]].machines = append(groups[index[key]].machines, m.Key())
	}
	rank := func(g group) int {
		if len(g.says) > 0 && g.says[0].Color == term.Red {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Compare(rank(a), rank(b)) })
	if len(groups) <= maxGroups || p.verbose {
		return groups, nil
	}
	others := 0
	for _, g := range groups[maxGroups:] {
		others += len(g.machines)
	}
	leftOff.add(term.Yellow, "and %s more; --verbose shows all", count(others, p.question.Scope.Noun()))
	return groups[:maxGroups], leftOff
}

func (p page) changes() (out lines) {
	if !p.question.upgrades() {
		return nil
	}
	groups, leftOff := p.groups(p.changesOf)
	for _, g := range groups {
		switch {
		case len(g.says) > 0:
			out.add(term.Bold, "Changes on %s:", p.named(g.machines))
			if !p.verbose {
				g.says = g.says.indented()
			}
			out = append(out, g.says...)
		case len(g.machines) == 1:
			out.add(term.Green, "%s is up to date.", p.named(g.machines))
		default:
			out.add(term.Green, "%s are up to date.", p.named(g.machines))
		}
	}
	return append(out, leftOff...)
}

func (p page) changesOf(m *machine) (out lines) {
	switch drift := m.upToDate().Message; {
	case m.isControlPlane() && m.differs == No:
	case m.isControlPlane():
		out.add(term.Yellow, "the configuration of a control-plane node cannot be shown, and %s", conditionSays(m))
	case hasUnknownConfiguration(m.Worker):
		out.add(term.Yellow, "what it has installed is not known, so nothing can be compared, and %s", conditionSays(m))
	case m.noTarget != "":
		out.add(term.Yellow, "what an upgrade would install is not known: %s", m.noTarget)
	case m.differs == No:
	case m.installed == m.target.Digest && m.version == "":
		out.add(term.None, "it has the configuration that an upgrade would install, and is not up to date: %s", drift)
	case m.summariesErr != nil:
		if has, gets := KubeletVersion(m.Worker), cmp.Or(m.version, m.target.Version); gets != "" && gets != has {
			out.add(term.Bold, "Kubernetes: %s -> %s", has, gets)
		}
		if drift != "" {
			out.add(term.None, "%s", drift)
		}
		out.add(term.Yellow, "the differences cannot be shown: %v", m.summariesErr)
	default:
		key := [...]string{m.installed, m.target.Digest, m.version}
		// One digest may have a file inline in one KopsConfig, and from a Secret in another.
		for _, file := range m.Config.Spec.Files {
			if file.ContentFrom != nil {
				key[2] += "\n" + file.Path
			}
		}
		if p.described[key] == nil {
			if p.verbose {
				out.add(term.Bold, "Configuration: %.12s -> %.12s", m.installed, m.target.Digest)
			}
			p.described[key] = append(out, comparison{before: m.before, after: m.after, spec: &m.Config.Spec, version: m.version, verbose: p.verbose}.describe()...)
		}
		return p.described[key]
	}
	return out
}

func conditionSays(m *machine) string {
	state, _, message := m.Drift()
	if state == bootstrapv1.DriftedReason {
		return "it has drifted: " + message
	}
	return "its drift is unknown: " + cmp.Or(message, "the manager has not said why")
}

func (p page) disruption() (out lines) {
	if len(p.machines) == 0 {
		return nil
	}
	out.add(term.Bold, "Disruption:")
	groups, leftOff := p.groups(p.disruptionOf)
	for _, g := range groups {
		out.add(g.says[0].Color, "  %s: %s", p.named(g.machines), g.says[0].Text)
		out = append(out, g.says[1:].indented().indented()...)
	}
	return append(out, leftOff.indented()...)
}

func (p page) disruptionOf(m *machine) (out lines) {
	switch past, verdict := m.turn.Past, m.turn.Verdict; {
	case record.IsFailure(record.Outcome(past.State)):
		out.add(term.Red, "nothing, because this ID has ended there as %s: %s", past.State, past.Message)
	case past.State != "":
		out.add(term.None, "nothing more, because this ID is %s there", past.State)
	case verdict.Refused != "" && len(m.found.NeedsReplacement) > 0:
		out.add(term.Red, "refused, because it needs replacement:")
		for _, why := range m.found.NeedsReplacement {
			out.add(term.Red, "%s", why)
		}
	case verdict.Refused != "":
		out.add(term.Red, "refused: %s", verdict.Refused)
	case m.unknown != "":
		out.add(term.Yellow, "not known: %s", m.unknown)
	case !verdict.Wait.IsZero():
		out.add(term.Yellow, "not known yet: %s", verdict.Wait.Message)
	case verdict.Action == bootstrapv1.ActionNone:
		out.add(term.Green, "nothing, because %s", m.found.Why)
	case verdict.Done != "":
		out.add(term.Green, "nothing, because %s", verdict.Done)
	default:
		return append(p.runOf(m), workOf(m)...)
	}
	return out
}

func (p page) runOf(m *machine) (out lines) {
	first := "drain and"
	if m.turn.Drain == bootstrapv1.DrainSkip {
		first = "cordon without a drain, and"
	}
	switch {
	case p.question.patches():
		out.add(term.Yellow, "download updates; if there are any, %s install them, and reboot if that is required", first)
		out.add(term.None, "%s", pendingUpdates(m))
	case !p.question.upgrades():
		out.add(term.Yellow, "%s reboot", first)
	case m.turn.Verdict.Action == bootstrapv1.ActionLive:
		out.add(term.Green, "live, because %s", m.found.Why)
	default:
		out.add(term.Yellow, "%s nodeup, because %s", first, m.found.Why)
	}
	return out
}

func workOf(m *machine) (out lines) {
	found := m.found
	for _, work := range []struct {
		does  string
		names []string
	}{
		{"run the hooks", found.Upgrade.RunHooks}, {"remove the hooks", found.Upgrade.RemoveHooks},
		{"remove the files", found.Upgrade.RemovePaths}, {"have the package manager install", found.Installs},
		{"reload", found.Units.Reload}, {"restart", found.Units.Restart},
	} {
		if len(work.names) > 0 {
			out.add(term.None, "it would %s %s", work.does, strings.Join(work.names, ", "))
		}
	}
	if found.NeedsUpdate {
		out.add(term.Yellow, "%s", run.NeedsUpdateWarning)
	}
	if found.Reboots {
		out.add(term.None, "it would do that by a reboot, since its agent is too old to reload or restart units")
	}
	return out
}
