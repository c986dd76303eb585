package record

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// State is a run's phase, a request's outcome, or one of the constants below.
type State string

// The states that are not a phase, and the two outcomes that stand for more than one request's end.
const (
	StateIdle    State = "Idle"
	StateWaiting State = "Waiting"
	// StateBroken is a node that is kept out of service, or whose record cannot be read.
	StateBroken State = "Broken"
	StateFailed State = "Failed"
)

// DamagedReason is the Reason of a node whose record cannot be read.
const DamagedReason = "RecordDamaged"

// Status is where a node's maintenance stands.
type Status struct {
	State State
	// Reason is a code for what a request or a run waits for. It may be empty.
	Reason string
	// Request is the one that the State speaks of, if any.
	Request Request
	Message string
}

// StatusOf returns the status in an object's record.
func StatusOf(object metav1.Object) Status {
	record, err := Read(object)
	return StatusFrom(&record, err)
}

// StatusFrom is StatusOf for what Read has returned.
func StatusFrom(record *Record, damage error) Status {
	switch run := record.Run; {
	case damage != nil:
		return Status{State: StateBroken, Reason: DamagedReason, Message: Truncate(damage.Error())}
	case run != nil:
		status := Status{State: State(run.Phase), Reason: run.Reason, Request: run.Request, Message: run.Message}
		if run.Error != "" && run.Error != run.Message {
			status.Message += "; " + run.Error
		}
		return status
	case record.Broken != "":
		return Status{State: StateBroken, Message: record.Broken}
	case record.Waiting != nil:
		return Status{State: StateWaiting, Reason: record.Waiting.Reason, Request: record.Waiting.Request, Message: record.Waiting.Message}
	}
	return statusOfResults(record)
}

// statusOfResults prefers a failure that nobody has dealt with to a later success of another kind.
func statusOfResults(record *Record) Status {
	of := func(result Result) Status {
		return Status{State: State(result.Outcome), Request: result.Request, Message: result.Message}
	}
	for _, result := range slices.Backward(record.Results) {
		// A package's failure is kept apart, for as long as the package is unchanged.
		open := !result.Dismissed && !Satisfied(record, result.Request)
		if result.Request.Source == bootstrapv1.SourcePackage {
			open = len(record.Packages.Failures) > 0
		}
		if open && IsFailure(result.Outcome) {
			return of(result)
		}
	}
	if failures := record.Packages.Failures; len(failures) > 0 {
		return Status{State: StateFailed, Message: "package " + string(failures[0].Name) + ": " + failures[0].Message}
	}
	if n := len(record.Results); n > 0 && !IsFailure(record.Results[n-1].Outcome) {
		return of(record.Results[n-1])
	}
	return Status{State: StateIdle}
}

// InProgress reports whether the manager is working on the node. A run that waits for a person is not.
func (s Status) InProgress() bool {
	phase := bootstrapv1.MaintenancePhase(s.State)
	return phase != bootstrapv1.PhaseUnresponsive && slices.Contains(phases, phase)
}

// Failed reports whether the node needs a person's attention.
func (s Status) Failed() bool {
	return IsFailure(Outcome(s.State)) || s.State == State(bootstrapv1.PhaseUnresponsive)
}

// Coarse is the State with each outcome but Broken counted as Failed or Idle.
func (s Status) Coarse() State {
	switch {
	case s.State == StateBroken || !slices.Contains(outcomes, Outcome(s.State)):
		return s.State
	case s.Failed():
		return StateFailed
	}
	return StateIdle
}
