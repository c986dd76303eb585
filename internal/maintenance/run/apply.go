package run

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// apply waits for the agent's final report. Nothing else returns the node to service.
func (s *step) apply() {
	reason := record.Quote(s.Report.Reason)
	switch s.Report.State {
	case node.StateSucceeded:
		if s.kind.distrust != nil && s.kind.distrust(s.Report) != "" {
			s.end(bootstrapv1.OutcomeFailed, s.kind.distrust(s.Report))
			return
		}
		s.run.Outcome = ""
		s.enter(bootstrapv1.PhaseVerifying)
	case node.StateRolledBack:
		s.run.Outcome = bootstrapv1.OutcomeRolledBack
		s.enterWith(bootstrapv1.PhaseVerifying, "the agent rolled back: "+reason)
	case node.StateBroken:
		s.end(bootstrapv1.OutcomeBroken, "the agent could not fix the node: "+reason)
	case node.StateFailed:
		s.end(bootstrapv1.OutcomeFailed, gaveUp(s.Report))
	case node.StateCancelled:
		if s.run.Outcome == "" {
			s.end(bootstrapv1.OutcomeFailed, "the plan expired before the agent began, as it does if the node's clock is ahead: "+reason)
			return
		}
		s.end(s.run.Outcome, s.run.Message)
	default:
		s.awaitAgent()
	}
}

func (s *step) awaitAgent() {
	// The agent may have finished unseen. To call it unresponsive would let a health check replace its node.
	if s.run.Phase == bootstrapv1.PhaseUnresponsive || s.ReadError != "" {
		return
	}
	if timeout := max(applyTimeout, time.Duration(s.run.ApplyTimeoutSeconds)*time.Second); s.overdue(timeout) {
		s.enterWith(bootstrapv1.PhaseUnresponsive, fmt.Sprintf(
			"the agent has not finished within %s, so the node stays cordoned until it does or the Machine is deleted%s", timeout, s.unauthenticatedState()))
		return
	}
	if s.run.Step != node.StepApply || !slices.Contains([]node.State{"", node.StatePreparing, node.StatePrepared}, s.Report.State) {
		return
	}
	outcome, why := s.unwanted()
	if why == "" && !s.Node.Spec.Unschedulable && s.kind.drains(s.run) {
		why = "someone uncordoned the node after its drain"
	}
	if why != "" {
		s.run.Outcome, s.run.Message = outcome, why
		s.issue(node.StepCancel)
	}
}

func (s *step) verify() {
	rolledBack := s.run.Outcome == bootstrapv1.OutcomeRolledBack
	switch doubt := s.doubt(); {
	case rolledBack && s.readyEnough():
		s.end(bootstrapv1.OutcomeRolledBack, s.run.Message)
	case !rolledBack && doubt == "":
		s.Record.Broken = ""
		s.enter(bootstrapv1.PhaseSettling)
	case s.overdue(verifyTimeout) && rolledBack:
		s.end(bootstrapv1.OutcomeBroken, doubt+" although "+s.run.Message)
	case s.overdue(verifyTimeout):
		s.end(bootstrapv1.OutcomeBroken, "the agent reported success, but "+doubt)
	case !rolledBack:
		s.wait(bootstrapv1.WaitForNodeStatusReason, "the agent is done, but "+doubt)
	}
}

// doubt says why the node does not pass for one on which the run succeeded, or nothing.
func (s *step) doubt() string {
	switch {
	case s.ReadError != "":
		return "the node could not be checked (" + s.ReadError + ")"
	case !s.readyEnough():
		return "the Node is not Ready"
	}
	return s.kind.verify(s.run, s.Node)
}

// readyEnough lets a run end on a Node that was not Ready before it, as one that has no network yet.
func (s *step) readyEnough() bool {
	return s.Node != nil && (Ready(s.Node) || (s.run.Packages != nil && !s.run.Packages.KeepReady))
}

func (s *step) settle() {
	overdue := s.overdue(s.Rules.SettleTimeout + s.Rules.Soak)
	if s.Record.Owns.Cordon || s.ReadError != "" {
		if overdue && s.keepsFailing() {
			s.end(bootstrapv1.OutcomeUnsettled, "the work is done, but the node's return to service could not be confirmed: "+s.run.Error)
		}
		return
	}
	doubt := s.doubt()
	if unhealthy := cmp.Or(doubt, record.Summarize(s.Unhealthy)); unhealthy != "" {
		s.run.SoakingSince = metav1.Time{}
		switch {
		case overdue:
			s.end(bootstrapv1.OutcomeUnsettled, "the work is done, but "+unhealthy)
		case doubt != "":
			s.wait(bootstrapv1.WaitForNodeStatusReason, unhealthy)
		default:
			s.wait(bootstrapv1.WaitForWorkloadsReason, unhealthy)
		}
		return
	}
	if s.run.SoakingSince.IsZero() {
		s.run.SoakingSince = record.Timestamp(s.Now)
	}
	if until := s.run.SoakingSince.Add(s.Rules.Soak); s.Now.Before(until) {
		s.wait(bootstrapv1.WaitSoakingReason, "soaking until "+until.UTC().Format(time.RFC3339))
		return
	}
	s.end(bootstrapv1.OutcomeSucceeded, s.kind.succeeded(s.Node))
}
