// Package poll keeps, for each cluster, the latest answer to a slow question. Each cluster is asked
// on a goroutine of its own, so no reconciler waits and no cluster holds up another.
package poll

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Result is what is known so far. Its zero value means that no attempt has ended yet.
type Result[Out any] struct {
	// Value is the latest good answer, and At is when it was given.
	Value Out
	At    time.Time
	// Err is the failure of the latest attempt.
	Err error
	// Attempt numbers the latest attempt that has ended. Attempts are numbered as they begin.
	Attempt uint64
}

// Pending reports that no attempt has ended yet.
func (r Result[Out]) Pending() bool { return r.At.IsZero() && r.Err == nil }

// Poller asks one question of many clusters.
type Poller[In, Out any] struct {
	Fetch func(context.Context, types.NamespacedName, In) (Out, error)
	// Same reports that a new answer says nothing new. The old Value is then kept.
	Same func(a, b Out) bool
	// Changed is called when a cluster's Result has changed.
	Changed  func(types.NamespacedName)
	Interval time.Duration
	Timeout  time.Duration

	mu    sync.RWMutex
	loops map[types.NamespacedName]*loop[In, Out]
	// attempts counts those of all loops, so that the numbers go on rising when one starts afresh.
	attempts uint64
}

type loop[In, Out any] struct {
	input  In
	stop   context.CancelFunc
	hurry  chan struct{}
	result Result[Out]
}

// Track polls for key until Forget, or until ctx ends. A changed input starts afresh.
func (p *Poller[In, Out]) Track(ctx context.Context, key types.NamespacedName, input In) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old, ok := p.loops[key]; ok {
		if reflect.DeepEqual(old.input, input) {
			return
		}
		old.stop()
	}
	if p.loops == nil {
		p.loops = map[types.NamespacedName]*loop[In, Out]{}
	}
	ctx, stop := context.WithCancel(ctx)
	p.loops[key] = &loop[In, Out]{input: input, stop: stop, hurry: make(chan struct{}, 1)}
	go p.run(ctx, key, p.loops[key])
}

// Forget stops polling for key and drops its answer.
func (p *Poller[In, Out]) Forget(key types.NamespacedName) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l, ok := p.loops[key]; ok {
		l.stop()
		delete(p.loops, key)
	}
}

// Get returns the Result for key. It is pending unless input is the one being tracked.
func (p *Poller[In, Out]) Get(key types.NamespacedName, input In) Result[Out] {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if l, ok := p.loops[key]; ok && reflect.DeepEqual(l.input, input) {
		return l.result
	}
	return Result[Out]{}
}

// Hurry has a new attempt for key begin as soon as it can. A Result whose Attempt is at least the
// number returned comes from an attempt that began after the call.
func (p *Poller[In, Out]) Hurry(key types.NamespacedName) uint64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if l, ok := p.loops[key]; ok {
		select {
		case l.hurry <- struct{}{}:
		default:
		}
	}
	return p.attempts + 1
}

// Tracks reports whether key is being polled.
func (p *Poller[In, Out]) Tracks(key types.NamespacedName) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.loops[key] != nil
}

func (p *Poller[In, Out]) run(ctx context.Context, key types.NamespacedName, l *loop[In, Out]) {
	const firstRetry = time.Second
	retry := firstRetry
	for {
		number := p.begin(l)
		attempt, cancel := context.WithTimeout(ctx, p.Timeout)
		value, err := p.Fetch(attempt, key, l.input)
		cancel()
		if ctx.Err() != nil {
			return
		}
		if p.record(l, number, value, err) {
			p.Changed(key)
		}

		delay := p.Interval
		if err != nil {
			delay, retry = min(retry, p.Interval), min(2*retry, p.Interval)
		} else {
			retry = firstRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-l.hurry:
		case <-time.After(wait.Jitter(delay, 0.1)):
		}
	}
}

func (p *Poller[In, Out]) begin(l *loop[In, Out]) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-l.hurry:
	default:
	}
	p.attempts++
	return p.attempts
}

func (p *Poller[In, Out]) record(l *loop[In, Out], attempt uint64, value Out, err error) (changed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := l.result
	l.result.Err, l.result.Attempt = err, attempt
	if err != nil {
		return old.Err == nil || old.Err.Error() != err.Error()
	}
	l.result.At = time.Now()
	if old.At.IsZero() || !p.Same(old.Value, value) {
		l.result.Value = value
		return true
	}
	return old.Err != nil
}
