package maintenancetest

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apitypes "k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers"
)

const poolLabel = "pool"

// The steps share one manager, so each runs beside ten nodes that soak and one whose drain is blocked.
func TestTheWholeManagerWithTheListedPermissions(t *testing.T) {
	m := startWholeManager(newNamespace(t))
	m.poolPolicy("soak", bootstrapv1.KopsMaintenancePolicySpec{Settle: bootstrapv1.MaintenanceSettle{Soak: &metav1.Duration{Duration: time.Hour}}})
	m.poolPolicy("quick", bootstrapv1.KopsMaintenancePolicySpec{})
	m.poolPolicy("force", bootstrapv1.KopsMaintenancePolicySpec{Drain: bootstrapv1.MaintenanceDrain{Mode: bootstrapv1.DrainForce, Timeout: &metav1.Duration{Duration: time.Second}}})

	t.Log("A PodDisruptionBudget blocks the drain of the node that comes first")
	blocked := m.workerIn("quick")
	blocked.pod("guarded", "")
	budget := m.disruptionBudget("guarded")
	m.annotate(blocked.machine(), node.RebootAnnotation, "one")
	m.await(blocked, running("is held by PodDisruptionBudget"))

	soaking := m.soakEleven()
	m.waitForOtherControllers()
	m.forceADrain()
	m.renewAPod()
	m.keepAnothersCordon()
	m.installAPackage()
	halted := m.haltARollout()

	t.Log("The blocked node goes on once its PodDisruptionBudget allows")
	m.Expect(blocked.phase()).To(Equal(bootstrapv1.PhaseDraining))
	m.Expect(m.pods()).To(ConsistOf("guarded"))
	m.patchStatus(budget, `{"disruptionsAllowed":1,"currentHealthy":2}`)
	m.await(blocked, ended(bootstrapv1.OutcomeSucceeded, ""))
	blocked.expectInService()
	m.Expect(blocked.events()).NotTo(BeEmpty())

	for _, w := range soaking {
		m.Expect(w.record()).To(running("soaking until"))
	}
	m.Expect([]int{len(halted[0].Applied), len(halted[1].Applied)}).To(ConsistOf(0, 1))
	m.Expect(m.forbidden.all()).To(BeEmpty())
}

func (m *wholeManager) soakEleven() (soaking []*worker) {
	m.t.Log("Ten nodes soak with 30 ReplicaSets each")
	for range 10 {
		w := m.workerIn("soak")
		for i := range 30 {
			w.pod(m.replicaSet(fmt.Sprintf("%s-%d", w.Node, i), 2, 2).Name, "ReplicaSet")
		}
		m.annotate(w.machine(), node.RebootAnnotation, "one")
		soaking = append(soaking, w)
	}
	for _, w := range soaking {
		m.await(w, running("soaking until"))
		m.Expect(w.record().Run.Workloads).To(HaveLen(30))
	}

	m.t.Log("An eleventh is upgraded meanwhile")
	eleventh := m.workerIn("soak")
	m.annotate(eleventh.machine(), node.UpgradeAnnotation, "one")
	m.await(eleventh, running("soaking until"))
	m.Expect(eleventh.node().Status.NodeInfo.KubeletVersion).To(Equal(newVersion))
	return append(soaking, eleventh)
}

func (m *wholeManager) waitForOtherControllers() {
	m.t.Log("A run waits for a StatefulSet and a ReplicationController")
	w := m.workerIn("quick")
	meta, labels := metav1.ObjectMeta{Namespace: m.namespace, Name: "db"}, map[string]string{"app": "db"}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
	set := &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: template}}
	meta.Name = "legacy"
	controller := &corev1.ReplicationController{ObjectMeta: meta, Spec: corev1.ReplicationControllerSpec{Template: &template}}
	m.Expect(workloadAPI.Create(m.ctx, set, controller)).To(Succeed())
	setReady := func(ready int) {
		for _, object := range []client.Object{set, controller} {
			patch := client.RawPatch(apitypes.MergePatchType, fmt.Appendf(nil, `{"status":{"replicas":1,"readyReplicas":%d}}`, ready))
			m.Expect(workloadAPI.Client.Status().Patch(m.ctx, object, patch)).To(Succeed())
		}
	}
	setReady(1)
	w.pod(set.Name, "StatefulSet")
	w.pod(controller.Name, "ReplicationController")
	w.OnApply = func(*corev1.Node) { setReady(0) }
	m.annotate(w.machine(), node.RebootAnnotation, "one")
	m.await(w, And(running("StatefulSet "+m.namespace+"/db has 0 of 1"), running("ReplicationController "+m.namespace+"/legacy has 0 of 1")))
	setReady(1)
	m.await(w, ended(bootstrapv1.OutcomeSucceeded, ""))
	w.expectInService()
}

