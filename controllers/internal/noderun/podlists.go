package noderun

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/drain"
)

const (
	maxPodLists = 4
	// turnTimeout leaves a list that has waited for its turn the time to finish.
	turnTimeout = workloadTimeout / 2
)

var errSlowPodLists = errors.New("the workload cluster's API server lists pods too slowly for this many runs: lower maxUnavailable if that lasts")

// podLists lets only a few runs of a cluster list their pods at a time. An API server that cannot
// answer from its cache reads every pod from etcd for each list, and with many at once all time out.
type podLists struct {
	mu       sync.Mutex
	clusters map[client.ObjectKey]*turns
}

type turns struct {
	*semaphore.Weighted
	callers int
}

func (p *podLists) list(ctx context.Context, live client.Reader, cluster client.ObjectKey, nodeName string) ([]corev1.Pod, error) {
	queue := p.join(cluster)
	defer p.leave(cluster)
	waiting, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	if queue.Acquire(waiting, 1) != nil {
		return nil, errSlowPodLists
	}
	defer queue.Release(1)
	return drain.Pods(ctx, live, nodeName)
}

func (p *podLists) join(cluster client.ObjectKey) *turns {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clusters == nil {
		p.clusters = map[client.ObjectKey]*turns{}
	}
	if p.clusters[cluster] == nil {
		p.clusters[cluster] = &turns{Weighted: semaphore.NewWeighted(maxPodLists)}
	}
	p.clusters[cluster].callers++
	return p.clusters[cluster]
}

func (p *podLists) leave(cluster client.ObjectKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clusters[cluster].callers--; p.clusters[cluster].callers == 0 {
		delete(p.clusters, cluster)
	}
}
