package enroll

import (
	"time"
)

const (
	firstRetry = 5 * time.Second
	lastRetry  = 10 * time.Minute
)

// Failure is the latest of a node's pods. It is kept in memory, so a restarted manager tries again at once.
type Failure struct {
	// Revision is that of the pod. A pod that is given anything else need not wait.
	Revision string
	Message  string
	RetryAt  time.Time

	delay time.Duration
}

// Next returns the Failure that follows f, which may be zero.
func (f Failure) Next(revision, message string, now time.Time) Failure {
	delay := firstRetry
	if f.Revision == revision {
		delay = min(2*f.delay, lastRetry)
	}
	return Failure{Revision: revision, Message: message, RetryAt: now.Add(delay), delay: delay}
}