func (m *wholeManager) forceADrain() {
	m.t.Log("A forced drain deletes what it may not evict")
	w := m.workerIn("force")
	w.pod("forced", "")
	m.disruptionBudget("forced")
	m.annotate(w.machine(), node.RebootAnnotation, "one")
	m.await(w, ended(bootstrapv1.OutcomeSucceeded, ""))
	m.Expect(m.pods()).NotTo(ContainElement("forced"))
}

func (m *wholeManager) renewAPod() {
	m.t.Log("An upgrade renews the pod of an OnDelete DaemonSet")
	w := m.workerIn("quick")
	cni := w.outdatedCNI()
	m.annotate(w.machine(), node.UpgradeAnnotation, "one")
	m.await(w, running("has no new pod on the node"))
	renewed := w.start(cni, "cni-new")
	m.setPodReady(renewed, corev1.ConditionTrue)
	m.await(w, ended(bootstrapv1.OutcomeSucceeded, ""))
	m.delete(renewed)
}

func (m *wholeManager) keepAnothersCordon() {
	m.t.Log("Someone else's cordon stays")
	w := m.workerIn("quick")
	w.HoldAt = node.StateApplying
	m.annotate(w.machine(), node.RebootAnnotation, "one")
	m.eventually(func() any { return w.Applied }).Should(HaveLen(1))
	// An apply shares the cordon in one write. To remove it and set it again would race with the manager.
	cordon := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Node","metadata":{"name":%q},"spec":{"unschedulable":true}}`, w.Node)
	m.Expect(workloadAPI.Client.Patch(m.ctx, w.node(), client.RawPatch(apitypes.ApplyPatchType, cordon), client.FieldOwner("someone-else"))).To(Succeed())
	w.HoldAt = ""
	m.await(w, ended(bootstrapv1.OutcomeSucceeded, ""))
	m.Expect(w.cordoned()).To(BeTrue())
}

func (m *wholeManager) installAPackage() {
	m.t.Log("A package is installed and removed")
	w := m.workerIn("packages")
	asked := &bootstrapv1.KopsPackage{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: "a"},
		Spec:       bootstrapv1.KopsPackageSpec{ClusterName: m.cluster.Name, PackageName: "a", Selector: inPool("packages")},
	}
	m.poolPolicy("packages", bootstrapv1.KopsMaintenancePolicySpec{})
	m.activate("1.0.0", bootstrapv1.DisruptionDrain)
	m.create(asked)
	m.eventually(func() any { return m.packageStatus("a") }).Should(hasStatus(bootstrapv1.PackageInstalled, 1, 1, ""))
	m.delete(asked)
	m.eventually(func() any { return m.gone(asked) }).Should(BeTrue())
	m.Expect(w.Applied).To(HaveLen(2))
	m.Expect(w.Applied[1].Packages.Remove).To(ConsistOf("a"))
}

func (m *wholeManager) haltARollout() []*worker {
	m.t.Log("A rollout halts at its first failure")
	deployment := m.deployment(2)
	members := m.workers[len(m.workers)-2:]
	for _, w := range members {
		w.Now, w.Ending, w.Reason = time.Now, node.StateRolledBack, "the kubelet will not start"
	}
	m.annotate(deployment, node.UpgradeAnnotation, "one")
	m.eventually(func() any { return m.rollout(bootstrapv1.MaintenanceUpgrade).State }).Should(Equal(bootstrapv1.RolloutHalted))
	return members
}

// wholeManager is a fixture whose reconciles are left to the manager that a release runs.
type wholeManager struct {
	*fixture
	forbidden, logged lines
}

