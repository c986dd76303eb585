package schedule

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

const maxListedNodes = 50

func (m *member) status() record.Status { return record.StatusFrom(&m.Record, m.Damage) }

func (d *Decision) inProgress(m *member) bool {
	return d.usage.taken[m] || (m.Record.Run != nil && m.status().InProgress())
}

// BlocksMove reports whether a node is under maintenance. One that only waits for a person does not count.
func (d *Decision) BlocksMove() bool { return slices.ContainsFunc(d.cluster.members, d.inProgress) }

// nodeStatus says in a word and in a sentence why a node is unavailable.
func (d *Decision) nodeStatus(m *member) (state string, wait record.Wait) {
	switch status := m.status(); {
	case d.usage.taken[m]:
		return string(bootstrapv1.PhasePreparing), record.Waitf(bootstrapv1.WaitForAgentReason, "%s: handing the work to the agent", record.Describe(*m.pending))
	case m.Record.Run != nil:
		return string(status.State), record.Waitf(status.Reason, "%s: %s", record.Describe(status.Request), status.Message)
	case m.Damage != nil:
		return string(status.State), record.Wait{Reason: status.Reason, Message: status.Message}
	case m.Record.Broken != "":
		return string(status.State), record.Wait{
			Reason: controlplanev1.MaintenanceNodeBrokenReason, Message: status.Message + record.Advise(m.Name, "; fix and uncordon the node, ask for it again, or delete the Machine"),
		}
	}
	return "Down", record.Wait{Reason: bootstrapv1.WaitForNodeReason, Message: m.down}
}

func (d *Decision) account(m *member) record.Wait {
	if wait, waits := d.waits[m]; waits && !m.occupied() {
		return record.Waitf(wait.Reason, "%s waits for %s: %s", record.NameNode(m.Name), record.Describe(*m.pending), wait.Message)
	}
	state, wait := d.nodeStatus(m)
	return record.Waitf(wait.Reason, "%s is %s: %s", record.NameNode(m.Name), state, wait.Message)
}

// tellingReasons begins with the least telling.
var tellingReasons = []string{
	bootstrapv1.WaitBlockingPodsReason, bootstrapv1.WaitAlertsFiringReason, bootstrapv1.WaitForApprovalReason, bootstrapv1.WaitGateUnreadableReason,
}

// moreTelling picks the node whose wait speaks for several: the first, unless a later one's is more likely to need a person.
func (d *Decision) moreTelling(first, later *member) *member {
	if first == nil || slices.Index(tellingReasons, d.waits[later].Reason) > slices.Index(tellingReasons, d.waits[first].Reason) {
		return later
	}
	return first
}

// Summary is a Maintaining condition, without its time and generation.
type Summary struct {
	metav1.Condition
	// WaitReason is the code of the first request that waits, if any does.
	WaitReason string
}

// Provisional reports that the summary tells of a wait which passes in a moment, and is not worth a write.
func (s Summary) Provisional() bool {
	return s.Reason == controlplanev1.MaintenanceWaitingReason && s.WaitReason == PreflightPending.Reason
}

// Summary says where the whole cluster stands.
func (d *Decision) Summary() Summary {
	return d.summarize(d.cluster.members, d.cluster.snapshot.Paused || d.cluster.snapshot.OnHold)
}

func (d *Decision) summarize(members []*member, paused bool) Summary {
	var halts, inProgress, broken, failed []string
	var next *member
	for _, halt := range d.Table.Halts {
		if slices.ContainsFunc(members, halt.covers) {
			halts = append(halts, halt.Message)
		}
	}
	for _, m := range members {
		wait, waits := d.waits[m]
		if wait.Reason == bootstrapv1.WaitTargetChangedReason && !slices.Contains(halts, wait.Message) {
			halts = append(halts, wait.Message)
		}
		switch {
		case d.inProgress(m):
			inProgress = append(inProgress, d.account(m).Message)
		case m.Damage != nil || (m.holdsSlot && m.occupied()):
			broken = append(broken, d.account(m).Message)
		case waits:
			next = d.moreTelling(next, m)
		case m.status().Failed():
			failed = append(failed, fmt.Sprintf("%s is %s: %s", record.NameNode(m.Name), m.status().State, m.status().Message))
		}
	}
	var waiting record.Wait
	if next != nil {
		waiting = d.account(next)
	}
	s := Summary{WaitReason: waiting.Reason, Condition: metav1.Condition{
		Type: controlplanev1.MaintainingCondition, Status: metav1.ConditionFalse,
		Reason:  summaryReason(len(halts) > 0, len(inProgress) > 0, len(broken) > 0, paused, !waiting.IsZero()),
		Message: cmp.Or(record.Summarize(slices.Concat(halts, broken, inProgress)), waiting.Message, record.Summarize(failed)),
	}}
	if len(inProgress) > 0 {
		s.Status = metav1.ConditionTrue
	}
	return s
}

