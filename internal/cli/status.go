package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
)

var outputs = []string{"table", "json", "yaml"}

type status struct {
	cluster, output string
	watch           bool
}

func statusCommand() *cobra.Command {
	var st status
	command := &cobra.Command{
		Use:   "status [CLUSTER]",
		Short: "Show each Machine's version, drift, maintenance, packages and certificate expiry",
		Example: `  # Every kOps cluster in a namespace.
  capkops status -n team-a

  # Follow a rollout.
  capkops status prod --watch

  # Name the Machines that have drifted.
  capkops status prod -o json | jq -r '.clusters[].machines[] | select(.drift.state == "Drifted") | .name'`,
		Args: cobra.MaximumNArgs(1),
	}
	command.Flags().StringVarP(&st.output, "output", "o", "table", "`table|json|yaml`")
	command.Flags().BoolVarP(&st.watch, "watch", "w", false, "print again whenever something changes, until interrupted")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(outputs, cobra.ShellCompDirectiveNoFileComp)))
	takes := kinds{kindCluster}
	return connected(command, takes.complete, func(ctx context.Context, s *session, args []string) (err error) {
		if !slices.Contains(outputs, st.output) {
			return fmt.Errorf("--output is %q: make it table, json or yaml", st.output)
		}
		if len(args) > 0 {
			if _, st.cluster, err = takes.parse(args); err != nil {
				return err
			}
		}
		return st.run(ctx, s)
	})
}

func (st status) run(ctx context.Context, s *session) error {
	var shown string
	retry := retrier{out: s.errOut}
	err := poll(ctx, func() (bool, error) {
		frame, err := st.frame(ctx, s)
		switch {
		case ctx.Err() != nil:
			return true, ctx.Err()
		case err != nil && shown == "":
			return true, err
		case err == nil && (frame != shown || retry.failing):
			s.out.Raw(st.separator(s.out, shown == "") + frame)
			shown = frame
		}
		return !st.watch, cmp.Or(s.out.Err(), retry.tolerate(err))
	})
	if st.watch && ctx.Err() != nil {
		return nil //nolint:nilerr // An interrupt is how a watch ends.
	}
	return err
}

func (st status) separator(out *term.Printer, first bool) string {
	switch {
	case st.watch && st.output == "table" && out.IsTerminal():
		return term.ClearScreen
	case first || st.output == "json":
		return ""
	case st.output == "yaml":
		return "---\n"
	}
	return "\n"
}

func (st status) frame(ctx context.Context, s *session) (string, error) {
	clusters, err := s.clusters(ctx, st.cluster)
	if err != nil {
		return "", err
	}
	r := report{Format: reportFormat, Clusters: []clusterReport{}}
	for i := range clusters {
		if !capi.IsKopsCluster(&clusters[i]) {
			return "", notKops(clusters[i].Name)
		}
		snap, err := snapshot.Read(ctx, s, &clusters[i], s.workloadTimeout)
		if err != nil {
			return "", err
		}
		r.Clusters = append(r.Clusters, reportCluster(snap, time.Now()))
	}
	switch st.output {
	case "json":
		text, err := json.MarshalIndent(r, "", "  ")
		return string(text) + "\n", err
	case "yaml":
		text, err := yaml.Marshal(r)
		return string(text), err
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
