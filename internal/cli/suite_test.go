package cli_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	// liveNamespace is the one that the real manager works in. Elsewhere a test writes the status.
	liveNamespace = "live"
	storeVersion  = "v1.34.0"
	// hostile would retitle and clear a terminal, forge a row and reverse the text.
	hostile = "\x1b]0;x\a\u009b2J\r\nrow\u202e"
)

// One API server is the management cluster and every workload cluster.
var (
	api       *testenv.APIServer
	releases  *teststore.Releases
	storesDir string
	// workloadKubeconfig has only the permissions that the manual lists for capkops.
	workloadKubeconfig []byte
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them than there are processors can run at once.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	SetDefaultEventuallyTimeout(2 * time.Minute)
	SetDefaultEventuallyPollingInterval(200 * time.Millisecond)
	ctrl.SetLogger(logr.Discard())
	if err := runSuite(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runSuite(m *testing.M) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	releases = teststore.NewReleases()
	defer releases.Close()
	if api, err = testenv.StartAPIServer(testenv.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, api.Stop()) }()
	storesDir = filepath.Join(api.Dir, "stores")
	user, err := api.ManagerUser(ctx)
	if err := errors.Join(err, api.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: liveNamespace}})); err != nil {
		return err
	}
	if err := api.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kops-system"}}); err != nil {
		return err
	}
	if workloadKubeconfig, err = api.SuppliedKubeconfig(ctx, "rbac.yaml", "rbac-metal.yaml"); err != nil {
		return err
	}
	mgr, err := controllers.NewManager(ctx, user.Config(),
		ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}, Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{liveNamespace: {}}}},
		controllers.Options{AllowedStateStores: []string{"file://" + storesDir}, RefreshInterval: 2 * time.Second})
	if err != nil {
		return err
	}
	return testenv.RunBeside(ctx, mgr, m.Run)
}

type fixture struct {
	*WithT
	t            *testing.T
	ctx          context.Context
	namespace    string
	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
	store        *teststore.Store
}

// staged is a healthy cluster called prod, in a namespace of its own that no controller looks at.
func staged(t *testing.T) *fixture {
	f := &fixture{WithT: NewWithT(t), t: t, ctx: t.Context()}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	f.create(namespace)
	f.namespace = namespace.Name
	f.adopt("prod", controlplanev1.KopsManagedControlPlaneSpec{StateStore: controlplanev1.StateStore{URL: "file:///unread"}, ClusterName: "prod.example.com"})
	f.changeStatus(f.controlPlane, func() {
		f.controlPlane.Status = controlplanev1.KopsManagedControlPlaneStatus{Version: "v1.34.3", StoreVersion: "v1.34.3", KopsVersion: "1.37.0"}
		for _, name := range []string{"StoreReadable", "KubeconfigReady", "Available", "SigningKeyReady"} {
			f.controlPlane.Status.Conditions = append(f.controlPlane.Status.Conditions, condition(name, "True", "Fine", ""))
		}
	})
	return f
}

// live is a cluster with a store of its own, which the real manager adopts.
func live(t *testing.T, name string) *fixture {
	t.Parallel()
	f := &fixture{WithT: NewWithT(t), t: t, ctx: t.Context(), namespace: liveNamespace}
	var err error
	f.store, err = teststore.Cloud(filepath.Join(storesDir, name), "minimal-1.34")
	f.Expect(err).NotTo(HaveOccurred())
	for _, object := range []string{teststore.CompletedSpec, teststore.WorkerConfig("nodes")} {
		f.Expect(f.store.Replace(object, "1.34.0-alpha.1", "1.34.0")).To(Succeed())
	}
	f.Expect(f.store.SetFileRepository(releases.URL)).To(Succeed())
	f.adopt(name, controlplanev1.KopsManagedControlPlaneSpec{
		StateStore: controlplanev1.StateStore{URL: f.store.URL()}, ClusterName: f.store.ClusterName,
		ControlPlaneEndpoint: api.Endpoint(), KubernetesReleaseURL: releases.URL,
		Agent: []controlplanev1.Binary{{Architecture: "amd64", URLs: []string{releases.URL + "/agent"}, SHA256: strings.Repeat("a", 64)}},
	})
	return f
}

func (f *fixture) adopt(name string, spec controlplanev1.KopsManagedControlPlaneSpec) {
	f.cluster, f.controlPlane = testenv.NewCluster(f.namespace, name, spec)
	kubeconfig := &corev1.Secret{ObjectMeta: f.meta(name + "-kubeconfig"), Data: map[string][]byte{"value": workloadKubeconfig}}
	kubeconfig.Labels = map[string]string{clusterv1.ClusterNameLabel: name}
	f.create(kubeconfig)
	f.Expect(api.CreateProvisioned(f.ctx, f.cluster, f.controlPlane)).To(Succeed())
}

func (f *fixture) setKubeconfig(kubeconfig []byte) {
	secret := &corev1.Secret{ObjectMeta: f.meta(f.cluster.Name + "-kubeconfig")}
	f.change(secret, func() { secret.Data["value"] = kubeconfig })
}

