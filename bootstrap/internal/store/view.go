package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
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

	mutex  sync.Mutex
	reads  []observation
	outage error
}

// observation is one read of an object or a directory, and its answer.
type observation struct {
	key         string
	isDirectory bool
	answer      [sha256.Size]byte
	// absent and denied say why there was no content.
	absent, denied bool
}

// Consistently calls read until all that it saw is still there afterwards, since a store has no
// transactions. An outage fails the whole call, whatever read made of it. A watch, which may be
// nil, is left to follow what a successful call saw.
func Consistently[T any](ctx context.Context, store *Store, cluster string, watch *Watch, read func(*View) (T, error)) (T, error) {
	var none T
	for attempt := range attempts {
		select {
		case <-time.After(time.Duration(attempt) * retryDelay):
		case <-ctx.Done():
			return none, store.explain(ctx, "", ctx.Err())
		}
		view := &View{store: store, cluster: cluster}
		value, readErr := read(view)
		if err := view.failure(); err != nil {
			return none, err
		}
		var unchanged bool
		var err error
		if watch != nil && readErr == nil {
			unchanged, err = watch.begin(ctx, view)
		} else {
			unchanged, err = store.confirm(ctx, view.reads)
		}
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
	return observe(ctx, v, observation{key: v.cluster + "/" + object}, v.store.get)
}

// List returns the sorted names of the objects directly in a directory.
func (v *View) List(ctx context.Context, dir string) ([]string, error) {
	return observe(ctx, v, observation{key: v.cluster + "/" + dir, isDirectory: true}, v.store.list)
}

// Each calls read for 0 to n-1, several at a time.
func Each(n int, read func(i int)) {
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i := range n {
		group.Go(func() error { read(i); return nil })
	}
	_ = group.Wait() // No call returns an error.
}

func observe[T []byte | []string](ctx context.Context, v *View, seen observation, read func(context.Context, string) (T, error)) (T, error) {
	if err := v.failure(); err != nil {
		return nil, err
	}
	value, err := read(ctx, seen.key)
	seen.answer, seen.absent, seen.denied = fingerprint(value, err), errors.Is(err, fs.ErrNotExist), denied(err)

	v.mutex.Lock()
	defer v.mutex.Unlock()
	if err != nil && !lasting(err) {
		v.outage = err
	}
	v.reads = append(v.reads, seen)
	return value, err
}

func fingerprint[T []byte | []string](value T, err error) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%v %s", err, value))
}

func (v *View) failure() error {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.outage
}

// confirm repeats reads, and reports whether each gives the same answer.
func (s *Store) confirm(ctx context.Context, reads []observation) (bool, error) {
	again := &View{store: s}
	changed := make([]bool, len(reads))
	Each(len(reads), func(i int) {
		if seen := reads[i]; seen.isDirectory {
			changed[i] = fingerprint(observe(ctx, again, seen, s.list)) != seen.answer
		} else {
			changed[i] = fingerprint(observe(ctx, again, seen, s.get)) != seen.answer
		}
	})
	return !slices.Contains(changed, true), again.failure()
}
