package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/capkops/capkops/internal/generate"
)

// generator is capkops generate. Its fields are that command's flags.
type generator struct {
	State, Name                       string
	Namespace, CredentialsSecret      string
	Kubeconfig, Context               string
	InstanceGroups, Set, APIAddresses []string
	TemplatesOnly, Pools, Update      bool
	Enroll                            bool
	Timeout                           time.Duration
}

func generateCommand() *cobra.Command {
	var g generator
	command := &cobra.Command{
		Use:   "generate",
		Short: "Print the Cluster API objects for a kOps cluster",
		Long: `Print the Cluster API objects for a kOps cluster on AWS or GCE. On AWS it looks up images, subnets, security groups
and instance types with your credentials, as kops does. It changes nothing.

Every MachineDeployment has zero replicas, so create the output, and use --update for what is to be applied later.

With --enroll it prints only a Cluster and a KopsManagedControlPlane that put the agent on the nodes that kOps has launched.
That works on any cloud and on bare metal, looks nothing up, and needs no infrastructure provider and no Machine.`,
		Example: `  capkops generate --state s3://kops-state --name prod.example.com | kubectl create -f -

  # Carry over a new group, subnet, image or machine type.
  capkops generate --update | kubectl apply -f -

  # Maintain the nodes that the cluster has already.
  capkops generate --enroll | kubectl create -f -`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			// As from a shell variable that is not set. None means all, the control plane's too.
			if g.Enroll && command.Flags().Changed("instance-group") && len(g.InstanceGroups) == 0 {
				return errors.New("--instance-group is empty: name a group, or leave the flag out to enroll all of them")
			}
			return g.run(command.Context(), command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	flags.StringVar(&g.State, "state", "", "state store's `URL` or directory (default $KOPS_STATE_STORE)")
	flags.StringVar(&g.Name, "name", "", "kOps cluster's `name` (default $KOPS_CLUSTER_NAME)")
	flags.StringSliceVar(&g.InstanceGroups, "instance-group", nil, "worker group's `name`; may be repeated; with --enroll, a group of any role (default all)")
	flags.StringArrayVar(&g.Set, "set", nil, "a variable's value, as `NAME=VALUE`, in place of what is looked up; may be repeated")
	flags.StringVarP(&g.Namespace, "namespace", "n", "", "objects' `namespace` (default none, so kubectl's)")
	flags.StringVar(&g.CredentialsSecret, "credentials-secret", "", "`name` of the Secret with which the manager opens an s3:// store (default its own credentials)")
	flags.StringSliceVar(&g.APIAddresses, "api-address", nil, "`IP` at which nodes without DNS reach the API server (default the store's)")
	flags.BoolVar(&g.Update, "update", false, "print what is safe to apply to objects in use, or to commit; it has no replica counts")
	flags.StringVar(&g.Kubeconfig, "kubeconfig", "", "management cluster's kubeconfig `file`, which --update reads (default kubectl's)")
	flags.StringVar(&g.Context, "context", "", "`name` of the context to use in it")
	markAsConnection(flags.Lookup("kubeconfig"))
	markAsConnection(flags.Lookup("context"))
	flags.BoolVar(&g.Enroll, "enroll", false, "print only a Cluster that enrolls kOps's own nodes, and needs no infrastructure provider")
	flags.BoolVar(&g.Pools, "pools", false, "make a MachinePool of each group that has a mixedInstancesPolicy")
	flags.BoolVar(&g.TemplatesOnly, "templates-only", false, "print only the machine templates, for MachineDeployments that exist")
	flags.DurationVar(&g.Timeout, "timeout", time.Minute, "how long to wait for the store; 0 is forever")
	return command
}

// run prints the manifests to stdout, whole or not at all, and what is left to do to stderr.
func (g generator) run(ctx context.Context, stdout, stderr io.Writer) error {
	options, err := g.options()
	if err != nil {
		return err
	}
	store, err := g.read(ctx)
	if err != nil {
		return err
	}
	result, err := generate.Generate(ctx, store, options)
	// A lookup that was interrupted looks like one that failed.
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if result != nil {
		printRemaining(stderr, result)
	}
	if err != nil {
		return err
	}
	if _, err := stdout.Write(result.YAML); err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

func (g generator) read(ctx context.Context) (*generate.Store, error) {
	source, err := Render{State: g.State, Name: g.Name, APIAddresses: g.APIAddresses}.source()
	if err != nil {
		return nil, err
	}
	if g.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.Timeout)
		defer cancel()
	}
	return generate.Read(ctx, source)
}

func printRemaining(stderr io.Writer, result *generate.Result) {
	for _, warning := range result.Warnings {
		fmt.Fprintln(stderr, "Warning:", warning)
	}
	for _, note := range result.Notes {
		fmt.Fprintln(stderr, note)
	}
	if len(result.Unset) > 0 {
		fmt.Fprintln(stderr, "Warning: there are variables, for what the store cannot tell and was not looked up. Run this again with:")
	}
	for _, variable := range result.Unset {
		value := "VALUE"
		if variable.Lookup != "" {
			value = `"$(` + variable.Lookup + `)"`
		}
		fmt.Fprintf(stderr, "  --set %s=%s\n", variable.Name, value)
	}
}

func (g generator) options() (generate.Options, error) {
	options := generate.Options{
		Groups: g.InstanceGroups, Namespace: g.Namespace, CredentialsSecret: g.CredentialsSecret, Values: map[string]string{},
		LookUp: true, TemplatesOnly: g.TemplatesOnly, Pools: g.Pools, Update: g.Update, Enroll: g.Enroll,
	}
	for _, item := range g.Set {
		name, value, found := strings.Cut(item, "=")
		if !found {
			return options, fmt.Errorf("--set has %q: write it as NAME=VALUE", item)
		}
		options.Values[name] = strings.TrimSpace(value)
	}
	if !g.Update && g.Kubeconfig+g.Context != "" {
		return options, errors.New("only --update reads the management cluster: add it, or leave out --kubeconfig and --context")
	} else if !g.Update {
		return options, nil
	}
	c := &connection{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	c.rules.ExplicitPath, c.overrides.CurrentContext, c.overrides.Context.Namespace = g.Kubeconfig, g.Context, g.Namespace
	s, err := c.connect()
	if errors.Is(err, errNoCluster) {
		if named := cmp.Or(g.Kubeconfig, os.Getenv("KUBECONFIG")); named != "" {
			return options, fmt.Errorf("the kubeconfig %s is missing or names no cluster: give the management cluster's", named)
		}
		return options, nil
	}
	if err != nil {
		return options, err
	}
	options.Management = &generate.Management{Reader: s.Client, Namespace: s.namespace}
	return options, nil
}
