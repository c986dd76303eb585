package schedule

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/utils/ptr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

func (k canaryKey) updatesOS() bool { return run.KindOf(k.kind).UpdatesOS }

// triedBy returns what a first node has installed. That is lost with its Machine, and with its next patch.
func (c *Cluster) triedBy(n CanaryNode) []node.OSUpdate {
	if m := c.byName[n.Machine]; m != nil && m.Record.Patch != nil && m.Record.Patch.RunID == n.Patch {
		return m.Record.Patch.Updates
	}
	return nil
}

// patchWithID returns the ID of the run in which the node has installed updates under a rollout's ID, in the rollout or by a request of its own.
func (m *member) patchWithID(request record.Request) string {
	byHand := record.Request{Kind: request.Kind, Source: bootstrapv1.SourceMachine, ID: request.ID}
	if m.Record.Patch != nil && (m.Record.Patch.Request == request || m.Record.Patch.Request == byHand) {
		return m.Record.Patch.RunID
	}
	return ""
}

// roleInPatch lets an automatic patch's canary outlast its window, since a soak or an approval may. What it has tried is
// then given to the other nodes for one window. The next canary waits for the window after that, in which any node may be first.
func (g *canaryGate) roleInPatch(m *member, k *Canary, rules CanaryRules) role {
	passed := k.State == CanaryPassed
	switch {
	case passed && !slices.ContainsFunc(k.Nodes, func(n CanaryNode) bool { return len(g.cluster.triedBy(n)) > 0 }):
		return startsOver
	case k.Window != "" && k.Window < m.pending.ID:
		return startsOver
	case k.has(m.Name) && !k.key().isRollout() && !k.running() && !g.matters(k):
		return startsOver
	case k.has(m.Name):
		return waits
	case passed:
		return goes
	case len(k.Nodes) < rules.Nodes:
		return joins
	}
	return waits
}

// matters reports whether another node waits for the canary or, once that has passed, whether there is another.
func (g *canaryGate) matters(k *Canary) bool {
	c := g.cluster
	if k.State == CanaryPassed {
		return slices.ContainsFunc(c.members, func(m *member) bool { return k.key().covers(m) && !k.has(m.Name) && !m.leaving() })
	}
	return slices.ContainsFunc(g.queues[k.key()], func(m *member) bool {
		verdict, _ := g.verdicts.of(m)
		return !k.has(m.Name) && verdict.Passed() && c.stopped(c.table.Halts, m).IsZero() && c.fitness(m, *m.pending).Passed()
	})
}

// noteWindow limits a canary that has passed to the first window that is open, so that no node can keep the others from newer updates.
func (c *Cluster) noteWindow(k *Canary) {
	if k.State != CanaryPassed || k.Window != "" || !k.key().updatesOS() || k.key().isRollout() {
		return
	}
	for _, m := range c.members {
		if k.key().covers(m) && m.closed().IsZero() && m.held().IsZero() {
			k.Window = max(k.Window, m.windowID(c.snapshot.Now))
		}
	}
}

// patchFor returns what a node that is about to start may install.
func (g *canaryGate) patchFor(m *member) node.Patch {
	if !run.KindOf(m.pending.Kind).UpdatesOS {
		return node.Patch{}
	}
	patch := m.patchSettings()
	if role, k := g.roleOf(m); role == goes && k != nil {
		patch.Limited = true
		for _, n := range k.Nodes {
			for _, update := range g.cluster.triedBy(n) {
				patch.Tried = append(patch.Tried, update.OSPackage)
			}
		}
		slices.SortFunc(patch.Tried, func(a, b node.OSPackage) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
		})
		patch.Tried = slices.Compact(patch.Tried)
	}
	return patch
}

// sortByNeed has those go first that would try the most, and before them any that is out of service already.
func sortByNeed(line []*member) {
	need := make(map[*member]int, len(line))
	for _, m := range line {
		if need[m] = min(ptr.Deref(m.os().SecurityUpdates, 0), math.MaxInt-1); m.Record.Broken != "" {
			need[m] = math.MaxInt
		}
	}
	slices.SortStableFunc(line, func(a, b *member) int { return cmp.Compare(need[b], need[a]) })
}
