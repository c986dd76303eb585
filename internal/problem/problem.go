// Package problem is the kind of error that belongs in a condition rather than in a retry loop.
package problem

import (
	"errors"
	"fmt"
	"strings"
)

// Problem is something that a person can fix, or that will resolve by itself.
type Problem struct {
	Reason string
	// Message names the cause and the fix. It is the same each time, so that status is not rewritten.
	Message string
	// Waiting means that nothing is wrong: the answer is on its way.
	Waiting bool
}

func (p *Problem) Error() string { return p.Message }

// New returns a problem that a person must fix.
func New(reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Wait returns a problem that resolves by itself.
func Wait(reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Waiting: true}
}

// From returns the Problem in err, or nil if err is nil or only worth a retry.
func From(err error) *Problem {
	p, _ := errors.AsType[*Problem](err)
	return p
}

// Note is the message, cut to fit an event. The API server drops an event with a longer one.
func (p *Problem) Note() string {
	const limit = 1000
	if len(p.Message) <= limit {
		return p.Message
	}
	return strings.ToValidUTF8(p.Message[:limit], "") + "…"
}
