package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/internal/cli/doctor"
	"github.com/capkops/capkops/internal/cli/snapshot"
)

func doctorCommand() *cobra.Command {
	takes := kinds{kindCluster, kindMachine, kindNode}
	return connected(&cobra.Command{
		Use:   "doctor [CLUSTER | machine/NAME | node/NAME]",
		Short: "Check each step from the state store to joined nodes, and name the first failure and its fix",
		Long: `Check each step from the state store to joined nodes, and name the first failure and its fix. Nothing is changed.

The exit status is 0 if all checks passed, 2 if one failed, and 3 if one is still waiting or could not be made.`,
		Example: `  # Every kOps cluster in a namespace.
  capkops doctor -n team-a

  # Why has this Machine no Node?
  capkops doctor machine/workers-7x2kq-b4m9s`,
		Args: cobra.MaximumNArgs(2),
	}, takes.complete, func(ctx context.Context, s *session, args []string) error {
		cluster, machine, err := s.doctorTarget(ctx, takes, args)
		if err != nil {
			return err
		}
		clusters, err := s.clusters(ctx, cluster)
		if err != nil {
			return err
		}
		if len(clusters) == 0 {
			return errors.New(s.noClusters())
		}
		return s.diagnose(ctx, clusters, machine)
	})
}

func (s *session) doctorTarget(ctx context.Context, takes kinds, args []string) (cluster, machine string, err error) {
	if len(args) == 0 {
		return "", "", nil
	}
	k, name, err := takes.parse(args)
	if err != nil || k == kindCluster {
		return name, "", err
	}
	m, err := s.machine(ctx, k, name)
	if err != nil {
		return "", "", err
	}
	return m.Spec.ClusterName, m.Name, nil
}

func (s *session) diagnose(ctx context.Context, clusters []clusterv1.Cluster, machine string) error {
	worst := doctor.Passed
	for i := range clusters {
		snap, err := snapshot.Read(ctx, s, &clusters[i], s.workloadTimeout)
		if err != nil {
			return err
		}
		worst = max(worst, doctor.Run(ctx, s.Client, snap, machine, s.out))
	}
	switch {
	case s.out.Err() != nil || worst == doctor.Passed:
		return s.out.Err()
	case worst == doctor.Failed:
		return &exitError{status: exitBadNews}
	}
	return &exitError{status: exitUndecided}
}
