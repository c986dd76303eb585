package schedule

import (
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// wait says why the node's canary keeps it from starting.
func (g *canaryGate) wait(m *member) record.Wait {
	role, k := g.roleOf(m)
	switch {
	case role != waits:
		return record.Wait{}
	case k == nil:
		return PreflightPending
	case k.Changed != "":
		return k.changedWait()
	}
	var names []string
	var end time.Time
	rules := g.cluster.canaryRulesFor(k.key())
	for _, n := range k.Nodes {
		if names = append(names, n.Machine); n.Baseline.Time.Add(rules.Soak).After(end) {
			end = n.Baseline.Time.Add(rules.Soak)
		}
	}
	canary := "the canary (" + record.Summarize(names) + ")"
	switch g.stateOf(k) {
	case CanaryRunning:
		return record.Waitf(bootstrapv1.WaitForCanaryReason, "%s goes first", canary)
	case CanaryPassed:
		return record.Waitf(bootstrapv1.WaitForCanaryReason, "in this window the other nodes get what %s has tried", canary)
	case CanaryAwaitingApproval:
		return record.Waitf(bootstrapv1.WaitForApprovalReason, "%s has soaked: run capkops approve %s, or annotate that with %s=%s",
			canary, k.ApprovedOn(), node.ApproveAnnotation, k.Request.ID)
	}
	if !end.After(g.cluster.snapshot.Now) {
		return record.Waitf(bootstrapv1.WaitForCanaryReason, "%s has yet to be seen healthy", canary)
	}
	return record.Waitf(bootstrapv1.WaitForCanaryReason, "%s soaks until %s", canary, end.UTC().Format(time.RFC3339))
}

func (k *Canary) changedWait() record.Wait {
	return record.Waitf(bootstrapv1.WaitTargetChangedReason,
		"%s has stopped, because the state store, a KopsConfig or the control plane has changed since it began, and %s would get a "+
			"configuration that no canary has tried: undo that change, or ask with a new ID", record.Describe(k.Request), record.NameNode(k.Changed))
}

func (g *canaryGate) stateOf(k *Canary) CanaryState {
	c := g.cluster
	switch rules := c.canaryRulesFor(k.key()); {
	case k.State == CanaryPassed || c.snapshot.Paused:
		return k.State
	case c.withdrawn(k) || (len(g.queues[k.key()]) == 0 && k.soaked()):
		return CanaryIdle
	case k.running() || (len(k.Nodes) < rules.Nodes && len(g.queues[k.key()]) > 0):
		return CanaryRunning
	case k.soaked() && rules.Approval && !c.approved(k):
		return CanaryAwaitingApproval
	}
	return CanarySoaking
}

// stored returns the canaries for the slot table.
func (g *canaryGate) stored() (canaries []Canary) {
	for _, k := range g.canaries {
		k.State = g.stateOf(k)
		canaries = append(canaries, *k)
	}
	return canaries
}

// changed says why a rollout has stopped for a change of its target.
func (g *canaryGate) changed(group string, request record.Request) record.Wait {
	key := canaryKey{group, request.Kind, request.Source}
	if k := g.find(key); k != nil && k.Changed != "" && len(g.queues[key]) > 0 {
		return k.changedWait()
	}
	return record.Wait{}
}

// nextLook returns when a soak ends, or a canary that nodes wait for is to be looked at again, or zero.
func (g *canaryGate) nextLook() (at time.Time) {
	now := g.cluster.snapshot.Now
	for _, k := range g.canaries {
		if k.State == CanaryIdle || (k.State == CanaryPassed && g.changed(k.Group, k.Request).IsZero()) {
			continue
		}
		at = earliest(at, now.Add(SoakInterval))
		for _, n := range k.Nodes {
			if end := n.Baseline.Time.Add(g.cluster.canaryRulesFor(k.key()).Soak); end.After(now) {
				at = earliest(at, end)
			}
		}
	}
	return at
}

// ApprovalSpent reports whether a group's approve annotation has done its job, given what its rollouts now say.
// It must then go, or it would approve the next request that has the same ID, such as an upgrade after a reboot.
func (d *Decision) ApprovalSpent(group string, rollouts bootstrapv1.MaintenanceRollouts) bool {
	g, spent := d.cluster.groups[group], false
	for kind, was := range g.Rollouts {
		if g.Approval == nil || was.ID != record.RequestID(*g.Approval) || !record.Unfinished(was) {
			continue
		}
		k := d.canaries.find(canaryKey{group, kind, bootstrapv1.SourceMachineDeployment})
		if is := rollouts[kind]; is.ID == was.ID && record.Unfinished(is) && (k == nil || (k.State != CanaryPassed && !k.Approved)) {
			return false
		}
		spent = true
	}
	return spent
}
