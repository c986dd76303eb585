package bootstrap

import (
	"context"
	"sync"

	"github.com/capkops/capkops/bootstrap/internal/store"
)

// Follower reads one cluster again and again. Its zero value is ready, and it is safe for concurrent use.
type Follower struct {
	mutex        sync.Mutex
	sourceDigest string
	snapshot     *Snapshot
	watch        store.Watch
}

// Read returns what [Read] would. While the source and the store are unchanged that is the last
// Snapshot, which takes a few requests to confirm however many groups there are.
func (f *Follower) Read(ctx context.Context, source Source) (*Snapshot, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	sourceDigest, err := digestOf(source)
	if err != nil {
		return nil, err
	}
	if f.snapshot == nil || sourceDigest != f.sourceDigest || !f.watch.Unchanged(ctx) {
		f.sourceDigest = sourceDigest
		f.snapshot, err = read(ctx, source, &f.watch)
	}
	return f.snapshot, err
}
