package kopsconfig

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/event"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/firstboot"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// fixture is a running, drifted Machine of a MachineDeployment. The store is real. The clock, the
// events and the cache are the test's, so that it can count exactly and make the cache lag.
type fixture struct {
	*WithT
	ctx   context.Context
	r     *Reconciler
	api   client.WithWatch
	clock *clocktesting.FakeClock

	controlPlane *controlplanev1.KopsManagedControlPlane
	deployment   *clusterv1.MachineDeployment
	machine      *clusterv1.Machine
	config       *bootstrapv1.KopsConfig
	node         *corev1.Node

	// due is when the queue would next give out the KopsConfig, if ever.
	due time.Time
	// writes counts attempts to write the status, and comparisons the full reconciles.
	writes, comparisons int
	// cached, if set, is what the cache still has of the KopsConfig.
	cached    *bootstrapv1.KopsConfig
	secretErr error
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{WithT: NewWithT(t), ctx: t.Context(), clock: clocktesting.NewFakeClock(time.Now())}
	releases := teststore.NewReleases()
	t.Cleanup(releases.Close)
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.34")
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(store.SetFileRepository(releases.URL)).To(Succeed())
	f.createObjects(controlplanev1.KopsManagedControlPlaneSpec{
		StateStore: controlplanev1.StateStore{URL: store.URL()}, ClusterName: store.ClusterName, KubernetesReleaseURL: releases.URL,
	})

	allowed, err := statestore.ParseAllowed([]string{store.URL()})
	f.Expect(err).NotTo(HaveOccurred())
	cached, stores := f.cache(), statestore.NewCache(nil, allowed, time.Hour)
	stores.Track(f.ctx, f.controlPlane)
	source := bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName, KubernetesReleaseURL: releases.URL}
	installed, err := firstboot.Configuration(f.ctx, source, "v1.33.4", bootstrapv1.KopsConfigSpec{})
	f.Expect(err).NotTo(HaveOccurred())
	installed.Configuration.Digest = "old"
	f.Expect(summary.Keeper{Client: f.api, Clock: f.clock}.Keep(f.ctx, "c", f.controlPlane, installed)).To(Succeed())
	// There is no live reader, so a live read panics.
	f.r = &Reconciler{
		Client: cached, Secrets: secrets.Client{Client: cached}, Stores: stores, Targets: target.NewResolver(cached, nil, stores, nil),
		Workload: &workload.Gate{Clusters: oneCluster{remote: f.api}, Limit: 1}, Recorder: &events.FakeRecorder{}, Clock: f.clock,
		unpaused: cache.NewExpiring(),
	}
	f.r.DaemonPods = &daemonpods.Tracker{Clusters: f.r.Workload.Clusters}
	f.Expect(f.r.DaemonPods.Reconcile(f.ctx, ctrl.Request{NamespacedName: client.ObjectKey{Namespace: "default", Name: "c"}})).To(BeZero())
	for _, version := range []string{"v1.33.4", "v1.34.0"} {
		f.Eventually(func() error {
			_, err := f.r.Targets.Blueprint(f.ctx, f.controlPlane, f.config, version)
			return err
		}, time.Minute).Should(Succeed())
	}
	return f
}

func (f *fixture) createObjects(spec controlplanev1.KopsManagedControlPlaneSpec) {
	var cluster *clusterv1.Cluster
	cluster, f.controlPlane = testenv.NewCluster("default", "c", spec)
	f.controlPlane.Status.Version = "v1.34.3"
	ownedBy := func(kind string) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Namespace: "default", Name: "w", Labels: map[string]string{clusterv1.ClusterNameLabel: "c"}, Annotations: map[string]string{},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: clusterv1.GroupVersion.String(), Kind: kind, Name: "w", Controller: new(true)}},
		}
	}
	f.deployment, _ = testenv.NewDeployment(cluster, "w", 1, bootstrapv1.KopsConfigSpec{})
	f.deployment.Annotations = map[string]string{node.VersionAnnotation: "v1.34.0"}
	f.config = &bootstrapv1.KopsConfig{ObjectMeta: ownedBy("Machine")}
	f.machine = &clusterv1.Machine{ObjectMeta: ownedBy("MachineSet"), Spec: testenv.MachineSpec(cluster, "KopsConfig", testenv.PlaceholderMachine, "w")}
	f.machine.UID = "machine"
	f.machine.Spec.Version, f.machine.Spec.Bootstrap.DataSecretName, f.machine.Status.NodeRef.Name = "v1.33.4", new("w"), "w"
	f.node = scripted.NewNode("w", "v1.33.4")

	scheme := runtime.NewScheme()
	schemes := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, clusterv1.AddToScheme, bootstrapv1.AddToScheme, controlplanev1.AddToScheme)
	f.Expect(schemes.AddToScheme(scheme)).To(Succeed())
	f.api = fake.NewClientBuilder().WithScheme(scheme).WithStatusSubresource(f.config).
		WithObjects(cluster, f.controlPlane, f.deployment, &clusterv1.MachineSet{ObjectMeta: ownedBy("MachineDeployment")}, f.machine, f.config, f.node).Build()
	f.Expect(secrets.Client{Client: f.api}.Create(f.ctx, secrets.Owner{Object: f.config, Kind: kind, ClusterName: "c"}, "w",
		secrets.Content{Annotations: map[string]string{node.ConfigurationAnnotation: "old"}})).Error().NotTo(HaveOccurred())
}

