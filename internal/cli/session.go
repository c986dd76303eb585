package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/cli/term"
)

// Limits on one request, unless --request-timeout gives another.
const (
	managementTimeout = time.Minute
	workloadTimeout   = 15 * time.Second
	completionTimeout = 5 * time.Second
)

// connection is what kubectl's flags say.
type connection struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}

func bindConnection(command *cobra.Command) *connection {
	c := &connection{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags := pflag.NewFlagSet("connection", pflag.ContinueOnError)
	flags.StringVar(&c.rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "Path to the management cluster's kubeconfig file")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.Timeout.Description = "How long to wait for one request to either cluster; 0 is a minute for the management cluster and 15s for a workload cluster"
	clientcmd.BindOverrideFlags(&c.overrides, flags, names)
	flags.VisitAll(markAsConnection)
	command.Flags().AddFlagSet(flags)

	cobra.CheckErr(command.RegisterFlagCompletionFunc(clientcmd.FlagNamespace, c.completion(namespaceNames)))
	cobra.CheckErr(command.RegisterFlagCompletionFunc(clientcmd.FlagContext, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		config, err := c.rules.Load() //nolint:forbidigo // The user's own kubeconfig is read as kubectl reads it.
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
	}))
	return c
}

// session is one command's view of the management cluster and of the terminal.
type session struct {
	client.Client
	namespace       string
	workloadTimeout time.Duration
	out, errOut     *term.Printer
}

// errNoCluster says that there is no kubeconfig at all.
var errNoCluster = errors.New("no management cluster is given: set --kubeconfig or KUBECONFIG")

// connected gives a command kubectl's connection flags, completion of its arguments, and a session to run in.
func connected(command *cobra.Command, complete completer, run func(context.Context, *session, []string) error) *cobra.Command {
	connection := bindConnection(command)
	command.ValidArgsFunction = connection.completion(func(ctx context.Context, s *session, args []string, word string) []string {
		if command.Args(command, append(args, word)) != nil {
			return nil
		}
		return complete(ctx, s, args, word)
	})
	command.RunE = func(command *cobra.Command, args []string) error {
		s, err := connection.open(command)
		if err == nil {
			err = run(command.Context(), s, args)
		}
		if err == nil {
			return nil
		}
		// An error may quote a server or a node.
		return &exitError{status: ExitStatus(err), message: term.Plain(explain(err).Error())}
	}
	return command
}

func (c *connection) open(command *cobra.Command) (*session, error) {
	s, err := c.connect()
	if err == nil {
		s.out, s.errOut = term.NewPrinter(command.OutOrStdout()), term.NewPrinter(command.ErrOrStderr())
	}
	return s, err
}

func (c *connection) connect() (*session, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules, &c.overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	s := &session{workloadTimeout: cmp.Or(config.Timeout, workloadTimeout)}
	if s.namespace, _, err = loader.Namespace(); err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	scheme := runtime.NewScheme()
	schemes := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, clusterv1.AddToScheme, bootstrapv1.AddToScheme, controlplanev1.AddToScheme)
	if err := schemes.AddToScheme(scheme); err != nil {
		return nil, err
	}
	// With no logger, controller-runtime prints a stack trace after half a minute.
	log.SetLogger(logr.Discard())
	config.QPS, config.Timeout = -1, cmp.Or(config.Timeout, managementTimeout)
	s.Client, err = client.New(config, client.Options{Scheme: scheme})
	return s, err
}

func (s *session) get(ctx context.Context, name string, object client.Object) error {
	return s.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, object)
}

// explain adds the fix to the errors that any command may meet.
func explain(err error) error {
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("%w: point --context at the management cluster, or install Cluster API and capkops with clusterctl init", err)
	}
	return err
}

// isPermanent reports whether asking again is of no use.
func isPermanent(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) || meta.IsNoMatchError(err)
}
