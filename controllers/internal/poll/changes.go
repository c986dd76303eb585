package poll

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// Changes wakes controllers when a Poller has news. Its zero value is ready to use.
type Changes struct {
	mu        sync.RWMutex
	listeners []func(types.NamespacedName)
}

// Announce tells every listening controller that there is news of key.
func (c *Changes) Announce(key types.NamespacedName) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, listener := range c.listeners {
		listener(key)
	}
}

// Source enqueues, for each announced key, the requests that toRequests gives.
func (c *Changes) Source(toRequests func(context.Context, types.NamespacedName) []reconcile.Request) source.Source {
	return c.SourceAfter(0, toRequests)
}

// SourceAfter is Source with a delay, in which many announcements become one.
func (c *Changes) SourceAfter(delay time.Duration, toRequests func(context.Context, types.NamespacedName) []reconcile.Request) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.listeners = append(c.listeners, func(key types.NamespacedName) {
			for _, request := range toRequests(ctx, key) {
				queue.AddAfter(request, delay)
			}
		})
		return nil
	})
}
