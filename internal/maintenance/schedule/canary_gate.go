package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

var canaryIDPrefixes = map[bootstrapv1.MaintenanceSource]string{
	bootstrapv1.SourcePolicy: "automatic", bootstrapv1.SourceInPlaceUpdate: "in-place", bootstrapv1.SourcePackage: "packages",
}

// canaryGate follows the canaries as slots are handed out.
type canaryGate struct {
	cluster  *Cluster
	verdicts Verdicts
	canaries []*Canary
	// queues holds the nodes whose pending request goes through each canary.
	queues map[canaryKey][]*member
}

func (c *Cluster) newCanaryGate(verdicts Verdicts) *canaryGate {
	g := &canaryGate{cluster: c, verdicts: verdicts, queues: map[canaryKey][]*member{}}
	for _, k := range c.table.Canaries {
		g.canaries = append(g.canaries, k.clone())
	}
	var keys []canaryKey
	for _, m := range c.queue {
		if key, gated := m.canaryKey(); gated {
			if g.queues[key] = append(g.queues[key], m); len(g.queues[key]) == 1 {
				keys = append(keys, key)
			}
		}
	}
	for _, key := range keys {
		if key.isRollout() && g.find(key) == nil {
			g.beginRollout(key)
		}
	}
	for _, k := range g.canaries {
		if k.key().isRollout() && len(g.queues[k.key()]) > 0 {
			g.noteChange(k)
		}
	}
	return g
}

func (g *canaryGate) find(key canaryKey) *Canary {
	for _, k := range g.canaries {
		if k.key() == key {
			return k
		}
	}
	return nil
}

// beginRollout holds the targets of all of a rollout's nodes, once those are known. They differ where their KopsConfigs do.
func (g *canaryGate) beginRollout(key canaryKey) {
	c, queue := g.cluster, g.queues[key]
	k := &Canary{Group: key.group, Request: *queue[0].pending, State: CanaryRunning}
	if run.KindOf(key.kind).NeedsTarget {
		for _, m := range queue {
			verdict, checked := g.verdicts.of(m)
			if (!checked || verdict.Wait == PreflightPending) && c.mayCheck(c.table.Halts, m) && c.fitness(m, k.Request).Passed() {
				return
			}
			k.Held = with(k.Held, verdict.To)
		}
		if len(k.Held) == 0 {
			return
		}
	}
	tried := slices.DeleteFunc(c.membersOf(c.groups[key.group]), func(m *member) bool { return !g.hasTried(k, m) })
	slices.SortStableFunc(tried, byLatestRun(key.kind))
	for _, m := range tried[:min(len(tried), c.canaryRulesFor(key).Nodes)] {
		if k.Nodes = append(k.Nodes, CanaryNode{Machine: m.Name, Patch: m.patchWithID(k.Request)}); len(k.Held) > 0 {
			k.Targets = with(k.Targets, m.Configuration)
		}
	}
	g.canaries = append(g.canaries, k)
}

// hasTried reports whether an earlier run has given the node the rollout's change, so that it needs none now. It then
// soaks as a canary. Otherwise each new ID would take a change that had stopped at its canary to one more node, and so would a restore from backup.
func (g *canaryGate) hasTried(k *Canary, m *member) bool {
	result, verdict := m.Record.Result(k.Request), g.verdicts[m.Name]
	needsNoRun := m.didByHand(k.Request) || (verdict.Request == k.Request && verdict.Done != "") || (result != nil && result.Outcome == bootstrapv1.OutcomeSucceeded)
	if k.key().updatesOS() {
		return needsNoRun && m.patchWithID(k.Request) != ""
	}
	return needsNoRun && (len(k.Held) == 0 || slices.Contains(k.Held, m.Configuration))
}

// with adds a value that is neither zero nor in the list.
func with[T comparable](list []T, value T) []T {
	var zero T
	if value == zero || slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}

// noteChange keeps a change in mind for as long as its node has not been checked again, as after a restart.
func (g *canaryGate) noteChange(k *Canary) {
	before := k.Changed
	k.Changed = ""
	for _, m := range g.queues[k.key()] {
		verdict, _ := g.verdicts.of(m)
		if changed := verdict.To != "" && !slices.Contains(k.Held, verdict.To); m.Name == before && (changed || verdict.To == "") {
			k.Changed = before
			return
		} else if changed {
			k.Changed = cmp.Or(k.Changed, m.Name)
		}
	}
}