func (f *fixture) cache() client.Client {
	return interceptor.NewClient(f.api, interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
			if config, ok := object.(*bootstrapv1.KopsConfig); ok && f.cached != nil {
				f.cached.DeepCopyInto(config)
				return nil
			}
			if _, ok := object.(*corev1.Secret); ok && key.Name == f.config.Name {
				if f.comparisons++; f.secretErr != nil {
					return f.secretErr
				}
			}
			return c.Get(ctx, key, object, opts...)
		},
		SubResourceUpdate: func(ctx context.Context, c client.Client, _ string, object client.Object, opts ...client.SubResourceUpdateOption) error {
			f.writes++
			f.enqueue(0)
			return c.Status().Update(ctx, object, opts...)
		},
	})
}

type oneCluster struct {
	clustercache.ClusterCache
	remote client.Client
}

func (c oneCluster) GetClient(context.Context, client.ObjectKey) (client.Client, error) {
	return c.remote, nil
}

func (c oneCluster) GetUncachedClient(context.Context, client.ObjectKey) (client.Client, error) {
	return c.remote, nil
}

func (c oneCluster) GetReader(context.Context, client.ObjectKey) (client.Reader, error) {
	return c.remote, nil
}

func (oneCluster) Watch(context.Context, client.ObjectKey, clustercache.Watcher) error { return nil }

func (f *fixture) request() ctrl.Request {
	return ctrl.Request{NamespacedName: client.ObjectKeyFromObject(f.config)}
}

func (f *fixture) enqueue(after time.Duration) {
	if at := f.clock.Now().Add(after); f.due.IsZero() || at.Before(f.due) {
		f.due = at
	}
}

// elapse lets time go by, with each reconcile that falls due.
func (f *fixture) elapse(duration time.Duration) {
	end := f.clock.Now().Add(duration)
	for n := 0; !f.due.IsZero() && !f.due.After(end); n++ {
		f.Expect(n).To(BeNumerically("<", 1000), "the reconciler never comes to rest")
		f.clock.SetTime(f.due)
		f.due = time.Time{}
		result, err := f.r.Reconcile(f.ctx, f.request())
		f.Expect(err).NotTo(HaveOccurred())
		if result.RequeueAfter > 0 {
			f.enqueue(result.RequeueAfter)
		}
	}
	f.clock.SetTime(end)
	f.Expect(f.api.Get(f.ctx, f.request().NamespacedName, f.config)).To(Succeed())
}

func (f *fixture) start() *fixture {
	f.enqueue(0)
	f.elapse(time.Minute)
	return f
}

// change stores an edit and sends its event.
func change[T client.Object](f *fixture, object T, effectOf func(before, after T) effect, edit func()) {
	f.Expect(f.api.Get(f.ctx, client.ObjectKeyFromObject(object), object)).To(Succeed())
	before := object.DeepCopyObject().(T)
	edit()
	f.Expect(f.api.Update(f.ctx, object)).To(Succeed())
	send(f, before, object, effectOf)
}

func send[T client.Object](f *fixture, before, object T, effectOf func(before, after T) effect) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[ctrl.Request]())
	defer queue.ShutDown()
	toConfig := func(context.Context, client.Object) []ctrl.Request { return []ctrl.Request{f.request()} }
	byEffect(f.r, toConfig, effectOf).Update(f.ctx, event.UpdateEvent{ObjectOld: before, ObjectNew: object}, queue)
	if queue.Len() > 0 {
		f.enqueue(0)
	}
	f.elapse(100 * time.Millisecond)
}

func (f *fixture) annotateMachine(key, value string) {
	change(f, f.machine, machineEffect, func() { metav1.SetMetaDataAnnotation(&f.machine.ObjectMeta, key, value) })
}

func (f *fixture) annotateNode(key, value string) {
	change(f, f.node, nodeEffect, func() { f.node.Annotations[key] = value })
}
