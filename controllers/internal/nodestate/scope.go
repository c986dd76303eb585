package nodestate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// Scope is what one reconcile has read of a cluster. Its objects are shared with the caches, so
// they are never changed.
type Scope struct {
	Cluster      *clusterv1.Cluster
	ControlPlane *controlplanev1.KopsManagedControlPlane
	// Groups and Holders are by capi.Key.
	Groups   map[string]capi.Group
	Holders  map[string]capi.Holder
	Policies []bootstrapv1.KopsMaintenancePolicy
	Packages []bootstrapv1.KopsPackage
	Nodes    map[string]*corev1.Node

	client       *Client
	memory       *memory
	packagesRead bool
}

// Key names the Cluster.
func (s *Scope) Key() client.ObjectKey { return client.ObjectKeyFromObject(s.Cluster) }

func inCluster(cluster client.ObjectKey) []client.ListOption {
	return []client.ListOption{client.InNamespace(cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}, client.UnsafeDisableDeepCopy}
}

// ReadSettings reads the groups, the policies and the packages from the cache.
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
	if err := s.readGroups(ctx, reader); err != nil {
		return err
	}
	policies := &bootstrapv1.KopsMaintenancePolicyList{}
	if err := reader.List(ctx, policies, client.InNamespace(s.Cluster.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing KopsMaintenancePolicies: %w", err)
	}
	s.Policies = nil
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

// readGroups reads again only the kinds that it has found before, since most clusters have only MachineDeployments.
func (s *Scope) readGroups(ctx context.Context, reader client.Reader) error {
	wanted := func(prefix string) bool {
		return s.Groups == nil || slices.ContainsFunc(slices.Collect(maps.Keys(s.Groups)), func(key string) bool { return strings.HasPrefix(key, prefix) })
	}
	deployments, pools, enrolled := &clusterv1.MachineDeploymentList{}, &clusterv1.MachinePoolList{}, &bootstrapv1.KopsNodeGroupList{}
	err := reader.List(ctx, deployments, inCluster(s.Key())...)
	if err == nil && wanted(record.MachinePoolPrefix) {
		err = reader.List(ctx, pools, inCluster(s.Key())...)
	}
	if err == nil && wanted(record.InstanceGroupPrefix) {
		err = reader.List(ctx, enrolled, inCluster(s.Key())...)
	}
	if err != nil {
		return fmt.Errorf("listing the groups of nodes: %w", err)
	}
	s.Groups = map[string]capi.Group{}
	add := func(group client.Object) { s.Groups[capi.Key(group)] = group }
	eachNewest(s.memory, deployments.Items, add)
	eachNewest(s.memory, pools.Items, add)
	eachNewest(s.memory, enrolled.Items, add)
	return nil
}

func eachNewest[T any, P interface {
	*T
	client.Object
}](m *memory, items []T, do func(client.Object)) {
	for i := range items {
		do(newest(m, P(&items[i])))
	}
}

// ListHolders returns a Cluster's Machines and KopsNodes, which may be shared with a cache.
func ListHolders(ctx context.Context, reader client.Reader, cluster client.ObjectKey) ([]capi.Holder, error) {
	machines, kopsNodes := &clusterv1.MachineList{}, &bootstrapv1.KopsNodeList{}
	for _, list := range []client.ObjectList{machines, kopsNodes} {
		if err := reader.List(ctx, list, inCluster(cluster)...); err != nil {
			return nil, fmt.Errorf("listing Machines and KopsNodes: %w", err)
		}
	}
	holders := make([]capi.Holder, 0, len(machines.Items)+len(kopsNodes.Items))
	for i := range machines.Items {
		holders = append(holders, &machines.Items[i])
	}
	for i := range kopsNodes.Items {
		holders = append(holders, &kopsNodes.Items[i])
	}
	return holders, nil
}

// ReadHolders reads all of the cluster's Machines and KopsNodes from the cache.
func (s *Scope) ReadHolders(ctx context.Context) error {
	holders, err := ListHolders(ctx, s.client.Cached, s.Key())
	if err != nil {
		return err
	}
	s.Holders = make(map[string]capi.Holder, len(holders))
	for _, holder := range holders {
		s.Holders[capi.Key(holder)] = newest(s.memory, holder)
	}
	s.memory.forgetOthers(s.Holders)
	return nil
}

// ReadNodes reads all of the cluster's Nodes from the cache.
func (s *Scope) ReadNodes(ctx context.Context) error {
	nodes, err := s.listNodes(ctx)
	if err != nil {
		return err
	}
	s.Nodes = make(map[string]*corev1.Node, len(nodes))
	for i := range nodes {
		s.Nodes[nodes[i].Name] = newest(s.memory, &nodes[i])
	}
	return nil
}

func (s *Scope) listNodes(ctx context.Context) ([]corev1.Node, error) {
	cached, err := s.client.Clusters.GetReader(ctx, s.Key())
	if err != nil {
		return nil, Explain(err)
	}
	nodes := &corev1.NodeList{}
	if err := cached.List(ctx, nodes, client.UnsafeDisableDeepCopy); err != nil {
		// A cache that may not list says only that it has timed out.
		if workload, connErr := s.Workload(ctx); connErr == nil {
			err = cmp.Or(workload.List(ctx, nodes, client.Limit(1)), err)
		}
		return nil, fmt.Errorf("listing Nodes: %w", Explain(err))
	}
	return nodes.Items, nil
}

// ReadHolder returns the Machine or the KopsNode that has the key, or nil if it is gone.
func (s *Scope) ReadHolder(ctx context.Context, key string, fresh bool) (capi.Holder, error) {
	var reader client.Reader = s.client.Cached
	if fresh {
		reader = s.client.Live
	}
	holder, name := capi.NewHolder(key)
	return read(ctx, s.memory, reader, client.ObjectKey{Namespace: s.Cluster.Namespace, Name: name}, holder, fresh)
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
		n, err = read(ctx, s.memory, reader, client.ObjectKey{Name: name}, &corev1.Node{}, fresh)
	}
	if err != nil {
		return nil, Explain(err)
	}
	return n, nil
}

// read returns nil for an object that does not exist.
func read[T client.Object](ctx context.Context, m *memory, reader client.Reader, key client.ObjectKey, object T, fresh bool) (none T, _ error) {
	if err := reader.Get(ctx, key, object, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(err) {
		return none, nil
	} else if err != nil {
		return none, fmt.Errorf("reading %s %s: %w", keyOf(object).kind.Elem().Name(), key.Name, err)
	}
	if !fresh {
		return newest(m, object), nil
	}
	m.replace(object)
	return object, nil
}

// Reread replaces a Holder and its Node by what the API servers have.
func (s *Scope) Reread(ctx context.Context, key string) error {
	holder, err := s.ReadHolder(ctx, key, true)
	if err != nil {
		return err
	}
	if delete(s.Holders, key); holder == nil {
		return nil
	}
	s.Holders[key] = holder
	nodeName := s.NodeName(holder)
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
