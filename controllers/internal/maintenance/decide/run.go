package decide

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

const (
	// answerTimeout is how long an agent has to acknowledge its first plan.
	answerTimeout  = 3 * time.Minute
	prepareTimeout = 30 * time.Minute
	// startWithin is how long an Apply plan stays good.
	startWithin = 5 * time.Minute
	// applyTimeout allows for a slow reboot of bare metal.
	applyTimeout  = 30 * time.Minute
	verifyTimeout = 6 * time.Minute
	cancelTimeout = time.Minute
)

// Observation is what was seen of a run in the workload cluster, beside its Node.
type Observation struct {
	// Report is the agent's authenticated account of this run, or zero.
	Report node.Report
	// HasBody says that the run's Secret exists.
	HasBody bool
	// CannotSign is why no plan can be signed, or nothing.
	CannotSign string
	// OthersCordon says that someone else has cordoned the Node since the manager did.
	OthersCordon bool
	// Remaining, while draining, counts the pods that have yet to leave.
	Remaining int
	// Workloads, while draining, are those that have or had pods on the node.
	Workloads []bootstrapv1.MaintenanceWorkload
	// Unsettled, while settling, names what is not well yet.
	Unsettled []string
}

// Begin returns the record of a run that has its slot and its body.
func (w *World) Begin(start Start, target bootstrapv1.MaintenanceTarget, bodySHA256 string) Record {
	m := start.Machine
	s := &step{w: w, m: m, record: m.Record}
	s.record.Waiting = nil
	s.record.Run = &Run{
		ID: start.RunID, Request: start.Request, NodeName: m.Node.Name, NodeUID: m.Node.UID, Target: target, BodySHA256: bodySHA256,
		Packages: packageRun(start),
	}
	s.run = s.record.Run
	s.remember()
	s.enter(bootstrapv1.PhasePreparing, "waiting for the agent to download and verify")
	s.issue(node.StepPrepare)
	return s.record
}

// Abort returns the record of a run that has its slot and cannot be given its body.
func (w *World) Abort(start Start, why string) Record {
	s := &step{w: w, record: w.Begin(start, bootstrapv1.MaintenanceTarget{}, "")}
	s.run = s.record.Run
	s.end(bootstrapv1.OutcomeFailed, why)
	return s.record
}

// Advance returns the Machine's record one step on. The caller stores it, and only then makes
// the Node match it. The Machine's Node is nil if the run's Node is gone.
func (w *World) Advance(m *Machine, seen Observation) Record {
	s := &step{w: w, m: m, seen: seen, record: *m.Record.DeepCopy()}
	s.run = s.record.Run
	if m.leaving() {
		return s.abandon()
	}
	s.notePackages()
	switch s.run.Phase {
	case bootstrapv1.PhasePreparing:
		s.prepare()
	case bootstrapv1.PhaseDraining:
		s.drain()
	case bootstrapv1.PhaseApplying, bootstrapv1.PhaseUnresponsive:
		s.apply()
	case bootstrapv1.PhaseVerifying:
		s.verify()
	case bootstrapv1.PhaseSettling:
		s.settle()
	case bootstrapv1.PhaseCancelling:
		if terminal(seen.Report.State) || s.overdue(cancelTimeout) {
			s.enter(bootstrapv1.PhaseEnding, s.run.Message)
		}
	case bootstrapv1.PhaseEnding:
		if s.trackMarks(); s.tidy() {
			return s.finish()
		}
	}
	s.trackMarks()
	return s.record
}

type step struct {
	w      *World
	m      *Machine
	seen   Observation
	record Record
	run    *Run
}

func (s *step) enter(phase bootstrapv1.MaintenancePhase, message string) {
	s.run.Phase, s.run.Since, s.run.Message = phase, stamp(s.w.Now), Bounded(message)
}

// issue numbers a new plan. The clock keeps the numbers rising after a restore from backup.
func (s *step) issue(next node.Step) {
	s.run.Step, s.run.StartBy = next, metav1.Time{}
	if next == node.StepApply {
		s.run.StartBy = stamp(s.w.Now.Add(startWithin))
	}
	s.record.Sequence = max(s.record.Sequence+1, uint64(s.w.Now.UnixMilli()))
}

func (s *step) remember() {
	s.run.BootID, s.run.Heartbeat = s.m.Node.Status.NodeInfo.BootID, readyCondition(s.m.Node).LastHeartbeatTime
}

func (s *step) overdue(timeout time.Duration) bool { return !s.w.Now.Before(s.run.Since.Add(timeout)) }

func (s *step) end(outcome Outcome, message string) {
	s.run.Outcome = outcome
	s.enter(bootstrapv1.PhaseEnding, message)
	switch outcome {
	case bootstrapv1.OutcomeBroken:
		s.record.Broken = s.run.Message
	case bootstrapv1.OutcomeSucceeded:
		s.record.Broken = ""
	}
}

