// Package snapshot reads a cluster once, for status and doctor to judge.
package snapshot

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/capi"
)

// Snapshot is one look at a cluster, in a fixed number of requests.
type Snapshot struct {
	Cluster *clusterv1.Cluster
	scope   Scope
	// ControlPlane is nil if it does not exist.
	ControlPlane *controlplanev1.KopsManagedControlPlane
	// Groups are the MachineDeployments, the MachinePools that have a KopsConfig, and the KopsNodeGroups.
	Groups  []capi.Group
	Workers []Worker
	Configs []bootstrapv1.KopsConfig
	// PoliciesErr says that the user may not read the policies.
	PoliciesErr error
	Policies    []Policy
	// OtherPolicies are those of the namespace that name another Cluster.
	OtherPolicies []Policy

	unseenNodes, unseenGroups, unseenPools error

	// NodesErr is why there is no workload client and there are no nodes.
	NodesErr error
	Workload *corev1client.CoreV1Client
	Nodes    []corev1.Node
	// WorkloadConfig is for a client of other kinds.
	WorkloadConfig *rest.Config
}

// Read fails only if the management cluster cannot be read. The timeout is for each request to the workload cluster.
func Read(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster, timeout time.Duration) (*Snapshot, error) {
	s, err := ReadManagement(ctx, reader, cluster)
	if err != nil || !capi.IsKopsCluster(cluster) {
		return s, err
	}
	if err := s.readNodes(ctx, reader, timeout); err != nil {
		s.NodesErr = fmt.Errorf("the Nodes cannot be read: %w", err)
	}
	nodeByName := byName(s.Nodes)
	for i, w := range s.Workers {
		// A later Node of the same name gets a KopsNode of its own.
		if n := nodeByName[w.NodeName()]; n != nil && (w.KopsNode() == nil || w.KopsNode().Spec.NodeUID == n.UID) {
			s.Workers[i].Node = n
		}
	}
	return s, nil
}

// ReadManagement is Read without the workload cluster.
func ReadManagement(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) (*Snapshot, error) {
	s := &Snapshot{Cluster: cluster}
	if !capi.IsKopsCluster(cluster) {
		return s, nil
	}
	var err error
	if s.ControlPlane, err = capi.ControlPlane(ctx, reader, cluster); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	// No label selects, since an object that no controller has seen yet has none.
	holders, err := ListHolders(ctx, reader, cluster.Namespace, Scope{})
	if err != nil {
		return nil, err
	}
	if err := s.readGroups(ctx, reader); err != nil {
		return nil, err
	}
	configs := &bootstrapv1.KopsConfigList{}
	if err := reader.List(ctx, configs, client.InNamespace(cluster.Namespace)); err != nil {
		return nil, err
	}
	s.Configs, s.unseenNodes = configs.Items, holders.Unseen
	policies := &bootstrapv1.KopsMaintenancePolicyList{}
	if s.PoliciesErr = reader.List(ctx, policies, client.InNamespace(cluster.Namespace)); s.PoliciesErr != nil && !apierrors.IsForbidden(s.PoliciesErr) {
		return nil, s.PoliciesErr
	}
	s.Policies, s.OtherPolicies = policiesOf(cluster.Name, policies.Items)
	configByName := byName(s.Configs)
	for _, holder := range holders.Items {
		if capi.ClusterName(holder) == cluster.Name {
			s.Workers = append(s.Workers, NewWorker(holder, configByName[capi.KopsConfigName(holder)]))
		}
	}
	return s, nil
}

func (s *Snapshot) readNodes(ctx context.Context, reader client.Reader, timeout time.Duration) error {
	config, err := WorkloadConfig(ctx, reader, s.Cluster, timeout)
	if err != nil {
		return err
	}
	workload, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	nodes, err := workload.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	s.Workload, s.WorkloadConfig, s.Nodes = workload, config, nodes.Items
	return nil
}

// WorkloadConfig reaches a cluster as the manager does, and refuses what the manager refuses.
func WorkloadConfig(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster, timeout time.Duration) (*rest.Config, error) {
	name, source := secret.Name(cluster.Name, secret.Kubeconfig), &corev1.Secret{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: name}, source); err != nil {
		return nil, err
	}
	config, err := capi.RESTConfig(source.Data[secret.KubeconfigDataName])
	if err != nil {
		return nil, fmt.Errorf("refusing Secret %s: %w", name, err)
	}
	config.QPS, config.Timeout, config.WarningHandlerWithContext = -1, timeout, rest.NoWarnings{}
	return config, nil
}

func byName[T any, P interface {
	*T
	GetName() string
}](items []T) map[string]P {
	index := make(map[string]P, len(items))
	for i := range items {
		if item := P(&items[i]); item.GetName() != "" {
			index[item.GetName()] = item
		}
	}
	return index
}

// Condition returns a condition, which is Unknown and has no reason if it or the object is absent.
func Condition[T any, P interface {
	*T
	conditions.Getter
}](object P, conditionType string) metav1.Condition {
	if object != nil {
		if condition := conditions.Get(object, conditionType); condition != nil {
			return *condition
		}
	}
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionUnknown}
}
