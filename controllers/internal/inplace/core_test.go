package inplace

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance"
	"github.com/capkops/capkops/controllers/internal/maintenance/faketargets"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/testenv"
)

// fleet is a MachineDeployment under Cluster API's real controllers, with the gates on.
// The test plays the infrastructure provider, the KopsConfig controller and the agents.
type fleet struct {
	*WithT
	ctx        context.Context
	api        *testenv.APIServer
	deployment *clusterv1.MachineDeployment
	trusted    []ed25519.PublicKey
	agents     map[string]*scripted.Agent
}

func merge(format string, args ...any) client.Patch {
	return client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, format, args...))
}

func newFleet(t *testing.T) *fleet {
	ctrl.SetLogger(logr.Discard())
	f := &fleet{WithT: NewWithT(t), ctx: t.Context(), agents: map[string]*scripted.Agent{}}
	f.SetDefaultEventuallyTimeout(6 * time.Minute)
	f.SetDefaultEventuallyPollingInterval(200 * time.Millisecond)
	var err error
	f.api, err = testenv.StartAPIServer(testenv.Options{Core: true, CoreFlags: []string{"--feature-gates=InPlaceUpdates=true,RuntimeSDK=true"}})
	f.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.api.CoreLog())
		}
		f.Expect(f.api.Stop()).To(Succeed())
	})

	cluster, controlPlane := testenv.NewCluster(metav1.NamespaceDefault, "c", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore: controlplanev1.StateStore{URL: "s3://store"}, ClusterName: "c.example.com", ControlPlaneEndpoint: f.api.Endpoint(),
	})
	f.Expect(f.api.Create(f.ctx, controlPlane, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "c-kubeconfig", Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name}},
		Data:       map[string][]byte{"value": f.api.Kubeconfig},
	})).To(Succeed())
	f.Expect(f.api.Client.Status().Patch(f.ctx, controlPlane,
		merge(`{"status":{"version":"v1.34.3","externalManagedControlPlane":true,"initialization":{"controlPlaneInitialized":true}}}`))).To(Succeed())
	f.trusted, err = faketargets.CreateSigningKey(f.ctx, f.api.Client, controlPlane)
	f.Expect(err).NotTo(HaveOccurred())

	var templates []client.Object
	f.deployment, templates = testenv.NewDeployment(cluster, "workers", 2, bootstrapv1.KopsConfigSpec{})
	f.deployment.Spec.Template.Spec.Version = "v1.33.4"
	f.Expect(f.api.Create(f.ctx, append(templates, cluster, f.deployment)...)).To(Succeed())
	f.startManager(t)
	return f
}

func (f *fleet) startManager(t *testing.T) {
	user, err := f.api.ManagerUser(f.ctx)
	f.Expect(err).NotTo(HaveOccurred())
	mgr, err := ctrl.NewManager(user.Config(), ctrl.Options{Scheme: f.api.Scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	f.Expect(err).NotTo(HaveOccurred())
	clusters, err := clustercache.SetupWithManager(f.ctx, mgr, clustercache.Options{
		SecretClient: mgr.GetClient(), Client: clustercache.ClientOptions{UserAgent: "test"},
	}, controller.Options{SkipNameValidation: new(true)})
	f.Expect(err).NotTo(HaveOccurred())
	targets := &faketargets.Targets{Cloud: "aws"}
	reconciler := &maintenance.Reconciler{Client: mgr.GetClient(), Live: mgr.GetAPIReader(), Clusters: clusters, Targets: targets, Clock: clock.RealClock{}}
	f.Expect(reconciler.SetupWithManager(mgr, controller.Options{SkipNameValidation: new(true)})).To(Succeed())

	free, err := testenv.FreeAddress()
	f.Expect(err).NotTo(HaveOccurred())
	address, serving := netip.MustParseAddrPort(free), f.api.Env.WebhookInstallOptions
	f.Expect(SetupWithManager(mgr, Options{Host: address.Addr().String(), Port: int(address.Port()), CertDir: serving.LocalServingCertDir, Clouds: targets})).To(Succeed())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(f.ctx) }()
	t.Cleanup(func() { f.Expect(<-stopped).To(Succeed()) })
	f.Eventually(func() error {
		conn, err := net.Dial("tcp", free)
		if err != nil {
			return err
		}
		return conn.Close()
	}).Should(Succeed())

	extension := &runtimev1.ExtensionConfig{ObjectMeta: metav1.ObjectMeta{Name: "capkops"}}
	extension.Spec.ClientConfig = runtimev1.ClientConfig{URL: "https://" + free, CABundle: serving.LocalServingCAData}
	f.Expect(f.api.Create(f.ctx, extension)).To(Succeed())
	f.Eventually(func() ([]runtimev1.ExtensionHandler, error) {
		err := f.api.Client.Get(f.ctx, client.ObjectKeyFromObject(extension), extension)
		return extension.Status.Handlers, err
	}).Should(HaveLen(2))
}

// tick boots new Machines and lets each agent move.
func (f *fleet) tick(g Gomega) []clusterv1.Machine {
	machines := &clusterv1.MachineList{}
	g.Expect(f.api.Client.List(f.ctx, machines)).To(Succeed())
	for i := range machines.Items {
		m := &machines.Items[i]
		if f.agents[m.Name] == nil {
			config := &bootstrapv1.KopsConfig{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Spec.Bootstrap.ConfigRef.Name}}
			g.Expect(f.api.Client.Status().Patch(f.ctx, config, merge(`{"status":{"dataSecretName":"s","initialization":{"dataSecretCreated":true}}}`))).To(Succeed())
			n := scripted.NewNode(m.Name, m.Spec.Version)
			g.Expect(f.api.Provision(f.ctx, m, n.Spec.ProviderID)).To(Succeed())
			g.Expect(f.api.Create(f.ctx, n)).To(Succeed())
			f.agents[m.Name] = &scripted.Agent{Client: f.api.Client, Node: m.Name, Trusted: f.trusted, Now: time.Now,
				OnApply: func(n *corev1.Node) { f.Expect(n.Spec.Unschedulable).To(BeTrue()) }}
		}
		g.Expect(f.agents[m.Name].Step(f.ctx)).Error().NotTo(HaveOccurred())
	}
	return machines.Items
}

