package controllers_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// storeVersion is the Kubernetes version of both stores.
const storeVersion = "v1.34.0"

// groupLabel is the value that kOps's case gives the label kops.k8s.io/instancegroup.
const groupLabel = "nodes-us-test-1a"

// fixture is one test's namespace, store and cluster.
type fixture struct {
	*WithT
	t            *testing.T
	ctx          context.Context
	namespace    string
	store        *teststore.Store
	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
}

// prepare copies a store, and returns objects for it that the test may change before it calls adopt.
func prepare(t *testing.T, original *teststore.Store) *fixture {
	t.Parallel()
	return prepareAnother(t, original)
}

func prepareAnother(t *testing.T, original *teststore.Store) *fixture {
	f := &fixture{WithT: NewWithT(t), t: t, ctx: t.Context()}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	f.create(namespace)
	f.namespace = namespace.Name
	f.store = &teststore.Store{Dir: filepath.Join(allowedDir, f.namespace), ClusterName: original.ClusterName}
	f.Expect(os.CopyFS(f.store.Path(""), os.DirFS(original.Path("")))).To(Succeed())
	f.cluster, f.controlPlane = testenv.NewCluster(f.namespace, "main", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore:           controlplanev1.StateStore{URL: f.store.URL()},
		ClusterName:          f.store.ClusterName,
		ControlPlaneEndpoint: api.Endpoint(),
		KubernetesReleaseURL: releases.URL,
	})
	t.Cleanup(f.finish)
	return f
}

func adopted(t *testing.T, original *teststore.Store) *fixture { return prepare(t, original).adopt() }

func (f *fixture) adopt() *fixture {
	f.create(f.controlPlane, f.cluster)
	return f
}

// finish idles the cluster, which nothing here would collect, and shows a failed test's errors.
func (f *fixture) finish() {
	f.ctx = context.Background()
	pause := client.RawPatch(client.Merge.Type(), []byte(`{"spec":{"paused":true}}`))
	f.Expect(client.IgnoreNotFound(api.Client.Patch(f.ctx, f.cluster, pause))).To(Succeed())
	f.Expect(client.IgnoreNotFound(api.Client.Delete(f.ctx, f.controlPlane))).To(Succeed())
	if !f.t.Failed() {
		return
	}
	for line := range strings.Lines(f.managerLog()) {
		if strings.HasPrefix(line, "E") && strings.Contains(line, f.namespace) {
			f.t.Log(line)
		}
	}
}

func (f *fixture) managerLog() string {
	log, err := os.ReadFile(managerLog)
	f.Expect(err).NotTo(HaveOccurred())
	return string(log)
}

// overS3 offers the store over S3, and gives the control plane a Secret with its key.
func (f *fixture) overS3() *teststore.S3 {
	s3 := teststore.NewS3(f.store.Dir)
	f.t.Cleanup(s3.Close)
	credentials := s3.Credentials(f.namespace, "store")
	credentials.StringData["secretAccessKey"] += "\n"
	f.create(credentials)
	f.controlPlane.Spec.StateStore = controlplanev1.StateStore{URL: s3.URL + "/", CredentialsSecretName: "store"}
	return s3
}

func (f *fixture) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

func (f *fixture) create(objects ...client.Object) {
	f.t.Helper()
	f.Expect(api.Create(f.ctx, objects...)).To(Succeed())
}

func (f *fixture) get(object client.Object) error {
	return api.Client.Get(f.ctx, client.ObjectKeyFromObject(object), object)
}

// change applies edit to the latest version of object.
func (f *fixture) change(object client.Object, edit func()) {
	f.t.Helper()
	f.Expect(testenv.RetryOnConflict(func() error {
		if err := f.get(object); err != nil {
			return err
		}
		edit()
		return api.Client.Update(f.ctx, object)
	})).To(Succeed())
}

// latest polls an object, which it keeps up to date.
func (f *fixture) latest(object client.Object) func() (client.Object, error) {
	return func() (client.Object, error) { return object, f.get(object) }
}

