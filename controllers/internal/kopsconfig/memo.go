package kopsconfig

import (
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// A run changes its record several times within a second. The status waits until the changes
	// have paused for quietTime, but no longer than longestDelay.
	quietTime    = time.Second
	longestDelay = 5 * time.Second
	// comparisonLifetime is shorter than the cache's resync period, so that a resync compares again.
	comparisonLifetime = time.Hour
)

// memo is what the reconciler remembers of one KopsConfig, to spare work and writes. Its zero value spares nothing.
type memo struct {
	// changes counts the events that may have changed what the node should be.
	changes int
	// firstDelayed and lastDelayed are the times of the events that the status is waiting out.
	firstDelayed, lastDelayed time.Time

	compared comparison
	// superseded are versions of objects that the API server is known to have replaced.
	superseded []objectVersion
}

// comparison describes the latest full reconcile, if that succeeded.
type comparison struct {
	changes int
	config  objectVersion
	version *resolvedVersion
	at      time.Time
	// requeueAfter counts from at.
	requeueAfter time.Duration
}

type objectVersion struct{ uid, resourceVersion string }

func versionOf(object client.Object) objectVersion {
	return objectVersion{string(object.GetUID()), object.GetResourceVersion()}
}

// covers reports that no event and no timer has called for another full reconcile.
func (m *memo) covers(s *scope, now time.Time) bool {
	age, lifetime := now.Sub(m.compared.at), comparisonLifetime
	if m.compared.requeueAfter > 0 {
		lifetime = min(lifetime, m.compared.requeueAfter)
	}
	return m.compared.changes == m.changes && m.compared.config == versionOf(s.config) && age < lifetime
}

// isStale reports that a write based on what the cache gave could only conflict.
func (m *memo) isStale(s *scope) bool {
	return slices.Contains(m.superseded, versionOf(s.config)) || s.machine != nil && slices.Contains(m.superseded, versionOf(s.machine))
}

// write runs a write of object that has an optimistic lock, and notes whether that version is gone.
func (s *scope) write(object client.Object, write func() error) error {
	before := versionOf(object)
	err := write()
	if apierrors.IsConflict(err) || err == nil && versionOf(object) != before {
		s.superseded = append(s.superseded, before)
	}
	return err
}

type memos struct {
	mu  sync.Mutex
	all map[client.ObjectKey]memo
}

func (m *memos) update(key client.ObjectKey, change func(*memo)) memo {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.all == nil {
		m.all = map[client.ObjectKey]memo{}
	}
	one := m.all[key]
	change(&one)
	m.all[key] = one
	return one
}

func (m *memos) forget(key client.ObjectKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.all, key)
}

func (m *memos) invalidate(key client.ObjectKey) { m.update(key, func(one *memo) { one.changes++ }) }

func (m *memos) delay(key client.ObjectKey, now time.Time) {
	m.update(key, func(one *memo) {
		if one.lastDelayed = now; one.firstDelayed.IsZero() {
			one.firstDelayed = now
		}
	})
}

// begin returns the memo, and how long the reconcile must still wait.
func (m *memos) begin(key client.ObjectKey, now time.Time) (memo, time.Duration) {
	var wait time.Duration
	current := m.update(key, func(one *memo) {
		if wait = min(one.lastDelayed.Add(quietTime).Sub(now), one.firstDelayed.Add(longestDelay).Sub(now)); wait <= 0 {
			one.firstDelayed = time.Time{}
		}
	})
	return current, wait
}
