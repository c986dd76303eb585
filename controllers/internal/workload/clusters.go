// Package workload connects the manager to the clusters whose workers it manages.
package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
)

const (
	userAgent      = "capkops-manager"
	requestTimeout = 10 * time.Second
)

// Connect keeps a connection to each adopted cluster. Of its objects it caches Nodes, a little of each
// DaemonSet and its pods and, from its first drain on, Namespaces, the types of Services and the counts of ReplicaSets and StatefulSets.
func Connect(ctx context.Context, mgr ctrl.Manager, watchFilter string, concurrency int) (clustercache.ClusterCache, error) {
	admitted := &admission{kubeconfigs: checkedKubeconfigs{mgr.GetClient()}, watchFilter: watchFilter}
	clusters, err := clustercache.SetupWithManager(ctx, mgr, clustercache.Options{
		SecretClient:     admitted.kubeconfigs,
		WatchFilterValue: watchFilter,
		ClusterFilter:    func(cluster *clusterv1.Cluster) bool { return admitted.admits(ctx, cluster) },
		Cache:            clustercache.CacheOptions{DefaultTransform: dropBulk, ByObject: cacheFilters()},
		Client: clustercache.ClientOptions{
			UserAgent: userAgent,
			Timeout:   requestTimeout,
			QPS:       200,
			Burst:     400,
			Cache: clustercache.ClientCacheOptions{DisableFor: []client.Object{
				&corev1.Secret{}, &corev1.ReplicationController{}, &appsv1.Deployment{},
				&policyv1.PodDisruptionBudget{}, &rbacv1.Role{}, &rbacv1.RoleBinding{}, NewHost(),
			}},
		},
	}, controller.Options{MaxConcurrentReconciles: concurrency, NewQueue: admitted.newQueue})
	if err != nil {
		return nil, fmt.Errorf("setting up connections to workload clusters: %w", err)
	}
	admitted.clusters = clusters
	if err := admitted.watchKubeconfigs(ctx, mgr); err != nil {
		return nil, fmt.Errorf("watching the kubeconfigs of workload clusters: %w", err)
	}
	return clusters, nil
}

// NewHost returns an empty object of kOps's Host kind.
func NewHost() *unstructured.Unstructured {
	host := &unstructured.Unstructured{}
	host.SetAPIVersion("kops.k8s.io/v1alpha2")
	host.SetKind("Host")
	return host
}

// ErrBusy means that a cluster has as many callers as it may. Try again shortly.
var ErrBusy = errors.New("the workload cluster is busy")

// Gate limits how many of a controller's workers may wait on one cluster, so that an API server
// which hangs cannot take them all.
type Gate struct {
	Clusters clustercache.ClusterCache
	Limit    int

	mu      sync.Mutex
	callers map[client.ObjectKey]int
}

// Do calls use with the cluster's client, or returns ErrBusy or clustercache.ErrClusterNotConnected.
func (g *Gate) Do(ctx context.Context, cluster client.ObjectKey, use func(context.Context, client.Client) error) error {
	if !g.enter(cluster) {
		return ErrBusy
	}
	defer g.leave(cluster)
	remote, err := g.Clusters.GetClient(ctx, cluster)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return use(ctx, remote)
}

func (g *Gate) enter(cluster client.ObjectKey) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.callers[cluster] >= g.Limit {
		return false
	}
	if g.callers == nil {
		g.callers = map[client.ObjectKey]int{}
	}
	g.callers[cluster]++
	return true
}

func (g *Gate) leave(cluster client.ObjectKey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.callers[cluster]--; g.callers[cluster] == 0 {
		delete(g.callers, cluster)
	}
}
