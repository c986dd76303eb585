package maintenancetest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/kopspackage"
	"github.com/capkops/capkops/controllers/internal/noderun"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/scheduler"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

var errKilled = errors.New("the manager was killed")

// restart replaces the manager with one that remembers nothing.
func (f *fixture) restart() {
	f.killAfter = -1
	if f.stores != nil {
		f.stores.Forget(client.ObjectKeyFromObject(f.controlPlane))
	}
	cached := interceptor.NewClient(f.watched(manager), interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if machines, ok := list.(*clusterv1.MachineList); ok && f.frozen != nil {
				f.frozen.DeepCopyInto(machines)
				return nil
			}
			return c.List(ctx, list, opts...)
		},
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
			if machine, ok := object.(*clusterv1.Machine); ok && f.frozen != nil {
				f.frozen.Items[slices.IndexFunc(f.frozen.Items, func(m clusterv1.Machine) bool { return m.Name == key.Name })].DeepCopyInto(machine)
				return nil
			}
			return c.Get(ctx, key, object, opts...)
		},
	})
	f.stores = statestore.NewCache(manager, statestore.Allowed{}, time.Hour)
	f.stores.Track(f.ctx, f.controlPlane)
	f.state = &nodestate.Client{Cached: cached, Live: manager, Clock: f.clock, Recorder: f.recorder}
	f.connect(supplied)
	f.scheduler = &scheduler.Reconciler{State: f.state, Stores: f.stores, Targets: target.NewResolver(cached, manager, f.stores, nil)}
	f.runs, f.packages = &noderun.Reconciler{State: f.state}, &kopspackage.Reconciler{State: f.state}
}

func (f *fixture) connect(workload client.WithWatch) {
	f.state.Clusters = clustercache.NewFakeClusterCache(f.watched(workload), client.ObjectKeyFromObject(f.cluster), scheduler.NodeWatch, noderun.NodeWatch)
}

func (f *fixture) disconnect() { f.state.Clusters = clustercache.NewFakeEmptyClusterCache() }

// watched counts writes, and makes them one at a time so that the invariant sees each.
func (f *fixture) watched(c client.WithWatch) client.WithWatch {
	write := func(object client.Object, do func() error) error {
		if f.beforeWrite != nil {
			if err := f.beforeWrite(object); err != nil {
				return err
			}
		}
		f.writing.Lock()
		defer f.writing.Unlock()
		if f.killAfter == 0 {
			return errKilled
		}
		err := do()
		if err == nil {
			f.writes, f.killAfter = f.writes+1, f.killAfter-1
		}
		if f.invariant != nil {
			f.invariant()
		}
		return err
	}
	return interceptor.NewClient(c, interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, o client.Object, opts ...client.CreateOption) error {
			return write(o, func() error { return c.Create(ctx, o, opts...) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, o client.Object, patch client.Patch, opts ...client.PatchOption) error {
			return write(o, func() error { return c.Patch(ctx, o, patch, opts...) })
		},
		Delete: func(ctx context.Context, c client.WithWatch, o client.Object, opts ...client.DeleteOption) error {
			return write(o, func() error { return c.Delete(ctx, o, opts...) })
		},
		SubResourceCreate: func(ctx context.Context, c client.Client, name string, o, sub client.Object, opts ...client.SubResourceCreateOption) error {
			return write(o, func() error { return c.SubResource(name).Create(ctx, o, sub, opts...) })
		},
		SubResourceUpdate: func(ctx context.Context, c client.Client, name string, o client.Object, opts ...client.SubResourceUpdateOption) error {
			return write(o, func() error { return c.SubResource(name).Update(ctx, o, opts...) })
		},
		SubResourcePatch: func(ctx context.Context, c client.Client, name string, o client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
			return write(o, func() error { return c.SubResource(name).Patch(ctx, o, patch, opts...) })
		},
	})
}

// reconcile fails the test for an error, returned or logged, unless the test expects it.
func (f *fixture) reconcile(r reconcile.Reconciler, name string) ctrl.Result {
	f.t.Helper()
	logged := make(chan string, 1000)
	ctx := ctrl.LoggerInto(f.ctx, funcr.New(func(_, line string) { logged <- line }, funcr.Options{}))
	result, err := r.Reconcile(ctx, ctrl.Request{NamespacedName: client.ObjectKey{Namespace: f.namespace, Name: name}})
	if f.killAfter == 0 {
		return result
	}
	if err != nil {
		logged <- `"error"=` + err.Error()
	}
	close(logged)
	for line := range logged {
		if f.expectedError == "" || !strings.Contains(line, f.expectedError) {
			f.Expect(line).NotTo(ContainSubstring(`"error"=`))
		}
	}
	return result
}

const defaultLoadBalancerDelay = 5 * time.Second

func (w *worker) leavesLoadBalancers() bool {
	current := w.record().Run
	return current != nil && current.Reason == bootstrapv1.WaitForLoadBalancersReason
}

// reconcileAll gives each controller one turn, and lets the default delay for load balancers pass. It
// returns the scheduler's result, or AtOnce if a run can go on.
func (f *fixture) reconcileAll() ctrl.Result {
	f.t.Helper()
	f.reconcile(f.packages, f.cluster.Name)
	result := f.reconcile(f.scheduler, f.cluster.Name)
	for _, w := range f.workers {
		step := f.reconcile(f.runs, w.key())
		if step.RequeueAfter == noderun.AtOnce {
			result = step
		}
		if step.RequeueAfter > 0 && step.RequeueAfter <= defaultLoadBalancerDelay && w.leavesLoadBalancers() {
			f.clock.Step(step.RequeueAfter)
			result.RequeueAfter = noderun.AtOnce
		}
	}
	if f.killAfter == 0 {
		f.restart()
		return ctrl.Result{RequeueAfter: noderun.AtOnce}
	}
	return result
}

// settle lets the manager and the agents work until none has anything to do.
func (f *fixture) settle() {
	f.t.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for moves := 0; moves < 300 && time.Now().Before(deadline); {
		before := f.writes
		next := f.reconcileAll().RequeueAfter
		moved := next == noderun.AtOnce
		for _, w := range f.workers {
			stepped, err := w.Step(f.ctx)
			f.Expect(err).NotTo(HaveOccurred())
			moved = moved || stepped
		}
		switch {
		case moved || f.writes != before:
			moves++
		case next == scheduler.Soon || f.readsStore():
			time.Sleep(10 * time.Millisecond)
		default:
			return
		}
	}
	f.t.Fatal("the manager never came to rest")
}

func (f *fixture) readsStore() bool {
	scope, err := f.state.Open(f.ctx, client.ObjectKeyFromObject(f.cluster))
	f.Expect(err).NotTo(HaveOccurred())
	return scope != nil && slices.ContainsFunc(slices.Collect(maps.Values(scope.Verdicts())), func(verdict schedule.Verdict) bool {
		return verdict.Wait.Reason == controlplanev1.WaitingForStoreReason
	})
}

func (f *fixture) after(d time.Duration) {
	f.t.Helper()
	f.clock.Step(d)
	f.settle()
}
