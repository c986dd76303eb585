package preview

import (
	"fmt"
	"slices"
	"strings"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// pace says when the nodes would have their runs, and what would hold them up.
func (p page) pace() (out lines) {
	row := func(label string, rows lines) {
		if !p.verbose {
			rows = rows.atMost(maxGroups)
		}
		for _, r := range rows {
			out.add(r.Color, "%-9s %s", label, r.Text)
			label = ""
		}
	}
	if p.planErr != nil {
		out.add(term.Yellow, "The order, the limits, the windows and the PodDisruptionBudgets are not known: %v", p.planErr)
		return out
	}
	var queue []*machine
	for _, m := range p.machines {
		if m.turn.NeedsRun() {
			queue = append(queue, m)
		}
	}
	if len(queue) > 0 {
		row("Order:", p.order(queue))
		row("Updates:", p.updates())
		row("Limits:", p.limits())
		row("Canary:", p.canary())
		row("Window:", p.windows())
		row("Gates:", p.gates())
		row("Quorum:", quorum(queue))
		row("Eviction:", p.budgets(queue))
	}
	row("Held:", p.holds())
	return out
}

func (p page) order(queue []*machine) (out lines) {
	var starting, later []string
	certain := true
	for _, m := range queue {
		if certain = certain && m.unknown == ""; m.turn.Starts {
			starting = append(starting, m.Key())
		} else {
			later = append(later, m.Key())
		}
	}
	now := "now"
	if slices.ContainsFunc(p.runPolicies, gatesTheStart) {
		now += " if the gates allow"
	}
	if slices.ContainsFunc(queue, (*machine).isControlPlane) {
		now += ", given a healthy control plane"
	}
	switch wait := queue[0].turn.Wait; {
	case !certain || p.refuses() || len(p.forecast.Holds) > 0 && len(starting) == 0:
		out.add(term.None, "%s", p.list(append(starting, later...)))
	case len(starting) == 0:
		out.add(term.None, "%s", p.list(later))
		if wait.Reason != bootstrapv1.WaitWindowClosedReason && wait.Reason != bootstrapv1.WaitForPreflightReason {
			out.add(term.Yellow, "none would start now: %s", wait.Message)
		}
	case len(later) == 0:
		out.add(term.None, "%s would start %s", p.list(starting), now)
	default:
		out.add(term.None, "%s would start %s, then %s", p.list(starting), now, p.list(later))
	}
	return out
}

func quorum(queue []*machine) (out lines) {
	if slices.ContainsFunc(queue, (*machine).isControlPlane) {
		out.add(term.Yellow, "a control-plane node goes alone, and only while the other API servers and etcd members are healthy; a preview assumes that they are")
	}
	return out
}

// refuses reports whether a refusal would halt the rollout.
func (p page) refuses() bool {
	return p.question.ofGroup() && slices.ContainsFunc(p.machines, func(m *machine) bool { return m.turn.Verdict.Refused != "" })
}

func (p page) holds() (out lines) {
	if p.refuses() {
		out.add(term.Red, "a refusal would halt the rollout")
	}
	for _, hold := range p.forecast.Holds {
		out.add(term.Red, "%s", hold.Message)
	}
	return out
}

func (p page) limits() (out lines) {
	for _, policy := range p.forecast.Policies {
		text := fmt.Sprintf("%d at a time", policy.MaxUnavailable)
		if policy.PerFailureDomain != "" {
			text += ", " + policy.PerFailureDomain + " in each failure domain"
		}
		if policy.Name == "" {
			text += " in the cluster, where no KopsMaintenancePolicy applies"
		} else {
			text += " (KopsMaintenancePolicy " + policy.Name + ")"
		}
		if policy.Unavailable > 0 && p.nodesErr == nil {
			text += fmt.Sprintf("; %d unavailable now", policy.Unavailable)
		}
		out.add(term.None, "%s", text)
	}
	return out
}

func (p page) canary() (out lines) {
	c := p.forecast.Canary
	switch {
	case c.Passed:
		out.add(term.None, "it has passed")
	case c.Rules.Nodes > 0:
		approval := ""
		if c.Rules.Approval && c.Approved {
			approval = "; the rest are approved already"
		} else if c.Rules.Approval {
			approval = "; the rest wait for capkops approve " + record.GroupArgument(capi.Key(p.question.Object))
		}
		out.add(term.None, "%s first, with a soak of %s%s", p.list(c.Nodes), short(c.Rules.Soak), approval)
		if p.question.patches() {
			out.add(term.None, "the rest install only the versions that were tried there; a node that installs nothing is no canary")
		}
	}
	return out
}

// short writes 10m for 10m0s.
func short(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}

func (p page) windows() (out lines) {
	for _, policy := range slices.DeleteFunc(slices.Clone(p.forecast.Policies), func(f schedule.PolicyForecast) bool { return !f.HasWindows }) {
		if policy.Opens.IsZero() {
			out.add(term.None, "open now (KopsMaintenancePolicy %s)", policy.Name)
		} else {
			out.add(term.Yellow, "the next opens %s (KopsMaintenancePolicy %s)", policy.Opens.Format("Mon 2006-01-02 15:04 MST"), policy.Name)
		}
	}
	return out
}

func (p page) budgets(queue []*machine) (out lines) {
	for _, block := range p.blocks {
		out.add(term.Red, "PodDisruptionBudget %s %s: it holds %s on %s", block.Budget, block.Why, count(len(block.Pods), "pod"), p.named(block.Machines))
	}
	switch {
	case p.blocksErr != nil:
		out.add(term.Yellow, "which PodDisruptionBudgets would block is not known: %v", p.blocksErr)
	case len(p.blocks) > 0 && slices.ContainsFunc(queue, func(m *machine) bool { return m.evicts() && m.turn.Drain == bootstrapv1.DrainForce }):
		out.add(term.Yellow, "with drain.mode Force, pods that are still held at the drain's timeout are deleted")
	}
	switch {
	case slices.ContainsFunc(queue, func(m *machine) bool { return m.unknown != "" }):
		out.add(term.Yellow, "not known for the %ss whose disruption is not", p.question.Scope.Noun())
	case len(out) > 0:
	case slices.ContainsFunc(queue, (*machine).evicts):
		out.add(term.Green, "no PodDisruptionBudget would block now")
	case !slices.ContainsFunc(queue, func(m *machine) bool { return !m.runs() }):
		out.add(term.Green, "no pod would be evicted")
	}
	return out
}
