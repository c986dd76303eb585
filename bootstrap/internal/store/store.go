package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

const (
	maxObjectBytes = 16 << 20
	// clusterListTimeout is short because some backends walk the whole store, backups included.
	clusterListTimeout = 10 * time.Second
)

// ErrNoBucket is how Clusters reports a bucket that reads cannot tell from a missing object.
var ErrNoBucket = errors.New("the bucket does not exist")

// backend reads by keys that are relative to the store's root. A missing object is fs.ErrNotExist.
type backend interface {
	copy(ctx context.Context, key string, to io.Writer) error
	objects(ctx context.Context, dir string) ([]string, error)
	clusters(ctx context.Context) ([]string, error)
}

// Store is an open state store.
type Store struct {
	URL         string
	backend     backend
	credentials *S3Credentials
}

// Open prepares to read a store. Without credentials it uses the process's own.
func Open(rawURL string, credentials *S3Credentials) (*Store, error) {
	url, err := CleanURL(rawURL)
	if err != nil {
		return nil, err
	}
	store := &Store{URL: url, credentials: credentials}
	if dir, isFile := strings.CutPrefix(url, "file://"); isFile && credentials == nil {
		store.backend = directory(dir)
	} else if credentials != nil {
		store.backend, err = openS3(url, *credentials)
	} else {
		store.backend, err = openVFS(url)
	}
	return store, err
}

// Clusters lists the store's clusters.
func (s *Store) Clusters(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, clusterListTimeout)
	defer cancel()
	names, err := Abandon(ctx, func() ([]string, error) { return s.backend.clusters(ctx) })
	if errors.Is(err, ErrNoBucket) {
		return nil, err
	}
	slices.Sort(names)
	return names, s.explain(ctx, "", err)
}

func (s *Store) get(ctx context.Context, key string) ([]byte, error) {
	content, err := Abandon(ctx, func() ([]byte, error) {
		var content cappedBuffer
		err := s.backend.copy(ctx, key, &content)
		if content.overflowed {
			return nil, problem.New(bootstrapv1.StoreObjectTooLargeReason,
				"%s/%s is over 16 MiB, far more than kOps writes: restore it from an earlier version", s.URL, key)
		}
		return content.buffer.Bytes(), err
	})
	return content, s.explain(ctx, key, err)
}

func (s *Store) list(ctx context.Context, dir string) ([]string, error) {
	names, err := Abandon(ctx, func() ([]string, error) { return s.backend.objects(ctx, dir) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	slices.Sort(names)
	return names, s.explain(ctx, dir, err)
}

// Abandon returns what call returns, or leaves it behind when ctx ends. A file on a dead mount,
// and parts of kOps's VFS, heed no context.
func Abandon[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() { done <- err }()
		defer problem.Recover(&err)
		value, err = call()
	}()
	select {
	case err := <-done:
		if err != nil {
			return none, err
		}
		return value, nil
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

type cappedBuffer struct {
	buffer     bytes.Buffer
	overflowed bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.buffer.Len()+len(p) > maxObjectBytes {
		b.overflowed = true
		return 0, bytes.ErrTooLarge
	}
	return b.buffer.Write(p)
}
