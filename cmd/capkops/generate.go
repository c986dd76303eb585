package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/capkops/capkops/internal/cli"
)

func generateCommand() *cobra.Command {
	var generate cli.Generate
	command := &cobra.Command{
		Use:   "generate",
		Short: "Print the Cluster API objects for a kOps cluster on AWS or GCE",
		Long: "Print the Cluster API objects for a kOps cluster on AWS or GCE, from its state store alone.\n" +
			"Every MachineDeployment has zero replicas, so do not apply the output over one that is in use.",
		Example: "  capkops generate --state s3://kops-state --name prod.example.com | kubectl create -f -\n" +
			"  capkops generate --instance-group nodes --set AWS_AMI=ami-0123 --templates-only",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return generate.Run(command.Context(), command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	flags.StringVar(&generate.State, "state", "", "state store's `URL` or folder (default $KOPS_STATE_STORE)")
	flags.StringVar(&generate.Name, "name", "", "kOps cluster's `name` (default $KOPS_CLUSTER_NAME)")
	flags.StringSliceVar(&generate.InstanceGroups, "instance-group", nil, "worker group's `name`; may be repeated (default all)")
	flags.StringArrayVar(&generate.Set, "set", nil, "a variable's value, as `NAME=VALUE`; may be repeated")
	flags.StringVarP(&generate.Namespace, "namespace", "n", "", "objects' `namespace` (default none, so kubectl's)")
	flags.StringVar(&generate.CredentialsSecret, "credentials-secret", "", "`name` of the Secret with which the manager opens an s3:// store (default its own credentials)")
	flags.StringSliceVar(&generate.APIAddresses, "api-address", nil, "`IP` at which nodes without DNS reach the API server (default the store's)")
	flags.BoolVar(&generate.TemplatesOnly, "templates-only", false, "print only the machine templates, for MachineDeployments that exist")
	flags.DurationVar(&generate.Timeout, "timeout", time.Minute, "how long to wait for the store; 0 is for ever")
	return command
}