func summaryReason(halted, inProgress, broken, paused, waiting bool) string {
	switch {
	case halted:
		return controlplanev1.MaintenanceHaltedReason
	case inProgress:
		return controlplanev1.MaintenanceInProgressReason
	case broken:
		return controlplanev1.MaintenanceNodeBrokenReason
	case paused:
		return controlplanev1.MaintenancePausedReason
	case waiting:
		return controlplanev1.MaintenanceWaitingReason
	}
	return controlplanev1.MaintenanceIdleReason
}

// PolicyStatus returns a policy's status. Its conditions lack their times and generations.
func (d *Decision) PolicyStatus(name string) (bootstrapv1.KopsMaintenancePolicyStatus, Summary) {
	c := d.cluster
	p := c.policies[slices.IndexFunc(c.policies, func(p *policy) bool { return p.Name == name })]
	members := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return !slices.Contains(m.policies, p) })
	valid := metav1.Condition{Type: bootstrapv1.PolicyValidCondition, Status: metav1.ConditionTrue, Reason: bootstrapv1.PolicyValidReason}
	if p.invalid != nil {
		valid.Status, valid.Reason, valid.Message = metav1.ConditionFalse, bootstrapv1.PolicyInvalidReason, record.Truncate(p.invalid.Error())
	}
	summary, all := d.summarize(members, c.snapshot.Paused || c.snapshot.OnHold || p.Spec.Paused), d.usage.of(tallyKey{policy: p})
	status := bootstrapv1.KopsMaintenancePolicyStatus{
		Conditions: []metav1.Condition{valid, summary.Condition}, ObservedGeneration: p.Generation, WaitingReason: summary.WaitReason,
		Machines: int32(len(members)), Unavailable: int32(all.unavailable), MaxUnavailable: int32(all.limit(p.Spec.MaxUnavailable)),
	}
	var holding, down []*member
	for _, m := range members {
		_, waits := d.waits[m]
		status.Pending += count(waits)
		status.InProgress += count(d.inProgress(m))
		status.Failed += count(!d.usage.taken[m] && m.status().Failed())
		if d.usage.holds(m) {
			holding = append(holding, m)
		} else if m.down != "" {
			down = append(down, m)
		}
	}
	listed := slices.Concat(holding, down)
	for _, m := range listed[:min(len(listed), maxListedNodes)] {
		state, wait := d.nodeStatus(m)
		status.Nodes = append(status.Nodes, bootstrapv1.MaintenanceNodeStatus{Machine: m.Name, Node: m.NodeName, State: state, Message: wait.Message})
	}
	return status, summary
}

// HasWork reports whether anything is asked for or under way, as far as can be told without the Nodes.
func HasWork(snapshot *Snapshot) bool {
	for _, g := range snapshot.Groups {
		if slices.ContainsFunc(g.Requests, func(request record.Request) bool { return !g.completed(request) }) {
			return true
		}
	}
	return !snapshot.Table.IsEmpty() || slices.ContainsFunc(index(snapshot).members, func(m *member) bool {
		open := func(request record.Request) bool { return !record.CarriedOut(&m.Record, request) }
		return m.occupied() || m.Record.Waiting != nil || m.driftToFix() || (m.InPlaceUpdate != nil && open(*m.InPlaceUpdate)) || slices.ContainsFunc(m.Requests, open)
	})
}

func count(b bool) int32 {
	if b {
		return 1
	}
	return 0
}