func startWholeManager(f *fixture) *wholeManager {
	m, t := &wholeManager{fixture: f}, f.t
	m.create(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: m.cluster.Name + "-kubeconfig", Labels: map[string]string{clusterv1.ClusterNameLabel: m.cluster.Name}},
		Data:       map[string][]byte{"value": m.suppliedKubeconfig()},
	})
	m.Expect(api.CreateProvisioned(m.ctx, m.cluster, m.controlPlane)).To(Succeed())

	management := rest.CopyConfig(managerConfig)
	management.Wrap(m.noteForbidden)
	mgr, err := controllers.NewManager(m.ctx, management, ctrl.Options{
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{m.namespace: {}}},
		Controller: config.Controller{SkipNameValidation: new(true)},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Logger:     funcr.New(func(_, line string) { m.logged.add(line) }, funcr.Options{}),
	}, controllers.Options{RefreshInterval: time.Hour}) // No refresh makes up for a missing watch.
	m.Expect(err).NotTo(HaveOccurred())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(m.ctx) }()
	t.Cleanup(func() {
		m.Expect(<-stopped).To(Succeed())
		if t.Failed() {
			t.Log("The manager's log:\n" + strings.Join(m.logged.all(), "\n"))
		}
	})
	m.trustSigningKey()
	return m
}

// suppliedKubeconfig leads through a proxy, since the manager makes its own transports from it.
func (m *wholeManager) suppliedKubeconfig() []byte {
	user, err := workloadAPI.WorkloadUser(m.ctx)
	m.Expect(err).NotTo(HaveOccurred())
	transport, err := rest.TransportFor(user.Config())
	m.Expect(err).NotTo(HaveOccurred())
	target, err := url.Parse(workloadAPI.Config.Host)
	m.Expect(err).NotTo(HaveOccurred())
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: m.noteForbidden(transport), ErrorLog: log.New(io.Discard, "", 0),
	})
	proxy.EnableHTTP2 = true
	proxy.StartTLS()
	m.t.Cleanup(func() {
		// Cluster API's watches outlive the manager, and Close would wait for ever for one that had time to connect again.
		m.Expect(proxy.Config.Close()).To(Succeed())
		proxy.Close()
	})
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "c",
		Contexts:       map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "c"}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"c": {}},
		Clusters: map[string]*clientcmdapi.Cluster{"c": {
			Server: proxy.URL, CertificateAuthorityData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}),
		}},
	})
	m.Expect(err).NotTo(HaveOccurred())
	return kubeconfig
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

func (m *wholeManager) noteForbidden(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil && response.StatusCode == http.StatusForbidden {
			m.forbidden.add(request.Method + " " + request.URL.RequestURI())
		}
		return response, err
	})
}

func inPool(pool string) metav1.LabelSelector {
	return metav1.LabelSelector{MatchLabels: map[string]string{poolLabel: pool}}
}

func (m *wholeManager) poolPolicy(pool string, spec bootstrapv1.KopsMaintenancePolicySpec) {
	spec.Selector, spec.MaxUnavailable = inPool(pool), new(intstr.FromInt(20))
	spec.Drain.LoadBalancerDelay = &metav1.Duration{}
	m.policy(pool, spec)
}

// workerIn makes a worker of no MachineDeployment. Ask on its Machine: a request on its Node could overtake the label.
func (m *wholeManager) workerIn(pool string) *worker {
	w := m.worker()
	w.Now = time.Now
	m.patch(w.machine(), `{"metadata":{"labels":{%q:%q,%q:null}}}`, poolLabel, pool, clusterv1.MachineDeploymentNameLabel)
	return w
}

// eventually lets the agents work until the value matches, or until a request is forbidden.
func (m *wholeManager) eventually(value func() any) types.AsyncAssertion {
	return m.Eventually(func() (any, error) {
		if forbidden := m.forbidden.all(); len(forbidden) > 0 {
			return nil, StopTrying("requests of the manager were forbidden").Attach("requests", forbidden)
		}
		for _, w := range m.workers {
			_, err := w.Step(m.ctx)
			m.Expect(err).NotTo(HaveOccurred())
		}
		return value(), nil
	}, 2*time.Minute, 50*time.Millisecond)
}

func (m *wholeManager) await(w *worker, matcher types.GomegaMatcher) {
	m.t.Helper()
	m.eventually(func() any { return w.record() }).Should(matcher)
}

func running(message string) types.GomegaMatcher {
	return And(HaveField("Run", Not(BeNil())), HaveField("Run.Message", ContainSubstring(message)))
}

// lines may be added to by many goroutines.
type lines struct {
	mu    sync.Mutex
	added []string
}

func (l *lines) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.added = append(l.added, line)
}

func (l *lines) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.added)
}
