package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/version"
)

func versionCommand() *cobra.Command {
	var clientOnly bool
	command := &cobra.Command{
		Use:   "version",
		Short: "Print the version of this command, and those of the manager and the agents if there is a cluster",
		Example: `  capkops version -n team-a
  capkops version --client`,
		Args: cobra.NoArgs,
	}
	command.Flags().BoolVar(&clientOnly, "client", false, "ask no cluster")
	connection := bindConnection(command)
	command.ValidArgsFunction = cobra.NoFileCompletions
	command.RunE = func(command *cobra.Command, _ []string) error {
		if _, err := fmt.Fprintln(command.OutOrStdout(), "capkops version", version.Version); err != nil || clientOnly {
			return err
		}
		if !command.Flags().Changed("request-timeout") {
			connection.overrides.Timeout = completionTimeout.String()
		}
		s, err := connection.open(command)
		if err == nil {
			err = s.printVersions(command.Context())
		}
		if err != nil && !errors.Is(err, errNoCluster) {
			term.NewPrinter(command.ErrOrStderr()).Line(term.Yellow, "Warning: the manager's and the agents' versions are not known: %v", explain(err))
		}
		return nil
	}
	return command
}

func (s *session) printVersions(ctx context.Context) error {
	clusters, err := s.clusters(ctx, "")
	if err != nil {
		return err
	}
	if len(clusters) == 0 {
		return errors.New(s.noClusters())
	}
	for i := range clusters {
		snap, err := snapshot.Read(ctx, s, &clusters[i], s.workloadTimeout)
		if err != nil {
			return err
		}
		manager := "unknown"
		if snap.ControlPlane != nil {
			manager = cmp.Or(snap.ControlPlane.Status.ManagerVersion, manager)
		}
		s.out.Line(term.None, "Cluster %s/%s: manager %s; agents %s", s.namespace, clusters[i].Name, manager, agentVersions(snap))
	}
	return nil
}

func agentVersions(s *snapshot.Snapshot) string {
	if s.NodesErr != nil {
		return "unknown, because " + s.NodesErr.Error()
	}
	counts := map[string]int{}
	for _, w := range s.Workers {
		if w.Node != nil && run.HasAgent(w.Node) {
			counts[term.Shorten(w.Node.Annotations[run.AgentAnnotation], maxNodeText)]++
		}
	}
	var parts []string
	for _, reported := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", reported, counts[reported]))
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}
