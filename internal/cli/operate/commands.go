// Package operate holds the capkops commands that work on a management cluster.
package operate

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// Exit statuses beside 0, and 1 for a command that could not do its job.
const (
	exitBadNews   = 2
	exitUndecided = 3
)

// Commands returns status, diff, upgrade, reboot and doctor.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		statusCommand(), diffCommand(), requestCommand(bootstrapv1.MaintenanceUpgrade), requestCommand(bootstrapv1.MaintenanceReboot), doctorCommand(),
	}
}

type exitError struct {
	status  int
	message string
}

func (e *exitError) Error() string { return e.message }

// ExitStatus is the status with which to exit after a command's error. If the error's message is
// empty, the command has said all there is to say.
func ExitStatus(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status
	}
	return 1
}

// connected gives a command kubectl's connection flags, completion of its arguments, and a session to run in.
func connected(command *cobra.Command, complete completer, run func(context.Context, *session, []string) error) *cobra.Command {
	connection := bindConnection(command)
	command.ValidArgsFunction = connection.completion(func(ctx context.Context, s *session, args []string, word string) []string {
		if command.Args(command, append(args, word)) != nil {
			return nil
		}
		return complete(ctx, s, args, word)
	})
	command.RunE = func(command *cobra.Command, args []string) error {
		s, err := connection.open(command)
		if err == nil {
			err = run(command.Context(), s, args)
		}
		if err == nil {
			return nil
		}
		// An error may quote a server or a node.
		return &exitError{status: ExitStatus(err), message: plain(explain(err).Error())}
	}
	return command
}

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
