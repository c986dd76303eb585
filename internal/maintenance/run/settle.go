package run

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func (s *step) settle() {
	timeout := s.Rules.SettleTimeout + Soak(s.run, s.Rules)
	if s.run.Checks.Stage == bootstrapv1.ChecksAfter {
		timeout += s.Rules.Gates.CheckTimeout
	}
	overdue := s.overdue(timeout)
	if s.Record.Owns.Cordon || s.ReadError != "" {
		if overdue && s.keepsFailing() {
			s.end(bootstrapv1.OutcomeUnsettled, "the work is done, but the node's return to service could not be confirmed: "+s.run.Error)
		}
		return
	}
	doubt := s.doubt()
	if unhealthy := cmp.Or(doubt, waitForPods(slices.Concat(s.Unhealthy, s.UnreadyDaemonPods))); !unhealthy.IsZero() {
		if s.run.SoakingSince = (metav1.Time{}); overdue {
			s.endUnsettled(unhealthy.Message, !doubt.IsZero() || len(s.UnreadyDaemonPods) > 0)
		} else {
			s.wait(unhealthy.Reason, unhealthy.Message)
		}
		return
	}
	switch passed, failure := s.awaitChecks(bootstrapv1.ChecksAfter, s.Rules.Gates.After); {
	case failure != "":
		s.endUnsettled(failure, true)
	case passed:
		s.soak()
	default:
		s.run.SoakingSince = metav1.Time{}
	}
}

// endUnsettled cordons the node again if the fault is its own and the change cannot be undone.
func (s *step) endUnsettled(why string, ownFault bool) {
	outcome := bootstrapv1.OutcomeUnsettled
	if ownFault && s.kind.UpdatesOS {
		outcome = bootstrapv1.OutcomeBroken
	}
	s.end(outcome, "the work is done, but "+why)
}

func (s *step) soak() {
	if s.run.SoakingSince.IsZero() {
		s.run.SoakingSince = record.Timestamp(s.Now)
	}
	if until := s.run.SoakingSince.Add(Soak(s.run, s.Rules)); s.Now.Before(until) {
		s.wait(bootstrapv1.WaitSoakingReason, "soaking until "+until.UTC().Format(time.RFC3339))
		return
	}
	message := s.kind.succeeded(&s.Record, s.Node)
	switch before, now := s.run.ModifiedFiles, drift.ModifiedFiles(s.Node); {
	case now != "":
		message += "; it has still drifted, since this run does not write these files, which were changed on the host: " + now
	case before != "" && !isLive(s.run):
		message += "; this undid what had been changed on the host in " + before
	}
	if s.run.Target.NeedsUpdate {
		message += "; " + NeedsUpdateWarning
	}
	s.end(bootstrapv1.OutcomeSucceeded, message)
}
