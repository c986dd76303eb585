package testenv

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// RetryOnConflict repeats a read and a write for as long as they lose a race, or about a minute. On a
// busy machine a running controller can win more times in a row than client-go's backoffs allow.
func RetryOnConflict(readAndWrite func() error) error {
	return retry.RetryOnConflict(wait.Backoff{Steps: 2000, Duration: 20 * time.Millisecond, Jitter: 1}, readAndWrite)
}
