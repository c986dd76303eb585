package record

import bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"

// Progress is how far one request has come on a node.
type Progress struct {
	// Status speaks of this request alone. It is zero if the manager has not taken the request up.
	Status
	Ended bool
}

// ProgressOf ignores a Withdrawn result, since its ID may have been set again.
func ProgressOf(record *Record, request Request) Progress {
	switch {
	case record.Run != nil && record.Run.Request == request:
		return Progress{Status: StatusFrom(&Record{Run: record.Run}, nil)}
	case CarriedOut(record, request):
		result := record.Result(request)
		return Progress{Status: Status{State: State(result.Outcome), Request: request, Message: result.Message}, Ended: true}
	case record.Waiting != nil && record.Waiting.Request == request:
		return Progress{Status: StatusFrom(&Record{Waiting: record.Waiting}, nil)}
	}
	return Progress{}
}

// PendingRequest returns the request of a kind and source that is running or waiting, and has no outcome yet.
func PendingRequest(record *Record, kind bootstrapv1.MaintenanceKind, source bootstrapv1.MaintenanceSource) (Request, bool) {
	matches := func(request Request) bool { return request.Kind == kind && request.Source == source }
	switch {
	case record.Run != nil && record.Run.Outcome == "" && matches(record.Run.Request):
		return record.Run.Request, true
	case record.Waiting != nil && matches(record.Waiting.Request):
		return record.Waiting.Request, true
	}
	return Request{}, false
}

// LeftUndone reports whether the request failed on the node, and no later one made up for it.
func LeftUndone(record *Record, request Request) bool {
	result := record.Result(request)
	return result != nil && IsFailure(result.Outcome) && !Satisfied(record, request)
}
