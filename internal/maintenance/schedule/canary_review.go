package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// SoakInterval is how often a canary node is examined in its soak.
const SoakInterval = 15 * time.Second

// Examination is a canary node whose health the next Snapshot should have.
type Examination struct {
	Machine, Node string
	// Peer is the Node to compare it with, or nothing.
	Peer string
	// Urgent says that a decision waits for it. Otherwise once in a SoakInterval will do.
	Urgent bool
}

// Examinations returns the canary nodes to examine.
func (c *Cluster) Examinations() []Examination { return c.examinations }

// reviewCanaries brings the table's canaries into line with their nodes, and halts those that have turned unhealthy.
func (c *Cluster) reviewCanaries() {
	c.canaryRulesByGroup = c.canaryRules()
	// In a move the objects arrive one by one.
	if c.snapshot.Paused {
		c.table.Canaries = c.snapshot.Table.Canaries
		return
	}
	for _, stored := range c.snapshot.Table.Canaries {
		k := stored.clone()
		if c.obsolete(k) {
			continue
		}
		if c.withdrawn(k) {
			for i := range k.Nodes {
				k.Nodes[i].restartSoak()
			}
		} else if k.State != CanaryPassed {
			c.reviewCanary(k)
		}
		if len(k.Nodes) > 0 || k.key().isRollout() || k.State == CanaryPassed {
			c.table.Canaries = append(c.table.Canaries, *k)
		}
	}
}

// obsolete keeps the canary of a withdrawn rollout, so that its approval covers no other target if the same ID is set again.
func (c *Cluster) obsolete(k *Canary) bool {
	if c.canaryRulesByGroup[k.Group].Nodes == 0 {
		return true
	}
	if !k.key().isRollout() {
		return false
	}
	g := c.groups[k.Group]
	return g == nil || g.completed(k.Request) ||
		slices.ContainsFunc(g.Requests, func(r record.Request) bool { return r.Kind == k.Request.Kind && r != k.Request })
}

func (c *Cluster) withdrawn(k *Canary) bool {
	return k.key().isRollout() && !slices.Contains(c.groups[k.Group].Requests, k.Request)
}

func (c *Cluster) reviewCanary(k *Canary) {
	rules := c.canaryRulesByGroup[k.Group]
	var kept []CanaryNode
	for _, n := range k.Nodes {
		m := c.byName[n.Machine]
		stays, fault := c.followRun(k, &n, m), ""
		if stays && n.Run.ID == "" {
			stays, fault = c.followSoak(k, &n, m, rules.Soak)
		}
		if fault != "" {
			c.table.Halts = append(c.table.Halts, c.canaryHalts(k, n.Machine, fault)...)
		} else if stays {
			kept = append(kept, n)
		}
	}
	k.Nodes = kept

	cleared := len(k.Nodes) >= rules.Nodes && k.soaked() && k.Changed == "" && (!rules.Approval || c.approved(k))
	if cleared && !slices.ContainsFunc(k.Nodes, func(n CanaryNode) bool { return !c.seenHealthy(n) }) {
		k.State, k.Passed = CanaryPassed, record.Timestamp(c.snapshot.Now)
		return
	}
	for _, n := range k.Nodes {
		c.examine(k, n, cleared, rules.Soak)
	}
}

// followRun reports whether the node is still a canary. A run that fails halts its rollout by itself.
func (c *Cluster) followRun(k *Canary, n *CanaryNode, m *member) bool {
	switch {
	case n.Run.ID == "":
		return true
	case m == nil:
		return false
	case m.Damage != nil || (m.Record.Run != nil && m.Record.Run.ID == n.Run.ID):
		return true
	}
	succeeded := slices.ContainsFunc(m.Record.Results, func(r record.Result) bool {
		return r.Request.Source == k.Request.Source && r.Request.Kind == k.Request.Kind && r.Outcome == bootstrapv1.OutcomeSucceeded &&
			!r.Started.IsZero() && !r.Started.Before(&n.Run.Started)
	})
	n.Run = CanaryRun{}
	return succeeded
}

// followSoak reports whether the node is still a canary, or how it has failed as one.
func (c *Cluster) followSoak(k *Canary, n *CanaryNode, m *member, soak time.Duration) (stays bool, fault string) {
	switch {
	case m == nil || m.leaving():
		// The cluster autoscaler likes to remove a node that was just drained. A health check removes one that has failed.
		if n.Soaked || (m != nil && m.Object != nil && run.Ready(m.Object)) {
			return false, ""
		}
		return false, "its Machine or its Node was deleted"
	case len(k.Targets) > 0 && !slices.Contains(k.Targets, m.Configuration):
		return false, ""
	case m.holdsSlot && m.Record.Broken == "":
		// Another run may take the node down.
		n.restartSoak()
		return true, ""
	}
	if health, examined := c.snapshot.Health[n.Machine]; examined {
		fault = c.judgeSoak(n, health, soak)
	}
	return true, fault
}

