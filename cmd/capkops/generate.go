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
		Long: `Print the Cluster API objects for a kOps cluster on AWS or GCE. On AWS it looks up images, subnets, security groups
and instance types with your credentials, as kops does. It changes nothing.

Every MachineDeployment has zero replicas, so create the output, and use --update for what is to be applied later.`,
		Example: `  capkops generate --state s3://kops-state --name prod.example.com | kubectl create -f -

  # Carry over a new group, subnet, image or machine type.
  capkops generate --update | kubectl apply -f -`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return generate.Run(command.Context(), command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	flags.StringVar(&generate.State, "state", "", "state store's `URL` or folder (default $KOPS_STATE_STORE)")
	flags.StringVar(&generate.Name, "name", "", "kOps cluster's `name` (default $KOPS_CLUSTER_NAME)")
	flags.StringSliceVar(&generate.InstanceGroups, "instance-group", nil, "worker group's `name`; may be repeated (default all)")
	flags.StringArrayVar(&generate.Set, "set", nil, "a variable's value, as `NAME=VALUE`, in place of what is looked up; may be repeated")
	flags.StringVarP(&generate.Namespace, "namespace", "n", "", "objects' `namespace` (default none, so kubectl's)")
	flags.StringVar(&generate.CredentialsSecret, "credentials-secret", "", "`name` of the Secret with which the manager opens an s3:// store (default its own credentials)")
	flags.StringSliceVar(&generate.APIAddresses, "api-address", nil, "`IP` at which nodes without DNS reach the API server (default the store's)")
	flags.BoolVar(&generate.Update, "update", false, "print what is safe to apply to objects in use, or to commit; it has no replica counts")
	flags.StringVar(&generate.Kubeconfig, "kubeconfig", "", "management cluster's kubeconfig `file`, which --update reads (default kubectl's)")
	flags.StringVar(&generate.Context, "context", "", "`name` of the context to use in it")
	flags.BoolVar(&generate.Pools, "pools", false, "make a MachinePool of each group that has a mixedInstancesPolicy")
	flags.BoolVar(&generate.TemplatesOnly, "templates-only", false, "print only the machine templates, for MachineDeployments that exist")
	flags.DurationVar(&generate.Timeout, "timeout", time.Minute, "how long to wait for the store; 0 is for ever")
	return command
}
