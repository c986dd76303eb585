package testenv

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// RunBeside runs a package's tests while a manager works, and then stops it.
func RunBeside(ctx context.Context, mgr manager.Runnable, runTests func() int) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	if runTests() != 0 {
		err = errors.New("tests failed")
	}
	cancel()
	return errors.Join(err, <-stopped)
}
