package record_test

import (
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func TestProgressOfOneRequest(t *testing.T) {
	asked := record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachine, ID: "asked"}
	other := record.Request{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourceMachine, ID: "asked"}
	retry := record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachineDeployment, ID: "retry"}
	ended := func(outcome record.Outcome, later ...record.Result) []record.Result {
		return append([]record.Result{{Request: asked, Outcome: outcome, Message: "why"}}, later...)
	}
	at := func(state record.State, reason string, ended bool) record.Progress {
		return record.Progress{Status: record.Status{State: state, Reason: reason, Request: asked, Message: "why"}, Ended: ended}
	}
	waiting := &bootstrapv1.MaintenanceWait{Request: asked, Reason: "Code", Message: "why"}

	for name, c := range map[string]struct {
		record          record.Record
		want            record.Progress
		pending, undone bool
	}{
		"not taken up":           {},
		"another runs":           {record: record.Record{Run: &record.Run{Request: other, Phase: bootstrapv1.PhaseDraining}}},
		"another source waits":   {record: record.Record{Waiting: &bootstrapv1.MaintenanceWait{Request: retry}}},
		"waits on a broken node": {record: record.Record{Waiting: waiting, Broken: "it is down"}, want: at("Waiting", "Code", false), pending: true},
		"runs": {
			record: record.Record{Run: &record.Run{Request: asked, Phase: bootstrapv1.PhaseDraining, Reason: "Code", Message: "why"}},
			want:   at("Draining", "Code", false), pending: true,
		},
		"ends": {
			record: record.Record{Run: &record.Run{Request: asked, Phase: bootstrapv1.PhaseEnding, Outcome: bootstrapv1.OutcomeFailed, Message: "why"}},
			want:   at("Ending", "", false),
		},
		"succeeded":               {record: record.Record{Results: ended(bootstrapv1.OutcomeSucceeded)}, want: at("Succeeded", "", true)},
		"withdrawn":               {record: record.Record{Results: ended(bootstrapv1.OutcomeWithdrawn)}},
		"withdrawn and set again": {record: record.Record{Results: ended(bootstrapv1.OutcomeWithdrawn), Waiting: waiting}, want: at("Waiting", "Code", false), pending: true},
		"failed, then another kind succeeded": {
			record: record.Record{Results: ended(bootstrapv1.OutcomeRolledBack, record.Result{Request: other, Outcome: bootstrapv1.OutcomeSucceeded})},
			want:   at("RolledBack", "", true), undone: true,
		},
		"failed, then a retry succeeded": {
			record: record.Record{Results: ended(bootstrapv1.OutcomeRolledBack, record.Result{Request: retry, Outcome: bootstrapv1.OutcomeSucceeded})},
			want:   at("RolledBack", "", true),
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			g.Expect(record.ProgressOf(&c.record, asked)).To(Equal(c.want))
			g.Expect(record.LeftUndone(&c.record, asked)).To(Equal(c.undone))
			request, pending := record.PendingRequest(&c.record, asked.Kind, asked.Source)
			g.Expect(pending).To(Equal(c.pending))
			g.Expect(request == asked).To(Equal(c.pending))
		})
	}
}