func (f *fixture) exists(object client.Object) func() (bool, error) {
	return func() (bool, error) {
		err := f.get(object)
		return !apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
}

type conditioned interface {
	client.Object
	conditions.Getter
}

func (f *fixture) condition(object conditioned, conditionType string) func() (metav1.Condition, error) {
	return func() (metav1.Condition, error) {
		err := f.get(object)
		if condition := conditions.Get(object, conditionType); condition != nil {
			return *condition, err
		}
		return metav1.Condition{}, err
	}
}

func is(status metav1.ConditionStatus, reason string, inMessage ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Status", status), HaveField("Reason", reason)}
	for _, text := range inMessage {
		matchers = append(matchers, HaveField("Message", ContainSubstring(text)))
	}
	return And(matchers...)
}

func isTrue() types.GomegaMatcher { return HaveField("Status", metav1.ConditionTrue) }

func (f *fixture) events() ([]eventsv1.Event, error) {
	events := &eventsv1.EventList{}
	err := api.Client.List(f.ctx, events, client.InNamespace(f.namespace))
	return events.Items, err
}

func event(eventType, reason, regarding string) types.GomegaMatcher {
	return ContainElement(And(HaveField("Type", eventType), HaveField("Reason", reason), HaveField("Regarding.Name", regarding)))
}

// worker is a Machine with its KopsConfig and the Secret that it should get.
type worker struct {
	machine *clusterv1.Machine
	config  *bootstrapv1.KopsConfig
	secret  *corev1.Secret
}

func (f *fixture) worker(name, version string, spec bootstrapv1.KopsConfigSpec) *worker {
	w := &worker{
		machine: &clusterv1.Machine{ObjectMeta: f.meta(name), Spec: testenv.MachineSpec(f.cluster, "KopsConfig", testenv.PlaceholderMachine, name)},
		config:  &bootstrapv1.KopsConfig{ObjectMeta: f.meta(name), Spec: spec},
		secret:  &corev1.Secret{ObjectMeta: f.meta(name)},
	}
	w.machine.Spec.Version = version
	placeholder, _ := testenv.Placeholder(testenv.PlaceholderMachine, f.namespace, name)
	f.create(placeholder, w.config, w.machine)
	return w
}

func (f *fixture) plainWorker(name string) *worker {
	return f.worker(name, storeVersion, bootstrapv1.KopsConfigSpec{})
}

// ready waits until Cluster API has given the Machine its data, and returns that.
func (f *fixture) ready(w *worker) string {
	f.t.Helper()
	f.Eventually(f.condition(w.config, bootstrapv1.ReadyCondition)).Should(isTrue())
	f.Eventually(f.latest(w.machine)).Should(HaveField("Spec.Bootstrap.DataSecretName", HaveValue(Equal(w.secret.Name))))
	data, err := f.data(w.secret)()
	f.Expect(err).NotTo(HaveOccurred())
	return data
}

// refused waits for the reason, and checks that it came with no Secret.
func (f *fixture) refused(w *worker, reason string, inMessage ...string) {
	f.t.Helper()
	f.Eventually(f.condition(w.config, bootstrapv1.ReadyCondition)).Should(is(metav1.ConditionFalse, reason, inMessage...))
	f.Expect(w.config.Status.DataSecretName).To(BeEmpty())
	f.Expect(f.exists(w.secret)()).To(BeFalse())
}

func (f *fixture) data(secret *corev1.Secret) func() (string, error) {
	return func() (string, error) {
		err := f.get(secret)
		return string(secret.Data["value"]), err
	}
}

// boot plays the infrastructure provider, and returns the data that the instance took.
func (f *fixture) boot(w *worker) string {
	f.t.Helper()
	data := f.ready(w)
	f.Expect(api.Provision(f.ctx, w.machine, "test://"+f.namespace+"/"+w.machine.Name)).To(Succeed())
	f.Eventually(f.latest(w.machine)).ShouldNot(HaveField("Spec.ProviderID", BeEmpty()))
	return data
}

// join plays the kubelet too.
func (f *fixture) join(w *worker) *corev1.Node {
	f.t.Helper()
	f.boot(w)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace + "-" + w.machine.Name},
		Spec:       corev1.NodeSpec{ProviderID: w.machine.Spec.ProviderID},
	}
	f.create(node)
	f.Eventually(f.latest(w.machine)).Should(HaveField("Status.NodeRef.Name", node.Name))
	return node
}

// useCase swaps the store for another of kOps's cases, whose CA the API server does not know.
func (f *fixture) useCase(name string) {
	other, err := teststore.Cloud(f.t.TempDir(), name)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(other.SetFileRepository(releases.URL)).To(Succeed())
	f.Expect(os.RemoveAll(f.store.Path(""))).To(Succeed())
	f.Expect(os.CopyFS(f.store.Path(""), os.DirFS(other.Path("")))).To(Succeed())
	f.supplyKubeconfig(api.Kubeconfig)
}

// stageCA is the first stage of a CA rotation, applied.
func (f *fixture) stageCA() {
	_, err := f.store.StageCA()
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.store.ApplyCA()).To(Succeed())
}

// dropStatus does to an object's status what a move does.
func (f *fixture) dropStatus(object client.Object) {
	f.Expect(api.Client.Status().Patch(f.ctx, object, client.RawPatch(client.Merge.Type(), []byte(`{"status":null}`)))).To(Succeed())
}

func (f *fixture) setPaused(paused bool) {
	f.change(f.cluster, func() { f.cluster.Spec.Paused = &paused })
}
