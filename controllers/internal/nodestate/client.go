// Package nodestate reads and writes the objects that hold the state of maintenance. The
// scheduler, the runs and the packages share it, so that each sees what the others have written.
package nodestate

import (
	"context"
	"sync"

	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/poll"
	"github.com/capkops/capkops/internal/capi"
)

// FieldOwner is the name under which maintenance writes.
const FieldOwner = "capkops-maintenance"

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machinesets,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines;machinedeployments;machinepools,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs;kopsmaintenancepolicies;kopspackages;kopspackagebundles,verbs=get;list;watch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsnodes;kopsnodegroups,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Client is one manager's access to all clusters.
type Client struct {
	Cached client.Client
	// Live has no cache.
	Live        client.Reader
	Clusters    clustercache.ClusterCache
	Recorder    events.EventRecorder
	Clock       clock.PassiveClock
	WatchFilter string
	// Scheduled names each Cluster for which the scheduler has finished a round.
	Scheduled poll.Changes

	memories sync.Map
}

// Open returns the Scope of a Cluster, or nil if there is none that this manager maintains.
func (c *Client) Open(ctx context.Context, key client.ObjectKey) (*Scope, error) {
	cluster := &clusterv1.Cluster{}
	err := c.Cached.Get(ctx, key, cluster)
	if err != nil || !capi.IsKopsCluster(cluster) || !c.Watches(cluster) {
		c.memories.Delete(key)
		return nil, client.IgnoreNotFound(err)
	}
	controlPlaneKey, _ := capi.ControlPlaneKey(cluster)
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	if err := c.Cached.Get(ctx, controlPlaneKey, controlPlane); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	remembered, ok := c.memories.Load(key)
	if !ok {
		remembered, _ = c.memories.LoadOrStore(key, newMemory())
	}
	s := &Scope{client: c, memory: remembered.(*memory)}
	s.Cluster, s.ControlPlane = newest(s.memory, cluster), newest(s.memory, controlPlane)
	return s, nil
}

// Watches reports whether the Cluster passes the watch filter.
func (c *Client) Watches(cluster *clusterv1.Cluster) bool {
	return c.WatchFilter == "" || labels.HasWatchLabel(cluster, c.WatchFilter)
}

// ClusterOf names the Cluster in an object's label.
func ClusterOf(object client.Object) client.ObjectKey {
	return client.ObjectKey{Namespace: object.GetNamespace(), Name: object.GetLabels()[clusterv1.ClusterNameLabel]}
}
