package record

import (
	"cmp"
	"slices"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// Event is a Kubernetes event's content.
type Event struct {
	Warning         bool
	Reason, Message string
}

// EventFor returns the event for a change of record, if it deserves one.
func EventFor(old, record *Record) (Event, bool) {
	event := func(request Request, what string, warning bool, message string) (Event, bool) {
		return Event{Warning: warning, Reason: string(request.Kind) + what, Message: Truncate(Describe(request) + ": " + message)}, true
	}
	before := cmp.Or(old.Run, &Run{})
	switch run := record.Run; {
	case run != nil && run.Phase != before.Phase && hasEvent(run):
		return event(run.Request, string(run.Phase), run.Phase == bootstrapv1.PhaseUnresponsive, run.Message)
	case run != nil && run.Error != "" && before.Error == "":
		return event(run.Request, "Error", true, run.Error)
	case run != nil:
		return Event{}, false
	case before.Outcome == bootstrapv1.OutcomePostponed && record.Result(before.Request) == nil:
		return event(before.Request, string(before.Outcome), false, before.Message)
	case len(record.Results) > 0 && (old.Run != nil || !slices.EqualFunc(old.Results, record.Results, sameEnding)):
		result := record.Results[len(record.Results)-1]
		return event(result.Request, string(result.Outcome), IsFailure(result.Outcome), result.Message)
	case record.Waiting != nil && (old.Waiting == nil || old.Waiting.Request != record.Waiting.Request):
		return event(record.Waiting.Request, "Waiting", false, record.Waiting.Message)
	}
	return Event{}, false
}

// hasEvent gives a request for one node an event for each phase. In a rollout those would be a
// third of all API requests, so only its start and the phases that disturb the node get one.
func hasEvent(run *Run) bool {
	if run.Request.Source == bootstrapv1.SourceMachine {
		return run.Phase != bootstrapv1.PhaseEnding
	}
	return run.Phase == bootstrapv1.PhasePreparing || run.Phase == bootstrapv1.PhaseDraining || run.Phase == bootstrapv1.PhaseUnresponsive
}

func sameEnding(a, b Result) bool { return a.Request == b.Request && a.Outcome == b.Outcome }

// EventForRollout returns the event for a rollout's new state.
func EventForRollout(kind bootstrapv1.MaintenanceKind, rollout bootstrapv1.MaintenanceRollout) Event {
	event := Event{Reason: "Rollout" + string(rollout.State), Message: Describe(Request{Kind: kind, ID: rollout.ID})}
	if rollout.State == bootstrapv1.RolloutHalted {
		event.Warning, event.Message = true, Truncate(rollout.Message)
	}
	return event
}
