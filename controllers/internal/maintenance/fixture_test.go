package maintenance

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/maintenance/faketargets"
	"github.com/capkops/capkops/internal/test/testenv"
)

const (
	oldVersion = "v1.33.4"
	newVersion = "v1.34.3"
)

// One API server is both the management cluster and the workload cluster.
var (
	api *testenv.APIServer
	// manager has only the rights that a release gives.
	manager client.WithWatch
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (code int, err error) {
	if api, err = testenv.StartAPIServer(testenv.Options{}); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, api.Stop()) }()
	user, err := api.ManagerUser(context.Background())
	if err != nil {
		return 0, err
	}
	if manager, err = client.NewWithWatch(user.Config(), client.Options{Scheme: api.Scheme}); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

var errKilled = errors.New("the manager was killed")

// fixture is one cluster. Its passes and its agents' moves are made in turn, so a test sees every state.
type fixture struct {
	*WithT
	t            *testing.T
	ctx          context.Context
	namespace    string
	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
	trusted      []ed25519.PublicKey
	clock        *clocktesting.FakeClock
	targets      *faketargets.Targets
	recorder     *events.FakeRecorder
	reconciler   *Reconciler
	workers      []*worker

	writes int
	// killAfter is how many more writes get through. It is negative for a manager that lives.
	killAfter int
	// frozen, if set, is what the cache of Machines holds.
	frozen *clusterv1.MachineList
	// invariant is checked after every write.
	invariant func()
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{
		WithT: NewWithT(t), t: t, ctx: t.Context(), killAfter: -1, clock: clocktesting.NewFakeClock(time.Now().Add(time.Minute)),
		targets: &faketargets.Targets{Managed: newVersion, Cloud: "aws"}, recorder: events.NewFakeRecorder(1000),
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "t"}}
	f.create(namespace)
	f.namespace = namespace.Name
	f.cluster, f.controlPlane = testenv.NewCluster(f.namespace, "c", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore: controlplanev1.StateStore{URL: "s3://store"}, ClusterName: "c.example.com",
	})
	f.create(f.cluster, f.controlPlane)
	var err error
	f.trusted, err = faketargets.CreateSigningKey(f.ctx, api.Client, f.controlPlane)
	f.Expect(err).NotTo(HaveOccurred())
	f.restart()
	return f
}

// restart replaces the manager with one that remembers nothing.
func (f *fixture) restart() {
	f.killAfter = -1
	cached := interceptor.NewClient(f.watched(manager), interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if machines, ok := list.(*clusterv1.MachineList); ok && f.frozen != nil {
				f.frozen.DeepCopyInto(machines)
				return nil
			}
			return c.List(ctx, list, opts...)
		},
	})
	f.reconciler = &Reconciler{
		Client: cached, Live: manager, Targets: f.targets, Clock: f.clock, recorder: f.recorder,
		Clusters: clustercache.NewFakeClusterCache(f.watched(api.Client), client.ObjectKeyFromObject(f.cluster), nodeWatchName),
	}
}

func (f *fixture) watched(c client.WithWatch) client.WithWatch {
	write := func(do func() error) error {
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
			return write(func() error { return c.Create(ctx, o, opts...) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, o client.Object, patch client.Patch, opts ...client.PatchOption) error {
			return write(func() error { return c.Patch(ctx, o, patch, opts...) })
		},
		Delete: func(ctx context.Context, c client.WithWatch, o client.Object, opts ...client.DeleteOption) error {
			return write(func() error { return c.Delete(ctx, o, opts...) })
		},
		SubResourceCreate: func(ctx context.Context, c client.Client, name string, o, sub client.Object, opts ...client.SubResourceCreateOption) error {
			return write(func() error { return c.SubResource(name).Create(ctx, o, sub, opts...) })
		},
		SubResourceUpdate: func(ctx context.Context, c client.Client, name string, o client.Object, opts ...client.SubResourceUpdateOption) error {
			return write(func() error { return c.SubResource(name).Update(ctx, o, opts...) })
		},
		SubResourcePatch: func(ctx context.Context, c client.Client, name string, o client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
			return write(func() error { return c.SubResource(name).Patch(ctx, o, patch, opts...) })
		},
	})
}

func (f *fixture) pass() ctrl.Result {
	f.t.Helper()
	var logged []string
	ctx := ctrl.LoggerInto(f.ctx, funcr.New(func(_, line string) { logged = append(logged, line) }, funcr.Options{}))
	result, err := f.reconciler.Reconcile(ctx, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(f.cluster)})
	if f.killAfter == 0 {
		f.restart()
		return ctrl.Result{RequeueAfter: atOnce}
	}
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(logged).NotTo(ContainElement(ContainSubstring(`"error"=`)))
	return result
}

// settle lets the manager and the agents work until none has anything to do.
func (f *fixture) settle() {
	f.t.Helper()
	for range 300 {
		before := f.writes
		moved := f.pass().RequeueAfter == atOnce
		for _, w := range f.workers {
			stepped, err := w.Step(f.ctx)
			f.Expect(err).NotTo(HaveOccurred())
			moved = moved || stepped
		}
		if !moved && f.writes == before {
			return
		}
	}
	f.t.Fatal("the manager never came to rest")
}

func (f *fixture) after(d time.Duration) {
	f.t.Helper()
	f.clock.Step(d)
	f.settle()
}

func (f *fixture) create(objects ...client.Object) {
	f.t.Helper()
	f.Expect(api.Create(f.ctx, objects...)).To(Succeed())
}

func (f *fixture) delete(object client.Object) {
	f.t.Helper()
	f.Expect(api.Client.Delete(f.ctx, object, client.GracePeriodSeconds(0))).To(Succeed())
}

func (f *fixture) patch(object client.Object, format string, args ...any) {
	f.t.Helper()
	f.Expect(api.Client.Patch(f.ctx, object, client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, format, args...)))).To(Succeed())
}

func (f *fixture) patchStatus(object client.Object, format string, args ...any) {
	f.t.Helper()
	f.Expect(api.Client.Status().Patch(f.ctx, object, client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"status":`+format+`}`, args...)))).To(Succeed())
}

func (f *fixture) annotate(object client.Object, key, value string) {
	f.t.Helper()
	f.patch(object, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
}

func (f *fixture) unannotate(object client.Object, key string) {
	f.t.Helper()
	f.patch(object, `{"metadata":{"annotations":{%q:null}}}`, key)
}

func get[T any, P interface {
	*T
	client.Object
}](f *fixture, namespace, name string) P {
	f.t.Helper()
	object := P(new(T))
	f.Expect(api.Client.Get(f.ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)).To(Succeed())
	return object
}

func (f *fixture) policy(name string, spec bootstrapv1.KopsMaintenancePolicySpec) *bootstrapv1.KopsMaintenancePolicy {
	spec.ClusterName = f.cluster.Name
	policy := &bootstrapv1.KopsMaintenancePolicy{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}, Spec: spec}
	f.create(policy)
	return policy
}
