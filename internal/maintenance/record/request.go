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
