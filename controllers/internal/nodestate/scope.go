package nodestate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// Scope is what one reconcile has read of a cluster. Its objects are shared with the caches, so
// they are never changed.
type Scope struct {
	Cluster      *clusterv1.Cluster
	ControlPlane *controlplanev1.KopsManagedControlPlane
	Deployments  map[string]*clusterv1.MachineDeployment
	Policies     []bootstrapv1.KopsMaintenancePolicy
	Packages     []bootstrapv1.KopsPackage
	Machines     map[string]*clusterv1.Machine
	Nodes        map[string]*corev1.Node

	client       *Client
	memory       *memory
	packagesRead bool
}

// Key names the Cluster.
func (s *Scope) Key() client.ObjectKey { return client.ObjectKeyFromObject(s.Cluster) }

func (s *Scope) inCluster() []client.ListOption {
	return []client.ListOption{client.InNamespace(s.Cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: s.Cluster.Name}, client.UnsafeDisableDeepCopy}
}

// ReadSettings reads the MachineDeployments, the policies and the packages from the cache.
func (s *Scope) ReadSettings(ctx context.Context) error {
	return s.readSettings(ctx, s.client.Cached, true)
}

// ReadSettingsFor leaves out the packages unless the run changes some.
func (s *Scope) ReadSettingsFor(ctx context.Context, current *record.Run) error {
	return s.readSettings(ctx, s.client.Cached, current.Packages != nil)
}

// RereadSettings reads the Cluster and the settings afresh, so that no run starts after a pause,
// or without a policy that was applied together with its request.
func (s *Scope) RereadSettings(ctx context.Context) error {
	cluster := &clusterv1.Cluster{}
	if err := s.client.Live.Get(ctx, s.Key(), cluster); err != nil {
		return fmt.Errorf("reading the Cluster: %w", err)
	}
	s.Cluster = cluster
	s.memory.replace(cluster)
	return s.readSettings(ctx, s.client.Live, len(s.Packages) > 0)
}

