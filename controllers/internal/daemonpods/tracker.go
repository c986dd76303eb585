// Package daemonpods keeps track of the DaemonSet pods in each workload cluster that a new node would not have.
package daemonpods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/poll"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/drift"
)

const (
	controllerName = "daemonset-pods"
	readTimeout    = 30 * time.Second
	errorRetry     = 10 * time.Second
	// batchDelay lets a burst of events make one reconcile.
	batchDelay = 250 * time.Millisecond
)

// State is what is known of one cluster. It is never changed.
type State struct {
	// Err is why nothing else is.
	Err error
	// CAs are the fingerprints of those that pods are given.
	CAs []string

	outdated map[string][]drift.OutdatedPod
}

// Of returns the outdated pods on a node. A nil State has none.
func (s *State) Of(nodeName string) []drift.OutdatedPod {
	if s == nil {
		return nil
	}
	return s.outdated[nodeName]
}

// Tracker holds the State of each connected cluster.
type Tracker struct {
	Clusters clustercache.ClusterCache
	// ClusterNews names each Cluster whose State has come, failed or recovered, and MachineNews each Machine whose outdated pods have changed.
	ClusterNews, MachineNews poll.Changes
	// NodeNews holds the NodeKey of each Node whose outdated pods have changed.
	NodeNews poll.Changes

	controller controller.Controller
	states     sync.Map
}

// NodeKey names a Node of a Cluster.
func NodeKey(cluster client.ObjectKey, nodeName string) client.ObjectKey {
	return client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Name + "/" + nodeName}
}

// SetupWithManager adds the Tracker to a manager.
func (t *Tracker) SetupWithManager(mgr ctrl.Manager, options controller.Options) (err error) {
	t.controller, err = ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		WithOptions(options).
		WatchesRawSource(t.Clusters.GetClusterSource(controllerName, nodestate.Itself)).
		Build(t)
	return err
}

// State returns nil until the cluster is connected and has been read.
func (t *Tracker) State(cluster client.ObjectKey) *State {
	stored, _ := t.states.Load(cluster)
	state, _ := stored.(*State)
	return state
}

// Reconcile works out a Cluster's State.
func (t *Tracker) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	cluster, before := req.NamespacedName, t.State(req.NamespacedName)
	state, err := t.read(ctx, cluster)
	if errors.Is(err, clustercache.ErrClusterNotConnected) {
		t.states.Delete(cluster)
		return ctrl.Result{}, nil
	}
	var result ctrl.Result
	if err != nil {
		state, result.RequeueAfter = &State{Err: nodestate.Explain(err)}, errorRetry
	}
	t.states.Store(cluster, state)
	if before == nil || fmt.Sprint(before.Err) != fmt.Sprint(state.Err) || t.announceNodes(ctx, cluster, before, state) != nil {
		t.ClusterNews.Announce(cluster)
	}
	return result, nil
}

func (t *Tracker) read(ctx context.Context, cluster client.ObjectKey) (*State, error) {
	_, cached, err := workload.Readers(ctx, t.Clusters, cluster)
	if err != nil {
		return nil, err
	}
	sets, err := workload.ReadDaemonSets(ctx, cached)
	if err != nil {
		return nil, err
	}
	pods, err := workload.ReadDaemonPods(ctx, cached)
	if err != nil {
		return nil, err
	}
	state := &State{CAs: sets.CAs, outdated: map[string][]drift.OutdatedPod{}}
	for i := range pods {
		if pod, outdated := sets.Judge(&pods[i]); outdated {
			state.outdated[pods[i].Spec.NodeName] = append(state.outdated[pods[i].Spec.NodeName], pod)
		}
	}
	for _, outdated := range state.outdated {
		slices.SortFunc(outdated, func(a, b drift.OutdatedPod) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
	}
	return state, t.watch(ctx, cluster)
}

// watch may follow a read, since a new watch begins with an event for each object.
func (t *Tracker) watch(ctx context.Context, cluster client.ObjectKey) error {
	for _, kind := range []client.Object{&appsv1.DaemonSet{}, &appsv1.ControllerRevision{}, &corev1.ConfigMap{}, &corev1.Pod{}} {
		if err := t.Clusters.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
			Name: fmt.Sprintf("%s-%T", controllerName, kind), Watcher: t.controller, Kind: kind,
			EventHandler: nodestate.OnChange(func(old, object client.Object, enqueue nodestate.Enqueue) {
				if old == nil || matters(old, object) {
					enqueue(cluster, batchDelay)
				}
			}),
		})); err != nil {
			return err
		}
	}
	return nil
}

// matters leaves out the updates of status. An informer that lists again tells of a replacement as an update.
func matters(old, object client.Object) bool {
	switch object := object.(type) {
	case *corev1.Pod:
		return old.GetUID() != object.UID || old.(*corev1.Pod).Spec.NodeName != object.Spec.NodeName
	case *appsv1.DaemonSet:
		return old.GetUID() != object.UID || old.GetGeneration() != object.Generation
	}
	return true
}

func (t *Tracker) announceNodes(ctx context.Context, cluster client.ObjectKey, before, now *State) error {
	changed := map[string]bool{}
	for _, state := range []*State{before, now} {
		for name := range state.outdated {
			if !slices.Equal(before.outdated[name], now.outdated[name]) {
				changed[name] = true
			}
		}
	}
	nodes, err := t.Clusters.GetReader(ctx, cluster)
	if err != nil {
		return err
	}
	for name := range changed {
		t.NodeNews.Announce(NodeKey(cluster, name))
		n := &corev1.Node{}
		if err := nodes.Get(ctx, client.ObjectKey{Name: name}, n, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return err
		}
		if machine := n.Annotations[clusterv1.MachineAnnotation]; machine != "" {
			t.MachineNews.Announce(client.ObjectKey{Namespace: cluster.Namespace, Name: machine})
		}
	}
	return nil
}
