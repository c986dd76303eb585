package workload

import (
	"context"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/cluster-api/util/secret"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/capkops/capkops/internal/capi"
)

// admission keeps a cluster from the ClusterCache until it has a kubeconfig, because that waits
// 30 s after a failed attempt. The ClusterCache watches only Clusters, so admission also tells its
// queue when a kubeconfig appears.
type admission struct {
	kubeconfigs client.Reader
	watchFilter string
	clusters    clustercache.ClusterCache
	// queue is nil until this replica leads. Every Cluster is reconciled then.
	queue atomic.Pointer[priorityqueue.PriorityQueue[ctrl.Request]]
}

func (a *admission) admits(ctx context.Context, cluster *clusterv1.Cluster) bool {
	if _, ours := capi.ControlPlaneKey(cluster); !ours || a.watchFilter != "" && !labels.HasWatchLabel(cluster, a.watchFilter) {
		return false
	}
	// A connection outlives its Secret, so that a run in progress can finish.
	if _, err := a.clusters.GetClient(ctx, client.ObjectKeyFromObject(cluster)); err == nil {
		return true
	}
	key := client.ObjectKey{Namespace: cluster.Namespace, Name: secret.Name(cluster.Name, secret.Kubeconfig)}
	return a.kubeconfigs.Get(ctx, key, &corev1.Secret{}) == nil
}

func (a *admission) newQueue(name string, limiter workqueue.TypedRateLimiter[ctrl.Request]) workqueue.TypedRateLimitingInterface[ctrl.Request] {
	queue := priorityqueue.New(name, func(o *priorityqueue.Opts[ctrl.Request]) { o.RateLimiter = limiter })
	a.queue.Store(&queue)
	return queue
}

func (a *admission) watchKubeconfigs(ctx context.Context, mgr ctrl.Manager) error {
	informer, err := mgr.GetCache().GetInformer(ctx, &corev1.Secret{})
	if err != nil {
		return err
	}
	enqueue := func(object any) {
		changed := object.(client.Object)
		cluster, isKubeconfig := strings.CutSuffix(changed.GetName(), secret.Name("", secret.Kubeconfig))
		if queue := a.queue.Load(); isKubeconfig && queue != nil {
			(*queue).Add(ctrl.Request{NamespacedName: client.ObjectKey{Namespace: changed.GetNamespace(), Name: cluster}})
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, after any) { enqueue(after) }})
	return err
}
