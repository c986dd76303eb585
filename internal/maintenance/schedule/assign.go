package schedule

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

const lostRunMessage = "the record of its run was lost, so the result is unknown; unless you ask for it again, " +
	"remove the Node's scale-down-disabled and the Machine's skip-remediation annotation"

// Decision is what to do about a Cluster. Nothing may start until its Table is stored.
type Decision struct {
	Table  Table
	Starts []Start
	// Leftovers are the slots that are gone, whose runs may have left something behind.
	Leftovers []Leftover
	// Verdicts are those that still matter, for the next round.
	Verdicts Verdicts
	// MoreToCheck says that another round would have new candidates, and Polls that something
	// waits for which no event will come.
	MoreToCheck, Polls bool
	// RampsUp says that only the Snapshot's SlotLimit keeps a node from starting.
	RampsUp bool

	cluster  *Cluster
	usage    *usage
	canaries *canaryGate
	refusals map[*member]string
	// done holds the verdicts of the requests that need no run.
	done  map[*member]Verdict
	waits map[*member]record.Wait
}

// Start is a run that has been given a slot.
type Start struct {
	Name    string
	Request record.Request
	RunID   string
	Rules   run.Rules
	// Patch is as in run.Work.
	Patch node.Patch
}

// Leftover is a slot whose run did not end cleanly, or never began.
type Leftover struct {
	Slot
	// MayHavePlan says that no run is left to take its plan off the Node.
	MayHavePlan bool
}

// Assign refuses what cannot be met, ends what needs no run, and gives slots to what is confirmed. newRunID returns an ID
// that no run has had, and is not called unless a verdict is confirmed.
func (c *Cluster) Assign(verdicts Verdicts, newRunID func() string) *Decision {
	d := &Decision{
		Table: Table{Slots: slices.Clone(c.table.Slots), Halts: slices.Clone(c.table.Halts)}, Verdicts: make(Verdicts, len(verdicts)),
		cluster: c, usage: c.newUsage(), canaries: c.newCanaryGate(verdicts),
		refusals: map[*member]string{}, done: map[*member]Verdict{}, waits: make(map[*member]record.Wait, len(c.queue)),
	}
	// Refusals come first, so that no node starts in a rollout that one of them halts.
	for _, m := range c.queue {
		verdict, _ := verdicts.of(m)
		if why := record.Advise(m.Name, verdict.Refused); why != "" && c.mayCheck(d.Table.Halts, m) {
			d.refusals[m] = why
			d.Table.Halts = append(d.Table.Halts, c.missingHalts(d.Table.Halts, m, *m.pending, why)...)
		}
	}
	for _, m := range c.queue {
		switch verdict, _ := verdicts.of(m); {
		case d.refusals[m] != "":
		case verdict.Done != "" && c.mayCheck(d.Table.Halts, m) && d.canaries.changed(m.Group, *m.pending).IsZero():
			d.done[m], d.waits[m] = verdict, PreflightPending
		default:
			d.place(m, verdicts, newRunID)
		}
	}
	d.Table.Canaries = d.canaries.stored()
	for _, slot := range missingFrom(d.Table, c.snapshot.Table) {
		m := c.byName[slot.Machine]
		// A Machine that vanishes from a paused Cluster may have been moved, and its run with it.
		if slot.Run != "" && !c.endedCleanly(slot) && (m != nil || !c.snapshot.Paused) {
			d.Leftovers = append(d.Leftovers, Leftover{Slot: slot, MayHavePlan: m == nil || m.Deleting || m.Record.Run == nil})
		}
	}
	return d
}

