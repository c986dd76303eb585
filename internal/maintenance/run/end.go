package run

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

var (
	finalStates = []node.State{node.StateSucceeded, node.StateCancelled, node.StateFailed, node.StateRolledBack, node.StateBroken}
	// hostChangedPhases are those in which the run may be the cause of what happens to the node.
	hostChangedPhases = []bootstrapv1.MaintenancePhase{
		bootstrapv1.PhaseApplying, bootstrapv1.PhaseUnresponsive, bootstrapv1.PhaseVerifying, bootstrapv1.PhaseRenewing, bootstrapv1.PhaseSettling,
	}
)

func (s *step) end(outcome record.Outcome, message string) {
	if s.run.Outcome = outcome; outcome == bootstrapv1.OutcomeBroken || outcome == bootstrapv1.OutcomeUnsettled {
		message = s.irreversibly(message)
	}
	s.enterWith(bootstrapv1.PhaseEnding, message)
	switch outcome {
	case bootstrapv1.OutcomeBroken:
		s.Record.Broken = s.run.Message
		s.keepPods()
	case bootstrapv1.OutcomeSucceeded:
		s.Record.Broken = ""
	}
}

func (s *step) awaitCancel() {
	if slices.Contains(finalStates, s.Report.State) || s.overdue(cancelTimeout) {
		s.enterWith(bootstrapv1.PhaseEnding, s.run.Message)
	}
}

// cleanUp never gives up on the Node's cordon. It does on the body, which the Node owns.
func (s *step) cleanUp() {
	want, owns := wantedMarks(&s.Record), s.Record.Owns
	switch {
	case s.HaltPending || s.Node == nil || metav1.HasAnnotation(s.Node.ObjectMeta, node.PlanAnnotation):
	case owns.ScaleDownDisabled || owns.SkipRemediation || owns.DoNotDisrupt:
	case want.Cordon && !s.Node.Spec.Unschedulable, !want.Cordon && (owns.Cordon || excludedByManager(s.Node)):
	case s.BodyDeleted:
		s.Record.LastRunID = s.run.ID
		s.finish()
	case s.keepsFailing():
		s.run.Message += "; " + s.run.Error
		s.finish()
	}
}

// abandon ends the run of a node that is going away. Its cordon is now Cluster API's business.
func (s *step) abandon() {
	switch {
	case s.HaltPending:
		return
	case s.run.Phase == bootstrapv1.PhaseEnding || s.run.Outcome == bootstrapv1.OutcomeBroken:
	case s.Type != "":
		// Spot interruptions and scale-ins take instances all the time, and nothing protects one from them.
		s.run.Outcome, s.run.Message = bootstrapv1.OutcomeAbandoned, "its instance or its Node was removed"
	case !s.Deleting && slices.Contains(hostChangedPhases, s.run.Phase):
		// The phase stays, and with it the protection, until the halt is stored: a health check would delete the Machine at once.
		s.run.Outcome, s.run.Message = bootstrapv1.OutcomeBroken, "the Node was deleted after the host began to change"
		s.Record.Broken = s.run.Message
		return
	default:
		s.run.Outcome, s.run.Message = bootstrapv1.OutcomeAbandoned, "the Machine or its Node was deleted"
	}
	s.Record.Owns = bootstrapv1.MaintenanceMarks{}
	s.finish()
}

func (s *step) finish() {
	s.notePackageFailures()
	if s.Record.Run = nil; s.run.Outcome != bootstrapv1.OutcomePostponed {
		s.Record = record.WithResult(s.Record, record.Result{
			Request: s.run.Request, Outcome: s.run.Outcome, Message: s.run.Message, Started: s.run.Started, Time: record.Timestamp(s.Now),
			Action: s.run.Action, From: s.run.From, To: record.Revision(s.run.Target.Version, s.run.Target.Digest),
		}, s.Requested)
	}
}
