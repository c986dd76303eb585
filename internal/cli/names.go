package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/capi"
)

type kind string

const (
	kindCluster    kind = "cluster"
	kindMachine    kind = "machine"
	kindNode       kind = "node"
	kindDeployment kind = "machinedeployment"
	kindPolicy     kind = "policy"
	kindKopsNode   kind = "kopsnode"
	kindPool       kind = "machinepool"
	// A KopsNodeGroup has its name in kOps as an instance group, and its own as a node group.
	kindInstanceGroup kind = "instancegroup"
	kindNodeGroup     kind = "kopsnodegroup"
)

var shortNames = map[kind]string{
	kindCluster: "cl", kindMachine: "ma", kindNode: "no", kindDeployment: "md", kindPolicy: "kopsmaintenancepolicy", kindInstanceGroup: "ig", kindPool: "mp",
}

// What the commands take: those that ask something of nodes, and those that show a cluster or a part of it.
var (
	requestTakes = kinds{kindMachine, kindNode, kindDeployment, kindKopsNode, kindInstanceGroup, kindPool, kindNodeGroup}
	scopeTakes   = kinds{kindCluster, kindDeployment, kindMachine, kindNode, kindKopsNode, kindInstanceGroup, kindPool, kindNodeGroup}
)

const (
	kopsNodeArguments = "kopsnode/NAME | ig/NAME | mp/NAME"
	requestArguments  = "(MACHINE | node/NAME | machinedeployment/NAME | " + kopsNodeArguments + ")"
	scopeArguments    = "[CLUSTER | machinedeployment/NAME | machine/NAME | node/NAME | " + kopsNodeArguments + "]"
)

// kinds are those that a command takes. The first is that of a bare name.
type kinds []kind

func (k kinds) find(word string) (kind, bool) {
	word, _, _ = strings.Cut(strings.ToLower(word), ".")
	singular := strings.TrimSuffix(strings.Replace(word, "policies", "policy", 1), "s")
	i := slices.IndexFunc(k, func(one kind) bool { return kind(singular) == one || (singular != "" && singular == shortNames[one]) })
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

// clusters returns the named Cluster or, with no name, those of the namespace that capkops manages.
func (s *session) clusters(ctx context.Context, name string) ([]clusterv1.Cluster, error) {
	if name != "" {
		clusters := make([]clusterv1.Cluster, 1)
		return clusters, s.named(ctx, kindCluster, name, &clusters[0])
	}
	list := &clusterv1.ClusterList{}
	err := s.List(ctx, list, client.InNamespace(s.namespace))
	return slices.DeleteFunc(list.Items, func(cluster clusterv1.Cluster) bool { return !capi.IsKopsCluster(&cluster) }), err
}

func (s *session) noClusters() string {
	if s.namespace == metav1.NamespaceAll {
		return "no namespace has a Cluster with a KopsManagedControlPlane: check --context"
	}
	return fmt.Sprintf("namespace %s has no Cluster with a KopsManagedControlPlane: check --namespace and --context", s.namespace)
}
