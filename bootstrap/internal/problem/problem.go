// Package problem holds the error that a user can mend.
package problem

import "fmt"

// Error is a failure that a user can mend.
type Error struct {
	// Reason is a condition reason from the bootstrap API.
	Reason string
	// Message names the cause and the mend. It is the same each time, and holds no secret.
	Message string
}

func (e *Error) Error() string { return e.Message }

// New returns an *Error.
func New(reason, format string, args ...any) error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
