// Command capkops is the provider's command-line tool.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/capkops/capkops/internal/cli"
	"github.com/capkops/capkops/internal/cli/operate"
	"github.com/capkops/capkops/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		if err.Error() != "" {
			fmt.Fprintln(os.Stderr, "Error:", err)
		}
		os.Exit(operate.ExitStatus(err))
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "capkops",
		Short:         "Work with the Cluster API bootstrap provider for kOps",
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
	})
	root.AddCommand(generateCommand(), renderCommand())
	root.AddCommand(operate.Commands()...)
	return root
}

func renderCommand() *cobra.Command {
	var render cli.Render
	command := &cobra.Command{
		Use:     "render",
		Short:   "Print a worker's bootstrap data from a kOps state store",
		Example: "  capkops render --state s3://kops-state --name prod.example.com --instance-group nodes",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return render.Run(command.Context(), command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	flags.StringVar(&render.State, "state", "", "state store's `URL` or folder (default $KOPS_STATE_STORE)")
	flags.StringVar(&render.Name, "name", "", "kOps cluster's `name` (default $KOPS_CLUSTER_NAME)")
	flags.StringVar(&render.InstanceGroup, "instance-group", "", "worker group's `name` (default the config's, else the only one)")
	flags.StringVar(&render.Config, "config", "", "`file` with a KopsConfig or KopsConfigTemplate, and any Secrets that it names; - is standard input")
	flags.StringVar(&render.ConfigSource, "config-source", "", "`pinned|served` (default the config's, else pinned)")
	flags.StringVar(&render.KubernetesVersion, "kubernetes-version", "", "node's `version` (default the group's)")
	flags.StringVar(&render.KubernetesReleaseURL, "kubernetes-release-url", "", "`URL` that holds the Kubernetes releases other than the store's")
	flags.StringSliceVar(&render.NodeupSHA256, "nodeup-sha256", nil, "nodeup's digests, as `amd64=HEX,arm64=HEX` (default fetched)")
	flags.StringArrayVar(&render.NodeupURLs, "nodeup-url", nil, "where nodes get nodeup, as `ARCH=URL`; repeat it for each architecture and mirror")
	flags.StringSliceVar(&render.APIAddresses, "api-address", nil, "`IP` at which nodes without DNS reach the API server (default the store's)")
	flags.StringVarP(&render.Output, "output", "o", cli.OutputUserData, "`user-data|kops-user-data|nodeup-config`")
	flags.DurationVar(&render.Timeout, "timeout", time.Minute, "how long to wait for the store and the release hosts; 0 is for ever")
	return command
}
