package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
)

type status struct {
	args       []string
	output     string
	watch, all bool
}

func statusCommand() *cobra.Command {
	var st status
	command := &cobra.Command{
		Use:   "status " + scopeArguments,
		Short: "Show each node's version, drift, maintenance, packages, certificate expiry and OS updates",
		Example: `  # Every kOps cluster in a namespace.
  capkops status -n team-a

  # Those of all namespaces.
  capkops status -A

  # Follow a rollout, and keep a timed line for each change.
  capkops status md/workers --watch | tee rollout.log

  # Name the Machines that have drifted.
  capkops status prod -o json | jq -r '.clusters[].machines[] | select(.drift.state == "Drifted") | .name'

  # Name those that require a reboot.
  capkops status prod -o json | jq -r '.clusters[].machines[] | select(.os.reboot == "Required") | .name'

  # When do the certificates of the enrolled nodes expire?
  capkops status prod -o json | jq -r '.clusters[].kopsNodes[]? | "\(.node) \(.certificates.expire)"'`,
		Args: cobra.MaximumNArgs(2),
	}
	bindOutputFlag(command, &st.output)
	command.Flags().BoolVarP(&st.watch, "watch", "w", false, "print again whenever something changes, until interrupted; into a pipe, one timed line for each change")
	command.Flags().BoolVarP(&st.all, "all-namespaces", "A", false, "show the clusters of all namespaces")
	return connected(command, scopeTakes.complete, func(ctx context.Context, s *session, args []string) error {
		if err := checkOutputFlag(st.output); err != nil {
			return err
		}
		if st.all && len(args) > 0 {
			return errors.New("--all-namespaces takes no name: give the name with --namespace")
		} else if st.all {
			s.namespace = metav1.NamespaceAll
		}
		st.args = args
		return st.run(ctx, s)
	})
}

func (st status) run(ctx context.Context, s *session) error {
	var shown string
	var log changeLog
	retry, first := retrier{out: s.errOut}, true
	err := poll(ctx, func() (bool, error) {
		r, err := st.report(ctx, s)
		switch {
		case ctx.Err() != nil:
			return true, ctx.Err()
		case err != nil && first:
			return true, err
		case err != nil:
		case st.watch && st.output == outputTable && !s.out.IsTerminal():
			log.print(s.out, time.Now(), r.facts(s.noClusters()))
		default:
			frame, err := st.frame(s, r)
			if err != nil {
				return true, err
			}
			if frame != shown || retry.failing {
				s.out.Raw(st.separator(first) + frame)
			}
			shown = frame
		}
		first = false
		return !st.watch, cmp.Or(s.out.Err(), retry.tolerate(err))
	})
	if st.watch && ctx.Err() != nil {
		return nil //nolint:nilerr // An interrupt is how a watch ends.
	}
	return err
}

func (st status) separator(first bool) string {
	switch {
	case st.watch && st.output == outputTable:
		return term.ClearScreen
	case !first && st.output == "yaml":
		return "---\n"
	}
	return ""
}

func (st status) report(ctx context.Context, s *session) (report, error) {
	r := report{Format: reportFormat, Clusters: []clusterReport{}}
	clusters, scope, err := s.scoped(ctx, scopeTakes, st.args)
	if err != nil {
		return r, err
	}
	for i := range clusters {
		if !capi.IsKopsCluster(&clusters[i]) {
			return r, notKops(clusters[i].Name)
		}
		snap, err := snapshot.Read(ctx, s, &clusters[i], s.workloadTimeout)
		if err != nil {
			return r, err
		}
		r.Clusters = append(r.Clusters, reportCluster(snap.Within(scope), time.Now()))
	}
	return r, nil
}

func (st status) frame(s *session, r report) (string, error) {
	if st.output != outputTable {
		return encodeOutput(st.output, r)
	}
	var text strings.Builder
	out := s.out.Redirect(&text)
	for i, cluster := range r.Clusters {
		if i > 0 {
			out.Cells()
		}
		cluster.print(out)
	}
	if len(r.Clusters) == 0 {
		out.Line(term.None, "Nothing to show: %s", s.noClusters())
	}
	return text.String(), nil
}
