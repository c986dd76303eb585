// Package agent is the node's side of in-place maintenance.
//
// Four loops share a journal. One watches the Node, one admits plans and publishes
// annotations, one checks the operating system, and one does the work that the journal calls for.
package agent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/inventory"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/kube"
	"github.com/capkops/capkops/internal/agent/osstatus"
	"github.com/capkops/capkops/internal/protocol"
)

// DefaultTiming keeps an upgrade, a new agent's trial and a rollback within the 30 minutes that the manager allows by default.
func DefaultTiming() job.Timing {
	limits := protocol.DefaultTimeLimits()
	return job.Timing{
		Poll: 250 * time.Millisecond, Retry: 2 * time.Second, Resync: time.Minute,
		Body: 2 * time.Minute, Stall: 30 * time.Second,
		Prepare: 30 * time.Minute, Apply: limits.Apply, Rollback: limits.Rollback,
		Upgrade: 15 * time.Minute, Boot: 2 * time.Minute,
		Outage: 15 * time.Second, Settle: 5 * time.Second, UnitSettle: 3 * time.Second, Reboot: 10 * time.Minute,
		Patch: 30 * time.Minute, Repair: 10 * time.Minute, Lock: 2 * time.Minute,
	}
}

// Options are what an agent needs to run.
type Options struct {
	Host   host.Host
	Timing job.Timing
	// Started tells systemd that this agent works.
	Started func()
}

type agent struct {
	*job.Env

	started              time.Time
	node                 atomic.Pointer[kube.Node]
	wakePublish, wakeRun signal
	wakeOS               signal
	admission            admission
	publishing           sync.Mutex
	inventory            inventory.Inventory
	// failedTrial says that this process was started with files that have been undone.
	failedTrial bool
	// interrupt ends the preparation of a run that is no longer wanted.
	interrupt atomic.Pointer[func(current journal.Record)]
}

// Run carries out the node's plans until ctx ends, or until another agent has been installed and should be started.
func Run(ctx context.Context, options Options) (err error) {
	a := &agent{
		Env:         newEnv(options.Host, options.Timing),
		started:     time.Now(),
		inventory:   inventory.Inventory{Host: options.Host},
		wakePublish: make(signal, 1),
		wakeRun:     make(signal, 1),
		wakeOS:      make(signal, 1),
	}
	if a.Self, err = a.Host.Digest(a.Host.Agent()); err != nil {
		return err
	}
	if a.Journal, err = journal.Open(a.Host.Disk, a.journalChanged); err != nil {
		return err
	}
	a.resume(ctx)
	options.Started()

	ctx, cancel := context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer loops.Wait()
	defer cancel()
	loops.Go(func() { a.watch(ctx) })
	loops.Go(func() { a.admitAndPublish(ctx) })
	loops.Go(func() { a.watchOS(ctx) })
	a.work(ctx)
	return nil
}

func newEnv(h host.Host, timing job.Timing) *job.Env {
	if h.IsControlPlane() {
		timing = timing.OnControlPlane()
	}
	env := &job.Env{Host: h, Timing: timing, API: &kube.Client{Kubeconfig: h.Path(host.Kubeconfig)}, Baseline: &baseline.Store{Disk: h.Disk}}
	env.OS = osstatus.New(h, env.ProxyEnvironment)
	return env
}

func (a *agent) journalChanged() {
	a.wakePublish.send()
	a.wakeRun.send()
	a.wakeOS.send()
}

func (a *agent) watch(ctx context.Context) {
	var last string
	for pause := a.Timing.Retry; ctx.Err() == nil; job.Sleep(ctx, wait.Jitter(pause, 0.5)) {
		err := a.API.Watch(ctx, func(n *kube.Node) {
			a.node.Store(n)
			a.wakePublish.send()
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

func (a *agent) admitAndPublish(ctx context.Context) {
	for ctx.Err() == nil {
		next := a.Timing.Resync
		_ = a.API.Reload() // The watch reports a credential that cannot be read.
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
		job.Sleep(ctx, a.Timing.Poll)
		a.wakePublish.await(ctx, next)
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

func (s signal) await(ctx context.Context, limit time.Duration) (early bool) {
	select {
	case <-s:
	case <-ctx.Done():
	case <-time.After(limit):
		return false
	}
	return true
}
