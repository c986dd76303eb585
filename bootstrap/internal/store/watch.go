package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
)

// groupTrees are the directories of a cluster that grow with its groups, so that one listing
// stands for many reads. Any other object is as cheap to read as to list.
var groupTrees = []string{"instancegroup/", "igconfig/", "manifests/"}

// versions holds, by key, what a listing says of an object's content, such as its ETag. It is empty if it says nothing.
type versions map[string]string

// versioned is a backend whose listings are current and can tell that an object has changed.
type versioned interface {
	// versions lists all the objects whose keys begin with tree, which ends in a slash.
	versions(ctx context.Context, tree string) (versions, error)
}

// Watch tells with a few requests whether a store still holds what [Consistently] saw in it.
// Its zero value has seen nothing. It is not safe for concurrent use.
type Watch struct {
	store *Store
	// listings, by tree, stand for the listed reads. The unlisted ones have to be repeated.
	listings         map[string]versions
	listed, unlisted []observation
	checks           int
}

// begin confirms a view's reads between two listings. If those agree, their versions belong to what was read.
func (w *Watch) begin(ctx context.Context, view *View) (unchanged bool, err error) {
	*w = Watch{}
	var trees []string
	for _, tree := range groupTrees {
		tree = view.cluster + "/" + tree
		if slices.ContainsFunc(view.reads, func(seen observation) bool { return seen.in(tree) }) {
			trees = append(trees, tree)
		}
	}
	listings, listErr := view.store.listTrees(ctx, trees)
	if unchanged, err = view.store.confirm(ctx, view.reads); !unchanged || err != nil {
		return false, err
	}
	begun := Watch{store: view.store, listings: listings}
	for _, seen := range view.reads {
		if seen.shownBy(listings) {
			begun.listed = append(begun.listed, seen)
		} else {
			begun.unlisted = append(begun.unlisted, seen)
		}
	}
	if listErr == nil && begun.sameListings(ctx) {
		*w = begun
	}
	return true, nil
}

// Unchanged reports whether each read would give the same answer. After any failure it says no,
// and leaves it to a new reading to explain that or, with new credentials, to overcome it.
func (w *Watch) Unchanged(ctx context.Context) bool {
	if w.store == nil {
		return false
	}
	if slices.ContainsFunc(w.unlisted, func(seen observation) bool { return seen.denied }) {
		// An open store keeps its credentials, and the process may have been given better ones.
		reopened, err := Open(w.store.URL, w.store.credentials)
		if err != nil {
			return false
		}
		w.store = reopened
	}
	reads := w.unlisted
	if len(w.listed) > 0 {
		// A listing does not show that an object can no longer be read, so each is also read in its turn.
		reads = append(slices.Clip(reads), w.listed[w.checks%len(w.listed)])
		w.checks++
	}
	same, err := w.store.confirm(ctx, reads)
	return same && err == nil && w.sameListings(ctx)
}

func (w *Watch) sameListings(ctx context.Context) bool {
	now, err := w.store.listTrees(ctx, slices.Collect(maps.Keys(w.listings)))
	return err == nil && maps.EqualFunc(now, w.listings, maps.Equal)
}

// listTrees leaves out the trees that the credentials may not list.
func (s *Store) listTrees(ctx context.Context, trees []string) (map[string]versions, error) {
	backend, ok := s.backend.(versioned)
	if !ok {
		return nil, nil
	}
	found, errs := make([]versions, len(trees)), make([]error, len(trees))
	Each(len(trees), func(i int) {
		found[i], errs[i] = Abandon(ctx, func() (versions, error) { return backend.versions(ctx, trees[i]) })
	})
	listings := map[string]versions{}
	for i, tree := range trees {
		if errs[i] == nil {
			listings[tree] = found[i]
		} else if denied(s.explain(ctx, tree, errs[i])) {
			errs[i] = nil
		}
	}
	return listings, errors.Join(errs...)
}

func (o observation) in(tree string) bool { return strings.HasPrefix(o.key+"/", tree) }

// shownBy reports whether a listing agrees with the read, and would change if its answer did.
func (o observation) shownBy(listings map[string]versions) bool {
	for tree, listing := range listings {
		if !o.in(tree) || o.denied {
			continue
		}
		if o.isDirectory {
			return fingerprint(listing.objectsIn(o.key), nil) == o.answer
		}
		version, present := listing[o.key]
		if o.absent {
			return !present
		}
		return version != ""
	}
	return false
}

func (v versions) objectsIn(dir string) []string {
	var names []string
	for key := range v {
		if name, ok := strings.CutPrefix(key, dir+"/"); ok && name != "" && !strings.Contains(name, "/") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
