// Package agent is the node's side of in-place maintenance.
//
// Three loops share a journal. One watches the Node, one takes in plans and publishes
// annotations, and one does the work that the journal calls for.
package agent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/capkops/capkops/internal/agent/backup"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/inventory"
	"github.com/capkops/capkops/internal/agent/kube"
	"github.com/capkops/capkops/internal/protocol"
)

// Timing holds the agent's limits and intervals.
type Timing struct {
	// Poll is the interval of health checks, Retry that of failed calls, and Resync that of looking at an idle host.
	Poll, Retry, Resync time.Duration
	// Body is how long a plan's body may be unreadable, and Stall how long a mirror may be silent.
	Body, Stall time.Duration
	// Prepare, Apply and Rollback bound those phases.
	Prepare, Apply, Rollback time.Duration
	// Outage is how long the API server may be away when a step needs it.
	Outage time.Duration
	// Settle is how long the node must stay healthy to count as healthy.
	Settle time.Duration
	// Reboot bounds going down, and then coming up.
	Reboot time.Duration
}

// DefaultTiming keeps an upgrade, a new agent's trial and a rollback within 240 s together.
func DefaultTiming() Timing {
	limits := protocol.DefaultTimeLimits()
	return Timing{
		Poll: 250 * time.Millisecond, Retry: 2 * time.Second, Resync: time.Minute,
		Body: 2 * time.Minute, Stall: 30 * time.Second,
		Prepare: 30 * time.Minute, Apply: limits.Apply, Rollback: limits.Rollback,
		Outage: 15 * time.Second, Settle: 5 * time.Second, Reboot: 10 * time.Minute,
	}
}

func (t Timing) limits() protocol.TimeLimits {
	return protocol.TimeLimits{Apply: t.Apply, Rollback: t.Rollback}
}

// Options are what an agent needs to run.
type Options struct {
	Host   host.Host
	Timing Timing
	// Started tells systemd that this agent works.
	Started func()
}

type agent struct {
	Options
	journal *journal
	saved   backup.Store
	api     *kube.Client
	// self is the digest of the program that is running.
	self string

	node              atomic.Pointer[kube.Node]
	wakeTalk, wakeRun signal
	intake            intake
	publishing        sync.Mutex
	inventory         inventory.Inventory
	// interrupt ends the preparation of a run that is no longer wanted.
	interrupt atomic.Pointer[func(current record)]
}

// Run serves the node until ctx ends, or until another agent has been installed and should be started.
func Run(ctx context.Context, options Options) (err error) {
	a := &agent{
		Options:   options,
		saved:     savedFiles(options.Host.Disk),
		api:       &kube.Client{Kubeconfig: options.Host.Path(host.Kubeconfig)},
		inventory: inventory.Inventory{Host: options.Host},
		wakeTalk:  make(signal, 1),
		wakeRun:   make(signal, 1),
	}
	if a.self, err = a.Host.Digest(a.Host.Agent()); err != nil {
		return err
	}
	if a.journal, err = openJournal(a.Host.Disk, a.journalChanged); err != nil {
		return err
	}
	a.resume(ctx)
	a.Started()

	ctx, cancel := context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer loops.Wait()
	defer cancel()
	loops.Go(func() { a.watch(ctx) })
	loops.Go(func() { a.talk(ctx) })
	a.work(ctx)
	return nil
}

func savedFiles(disk host.Disk) backup.Store { return backup.Store{Disk: disk, Dir: savedDir} }

func (a *agent) journalChanged() {
	a.wakeTalk.send()
	a.wakeRun.send()
}

func (a *agent) watch(ctx context.Context) {
	var last string
	for pause := a.Timing.Retry; ctx.Err() == nil; sleep(ctx, wait.Jitter(pause, 0.5)) {
		err := a.api.Watch(ctx, func(n *kube.Node) {
			a.node.Store(n)
			a.wakeTalk.send()
		})
		if err == nil {
			last, pause = "", a.Timing.Poll
			continue
		}
		if err.Error() != last && ctx.Err() == nil {
			klog.InfoS("Waiting to watch the Node", "cause", err)
		}
		last, pause = err.Error(), min(2*pause, 2*a.Timing.Retry)
	}
}

func (a *agent) talk(ctx context.Context) {
	for ctx.Err() == nil {
		next := a.Timing.Resync
		_ = a.api.Reload() // The watch reports a credential that cannot be read.
		if n := a.node.Load(); n != nil {
			if again := a.consider(ctx, n); again {
				next = a.Timing.Retry
			}
			if err := a.publish(ctx); err != nil && ctx.Err() == nil {
				klog.ErrorS(err, "Cannot annotate the Node; will try again")
				next = a.Timing.Retry
			}
		}
		// Someone who keeps altering the annotations must not make the agent spin.
		sleep(ctx, a.Timing.Poll)
		a.wakeTalk.await(ctx, next)
	}
}

// signal wakes a loop. Signals that come while it is busy count as one.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) await(ctx context.Context, limit time.Duration) {
	select {
	case <-s:
	case <-ctx.Done():
	case <-time.After(limit):
	}
}

func sleep(ctx context.Context, d time.Duration) { signal(nil).await(ctx, d) }

// retry calls try until it succeeds or the limit has passed, and returns its last error.
func retry(ctx context.Context, limit, pause time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if sleep(ctx, pause); ctx.Err() != nil {
			return err
		}
	}
}