// condition has been so for an hour.
func condition(conditionType string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.NewTime(time.Now().Add(-time.Hour))}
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

func (f *fixture) update(object client.Object, edit func(), write func() error) {
	f.t.Helper()
	f.Expect(testenv.RetryOnConflict(func() error {
		if err := f.get(object); err != nil {
			return err
		}
		edit()
		return write()
	})).To(Succeed())
}

func (f *fixture) change(object client.Object, edit func()) {
	f.t.Helper()
	f.update(object, edit, func() error { return api.Client.Update(f.ctx, object) })
}

func (f *fixture) changeStatus(object client.Object, edit func()) {
	f.t.Helper()
	f.update(object, edit, func() error { return api.Client.Status().Update(f.ctx, object) })
}

// annotate removes the annotation if the value is empty.
func (f *fixture) annotate(object client.Object, key, value string) {
	f.t.Helper()
	f.change(object, func() {
		meta := metav1.ObjectMeta{Annotations: object.GetAnnotations()}
		if metav1.SetMetaDataAnnotation(&meta, key, value); value == "" {
			delete(meta.Annotations, key)
		}
		object.SetAnnotations(meta.Annotations)
	})
}

type worker struct {
	machine *clusterv1.Machine
	config  *bootstrapv1.KopsConfig
	node    *corev1.Node
	// kopsNode is set for a node that has no Machine of its own.
	kopsNode *bootstrapv1.KopsNode
}

func (w *worker) holder() client.Object {
	if w.kopsNode != nil {
		return w.kopsNode
	}
	return w.machine
}

func (f *fixture) worker(name, version string, spec bootstrapv1.KopsConfigSpec) *worker {
	w := &worker{config: &bootstrapv1.KopsConfig{Spec: spec}}
	var err error
	w.machine, err = api.CreateMachine(f.ctx, f.cluster, name, version, "KopsConfig", w.config)
	f.Expect(err).NotTo(HaveOccurred())
	if f.namespace == liveNamespace {
		f.Eventually(func() (any, error) { return &w.config.Status, f.get(w.config) }).Should(HaveField("Ready", true))
	} else {
		f.changeStatus(w.config, func() {
			w.config.Status.Conditions = []metav1.Condition{condition("Ready", "True", "DataSecretCreated", ""), condition("UpToDate", "True", "UpToDate", "")}
		})
	}
	return w
}

// boot, register and join do what Cluster API, an infrastructure provider and a kubelet would.
func (f *fixture) boot(w *worker) {
	f.change(w.machine, func() {
		w.machine.Spec.Bootstrap.DataSecretName, w.machine.Spec.ProviderID = &w.config.Name, "aws:///zone/"+f.namespace+"-"+w.machine.Name
	})
}

func (f *fixture) register(w *worker, providerID string) {
	w.node = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace + "-" + w.machine.Name, Annotations: map[string]string{node.ComponentAnnotationPrefix + "agent": "v1.0.0"}},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{OperatingSystem: "linux", KubeletVersion: w.machine.Spec.Version, BootID: "first"},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}},
		},
	}
	f.create(w.node)
}

func (f *fixture) join(w *worker) *worker {
	f.boot(w)
	f.register(w, w.machine.Spec.ProviderID)
	f.changeStatus(w.machine, func() {
		w.machine.Status.NodeRef.Name, w.machine.Status.NodeInfo = w.node.Name, &w.node.Status.NodeInfo
		w.machine.Status.Conditions = []metav1.Condition{condition("NodeReady", "True", "Ready", "")}
	})
	return w
}

func (f *fixture) joined(name string) *worker {
	return f.join(f.worker(name, storeVersion, bootstrapv1.KopsConfigSpec{}))
}

func (f *fixture) deployment(name string, members ...*worker) *clusterv1.MachineDeployment {
	deployment, _ := testenv.NewDeployment(f.cluster, name, int32(len(members)), bootstrapv1.KopsConfigSpec{})
	deployment.Labels = map[string]string{clusterv1.ClusterNameLabel: f.cluster.Name}
	f.create(deployment)
	for _, w := range members {
		f.change(w.machine, func() { w.machine.Labels[clusterv1.MachineDeploymentNameLabel] = name })
	}
	return deployment
}

// viewer returns the flag of a user who may read Cluster API's objects and no Secret.
func (f *fixture) viewer() string {
	name := f.cluster.Name + "-viewer"
	f.create(
		&rbacv1.Role{ObjectMeta: f.meta(name), Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{clusterv1.GroupVersion.Group, bootstrapv1.GroupVersion.Group, controlplanev1.GroupVersion.Group},
			Resources: []string{"*"}, Verbs: []string{"get", "list"},
		}}},
		&rbacv1.RoleBinding{ObjectMeta: f.meta(name), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: name}}})
	f.Eventually(func() result { return f.run("status", f.cluster.Name, "--as="+name) }).Should(HaveField("Status", 0))
	return "--as=" + name
}