func (d *Decision) place(m *member, verdicts Verdicts, newRunID func() string) {
	c := d.cluster
	verdict, checked := verdicts.of(m)
	if checked && verdict.Refused == "" && verdict.Wait != PreflightPending {
		kept := verdict
		kept.Confirmed, kept.Done = false, ""
		d.Verdicts[m.Name] = kept
	}
	fitness := c.fitness(m, *m.pending)
	unmet := cmp.Or(fitness.Wait, verdict.Wait)
	if fitness.Refused != "" && c.mayCheck(d.Table.Halts, m) {
		unmet = PreflightPending
	}
	if c.mayCheck(d.Table.Halts, m) {
		d.Polls = d.Polls || !verdict.Wait.IsZero()
		d.MoreToCheck = d.MoreToCheck || unmet == PreflightPending || (unmet.IsZero() && !checked && m.checkedEarly())
	}
	switch wait := cmp.Or(c.stopped(d.Table.Halts, m), unmet, d.canaries.wait(m), m.closed(), d.usage.full(m), c.gated(m, verdict)); {
	case !wait.IsZero():
		d.waits[m] = m.advise(wait)
	case d.usage.rampedUp(m):
		d.waits[m], d.RampsUp = PreflightPending, true
	case !verdict.Confirmed:
		d.waits[m], d.MoreToCheck = PreflightPending, true
	default:
		start := Start{Name: m.Name, Request: *m.pending, RunID: newRunID(), Rules: m.rules(), Patch: d.canaries.patchFor(m)}
		d.usage.take(m)
		d.canaries.take(m, start.RunID)
		d.Table.Slots = append(slices.DeleteFunc(d.Table.Slots, func(s Slot) bool { return s.Machine == m.Name }), Slot{Machine: m.Name, Node: m.NodeName, Run: start.RunID})
		d.Starts = append(d.Starts, start)
	}
}

// Waits yields what each node with a pending request waits for.
func (d *Decision) Waits() iter.Seq2[string, record.Wait] {
	return func(yield func(string, record.Wait) bool) {
		for m, wait := range d.waits {
			if !yield(m.Name, wait) {
				return
			}
		}
	}
}

// Update is a change to a node that has no run and is not starting one.
type Update struct {
	Name   string
	Record record.Record
	// Admit says that the node is to lose its mark as new and its packages taint, and
	// WithoutPackages that this is although it lacks some.
	Admit, WithoutPackages bool
}

// Updates returns the changes to the nodes at rest. Those that have a run are not the scheduler's to write.
func (d *Decision) Updates() []Update {
	var updates []Update
	for _, m := range d.cluster.members {
		if m.Record.Run != nil || m.Damage != nil || d.usage.taken[m] || d.cluster.paused(m) {
			continue
		}
		r, admit := d.recordAtRest(m), d.cluster.admits(m)
		if admit || !record.Equal(&m.Record, &r) {
			updates = append(updates, Update{Name: m.Name, Record: r, Admit: admit, WithoutPackages: admit && m.packages.Lacking()})
		}
	}
	return updates
}

func (d *Decision) recordAtRest(m *member) record.Record {
	c, r := d.cluster, m.Record
	if why := d.refusals[m]; why != "" {
		refused := record.Result{Request: *m.pending, Outcome: bootstrapv1.OutcomeRefused, Message: why, Time: record.Timestamp(c.snapshot.Now)}
		refused.Dismissed = c.refusesEcho(m, refused)
		return record.WithResult(r, refused, m.requested)
	}
	if verdict, done := d.done[m]; done {
		result := record.Result{Request: *m.pending, Outcome: bootstrapv1.OutcomeSucceeded, Message: verdict.Done, Time: record.Timestamp(c.snapshot.Now)}
		if result.Action = bootstrapv1.ActionNone; verdict.To != "" {
			result.To = record.Revision(m.Object.Status.NodeInfo.KubeletVersion, verdict.To)
			result.From = result.To
		}
		return record.WithResult(r, result, m.requested)
	}
	if m.lostRun {
		// Marks that are there are taken for the run's, so that a new run removes them.
		r.Broken, r.Owns = record.Advise(m.Name, lostRunMessage), bootstrapv1.MaintenanceMarks{
			Cordon: m.Object.Spec.Unschedulable, ScaleDownDisabled: run.ScaleDownDisabled(m.Object), SkipRemediation: m.SkipRemediation,
			DoNotDisrupt: run.DoNotDisrupt(m.Object),
		}
		return r
	}
	// A rollout's waits are told once, on its group, and not on each of its nodes.
	switch wait, waits := d.waits[m]; {
	case !waits || (m.pending.Source != bootstrapv1.SourceMachine && m.pending.Source != bootstrapv1.SourceInPlaceUpdate):
		r.Waiting = nil
	case wait != PreflightPending:
		r.Waiting = &bootstrapv1.MaintenanceWait{Request: *m.pending, Reason: wait.Reason, Message: record.Truncate(wait.Message)}
	}
	r.Packages.Failures, r.Results = c.currentFailures(m), c.withDismissals(m)
	if at := m.rebootForgottenAt(); !at.IsZero() && !c.snapshot.Now.Before(at) && m.os().Reboot == node.RebootNotRequired {
		r.Rebooted = bootstrapv1.RequiredReboot{}
	}
	// Someone has fixed the node and uncordoned it.
	if r.Broken != "" && m.Object != nil && run.Ready(m.Object) && !m.Object.Spec.Unschedulable && !m.leaving() {
		r.Broken, r.BrokenPods, r.Owns = "", bootstrapv1.MaintenancePods{}, bootstrapv1.MaintenanceMarks{}
	}
	return r
}

