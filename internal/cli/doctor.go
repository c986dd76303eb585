package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/internal/cli/doctor"
	"github.com/capkops/capkops/internal/cli/snapshot"
)

func doctorCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "doctor " + scopeArguments,
		Short: "Check each step from the state store to joined nodes, and name the first failure and its fix",
		Long: `Check each step from the state store to joined nodes, and name the first failure and its fix. Nothing is changed.

The exit status is 0 if all checks passed, 2 if one failed, and 3 if one is still waiting or could not be made.`,
		Example: `  # Every kOps cluster in a namespace.
  capkops doctor -n team-a

  # Why has this Machine no Node?
  capkops doctor machine/workers-7x2kq-b4m9s

  capkops doctor md/workers -o json`,
		Args: cobra.MaximumNArgs(2),
	}
	bindOutputFlag(command, &output)
	return connected(command, scopeTakes.complete, func(ctx context.Context, s *session, args []string) error {
		if err := checkOutputFlag(output); err != nil {
			return err
		}
		clusters, scope, err := s.scoped(ctx, scopeTakes, args)
		if err != nil {
			return err
		}
		if len(clusters) == 0 {
			return errors.New(s.noClusters())
		}
		return s.diagnose(ctx, clusters, scope, output)
	})
}

type diagnosis struct {
	Format   int             `json:"format"`
	Result   doctor.Result   `json:"result"`
	Clusters []doctor.Report `json:"clusters"`
}

func (s *session) diagnose(ctx context.Context, clusters []clusterv1.Cluster, scope snapshot.Scope, output string) error {
	all, lines := diagnosis{Format: reportFormat}, s.out
	if output != outputTable {
		lines = s.out.Redirect(io.Discard)
	}
	for i := range clusters {
		snap, err := snapshot.Read(ctx, s, &clusters[i], s.workloadTimeout)
		if err != nil {
			return err
		}
		r := doctor.Run(ctx, s.Client, snap, scope, lines)
		all.Result, all.Clusters = max(all.Result, r.Result), append(all.Clusters, r)
	}
	if output != outputTable {
		if err := s.printEncoded(output, all); err != nil {
			return err
		}
	}
	switch {
	case s.out.Err() != nil || all.Result == doctor.Passed:
		return s.out.Err()
	case all.Result == doctor.Failed:
		return &exitError{status: exitBadNews}
	}
	return &exitError{status: exitUndecided}
}
