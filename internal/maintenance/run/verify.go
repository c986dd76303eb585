package run

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func (s *step) verify() {
	rolledBack := s.run.Outcome == bootstrapv1.OutcomeRolledBack
	switch doubt := s.doubt(); {
	case doubt.IsZero() && rolledBack:
		s.end(bootstrapv1.OutcomeRolledBack, s.run.Message)
	case doubt.IsZero() && s.kind.installs:
		if s.kind.renews {
			s.Record.UpgradedNodeUID, s.Record.Cleaned = s.Node.UID, s.Record.Cleaned || s.run.Renewal.Cleans
		}
		s.enter(bootstrapv1.PhaseRenewing)
	case doubt.IsZero():
		s.returnToService()
	case s.overdue(verifyTimeout) && rolledBack:
		s.end(bootstrapv1.OutcomeBroken, doubt.Message+" although "+s.run.Message)
	case s.overdue(verifyTimeout):
		s.end(bootstrapv1.OutcomeBroken, "the agent reported success, but "+doubt.Message)
	case rolledBack:
		s.wait(doubt.Reason, s.run.Message)
	default:
		s.wait(doubt.Reason, "the agent is done, but "+doubt.Message)
	}
}

func (s *step) returnToService() {
	s.Record.Broken, s.Record.BrokenPods = "", bootstrapv1.MaintenancePods{}
	s.enter(bootstrapv1.PhaseSettling)
}

// doubt says why the node does not pass for one on which the agent's report is true, or nothing.
func (s *step) doubt() record.Wait {
	var why string
	switch {
	case s.ReadError != "":
		why = "the node could not be checked (" + s.ReadError + ")"
	case !s.readyEnough():
		why = "the Node is not Ready"
	case s.run.Outcome != bootstrapv1.OutcomeRolledBack:
		why = s.kind.verify(s.run, s.Node)
	}
	if why != "" {
		return record.Wait{Reason: bootstrapv1.WaitForNodeStatusReason, Message: why}
	}
	return waitForPods(s.unhealthyPods())
}

func waitForPods(unhealthy []string) record.Wait {
	if len(unhealthy) == 0 {
		return record.Wait{}
	}
	return record.Wait{Reason: bootstrapv1.WaitForWorkloadsReason, Message: record.Summarize(unhealthy)}
}

// readyEnough lets a run end on a Node that was not Ready before it, as one that has no network yet.
func (s *step) readyEnough() bool {
	return s.Node != nil && (Ready(s.Node) || (s.run.Packages != nil && !s.run.Packages.KeepReady))
}

func (s *step) settle() {
	overdue := s.overdue(s.Rules.SettleTimeout + Soak(s.run, s.Rules))
	if s.Record.Owns.Cordon || s.ReadError != "" {
		if overdue && s.keepsFailing() {
			s.end(bootstrapv1.OutcomeUnsettled, "the work is done, but the node's return to service could not be confirmed: "+s.run.Error)
		}
		return
	}
	if unhealthy := cmp.Or(s.doubt(), waitForPods(s.Unhealthy)); !unhealthy.IsZero() {
		if s.run.SoakingSince = (metav1.Time{}); overdue {
			s.end(bootstrapv1.OutcomeUnsettled, "the work is done, but "+unhealthy.Message)
		} else {
			s.wait(unhealthy.Reason, unhealthy.Message)
		}
		return
	}
	if s.run.SoakingSince.IsZero() {
		s.run.SoakingSince = record.Timestamp(s.Now)
	}
	if until := s.run.SoakingSince.Add(Soak(s.run, s.Rules)); s.Now.Before(until) {
		s.wait(bootstrapv1.WaitSoakingReason, "soaking until "+until.UTC().Format(time.RFC3339))
		return
	}
	message := s.kind.succeeded(s.Node)
	switch before, now := s.run.ModifiedFiles, drift.ModifiedFiles(s.Node); {
	case now != "":
		message += "; it has still drifted, since this run does not write these files, which were changed on the host: " + now
	case before != "" && !isLive(s.run):
		message += "; this undid what had been changed on the host in " + before
	}
	s.end(bootstrapv1.OutcomeSucceeded, message)
}
