package cli

import (
	"context"
	"time"

	"github.com/capkops/capkops/internal/cli/term"
)

// poll calls look until it is done. It rests in proportion to the time that a look takes, so that
// following a large cluster does not load its API server.
func poll(ctx context.Context, look func() (done bool, err error)) error {
	for {
		began := time.Now()
		if done, err := look(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(time.Second, 4*time.Since(began)), 10*time.Second)):
		}
	}
}

// retrier tolerates an API server that is unavailable for a while, and says so once.
type retrier struct {
	out     *term.Printer
	failing bool
}

func (r *retrier) tolerate(err error) error {
	if isPermanent(err) {
		return err
	}
	if err != nil && !r.failing {
		r.out.Line(term.Yellow, "Warning: %v; trying again", err)
	}
	r.failing = err != nil
	return nil
}
