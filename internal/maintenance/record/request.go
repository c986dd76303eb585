package record

import (
	"crypto/sha256"
	"fmt"
)

const maxIDLength = 128

// RequestID returns the ID under which an annotation's value is recorded.
func RequestID(value string) string {
	if len(value) > maxIDLength {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(value)))
	}
	return value
}

// PackagesRequestID returns the ID of a change of packages, given its summary.
func PackagesRequestID(summary string) string { return TruncateTo(summary, maxIDLength) }

// Wait is why something cannot go on. The zero value says that it can.
type Wait struct{ Reason, Message string }

// Waitf returns a Wait with a formatted message.
func Waitf(reason, format string, args ...any) Wait {
	return Wait{Reason: reason, Message: Truncate(fmt.Sprintf(format, args...))}
}

// IsZero reports that nothing is waited for.
func (w Wait) IsZero() bool { return w == Wait{} }
