package schedule

import (
	"fmt"
	"slices"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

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
		if c.noteWindow(k); len(k.Nodes) > 0 || k.Lost > 0 || k.key().isRollout() || k.State == CanaryPassed {
			c.table.Canaries = append(c.table.Canaries, *k)
		}
	}
}

// obsolete keeps the canary of a withdrawn rollout, so that its approval covers no other target if the same ID is set again.
func (c *Cluster) obsolete(k *Canary) bool {
	if !slices.ContainsFunc(c.members, k.key().covers) {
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
	rules := c.canaryRulesFor(k.key())
	var kept []CanaryNode
	for _, n := range k.Nodes {
		if c.follow(k, &n, rules.Soak) {
			kept = append(kept, n)
		} else if m := c.byName[n.Machine]; record.IsKopsNode(n.Machine) && !n.Soaked && (m == nil || m.leaving()) {
			c.noteLoss(k, n.Machine)
		}
	}
	if k.Nodes = kept; len(kept) > 0 && k.soaked() {
		k.Lost = 0
	}

	cleared := len(k.Nodes) >= rules.Nodes && k.soaked() && k.Changed == "" && (!rules.Approval || c.approved(k))
	if cleared && !slices.ContainsFunc(k.Nodes, func(n CanaryNode) bool { return !c.seenHealthy(n) }) {
		k.State, k.Passed = CanaryPassed, record.Timestamp(c.snapshot.Now)
		return
	}
	for _, n := range k.Nodes {
		c.examine(k, n, cleared, rules.Soak)
	}
}

// noteLoss lets a cloud group remove a canary, as it may any instance. But it also replaces one that a change has
// killed, and that would otherwise go on without end.
func (c *Cluster) noteLoss(k *Canary, key string) {
	const maxLost = 3
	if k.Lost++; k.Lost >= maxLost && !c.pauseLiftsHalt(k) {
		k.Lost = 0
		c.table.Halts = append(c.table.Halts, c.canaryHalts(k, key, fmt.Sprintf("%d instances in a row were removed while they tried the change", maxLost))...)
	}
}

// follow reports whether the node is still a canary, and halts the change if it has failed as one.
func (c *Cluster) follow(k *Canary, n *CanaryNode, soak time.Duration) (stays bool) {
	m := c.byName[n.Machine]
	if n.Run.ID != "" {
		if m != nil && (m.Damage != nil || (m.Record.Run != nil && m.Record.Run.ID == n.Run.ID)) {
			return true
		}
		outcome := k.outcomeOf(n.Run, m)
		switch n.Run = (CanaryRun{}); {
		case record.IsFailure(outcome) && c.pauseLiftsHalt(k):
			n.Fault = "its run ended as " + string(outcome)
		case outcome != bootstrapv1.OutcomeSucceeded:
			// A run that fails halts the change by itself.
			return false
		}
	}
	if n.Fault == "" {
		if k.key().updatesOS() && m != nil && m.Damage == nil && len(c.triedBy(*n)) == 0 {
			// A node that had nothing to install has tried nothing.
			return false
		}
		if stays, n.Fault = c.followSoak(k, n, m, soak); n.Fault == "" {
			return stays
		}
	}
	if n.Soaked = false; c.pauseLiftsHalt(k) {
		return true
	}
	c.table.Halts = append(c.table.Halts, c.canaryHalts(k, n.Machine, n.Fault)...)
	return false
}

// outcomeOf is empty for a run that never began or was postponed, and if the node is gone.
func (k *Canary) outcomeOf(r CanaryRun, m *member) record.Outcome {
	if m == nil {
		return ""
	}
	for _, result := range slices.Backward(m.Record.Results) {
		if result.Request.Source == k.Request.Source && result.Request.Kind == k.Request.Kind && !result.Started.IsZero() && !result.Started.Before(&r.Started) {
			return result.Outcome
		}
	}
	return ""
}

func (c *Cluster) pauseLiftsHalt(k *Canary) bool {
	return (k.Request.Source == bootstrapv1.SourcePolicy || k.Request.Source == bootstrapv1.SourceInPlaceUpdate) &&
		slices.ContainsFunc(c.policiesOf(k), func(p *policy) bool { return p.Spec.Paused })
}

// policiesOf takes any member of the group that has a canary, since the canary's own Machines may be gone.
func (c *Cluster) policiesOf(k *Canary) []*policy {
	return c.members[slices.IndexFunc(c.members, k.key().covers)].policies
}

func (c *Cluster) approved(k *Canary) bool {
	approves := func(approval *string) bool { return approval != nil && record.RequestID(*approval) == k.Request.ID }
	if g := c.groups[k.Group]; g != nil {
		return k.Approved || approves(g.Approval)
	}
	return slices.ContainsFunc(k.Nodes, func(n CanaryNode) bool { return c.byName[n.Machine] != nil && approves(c.byName[n.Machine].Approval) })
}

// canaryHalts stops the change as a failure of the node's run would have. Its Machine may be gone.
func (c *Cluster) canaryHalts(k *Canary, machine, fault string) []Halt {
	why := "the canary turned unhealthy: " + fault
	if k.key().updatesOS() {
		why += "; " + run.NotRolledBack
	}
	m := &member{Node: &Node{Name: machine, Group: k.Group}, policies: c.policiesOf(k)}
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