// cancel undoes a run for which no Apply plan has been issued.
func (s *step) cancel(outcome Outcome, message string) {
	s.run.Outcome = outcome
	s.enter(bootstrapv1.PhaseCancelling, message)
	s.issue(node.StepCancel)
}

// unwanted says why the run should not go on to change the host, or nothing.
func (s *step) unwanted() (Outcome, string) {
	if s.w.withdrawn(s.m, s.run.Request) {
		return bootstrapv1.OutcomeWithdrawn, "the request was withdrawn"
	}
	if halt := s.w.halted(s.m, s.run.Request); halt != nil && halt.Machine != s.m.Name {
		return bootstrapv1.OutcomePostponed, "the rollout halted at Machine " + halt.Machine
	}
	if why := s.m.closed(); why != "" {
		return bootstrapv1.OutcomePostponed, "the window has closed; " + why
	}
	return "", ""
}

// interrupted handles whatever ends a run before its Apply plan.
func (s *step) interrupted() bool {
	switch s.seen.Report.State {
	case "", node.StatePreparing, node.StatePrepared:
	case node.StateFailed, node.StateCancelled:
		s.end(bootstrapv1.OutcomeFailed, "the agent gave up before it changed anything: "+quote(s.seen.Report.Reason))
		return true
	default:
		// The record is behind the agent, as after a restore from backup.
		s.enter(bootstrapv1.PhaseApplying, "the agent has begun already")
		return true
	}
	outcome, why := s.unwanted()
	if why == "" && s.seen.CannotSign != "" {
		outcome, why = bootstrapv1.OutcomePostponed, s.seen.CannotSign
	}
	if why != "" {
		s.cancel(outcome, why)
	}
	return why != ""
}

func (s *step) prepare() {
	switch state := s.seen.Report.State; {
	case s.interrupted():
	case state == node.StatePrepared:
		// Other nodes may have gone down during the download.
		if why := s.m.full(); why != "" {
			s.cancel(bootstrapv1.OutcomePostponed, why)
			return
		}
		if inService(s.run) {
			s.release()
			return
		}
		s.enter(bootstrapv1.PhaseDraining, "cordoning the node")
	case state == "" && s.overdue(answerTimeout):
		s.cancel(bootstrapv1.OutcomeFailed, fmt.Sprintf("the agent did not answer within %s%s", answerTimeout, s.hearsay()))
	case s.overdue(prepareTimeout):
		s.cancel(bootstrapv1.OutcomeFailed, fmt.Sprintf("the agent was not prepared within %s: %s", prepareTimeout, quote(s.seen.Report.Reason)))
	}
}

// release lets the agent change the host.
func (s *step) release() {
	s.remember()
	s.enter(bootstrapv1.PhaseApplying, "waiting for the agent to finish")
	s.issue(node.StepApply)
}

// hearsay repeats the Node's unauthenticated annotations.
func (s *step) hearsay() string {
	annotations := s.m.Node.Annotations
	return fmt.Sprintf("; the Node's annotations, which anyone may have written, give the state %q and the reason %s",
		cut(annotations[node.StateAnnotation], 32), quote(annotations[node.ReasonAnnotation]))
}

func (s *step) drain() {
	if s.interrupted() {
		return
	}
	s.run.Workloads = s.seen.Workloads
	rules := s.m.Rules()
	switch {
	case s.m.Node.Spec.Unschedulable && Shielded(s.m.Node) && s.seen.Remaining == 0:
		s.release()
	case rules.Drain == bootstrapv1.DrainEvict && s.overdue(rules.DrainTimeout):
		s.cancel(bootstrapv1.OutcomeFailed, fmt.Sprintf("the drain did not end within %s: %s", rules.DrainTimeout, s.run.Message))
	case s.overdue(rules.DrainTimeout + defaultDrainTimeout):
		s.cancel(bootstrapv1.OutcomeFailed, "the node could not be emptied: "+s.run.Message)
	}
}

// Forcing reports whether the pods that are left on a draining node are to be deleted.
func (w *World) Forcing(m *Machine) bool {
	rules := m.Rules()
	return rules.Drain == bootstrapv1.DrainForce && !w.Now.Before(m.Record.Run.Since.Add(rules.DrainTimeout))
}

// abandon ends the run of a node that is going away. Its cordon is now Cluster API's business.
func (s *step) abandon() Record {
	s.record.Owns = bootstrapv1.MaintenanceMarks{}
	if s.run.Phase != bootstrapv1.PhaseEnding {
		s.run.Outcome, s.run.Message = bootstrapv1.OutcomeAbandoned, "the Machine or its Node was deleted"
	}
	return s.finish()
}

func (s *step) finish() Record {
	s.record.Run = nil
	s.notePackageFailures()
	if s.run.Outcome == bootstrapv1.OutcomePostponed {
		return s.record
	}
	return s.w.WithResult(s.m, s.record, s.run.Request, s.run.Outcome, s.run.Message)
}

func terminal(state node.State) bool {
	return slices.Contains([]node.State{node.StateSucceeded, node.StateCancelled, node.StateFailed, node.StateRolledBack, node.StateBroken}, state)
}
