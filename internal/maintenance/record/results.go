package record

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

const maxResults = 32

// IsFailure reports whether an outcome needs a person's attention.
func IsFailure(outcome Outcome) bool {
	switch outcome {
	case bootstrapv1.OutcomeRefused, bootstrapv1.OutcomeFailed, bootstrapv1.OutcomeRolledBack, bootstrapv1.OutcomeUnsettled, bootstrapv1.OutcomeBroken:
		return true
	}
	return false
}

// CarriedOut reports whether the request has had its one turn.
func CarriedOut(record *Record, request Request) bool {
	result := record.Result(request)
	return result != nil && result.Outcome != bootstrapv1.OutcomeWithdrawn
}

// Satisfied reports whether the request succeeded, or a later one of its kind did.
func Satisfied(record *Record, request Request) bool {
	i := slices.IndexFunc(record.Results, func(r Result) bool { return r.Request == request })
	return i >= 0 && slices.ContainsFunc(record.Results[i:], func(r Result) bool {
		return r.Request.Kind == request.Kind && r.Outcome == bootstrapv1.OutcomeSucceeded
	})
}

// WithResult adds a result to a record. It forgets the oldest, but none that is still requested.
func WithResult(record Record, result Result, requested []Request) Record {
	results := slices.DeleteFunc(slices.Clone(record.Results), func(r Result) bool { return r.Request == result.Request })
	oldest := slices.IndexFunc(results, func(r Result) bool { return !slices.Contains(requested, r.Request) })
	if len(results) >= maxResults && oldest >= 0 {
		results = slices.Delete(results, oldest, oldest+1)
	}
	result.Message = Truncate(result.Message)
	results = append(results, result)
	record.Results, record.Waiting = results, nil
	return record
}

// Revision names one side of an upgrade briefly, since a record holds many results.
func Revision(version, digest string) bootstrapv1.MaintenanceRevision {
	return bootstrapv1.MaintenanceRevision{Version: TruncateTo(version, 64), Configuration: digest[:min(len(digest), 12)]}
}

// Timestamp gives a time as it comes back from JSON, so that a record equals its stored form.
func Timestamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }
