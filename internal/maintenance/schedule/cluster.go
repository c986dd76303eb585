package schedule

import (
	"cmp"
	"slices"

	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/packages"
)

// Cluster is a Snapshot with what follows from it. Nothing changes it once it is made.
type Cluster struct {
	snapshot *Snapshot
	// table is the Snapshot's, brought into line with the records.
	table    Table
	members  []*member
	byName   map[string]*member
	groups   map[string]*Group
	policies []*policy
	// queue holds the members with a pending request, in the order in which they get slots.
	queue []*member

	canaryRulesByGroup map[string]CanaryRules
	examinations       []Examination
}

type member struct {
	*Node
	policies []*policy
	// packages is nil if the Snapshot's is.
	packages *packages.Plan
	// down says why the node takes no new pods, or nothing.
	down string
	hold record.Wait
	// requested is all that is asked of the node, done or not, and pending what is next.
	requested []record.Request
	pending   *record.Request
	holdsSlot bool
	// lostRun says that its Node shows a run of which its record knows nothing.
	lostRun bool
	// duplicateOf is another member with the same Node, which then is that one's to change and to answer for.
	duplicateOf *member
}

// Evaluate works out where a whole cluster stands.
func Evaluate(snapshot *Snapshot) *Cluster {
	c := index(snapshot)
	c.table = c.updatedTable()
	c.reviewCanaries()
	c.readRequests()
	for _, m := range c.members {
		if m.pending = c.nextRequest(m); m.pending != nil {
			c.queue = append(c.queue, m)
		}
	}
	c.sortByTurn(c.queue, func(m *member) *member { return m })
	return c
}

func index(snapshot *Snapshot) *Cluster {
	c := &Cluster{snapshot: snapshot, table: snapshot.Table, byName: make(map[string]*member, len(snapshot.Nodes)), groups: map[string]*Group{}}
	for i := range snapshot.Groups {
		c.groups[snapshot.Groups[i].Name] = snapshot.Groups[i].withoutOutdated()
	}
	for i := range snapshot.Policies {
		c.policies = append(c.policies, parsePolicy(&snapshot.Policies[i], snapshot.Now))
	}
	slices.SortFunc(c.policies, func(a, b *policy) int { return cmp.Compare(a.Name, b.Name) })

	unselected := []*policy{defaultPolicy()}
	members := make([]member, len(snapshot.Nodes))
	for i := range snapshot.Nodes {
		members[i].Node = &snapshot.Nodes[i]
	}
	linkDuplicates(members)
	for i := range members {
		m := &members[i]
		m.down, m.hold = m.whyDown(), c.holdOn(m)
		for _, p := range c.policies {
			if p.selects(m) && (m.duplicateOf == nil || !p.selects(m.duplicateOf)) {
				m.policies = append(m.policies, p)
			}
		}
		if m.policies == nil {
			m.policies = unselected
		}
		c.members, c.byName[m.Name] = append(c.members, m), m
	}
	slices.SortFunc(c.members, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	return c
}

func (c *Cluster) readRequests() {
	c.planPackages()
	for _, m := range c.members {
		m.requested = c.requestsOf(m)
	}
}

func (m *member) whyDown() string {
	switch {
	case m.nodeDeleted():
		return ""
	case m.Damage != nil:
		return m.Damage.Error()
	case m.Object == nil:
		return "it has no Node yet"
	case m.Deleting:
		return "it is being deleted"
	case !run.Ready(m.Object):
		return "its Node is not Ready"
	case m.Object.Spec.Unschedulable:
		return "its Node is cordoned"
	case m.awaitsPackages():
		return "its Node is new and has yet to get its packages"
	}
	return ""
}

func (c *Cluster) paused(m *member) bool { return c.snapshot.Paused || m.Paused }