func (s *Scope) readSettings(ctx context.Context, reader client.Reader, withPackages bool) error {
	deployments, policies := &clusterv1.MachineDeploymentList{}, &bootstrapv1.KopsMaintenancePolicyList{}
	if err := reader.List(ctx, deployments, s.inCluster()...); err != nil {
		return fmt.Errorf("listing MachineDeployments: %w", err)
	}
	if err := reader.List(ctx, policies, client.InNamespace(s.Cluster.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing KopsMaintenancePolicies: %w", err)
	}
	s.Deployments, s.Policies = byName(s.memory, deployments.Items), nil
	for i := range policies.Items {
		if policies.Items[i].Spec.ClusterName == s.Cluster.Name {
			s.Policies = append(s.Policies, *newest(s.memory, &policies.Items[i]))
		}
	}
	if !withPackages {
		return nil
	}
	var err error
	s.packagesRead = true
	s.Packages, err = ListPackages(ctx, reader, s.Key())
	for i := range s.Packages {
		s.Packages[i] = *newest(s.memory, &s.Packages[i])
	}
	return err
}

// ListPackages returns a Cluster's KopsPackages, which may be shared with a cache.
func ListPackages(ctx context.Context, reader client.Reader, cluster client.ObjectKey) ([]bootstrapv1.KopsPackage, error) {
	list := &bootstrapv1.KopsPackageList{}
	if err := reader.List(ctx, list, client.InNamespace(cluster.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing KopsPackages: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(p bootstrapv1.KopsPackage) bool { return p.Spec.ClusterName != cluster.Name }), nil
}

func byName[T any, P interface {
	*T
	client.Object
}](m *memory, items []T) map[string]P {
	named := make(map[string]P, len(items))
	for i := range items {
		item := P(&items[i])
		named[item.GetName()] = newest(m, item)
	}
	return named
}

// ReadMachines reads all of the cluster's Machines from the cache.
func (s *Scope) ReadMachines(ctx context.Context) error {
	machines := &clusterv1.MachineList{}
	if err := s.client.Cached.List(ctx, machines, s.inCluster()...); err != nil {
		return fmt.Errorf("listing Machines: %w", err)
	}
	s.Machines = byName(s.memory, machines.Items)
	s.memory.forgetOthers(s.Machines)
	return nil
}

// ReadNodes reads all of the cluster's Nodes from the cache.
func (s *Scope) ReadNodes(ctx context.Context) error {
	cached, err := s.client.Clusters.GetReader(ctx, s.Key())
	if err != nil {
		return Explain(err)
	}
	nodes := &corev1.NodeList{}
	if err := cached.List(ctx, nodes, client.UnsafeDisableDeepCopy); err != nil {
		// A cache that may not list says only that it has timed out.
		if workload, connErr := s.Workload(ctx); connErr == nil {
			err = cmp.Or(workload.List(ctx, nodes, client.Limit(1)), err)
		}
		return fmt.Errorf("listing Nodes: %w", Explain(err))
	}
	s.Nodes = byName(s.memory, nodes.Items)
	return nil
}

// ReadMachine returns a Machine, or nil if it is gone.
func (s *Scope) ReadMachine(ctx context.Context, name string, fresh bool) (*clusterv1.Machine, error) {
	var reader client.Reader = s.client.Cached
	if fresh {
		reader = s.client.Live
	}
	return read[clusterv1.Machine](ctx, s.memory, reader, client.ObjectKey{Namespace: s.Cluster.Namespace, Name: name}, fresh)
}

// ReadNode returns a Node, or nil if it is gone.
func (s *Scope) ReadNode(ctx context.Context, name string, fresh bool) (n *corev1.Node, err error) {
	var reader client.Reader
	if fresh {
		reader, err = s.Workload(ctx)
	} else {
		reader, err = s.client.Clusters.GetReader(ctx, s.Key())
	}
	if err == nil {
		n, err = read[corev1.Node](ctx, s.memory, reader, client.ObjectKey{Name: name}, fresh)
	}
	if err != nil {
		return nil, Explain(err)
	}
	return n, nil
}

func read[T any, P interface {
	*T
	client.Object
}](ctx context.Context, m *memory, reader client.Reader, key client.ObjectKey, fresh bool) (P, error) {
	object := P(new(T))
	if err := reader.Get(ctx, key, object, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", keyOf(object).kind.Elem().Name(), key.Name, err)
	}
	if !fresh {
		return newest(m, object), nil
	}
	m.replace(object)
	return object, nil
}

// Reread replaces a Machine and its Node by what the API servers have.
func (s *Scope) Reread(ctx context.Context, name string) error {
	machine, err := s.ReadMachine(ctx, name, true)
	if err != nil {
		return err
	}
	if delete(s.Machines, name); machine == nil {
		return nil
	}
	s.Machines[name] = machine
	nodeName := s.NodeName(machine)
	if nodeName == "" {
		return nil
	}
	n, err := s.ReadNode(ctx, nodeName, true)
	if err != nil {
		return err
	}
	if delete(s.Nodes, nodeName); n != nil {
		s.Nodes[nodeName] = n
	}
	return nil
}

// Workload returns a client of the workload cluster that has no cache.
func (s *Scope) Workload(ctx context.Context) (client.Client, error) {
	workload, err := s.client.Clusters.GetUncachedClient(ctx, s.Key())
	if err != nil {
		return nil, Explain(err)
	}
	return client.WithFieldOwner(workload, FieldOwner), nil
}

// Verdicts returns the scheduler's latest, which must not be changed.
func (s *Scope) Verdicts() schedule.Verdicts {
	s.memory.mu.Lock()
	defer s.memory.mu.Unlock()
	return s.memory.verdicts
}

// KeepVerdicts replaces them.
func (s *Scope) KeepVerdicts(verdicts schedule.Verdicts) {
	s.memory.mu.Lock()
	defer s.memory.mu.Unlock()
	s.memory.verdicts = verdicts
}
