package decide

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

const maxListedNodes = 50

// HoldsMove reports whether a node is in hand. One that only waits for a person does not count.
func (w *World) HoldsMove(s Schedule) bool {
	return len(s.Starts) > 0 || slices.ContainsFunc(w.Machines, (*Machine).inHand)
}

func (m *Machine) inHand() bool {
	return m.Record.Run != nil && m.Record.Run.Phase != bootstrapv1.PhaseUnresponsive
}

func (m *Machine) broken() bool { return m.holds && !m.inHand() && (m.Busy() || m.Damaged != nil) }

// state says in a word and in a sentence where the Machine stands.
func (m *Machine) state() (state, message string) {
	switch run := m.Record.Run; {
	case run != nil:
		return string(run.Phase), Describe(run.Request) + ": " + run.Message
	case m.Record.Broken != "":
		return "Broken", m.Record.Broken + "; mend and uncordon the node, ask for it again, or delete the Machine"
	}
	return "Down", m.down
}

func (m *Machine) account() string {
	if m.Pending != nil && !m.Busy() {
		return fmt.Sprintf("Machine %s waits for %s: %s", m.Name, Describe(*m.Pending), m.Waits)
	}
	state, message := m.state()
	return fmt.Sprintf("Machine %s is %s: %s", m.Name, state, message)
}

// Condition returns the cluster's Maintaining condition.
func (w *World) Condition() metav1.Condition { return w.condition(w.Machines, w.Paused) }

func (w *World) condition(machines []*Machine, paused bool) metav1.Condition {
	var halts, inHand, broken, waiting []string
	for _, halt := range w.Ledger.Halts {
		if slices.ContainsFunc(machines, halt.covers) {
			halts = append(halts, halt.Message)
		}
	}
	for _, m := range machines {
		switch {
		case m.inHand():
			inHand = append(inHand, m.account())
		case m.broken() || m.Damaged != nil:
			broken = append(broken, m.account())
		case m.Pending != nil && len(waiting) == 0:
			waiting = []string{m.account()}
		}
	}
	condition := metav1.Condition{Type: controlplanev1.MaintainingCondition, Status: metav1.ConditionFalse}
	if len(inHand) > 0 {
		condition.Status = metav1.ConditionTrue
	}
	switch {
	case len(halts) > 0:
		condition.Reason = controlplanev1.MaintenanceHaltedReason
	case len(inHand) > 0:
		condition.Reason = controlplanev1.MaintenanceInProgressReason
	case len(broken) > 0:
		condition.Reason = controlplanev1.MaintenanceNodeBrokenReason
	case paused:
		condition.Reason = controlplanev1.MaintenancePausedReason
	case len(waiting) > 0:
		condition.Reason = controlplanev1.MaintenanceWaitingReason
	default:
		condition.Reason = controlplanev1.MaintenanceIdleReason
	}
	if condition.Message = Summary(slices.Concat(halts, broken, inHand)); condition.Message == "" {
		condition.Message = Summary(waiting)
	}
	return condition
}

// PolicyStatus returns a policy's status. Its conditions lack their times and generations.
func (w *World) PolicyStatus(p *Policy) bootstrapv1.KopsMaintenancePolicyStatus {
	valid := metav1.Condition{Type: bootstrapv1.PolicyValidCondition, Status: metav1.ConditionTrue, Reason: bootstrapv1.PolicyValidReason}
	if p.Invalid != nil {
		valid.Status, valid.Reason, valid.Message = metav1.ConditionFalse, bootstrapv1.PolicyInvalidReason, Bounded(p.Invalid.Error())
	}
	status := bootstrapv1.KopsMaintenancePolicyStatus{
		Conditions:         []metav1.Condition{valid, w.condition(p.members, w.Paused || p.Spec.Paused)},
		Machines:           int32(len(p.members)),
		Unavailable:        int32(p.all.unavailable),
		MaxUnavailable:     int32(p.all.limit(p.Spec.MaxUnavailable)),
		ObservedGeneration: p.Generation,
	}
	var held, down []bootstrapv1.MaintenanceNodeStatus
	for _, m := range p.members {
		status.Pending += count(m.Pending != nil)
		status.InProgress += count(m.inHand())
		status.Failed += count(m.broken() || w.failed(m) || len(w.currentFailures(m)) > 0)
		state, message := m.state()
		entry := bootstrapv1.MaintenanceNodeStatus{Machine: m.Name, Node: m.NodeName(), State: state, Message: message}
		if m.holds && m.Busy() {
			held = append(held, entry)
		} else if m.down != "" {
			down = append(down, entry)
		}
	}
	status.Nodes = slices.Concat(held, down)
	status.Nodes = status.Nodes[:min(len(status.Nodes), maxListedNodes)]
	return status
}

func (w *World) failed(m *Machine) bool {
	return len(m.Record.Results) > 0 && slices.ContainsFunc(w.standing(m), func(request Request) bool {
		result := m.Record.Result(request)
		return result != nil && Failure(result.Outcome) && !Mended(&m.Record, request)
	})
}

func count(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

// Event is a line of a Machine's story.
type Event struct {
	Warning         bool
	Reason, Message string
}

// Story returns the event that tells of a change of record, if that is worth telling.
func Story(old, record *Record) (Event, bool) {
	event := func(request Request, what string, warning bool, message string) (Event, bool) {
		return Event{Warning: warning, Reason: string(request.Kind) + what, Message: Bounded(Describe(request) + ": " + message)}, true
	}
	before := cmp.Or(old.Run, &Run{})
	switch run := record.Run; {
	case run != nil && run.Phase != before.Phase && run.Phase != bootstrapv1.PhaseEnding:
		return event(run.Request, string(run.Phase), run.Phase == bootstrapv1.PhaseUnresponsive, run.Message)
	case run != nil:
		return Event{}, false
	case before.Outcome == bootstrapv1.OutcomePostponed && record.Result(before.Request) == nil:
		return event(before.Request, string(before.Outcome), false, before.Message)
	case len(record.Results) > 0 && (old.Run != nil || !slices.Equal(old.Results, record.Results)):
		result := record.Results[len(record.Results)-1]
		return event(result.Request, string(result.Outcome), Failure(result.Outcome), result.Message)
	case record.Waiting != nil && (old.Waiting == nil || old.Waiting.Request != record.Waiting.Request):
		return event(record.Waiting.Request, "Waiting", false, record.Waiting.Message)
	}
	return Event{}, false
}

// RolloutStory returns the event that tells of a rollout's new state.
func RolloutStory(kind bootstrapv1.MaintenanceKind, rollout bootstrapv1.MaintenanceRollout) Event {
	event := Event{Reason: "Rollout" + string(rollout.State), Message: Describe(Request{Kind: kind, ID: rollout.ID})}
	if rollout.State == bootstrapv1.RolloutHalted {
		event.Warning, event.Message = true, Bounded(rollout.Message)
	}
	return event
}

// Unchanged reports whether two records say the same. It is quick for a Machine at rest.
func Unchanged(a, b *Record) bool {
	return a.Broken == b.Broken && a.Sequence == b.Sequence && a.Owns == b.Owns && slices.Equal(a.Results, b.Results) &&
		samePackages(&a.Packages, &b.Packages) &&
		(a.Waiting == b.Waiting || equality.Semantic.DeepEqual(a.Waiting, b.Waiting)) &&
		(a.Run == b.Run || equality.Semantic.DeepEqual(a.Run, b.Run))
}