// withDismissals returns the results, with each failure marked if its request is gone or only echoes the group's.
func (c *Cluster) withDismissals(m *member) []record.Result {
	results := m.Record.Results
	for i, result := range m.Record.Results {
		if !record.IsFailure(result.Outcome) || isPackages(result.Request) || m.leaving() {
			continue
		}
		if gone := !slices.Contains(m.requested, result.Request) || c.refusesEcho(m, result); gone != result.Dismissed {
			results = slices.Clone(results)
			results[i].Dismissed = gone
		}
	}
	return results
}

// refusesEcho reports whether the result refuses a Machine's inherited copy of its group's request, as Cluster API makes
// of one in a Cluster's topology. The copy stays on the Machine for a while after the group's has changed or gone.
func (c *Cluster) refusesEcho(m *member, result record.Result) bool {
	g, request := c.groups[m.Group], result.Request
	if g == nil || result.Outcome != bootstrapv1.OutcomeRefused || !strings.HasPrefix(result.Message, inheritedCause) {
		return false
	}
	request.Source = bootstrapv1.SourceMachineDeployment
	return slices.Contains(g.Requests, request) || (result.Dismissed && g.Rollouts[request.Kind].ID != "")
}

// NextWake returns when the passing of time alone may give something to do, or zero.
func (d *Decision) NextWake() time.Time {
	var wake time.Time
	consider := func(at time.Time) {
		if at.After(d.cluster.snapshot.Now) {
			wake = earliest(wake, at)
		}
	}
	consider(d.canaries.nextLook())
	for _, wait := range d.waits {
		if isGateWait(wait) {
			consider(d.cluster.snapshot.Now.Add(GateInterval))
		}
	}
	for _, p := range d.cluster.policies {
		if p.Spec.Automatic.Patch {
			consider(cmp.Or(p.opensNext, d.cluster.snapshot.Now.Truncate(day).Add(day)))
		}
	}
	for _, m := range d.cluster.members {
		due, _ := m.renewal()
		consider(due)
		consider(m.rebootForgottenAt())
		if d.cluster.snapshot.Packages != nil {
			consider(m.vanishesAt())
		}
		if m.Object != nil && !run.HasAgent(m.Object) && (m.pending != nil || run.AwaitsPackages(m.Object)) {
			consider(m.Object.CreationTimestamp.Add(agentGrace))
		}
		if m.pending != nil {
			for _, p := range m.policies {
				consider(p.opens)
			}
		}
	}
	return wake
}

// AtRest reports whether only a new request can give the cluster something to do.
func (d *Decision) AtRest() bool {
	c := d.cluster
	if slices.ContainsFunc(c.snapshot.Groups, func(g Group) bool { return g.MissingNode != "" }) {
		return false
	}
	// A Node that seems deleted may only have yet to reach the cache.
	return len(c.policies) == 0 && c.snapshot.Packages == nil && d.Table.IsEmpty() && !slices.ContainsFunc(c.members, func(m *member) bool {
		return m.pending != nil || m.occupied() || m.nodeDeleted() || run.AwaitsPackages(m.Object) || m.Damage != nil || m.Record.Rebooted.Cause != ""
	})
}
