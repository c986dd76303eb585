package operate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

type kind string

const (
	kindCluster    kind = "cluster"
	kindMachine    kind = "machine"
	kindNode       kind = "node"
	kindDeployment kind = "machinedeployment"
)

var shortNames = map[kind]string{kindCluster: "cl", kindMachine: "ma", kindNode: "no", kindDeployment: "md"}

// kinds are those that a command takes. The first is that of a bare name.
type kinds []kind

func (k kinds) find(word string) (kind, bool) {
	word, _, _ = strings.Cut(strings.ToLower(word), ".")
	i := slices.IndexFunc(k, func(one kind) bool { return kind(strings.TrimSuffix(word, "s")) == one || word == shortNames[one] })
	return k[max(i, 0)], i >= 0
}

// parse reads NAME, KIND/NAME or KIND NAME, as kubectl does.
func (k kinds) parse(args []string) (kind, string, error) {
	given := strings.Join(args, "/")
	word, name, hasKind := strings.Cut(given, "/")
	if !hasKind {
		word, name = string(k[0]), given
	}
	found, known := k.find(word)
	if !known || name == "" || strings.Contains(name, "/") {
		return "", "", fmt.Errorf("cannot take %q: give one KIND/NAME, where KIND is one of %v", strings.Join(args, " "), k)
	}
	return found, name, nil
}

func isKops(cluster *clusterv1.Cluster) bool {
	ref := cluster.Spec.ControlPlaneRef
	return ref.APIGroup == controlplanev1.GroupVersion.Group && ref.Kind == "KopsManagedControlPlane"
}

func notKops(cluster string) error {
	return fmt.Errorf("capkops does not manage Cluster %s: set its spec.controlPlaneRef to a KopsManagedControlPlane", cluster)
}

// named is get for an object that the user has named.
func (s *session) named(ctx context.Context, k kind, name string, object client.Object) error {
	err := s.get(ctx, name, object)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("namespace %s has no %s %q: check the name and --namespace, or write another kind as KIND/NAME (%w)", s.namespace, k, name, err)
	}
	return err
}

// machine finds a Machine by its own name or by its Node's.
func (s *session) machine(ctx context.Context, k kind, name string) (*clusterv1.Machine, error) {
	if k == kindMachine {
		machine := &clusterv1.Machine{}
		return machine, s.named(ctx, k, name, machine)
	}
	machines := &clusterv1.MachineList{}
	if err := s.List(ctx, machines, client.InNamespace(s.namespace)); err != nil {
		return nil, err
	}
	switch found := slices.DeleteFunc(machines.Items, func(m clusterv1.Machine) bool { return m.Status.NodeRef.Name != name }); len(found) {
	case 0:
		return nil, fmt.Errorf("no Machine in namespace %s has Node %q: check the name and --namespace; kOps's own nodes have no Machine", s.namespace, name)
	case 1:
		return &found[0], nil
	default:
		return nil, fmt.Errorf("both Machine %s and Machine %s have a Node %q: name the Machine", found[0].Name, found[1].Name, name)
	}
}

// clusters returns the named Cluster or, with no name, those of the namespace that capkops manages.
func (s *session) clusters(ctx context.Context, name string) ([]clusterv1.Cluster, error) {
	if name != "" {
		clusters := make([]clusterv1.Cluster, 1)
		return clusters, s.named(ctx, kindCluster, name, &clusters[0])
	}
	list := &clusterv1.ClusterList{}
	err := s.List(ctx, list, client.InNamespace(s.namespace))
	return slices.DeleteFunc(list.Items, func(cluster clusterv1.Cluster) bool { return !isKops(&cluster) }), err
}

func (s *session) noClusters() string {
	return fmt.Sprintf("namespace %s has no Cluster with a KopsManagedControlPlane: check --namespace and --context", s.namespace)
}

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
			return offer == "" || !strings.HasPrefix(offer, word) || offer != plain(offer)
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
	switch k {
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
