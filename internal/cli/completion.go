package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/term"
)

// completer offers words for the next argument. A shell has nowhere to show an error, so it offers none then.
type completer func(ctx context.Context, s *session, args []string, word string) []string

func (c *connection) completion(complete completer) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
		c.overrides.Timeout = completionTimeout.String()
		s, err := c.open(command)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		words := slices.DeleteFunc(complete(command.Context(), s, args, word), func(offer string) bool {
			return offer == "" || !strings.HasPrefix(offer, word) || offer != term.Plain(offer)
		})
		if slices.ContainsFunc(words, func(offer string) bool { return strings.HasSuffix(offer, "/") }) {
			return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

func (k kinds) complete(ctx context.Context, s *session, args []string, word string) []string {
	if len(args) > 0 {
		if found, known := k.find(args[0]); known {
			return s.names(ctx, found, "")
		}
		return nil
	}
	if prefix, _, hasKind := strings.Cut(word, "/"); hasKind {
		if found, known := k.find(prefix); known {
			return s.names(ctx, found, prefix+"/")
		}
		return nil
	}
	words := s.names(ctx, k[0], "")
	for _, other := range k[1:] {
		words = append(words, string(other)+"/")
	}
	return words
}

func (s *session) names(ctx context.Context, k kind, prefix string) (names []string) {
	machines, deployments := &clusterv1.MachineList{}, &clusterv1.MachineDeploymentList{}
	var clusters []clusterv1.Cluster
	policies := &bootstrapv1.KopsMaintenancePolicyList{}
	switch k {
	case kindPolicy:
		_ = s.List(ctx, policies, client.InNamespace(s.namespace))
	case kindCluster:
		clusters, _ = s.clusters(ctx, "")
	case kindDeployment:
		_ = s.List(ctx, deployments, client.InNamespace(s.namespace))
	default:
		_ = s.List(ctx, machines, client.InNamespace(s.namespace))
	}
	for _, cluster := range clusters {
		names = append(names, prefix+cluster.Name)
	}
	for _, policy := range policies.Items {
		names = append(names, prefix+policy.Name)
	}
	for _, deployment := range deployments.Items {
		names = append(names, prefix+deployment.Name)
	}
	for _, machine := range machines.Items {
		if k == kindMachine {
			names = append(names, prefix+machine.Name)
		} else if machine.Status.NodeRef.IsDefined() {
			names = append(names, prefix+machine.Status.NodeRef.Name)
		}
	}
	return names
}

func namespaceNames(ctx context.Context, s *session, _ []string, _ string) (names []string) {
	namespaces := &corev1.NamespaceList{}
	_ = s.List(ctx, namespaces)
	for _, namespace := range namespaces.Items {
		names = append(names, namespace.Name)
	}
	return names
}
