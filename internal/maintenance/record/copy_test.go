package record

import (
	"testing"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// The record without a number is from a backup if it is the earlier one, and from a rollback of the manager if it is the later one.
func TestTheLaterOfACopyAndAnUnnumberedRecordWins(t *testing.T) {
	result := func(second int64, outcome Outcome) Result {
		return Result{Outcome: outcome, Time: Timestamp(time.Unix(second, 0))}
	}
	refused, succeeded := result(1, bootstrapv1.OutcomeRefused), result(2, bootstrapv1.OutcomeSucceeded)
	during := func(sequence uint64, phase bootstrapv1.MaintenancePhase) Record {
		return Record{Sequence: sequence, Results: []Result{refused}, Run: &Run{Phase: phase}}
	}
	history := []Record{
		{},
		{Broken: "the record of its run was lost"},
		{Results: []Result{refused}},
		during(1, bootstrapv1.PhasePreparing),
		during(1, bootstrapv1.PhaseDraining),
		during(2, bootstrapv1.PhaseApplying),
		during(2, bootstrapv1.PhaseSettling),
		during(2, bootstrapv1.PhaseEnding),
		{Sequence: 2, Results: []Result{refused, succeeded}},
		{Sequence: 2, Results: []Result{refused, succeeded, result(3, bootstrapv1.OutcomeRefused)}},
		during(3, bootstrapv1.PhasePreparing),
	}
	for i, copied := range history[1:] {
		copied.CopyNumber = 1
		for j, stored := range history {
			if got := (&Copy{Record: copied}).Supersedes(&stored); got != (i+1 > j) {
				t.Errorf("copy %d supersedes record %d: %t", i+1, j, got)
			}
		}
	}
}
