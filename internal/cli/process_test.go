package cli_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/spf13/cobra"

	"github.com/capkops/capkops/internal/cli"
)

type result struct {
	Out, Err string
	Status   int
}

// process is a command that may still be running.
type process struct {
	out       *gbytes.Buffer
	interrupt context.CancelFunc
	done      chan result
}

func rootCommand(args ...string) *cobra.Command {
	root := cli.NewCommand()
	root.SetArgs(args)
	return root
}

// start runs a command on the fixture's namespace. Later flags override that.
func (f *fixture) start(verb string, args ...string) *process {
	return f.startBare(append([]string{verb, "--kubeconfig", api.KubeconfigPath(), "-n", f.namespace}, args...)...)
}

func (f *fixture) startBare(args ...string) *process {
	ctx, cancel := context.WithTimeout(f.ctx, 5*time.Minute)
	p := &process{out: gbytes.NewBuffer(), interrupt: cancel, done: make(chan result, 1)}
	var errOut strings.Builder
	root := rootCommand(args...)
	root.SetOut(p.out)
	root.SetErr(&errOut)
	go func() {
		defer cancel()
		status := 0
		if err := root.ExecuteContext(ctx); err != nil {
			status = cli.ExitStatus(err)
			errOut.WriteString(err.Error())
		}
		p.done <- result{Out: string(p.out.Contents()), Err: errOut.String(), Status: status}
	}()
	return p
}

func (f *fixture) run(verb string, args ...string) result { return <-f.start(verb, args...).done }

// exits matches a result by its status, and by patterns that its two streams together must match.
func exits(status int, patterns ...string) OmegaMatcher {
	matchers := []OmegaMatcher{HavePrefix(fmt.Sprintf("exit %d\n", status)), Not(MatchRegexp(`[\x00-\x09\x0b-\x1f\x{7f}-\x{9f}\x{202e}]`))}
	for _, pattern := range patterns {
		matchers = append(matchers, MatchRegexp("(?m)"+pattern))
	}
	return WithTransform(func(r result) string { return fmt.Sprintf("exit %d\n%s%s", r.Status, r.Out, r.Err) }, And(matchers...))
}
