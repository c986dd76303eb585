package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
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
	add := func(name string) {
		if name != "" {
			names = append(names, prefix+name)
		}
	}
	switch k {
	case kindCluster:
		clusters, _ := s.clusters(ctx, "")
		for _, cluster := range clusters {
			add(cluster.Name)
		}
	case kindNode:
		holders, _ := snapshot.ListHolders(ctx, s, s.namespace, snapshot.Scope{})
		for _, holder := range holders.Items {
			add(snapshot.Worker{Holder: holder}.NodeName())
		}
	default:
		list := map[kind]client.ObjectList{
			kindPolicy: &bootstrapv1.KopsMaintenancePolicyList{}, kindDeployment: &clusterv1.MachineDeploymentList{}, kindMachine: &clusterv1.MachineList{},
			kindKopsNode: &bootstrapv1.KopsNodeList{}, kindPool: &clusterv1.MachinePoolList{},
			kindInstanceGroup: &bootstrapv1.KopsNodeGroupList{}, kindNodeGroup: &bootstrapv1.KopsNodeGroupList{},
		}[k]
		_ = s.List(ctx, list, client.InNamespace(s.namespace))
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			if k == kindInstanceGroup {
				add(item.(*bootstrapv1.KopsNodeGroup).Spec.InstanceGroup)
			} else {
				add(item.(client.Object).GetName())
			}
			return nil
		})
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func namespaceNames(ctx context.Context, s *session, _ []string, _ string) (names []string) {
	namespaces := &corev1.NamespaceList{}
	_ = s.List(ctx, namespaces)
	for _, namespace := range namespaces.Items {
		names = append(names, namespace.Name)
	}
	return names
}
