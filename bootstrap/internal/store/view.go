package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

const (
	attempts      = 3
	retryDelay    = 300 * time.Millisecond
	parallelReads = 8
)

// View reads one cluster's directory and remembers what it saw. It is safe for concurrent use.
type View struct {
	store   *Store
	cluster string

	mutex sync.Mutex
	// checks each say whether one earlier read still gives the same answer.
	checks []func(context.Context) (bool, error)
	outage error
}

// Consistently calls read until all that it saw is still there afterwards, since a store has no
// transactions. An outage fails the whole call, whatever read made of it.
func Consistently[T any](ctx context.Context, store *Store, cluster string, read func(*View) (T, error)) (T, error) {
	var none T
	for attempt := range attempts {
		select {
		case <-time.After(time.Duration(attempt) * retryDelay):
		case <-ctx.Done():
			return none, store.explain(ctx, "", ctx.Err())
		}
		view := &View{store: store, cluster: cluster}
		value, readErr := read(view)
		unchanged, err := view.unchanged(ctx)
		if err != nil {
			return none, err
		}
		if unchanged {
			return value, readErr
		}
	}
	return none, problem.New(bootstrapv1.StoreChangingReason,
		"%s/%s changed each time it was read: try again once kops has finished with the cluster", store.URL, cluster)
}

// Location is an object's URL, for messages.
func (v *View) Location(object string) string { return v.store.URL + "/" + v.cluster + "/" + object }

// Store is the store that the view reads.
func (v *View) Store() *Store { return v.store }

// Get returns an object, or fs.ErrNotExist.
func (v *View) Get(ctx context.Context, object string) ([]byte, error) {
	return observe(ctx, v, func(ctx context.Context) ([]byte, error) { return v.store.get(ctx, v.cluster+"/"+object) })
}

// List returns the sorted names of the objects directly in a directory.
func (v *View) List(ctx context.Context, dir string) ([]string, error) {
	return observe(ctx, v, func(ctx context.Context) ([]string, error) { return v.store.list(ctx, v.cluster+"/"+dir) })
}

// Each calls read for 0 to n-1, several at a time.
func (v *View) Each(n int, read func(i int)) {
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i := range n {
		group.Go(func() error { read(i); return nil })
	}
	_ = group.Wait() // No call returns an error.
}

func observe[T []byte | []string](ctx context.Context, v *View, read func(context.Context) (T, error)) (T, error) {
	if err := v.failure(); err != nil {
		return nil, err
	}
	value, err := read(ctx)
	seen := fingerprint(value, err)

	v.mutex.Lock()
	defer v.mutex.Unlock()
	if err != nil && !lasting(err) {
		v.outage = err
	}
	v.checks = append(v.checks, func(ctx context.Context) (bool, error) {
		value, err := read(ctx)
		if err != nil && !lasting(err) {
			return false, err
		}
		return fingerprint(value, err) == seen, nil
	})
	return value, err
}

func fingerprint[T []byte | []string](value T, err error) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%t %s", err == nil, value))
}

func (v *View) failure() error {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.outage
}

func (v *View) unchanged(ctx context.Context) (bool, error) {
	if err := v.failure(); err != nil {
		return false, err
	}
	same, errs := make([]bool, len(v.checks)), make([]error, len(v.checks))
	v.Each(len(v.checks), func(i int) { same[i], errs[i] = v.checks[i](ctx) })
	for i := range v.checks {
		if errs[i] != nil || !same[i] {
			return false, errs[i]
		}
	}
	return true, nil
}
