package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// apply waits for the agent's last word. Nothing else returns the node to service.
func (s *step) apply() {
	report := s.seen.Report
	switch report.State {
	case node.StateSucceeded:
		if s.run.Packages != nil && !report.PackagesChanged {
			s.end(bootstrapv1.OutcomeFailed, "the agent reported success and said nothing of packages: upgrade the node to a newer agent")
			return
		}
		s.run.Outcome = ""
		s.enter(bootstrapv1.PhaseVerifying, "waiting for the Node to bear out the agent's report")
	case node.StateRolledBack:
		s.run.Outcome = bootstrapv1.OutcomeRolledBack
		s.enter(bootstrapv1.PhaseVerifying, "the agent rolled back: "+quote(report.Reason))
	case node.StateBroken:
		s.end(bootstrapv1.OutcomeBroken, "the agent could not mend the node: "+quote(report.Reason))
	case node.StateFailed:
		s.end(bootstrapv1.OutcomeFailed, "the agent gave up before it changed anything: "+quote(report.Reason))
	case node.StateCancelled:
		if s.run.Outcome == "" {
			s.end(bootstrapv1.OutcomeFailed, "the plan lapsed before the agent began, as it does if the node's clock is ahead: "+quote(report.Reason))
			return
		}
		s.end(s.run.Outcome, s.run.Message)
	default:
		s.await()
	}
}

func (s *step) await() {
	if s.run.Phase == bootstrapv1.PhaseUnresponsive {
		return
	}
	if s.overdue(applyTimeout) {
		s.enter(bootstrapv1.PhaseUnresponsive, fmt.Sprintf(
			"the agent has not finished within %s, so the node stays cordoned until it does or the Machine is deleted%s", applyTimeout, s.hearsay()))
		return
	}
	if s.run.Step != node.StepApply || !slices.Contains([]node.State{"", node.StatePreparing, node.StatePrepared}, s.seen.Report.State) {
		return
	}
	outcome, why := s.unwanted()
	if why == "" && !s.m.Node.Spec.Unschedulable && !inService(s.run) {
		outcome, why = bootstrapv1.OutcomePostponed, "someone uncordoned the node after its drain"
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
		s.record.Broken = ""
		s.enter(bootstrapv1.PhaseSettling, "returning the node to service")
	case s.overdue(verifyTimeout) && rolledBack:
		s.end(bootstrapv1.OutcomeBroken, "the Node is not Ready although "+s.run.Message)
	case s.overdue(verifyTimeout):
		s.end(bootstrapv1.OutcomeBroken, "the agent reported success, but "+doubt)
	case !rolledBack:
		s.run.Message = "the agent is done, but " + doubt
	}
}

// doubt says how the Node's status differs from that of a node on which the run succeeded.
func (s *step) doubt() string {
	info, heartbeat := s.m.Node.Status.NodeInfo, readyCondition(s.m.Node).LastHeartbeatTime
	switch {
	case !s.readyEnough():
		return "the Node is not Ready"
	case s.run.Target.Version != "" && info.KubeletVersion != s.run.Target.Version:
		return fmt.Sprintf("the kubelet is at %s, not %s", quote(info.KubeletVersion), s.run.Target.Version)
	case reboots(s.run) && info.BootID == s.run.BootID:
		return "the boot ID has not changed"
	case heartbeat.Equal(&s.run.Heartbeat) && (s.run.Packages == nil || reboots(s.run)):
		return "the kubelet has not reported since the work began"
	}
	return ""
}

func (s *step) settle() {
	if s.record.Owns.Cordon {
		return
	}
	rules := s.m.Rules()
	unwell := cmp.Or(s.doubt(), Summary(s.seen.Unsettled))
	if unwell != "" {
		s.run.SoakingSince, s.run.Message = metav1.Time{}, Bounded(unwell)
		if s.overdue(rules.SettleTimeout + rules.Soak) {
			s.end(bootstrapv1.OutcomeUnsettled, "the work is done, but "+unwell)
		}
		return
	}
	if s.run.SoakingSince.IsZero() {
		s.run.SoakingSince = stamp(s.w.Now)
	}
	if until := s.run.SoakingSince.Add(rules.Soak); s.w.Now.Before(until) {
		s.run.Message = "soaking until " + until.UTC().Format(time.RFC3339)
		return
	}
	if s.run.Packages != nil {
		s.end(bootstrapv1.OutcomeSucceeded, "the packages are as asked")
		return
	}
	s.end(bootstrapv1.OutcomeSucceeded, "the node is Ready at "+cut(s.m.Node.Status.NodeInfo.KubeletVersion, 64))
}
