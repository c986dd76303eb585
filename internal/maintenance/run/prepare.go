package run

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func (s *step) prepare() {
	switch state := s.Report.State; {
	case state == node.StateSucceeded && !s.kind.drains(s.run) && s.kind.UpdatesOS:
		s.endWithoutWork()
	case s.interrupted():
	case s.ReadError != "":
		if s.overdue(prepareTimeout) {
			s.cancel(bootstrapv1.OutcomeFailed, fmt.Sprintf("the node could not be checked within %s: %s", prepareTimeout, s.ReadError))
		}
	case state == node.StatePrepared:
		s.proceed()
	case state == "" && s.overdue(answerTimeout):
		s.unanswered()
	case s.overdue(prepareTimeout):
		s.cancel(bootstrapv1.OutcomeFailed, fmt.Sprintf("the agent was not prepared within %s: %s", prepareTimeout, record.Quote(s.Report.Reason)))
	}
}

// proceed takes a run that is prepared through its gates.
func (s *step) proceed() {
	if why := s.objection(); why != "" {
		s.cancel(bootstrapv1.OutcomeFailed, why)
		return
	}
	// Any of these may have come up during the download. The slot is given up, so that another node can go first.
	if why := cmp.Or(s.NoRoom, s.Alerts.Message, s.blockingPods()); why != "" {
		s.cancel(bootstrapv1.OutcomePostponed, why)
		return
	}
	switch passed, failure := s.awaitChecks(bootstrapv1.ChecksBefore, s.Rules.Gates.Before); {
	case failure != "":
		s.cancel(bootstrapv1.OutcomeFailed, failure)
	case !passed:
	case s.kind.drains(s.run):
		s.run.LoadBalanced = s.LoadBalanced
		s.enter(bootstrapv1.PhaseDraining)
	default:
		s.run.Workloads, s.run.StaticPods = s.Workloads, healthyStaticPods(s.Pods, s.Now)
		s.allowApply()
	}
}

func (s *step) objection() string {
	if s.kind.objection == nil {
		return ""
	}
	return s.kind.objection(s.run)
}

// endWithoutWork is for an agent that has found nothing to do.
func (s *step) endWithoutWork() {
	switch why := s.objection(); {
	case why != "":
		s.end(bootstrapv1.OutcomeFailed, why)
	case s.Record.Broken != "":
		s.end(bootstrapv1.OutcomeFailed, "there is nothing to install, and the node is still broken")
	case !Ready(s.Node):
		s.end(bootstrapv1.OutcomeFailed, "there is nothing to install, but the Node is not Ready")
	default:
		s.end(bootstrapv1.OutcomeSucceeded, s.kind.succeeded(&s.Record, s.Node))
	}
}

// unanswered blames the agent only if it has had a plan to answer.
func (s *step) unanswered() {
	switch {
	case metav1.HasAnnotation(s.Node.ObjectMeta, node.PlanAnnotation):
		s.cancel(bootstrapv1.OutcomeFailed, fmt.Sprintf("the agent did not answer within %s%s", answerTimeout, s.unauthenticatedState()))
	case s.keepsFailing():
		s.cancel(bootstrapv1.OutcomeFailed, "the plan could not be given to the agent: "+s.run.Error)
	case s.run.Error == "":
		s.run.Since = record.Timestamp(s.Now)
	}
}

func (s *step) drain() {
	if s.interrupted() {
		return
	}
	if s.ReadError == "" {
		// Such a pod may have come just before the cordon.
		if why := s.blockingPods(); why != "" {
			s.cancel(bootstrapv1.OutcomePostponed, why)
			return
		}
		s.run.Workloads, s.run.StaticPods = s.Workloads, healthyStaticPods(s.Pods, s.Now)
		if s.run.ExcludedSince.IsZero() && excluded(s.Node) {
			s.run.ExcludedSince = record.Timestamp(s.Now)
		}
	}
	switch mayEvict := MayEvict(s.run, s.Rules, s.Now); {
	case s.ReadError == "" && s.Node.Spec.Unschedulable && protected(s.Node) && mayEvict && s.Remaining == 0:
		s.allowApply()
	case !mayEvict && !s.run.ExcludedSince.IsZero():
		s.wait(bootstrapv1.WaitForLoadBalancersReason, "leaving its load balancers until "+EvictionsBegin(s.run, s.Rules).UTC().Format(time.RFC3339))
	case s.Rules.Drain == bootstrapv1.DrainEvict && s.overdue(drainTime(s.run, s.Rules)):
		s.cancel(bootstrapv1.OutcomeFailed, fmt.Sprintf("the drain did not end within %s: %s", s.Rules.DrainTimeout, s.run.Message))
	case s.overdue(drainTime(s.run, s.Rules) + stuckDrainTimeout):
		s.cancel(bootstrapv1.OutcomeFailed, "the node could not be emptied: "+s.run.Message)
	}
}

// interrupted handles whatever ends a run before its Apply plan.
func (s *step) interrupted() bool {
	switch s.Report.State {
	case "", node.StatePreparing, node.StatePrepared:
	case node.StateFailed, node.StateCancelled:
		s.end(bootstrapv1.OutcomeFailed, gaveUp(s.Report))
		return true
	default:
		// The record is behind the agent, as after a restore from backup.
		s.enterWith(bootstrapv1.PhaseApplying, "the agent has begun already")
		return true
	}
	outcome, why := s.unwanted()
	if why = cmp.Or(why, s.CannotSign); why != "" {
		s.cancel(outcome, why)
	}
	return why != ""
}

// unwanted says why the run should not go on to change the host, or nothing.
func (s *step) unwanted() (record.Outcome, string) {
	// Other requests may be on the Node or follow from it, and must not seem withdrawn because it cannot be read.
	source := s.run.Request.Source
	if s.Withdrawn && (s.Node != nil || source == bootstrapv1.SourceMachineDeployment || source == bootstrapv1.SourceInPlaceUpdate) {
		return bootstrapv1.OutcomeWithdrawn, "the request was withdrawn"
	}
	return bootstrapv1.OutcomePostponed, s.Postponed
}

// cancel undoes a run for which no Apply plan has been issued.
func (s *step) cancel(outcome record.Outcome, message string) {
	s.run.Outcome = outcome
	s.enterWith(bootstrapv1.PhaseCancelling, message)
	s.issue(node.StepCancel)
}

func (s *step) allowApply() {
	s.rememberBoot()
	s.enter(bootstrapv1.PhaseApplying)
	s.issue(node.StepApply)
}

func gaveUp(report node.Report) string {
	return "the agent gave up before it changed anything: " + record.Quote(report.Reason)
}

func (s *step) unauthenticatedState() string {
	annotations := s.Node.Annotations
	return fmt.Sprintf("; the Node's annotations, which anyone may have written, give the state %q and the reason %s",
		record.TruncateTo(annotations[node.StateAnnotation], 32), record.Quote(annotations[node.ReasonAnnotation]))
}
