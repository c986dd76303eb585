// Package statestore keeps the latest view of each cluster's state store, so that the store is read
// once for each cluster and interval however many Machines there are.
package statestore

import (
	"context"
	"errors"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/metrics"
	"github.com/capkops/capkops/controllers/internal/poll"
	"github.com/capkops/capkops/internal/problem"
)

const readTimeout = time.Minute

// Cache holds a View for each tracked control plane. None of its methods waits for a store.
type Cache struct {
	// Changes names each control plane whose View has something new to say.
	Changes poll.Changes

	secrets client.Reader
	allowed Allowed
	poller  poll.Poller[request, *View]
	// earlier holds, by control plane, the publications of its last good read.
	earlier sync.Map
	// followers holds a *bootstrap.Follower for each control plane.
	followers sync.Map
}

// NewCache returns a Cache that reads credentials through secrets.
func NewCache(secrets client.Reader, allowed Allowed, interval time.Duration) *Cache {
	c := &Cache{secrets: secrets, allowed: allowed}
	c.poller = poll.Poller[request, *View]{
		Fetch:    c.read,
		Same:     sameView,
		Changed:  c.Changes.Announce,
		Interval: interval,
		Timeout:  readTimeout,
	}
	return c
}

func sameView(a, b *View) bool {
	return a.Snapshot.Digest() == b.Snapshot.Digest() && a.Snapshot.SameLaunches(b.Snapshot)
}

// Track reads the control plane's store from now on.
func (c *Cache) Track(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane) {
	c.earlier.LoadOrStore(client.ObjectKeyFromObject(controlPlane), notedPublications(controlPlane))
	c.followers.LoadOrStore(client.ObjectKeyFromObject(controlPlane), &bootstrap.Follower{})
	c.poller.Track(ctx, client.ObjectKeyFromObject(controlPlane), requestOf(controlPlane.DeepCopy()))
}

// Forget stops reading a control plane's store.
func (c *Cache) Forget(controlPlane client.ObjectKey) {
	c.poller.Forget(controlPlane)
	c.earlier.Delete(controlPlane)
	c.followers.Delete(controlPlane)
	metrics.ForgetStore(controlPlane)
}

// LastRead says when the control plane's store was last read whole, and whether it is tracked.
func (c *Cache) LastRead(controlPlane *controlplanev1.KopsManagedControlPlane) (time.Time, bool) {
	key := client.ObjectKeyFromObject(controlPlane)
	return c.poller.Get(key, requestOf(controlPlane)).At, c.poller.Tracks(key)
}

// View returns the outcome of the latest read. If that failed, the error is a Problem and the
// View is the last good one, or nil. No node should be made from it then: it may predate a new CA.
func (c *Cache) View(controlPlane *controlplanev1.KopsManagedControlPlane) (*View, error) {
	result := c.poller.Get(client.ObjectKeyFromObject(controlPlane), requestOf(controlPlane))
	if result.Pending() {
		return nil, problem.Wait(controlplanev1.WaitingForStoreReason, "the state store is being read")
	}
	return result.Value, result.Err
}

// Read stands for a read of the store that begins after it was asked for.
type Read uint64

// RequestRead has every object read again, whatever the store's listings say. It is for a request that is
// carried out once: one made right after kops update cluster must not be answered from the view before.
func (c *Cache) RequestRead(controlPlane *controlplanev1.KopsManagedControlPlane) Read {
	key := client.ObjectKeyFromObject(controlPlane)
	if follower, tracked := c.followers.Load(key); tracked {
		c.followers.CompareAndSwap(key, follower, &bootstrap.Follower{})
	}
	return Read(c.poller.Hurry(key))
}

// AwaitRead returns a waiting Problem until that read has ended, and then the latest read's error.
func (c *Cache) AwaitRead(controlPlane *controlplanev1.KopsManagedControlPlane, read Read) error {
	result := c.poller.Get(client.ObjectKeyFromObject(controlPlane), requestOf(controlPlane))
	if Read(result.Attempt) < read && result.Err == nil {
		return problem.Wait(controlplanev1.WaitingForStoreReason, "the state store is being read")
	}
	return result.Err
}

func (c *Cache) read(ctx context.Context, key client.ObjectKey, req request) (_ *View, err error) {
	defer func() {
		if failure := problem.From(err); failure != nil && !errors.Is(ctx.Err(), context.Canceled) {
			metrics.StoreFailed(key, failure.Reason)
		}
	}()
	source, err := c.authorize(ctx, key.Namespace, req)
	if err != nil {
		return nil, AsProblem(err, bootstrapv1.InvalidSourceReason)
	}
	read := bootstrap.Read
	if follower, tracked := c.followers.Load(key); tracked {
		read = follower.(*bootstrap.Follower).Read
	}
	snapshot, err := read(ctx, source)
	if err != nil {
		return nil, AsProblem(err, bootstrapv1.StoreUnreachableReason)
	}
	if earlier, tracked := c.earlier.Load(key); tracked {
		snapshot = snapshot.After(earlier.(publications))
		c.earlier.Store(key, snapshot.Publications())
	}
	return newView(snapshot, func() { c.Changes.Announce(key) }), nil
}

// AsProblem turns an error of the bootstrap package into a Problem. It leaves nil as it is.
func AsProblem(err error, fallbackReason string) error {
	if err == nil || problem.From(err) != nil {
		return err
	}
	if known, ok := errors.AsType[*bootstrap.Error](err); ok {
		return &problem.Problem{Reason: known.Reason, Message: known.Message}
	}
	return &problem.Problem{Reason: fallbackReason, Message: err.Error()}
}
