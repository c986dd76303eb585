package inplace_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// fleet is a MachineDeployment under Cluster API's real controllers, with the gates on, and two
// replicas of the manager. The test plays the infrastructure provider and the agents.
type fleet struct {
	*WithT
	ctx          context.Context
	api          *testenv.APIServer
	store        *teststore.Store
	controlPlane *controlplanev1.KopsManagedControlPlane
	deployment   *clusterv1.MachineDeployment
	agents       map[string]*scripted.Agent
}

func merge(format string, args ...any) client.Patch {
	return client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, format, args...))
}

func newFleet(t *testing.T) *fleet {
	ctrl.SetLogger(logr.Discard())
	f := &fleet{WithT: NewWithT(t), ctx: t.Context(), agents: map[string]*scripted.Agent{}}
	f.SetDefaultEventuallyTimeout(6 * time.Minute)
	f.SetDefaultEventuallyPollingInterval(200 * time.Millisecond)
	releases := teststore.NewReleases()
	t.Cleanup(releases.Close)
	var err error
	f.store, err = teststore.Cloud(t.TempDir(), "minimal-1.34")
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.store.SetFileRepository(releases.URL)).To(Succeed())
	cert, key, err := f.store.CA()
	f.Expect(err).NotTo(HaveOccurred())
	f.api, err = testenv.StartAPIServer(testenv.Options{
		Core: true, CoreFlags: []string{"--feature-gates=InPlaceUpdates=true,RuntimeSDK=true"},
		StandIns: []testenv.StandIn{{ClusterName: f.store.ClusterName, CACert: cert, CAKey: key}},
	})
	f.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.api.CoreLog())
		}
		f.Expect(f.api.Stop()).To(Succeed())
	})

	cluster, controlPlane := testenv.NewCluster(metav1.NamespaceDefault, "c", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore: controlplanev1.StateStore{URL: f.store.URL()}, ClusterName: f.store.ClusterName,
		ControlPlaneEndpoint: f.api.Endpoint(), KubernetesReleaseURL: releases.URL,
		Agent: []controlplanev1.Binary{{Architecture: "amd64", URLs: []string{releases.URL + "/agent"}, SHA256: strings.Repeat("a", 64)}},
	})
	var templates []client.Object
	f.controlPlane = controlPlane
	f.deployment, templates = testenv.NewDeployment(cluster, "workers", 2, bootstrapv1.KopsConfigSpec{})
	f.deployment.Spec.Template.Spec.Version = "v1.33.4"
	f.Expect(f.api.Create(f.ctx, append(templates, controlPlane, cluster, f.deployment)...)).To(Succeed())

	user, err := f.api.ManagerUser(f.ctx)
	f.Expect(err).NotTo(HaveOccurred())
	leader, _ := f.startManager(t, user.Config())
	f.Eventually(leader.Elected()).Should(BeClosed())
	// Every call goes to the standby, which runs no controller and reads no store.
	_, hooks := f.startManager(t, user.Config())
	f.registerHooks(hooks)
	return f
}

// startManager returns a replica that is ready, and the address of its hooks.
func (f *fleet) startManager(t *testing.T, user *rest.Config) (ctrl.Manager, string) {
	hooks, err := testenv.FreeAddress()
	f.Expect(err).NotTo(HaveOccurred())
	health, err := testenv.FreeAddress()
	f.Expect(err).NotTo(HaveOccurred())
	mgr, err := controllers.NewManager(f.ctx, user, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, HealthProbeBindAddress: health,
		Controller:     config.Controller{SkipNameValidation: new(true)},
		LeaderElection: true, LeaderElectionID: "capkops", LeaderElectionNamespace: metav1.NamespaceDefault, LeaderElectionConfig: f.api.Config,
		LeaseDuration: new(time.Hour), RenewDeadline: new(10 * time.Minute),
	}, controllers.Options{
		AllowedStateStores:   []string{f.store.URL()},
		RuntimeExtensionPort: int(netip.MustParseAddrPort(hooks).Port()), RuntimeExtensionCertDir: f.api.Env.WebhookInstallOptions.LocalServingCertDir,
	})
	f.Expect(err).NotTo(HaveOccurred())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(f.ctx) }()
	t.Cleanup(func() { f.Expect(<-stopped).To(Succeed()) })
	f.Eventually(func() (int, error) {
		response, err := http.Get("http://" + health + "/readyz")
		if err != nil {
			return 0, err
		}
		return response.StatusCode, response.Body.Close()
	}).Should(Equal(http.StatusOK))
	return mgr, hooks
}

func (f *fleet) registerHooks(address string) {
	extension := &runtimev1.ExtensionConfig{ObjectMeta: metav1.ObjectMeta{Name: "capkops"}}
	extension.Spec.ClientConfig = runtimev1.ClientConfig{URL: "https://" + address, CABundle: f.api.Env.WebhookInstallOptions.LocalServingCAData}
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
			g.Expect(m.Spec.Bootstrap.DataSecretName).NotTo(BeNil())
			g.Expect(f.api.Client.Get(f.ctx, client.ObjectKeyFromObject(f.controlPlane), f.controlPlane)).To(Succeed())
			n := scripted.NewNode(m.Name, m.Spec.Version)
			g.Expect(f.api.Provision(f.ctx, m, n.Spec.ProviderID)).To(Succeed())
			g.Expect(f.api.Create(f.ctx, n)).To(Succeed())
			f.agents[m.Name] = &scripted.Agent{Client: f.api.Client, Node: m.Name, Trusted: secrets.TrustedKeys(f.controlPlane), Now: time.Now,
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

	t.Log("a template with a new file and a taint")
	files := []bootstrapv1.File{{Path: "/etc/motd", Content: "hello"}}
	f.useTemplate("with-file", bootstrapv1.KopsConfigSpec{Files: files, Taints: []bootstrapv1.Taint{{Key: "dedicated", Effect: "NoSchedule"}}})
	f.expect("v1.34.3", 2)

	t.Log("a reboot, asked for on the Nodes of a cluster at rest")
	for name, agent := range f.agents {
		f.Expect(agent.Applied[1].Configuration.Files).To(ConsistOf(HaveField("Path", "/etc/motd"), HaveField("Path", HaveSuffix("/nodeupconfig.yaml"))))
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