func (c *Cluster) judgeSoak(n *CanaryNode, health run.Health, soak time.Duration) (fault string) {
	now := c.snapshot.Now
	if n.Baseline.Time.IsZero() {
		n.Baseline = health.Baseline(now)
	}
	if fault = health.Fault(n.Baseline, now); n.Soaked {
		return fault
	}
	n.Soaked = !now.Before(n.Baseline.Time.Add(soak)) && !health.Starting(n.Baseline, now)
	return cmp.Or(fault, health.Interruption(n.Baseline))
}

func (c *Cluster) seenHealthy(n CanaryNode) bool {
	_, examined := c.snapshot.Health[n.Machine]
	return examined && !c.byName[n.Machine].holdsSlot
}

// examine asks for a node's health during its soak. Afterward it does so only to pass the canary, or if the node
// is down while others wait, since an approval may take days.
func (c *Cluster) examine(k *Canary, n CanaryNode, cleared bool, soak time.Duration) {
	m := c.byName[n.Machine]
	if n.Run.ID != "" || m.Object == nil || m.Record.Run != nil {
		return
	}
	down := !run.Ready(m.Object) && (!n.Soaked || k.State != CanaryIdle)
	due := !n.Soaked && (n.Baseline.Time.IsZero() || !c.snapshot.Now.Before(n.Baseline.Time.Add(soak)))
	if urgent := cleared || down || due; urgent || !n.Soaked {
		c.examinations = append(c.examinations, Examination{Machine: m.Name, Node: m.NodeName, Peer: c.peer(k, n), Urgent: urgent})
	}
}

// peer picks, for the start of a soak, the node that is least likely to have the change.
func (c *Cluster) peer(k *Canary, n CanaryNode) string {
	if !n.Baseline.Time.IsZero() {
		return ""
	}
	peers := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool {
		return m.Group != k.Group || k.has(m.Name) || m.Object == nil || m.Deleting || m.occupied() || !run.Ready(m.Object)
	})
	if len(peers) == 0 {
		return ""
	}
	return slices.MinFunc(peers, func(a, b *member) int { return a.lastRun(k.Request.Kind).Compare(b.lastRun(k.Request.Kind)) }).NodeName
}

func (c *Cluster) approved(k *Canary) bool {
	approves := func(approval *string) bool { return approval != nil && record.RequestID(*approval) == k.Request.ID }
	if g := c.groups[k.Group]; g != nil {
		return approves(g.Approval)
	}
	return slices.ContainsFunc(k.Nodes, func(n CanaryNode) bool { return approves(c.byName[n.Machine].Approval) })
}

// canaryHalts stops the change as a failure of the node's run would have. Its Machine may be gone.
func (c *Cluster) canaryHalts(k *Canary, machine, fault string) []Halt {
	why := "the canary turned unhealthy: " + fault
	sibling := c.members[slices.IndexFunc(c.members, func(m *member) bool { return m.Group == k.Group && canaryRulesOf(m).Nodes > 0 })]
	m := &member{Node: &Node{Name: machine, Group: k.Group}, policies: sibling.policies}
	switch k.Request.Source {
	case bootstrapv1.SourcePackage:
		var blamed []bootstrapv1.PackageChange
		for _, p := range k.Packages {
			blamed = append(blamed, bootstrapv1.PackageChange{InstalledPackage: bootstrapv1.InstalledPackage{Name: p.Name}, Revision: p.Revision})
		}
		return c.missingPackageHalts(c.table.Halts, m, blamed, why)
	case bootstrapv1.SourceInPlaceUpdate:
		// For Cluster API the update has succeeded, so nothing on the Machine can lift this halt.
		p := m.policies[slices.IndexFunc(m.policies, func(p *policy) bool { return p.Spec.Canary.Nodes > 0 })]
		return []Halt{{Owner: k.Group, Request: k.Request, Machine: machine, Policy: p.Name,
			Message: fmt.Sprintf("%s halted at Machine %s (%s): %s", record.Describe(k.Request), machine, why, resumeAdvice(p))}}
	}
	return c.missingHalts(c.table.Halts, m, k.Request, why)
}

// unconfirmedCanaries names the nodes that a stale cache could have made seem gone, or their runs.
func (c *Cluster) unconfirmedCanaries() (nodes []string) {
	for _, stored := range c.snapshot.Table.Canaries {
		i := slices.IndexFunc(c.table.Canaries, func(k Canary) bool { return k.key() == stored.key() })
		for _, n := range stored.Nodes {
			if i < 0 || !c.table.Canaries[i].has(n.Machine) || (c.table.Canaries[i].State == CanaryPassed && stored.State != CanaryPassed) {
				nodes = append(nodes, n.Machine)
			}
		}
	}
	return nodes
}