// expect waits until the two first Machines are up to date, each after so many changes to its host.
func (f *fleet) expect(version string, applied int) {
	f.Eventually(func(g Gomega) {
		machines := f.tick(g)
		g.Expect(machines).To(HaveLen(2))
		for _, m := range machines {
			g.Expect(f.agents[m.Name].Applied).To(HaveLen(applied))
			g.Expect(m.Status.NodeInfo).To(HaveValue(HaveField("KubeletVersion", version)))
			g.Expect(m.Annotations).NotTo(HaveKey(clusterv1.UpdateInProgressAnnotation))
			g.Expect(meta.IsStatusConditionTrue(m.Status.Conditions, clusterv1.MachineUpToDateCondition)).To(BeTrue())
		}
	}).Should(Succeed())
	f.Expect(f.agents).To(HaveLen(2), "a Machine was replaced")
}

func (f *fleet) useTemplate(name string, spec bootstrapv1.KopsConfigSpec) {
	template := &bootstrapv1.KopsConfigTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: f.deployment.Namespace, Name: name}}
	template.Spec.Template.Spec = spec
	f.Expect(f.api.Create(f.ctx, template)).To(Succeed())
	f.Expect(f.api.Client.Patch(f.ctx, f.deployment, merge(`{"spec":{"template":{"spec":{"bootstrap":{"configRef":{"name":%q}}}}}}`, name))).To(Succeed())
}

func TestWithClusterAPI(t *testing.T) {
	f := newFleet(t)
	f.expect("v1.33.4", 0)

	t.Log("a version bump")
	f.Expect(f.api.Client.Patch(f.ctx, f.deployment, merge(`{"spec":{"template":{"spec":{"version":"v1.34.3"}},
		"rollout":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}}`))).To(Succeed())
	f.expect("v1.34.3", 1)

	t.Log("a template with a new file")
	files := []bootstrapv1.File{{Path: "/etc/motd", Content: "hello"}}
	f.useTemplate("with-file", bootstrapv1.KopsConfigSpec{Files: files})
	f.expect("v1.34.3", 2)

	t.Log("a reboot, asked for on the Nodes of a cluster at rest")
	for name, agent := range f.agents {
		f.Expect(agent.Applied[1].Configuration.Files).To(ConsistOf(HaveField("Path", "/etc/motd")))
		n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		f.Expect(f.api.Client.Patch(f.ctx, n, merge(`{"metadata":{"annotations":{%q:"one"}}}`, node.RebootAnnotation))).To(Succeed())
	}
	f.expect("v1.34.3", 3)

	t.Log("a template with a command is left to replacement")
	f.useTemplate("with-command", bootstrapv1.KopsConfigSpec{Files: files, PreNodeupCommands: []string{"true"}})
	f.Eventually(func(g Gomega) {
		f.tick(g)
		g.Expect(len(f.agents)).To(BeNumerically(">", 2))
	}).Should(Succeed())
	for _, agent := range f.agents {
		f.Expect(len(agent.Applied)).To(BeNumerically("<=", 3))
	}
}