func (m *member) canaryPackages() (changes []CanaryPackage) {
	if !isPackages(*m.pending) {
		return nil
	}
	for _, change := range m.packages.Changes {
		p := CanaryPackage{Name: change.Name, Version: change.Version, Revision: change.Revision}
		if change.Remove {
			p.Version = ""
		}
		changes = append(changes, p)
	}
	return changes
}

// covers is true of a node that has not been checked, which cannot start anyway.
func (k *Canary) covers(m *member, verdict Verdict) bool {
	cause := m.rebootToTry()
	return (verdict.To == "" || slices.Contains(k.Targets, verdict.To)) && (cause == "" || slices.Contains(k.Causes, cause)) &&
		!slices.ContainsFunc(m.canaryPackages(), func(p CanaryPackage) bool { return !slices.Contains(k.Packages, p) })
}

// role is what a canary makes of a node.
type role int

const (
	waits role = iota
	goes
	joins
	startsOver
)

func (g *canaryGate) roleOf(m *member) (role, *Canary) {
	key, gated := m.canaryKey()
	if !gated {
		return goes, nil
	}
	k, rules := g.find(key), g.cluster.canaryRulesFor(key)
	verdict, _ := g.verdicts.of(m)
	switch {
	case k == nil && key.isRollout(), k != nil && k.Changed != "":
		return waits, k
	case k == nil:
		return startsOver, nil
	case key.updatesOS():
		return g.roleInPatch(m, k, rules), k
	case k.State == CanaryPassed && (!k.covers(m, verdict) || m.automaticSince().After(k.Passed.Time)):
		return startsOver, k
	case k.State == CanaryPassed:
		return goes, k
	}
	return k.roleBeforePassing(m, verdict, rules), k
}

func (k *Canary) roleBeforePassing(m *member, verdict Verdict, rules CanaryRules) role {
	switch {
	case k.has(m.Name) && !k.running() && !k.key().isRollout():
		// What the canary tried has been superseded.
		return startsOver
	case k.has(m.Name):
		return waits
	case len(k.Nodes) < rules.Nodes:
		return joins
	case k.soaked() && renewsCertificates(*m.pending) && verdict.From == verdict.To:
		// There is no change to approve, and certificates do not wait.
		return goes
	}
	return waits
}

func (g *canaryGate) admits(m *member) bool {
	role, _ := g.roleOf(m)
	return role != waits
}

// take notes that a node which need not wait starts a run.
func (g *canaryGate) take(m *member, runID string) {
	role, k := g.roleOf(m)
	now := g.cluster.snapshot.Now
	switch {
	case role == goes:
		return
	case role == joins:
	case k != nil && k.key().isRollout():
		// The node's KopsConfig differs from those of the canary, or what a patch's first nodes tried has gone with them.
		k.Nodes, k.State, k.Approved = nil, CanaryRunning, !k.key().updatesOS()
	default:
		// An approval that was left on the MachineDeployment must not fit a later canary.
		request := *m.pending
		request.ID = fmt.Sprintf("%s-%s-%.6s", canaryIDPrefixes[request.Source], now.UTC().Format("20060102"), strings.ToLower(runID))
		g.canaries = slices.DeleteFunc(g.canaries, func(other *Canary) bool { return other == k })
		k = &Canary{Group: m.Group, Request: request}
		g.canaries = append(g.canaries, k)
	}
	verdict, _ := g.verdicts.of(m)
	k.Targets, k.Causes = with(k.Targets, verdict.To), with(k.Causes, m.rebootToTry())
	for _, p := range m.canaryPackages() {
		k.Packages = with(k.Packages, p)
	}
	n := CanaryNode{Machine: m.Name, Run: CanaryRun{ID: runID, Started: record.Timestamp(now)}}
	// What fixes a broken node may be only a small part of what the others lack, so such a run tries nothing for them.
	if k.key().updatesOS() && m.Record.Broken == "" {
		n.Patch = runID
	}
	k.Nodes = append(k.Nodes, n)
}

// samples returns a node of each rollout that holds a target, so that a change shows before anyone approves it.
func (g *canaryGate) samples() (samples []*member) {
	for _, k := range g.canaries {
		queue := slices.DeleteFunc(slices.Clone(g.queues[k.key()]), func(m *member) bool {
			return g.verdicts[m.Name].To == "" || !g.cluster.mayCheck(g.cluster.table.Halts, m) || !g.cluster.fitness(m, *m.pending).Passed() ||
				(k.Changed != "" && k.Changed != m.Name)
		})
		if k.key().isRollout() && len(queue) > 0 {
			samples = append(samples, slices.MinFunc(queue, func(a, b *member) int { return cmp.Compare(g.verdicts[a.Name].Round, g.verdicts[b.Name].Round) }))
		}
	}
	return samples
}
