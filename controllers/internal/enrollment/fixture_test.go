package enrollment_test

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/enrollment"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/test/testenv"
)

const (
	clusterName = "prod"
	agentImage  = "registry.example.com/capkops-agent:v1"
)

type fixture struct {
	*WithT
	t            *testing.T
	ctx          context.Context
	namespace    string
	group        string
	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
	// client is the next manager's, so that a test can make its calls fail.
	client func(client.Client) client.Client
	stop   func()
}

// newFixture makes a Cluster that enrolls an instance group, and starts no manager.
func newFixture(t *testing.T, group string) *fixture {
	f := &fixture{WithT: NewWithT(t), t: t, ctx: t.Context(), group: group, client: func(c client.Client) client.Client { return c }}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: group + "-"}}
	f.create(namespace)
	f.namespace = namespace.Name
	f.cluster, f.controlPlane = testenv.NewCluster(f.namespace, clusterName, controlplanev1.KopsManagedControlPlaneSpec{
		ClusterName: "minimal.example.com", Enroll: controlplanev1.Enroll{InstanceGroups: []string{group}},
	})
	f.controlPlane.Spec.StateStore.URL = "s3://never-read"
	f.controlPlane.Annotations = map[string]string{controlplanev1.TrustedKeysAnnotation: f.newKey()}
	f.Expect(api.CreateProvisioned(f.ctx, f.cluster, f.controlPlane, &corev1.Secret{
		ObjectMeta: f.meta(clusterName + "-kubeconfig"), Data: map[string][]byte{"value": kubeconfig},
	})).To(Succeed())
	return f
}

func (f *fixture) newKey() string {
	key, _, err := ed25519.GenerateKey(nil)
	f.Expect(err).NotTo(HaveOccurred())
	return base64.StdEncoding.EncodeToString(key)
}

func (f *fixture) managerOptions() ctrl.Options {
	return ctrl.Options{
		Scheme: api.Scheme, Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{f.namespace: {}}},
	}
}

// start runs a manager that has only this controller.
func (f *fixture) start() {
	f.runManager(func(ctx context.Context) ctrl.Manager {
		mgr, err := ctrl.NewManager(managerConfig, f.managerOptions())
		f.Expect(err).NotTo(HaveOccurred())
		clusters, err := workload.Connect(ctx, mgr, "", 1)
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect((&enrollment.Reconciler{
			Client: f.client(mgr.GetClient()), Live: mgr.GetAPIReader(), Clusters: clusters, Clock: clock.RealClock{}, DefaultImage: agentImage,
			Stores: statestore.NewCache(mgr.GetAPIReader(), statestore.Allowed{}, time.Hour),
		}).SetupWithManager(mgr, controller.Options{})).To(Succeed())
		return mgr
	})
}

func (f *fixture) runManager(build func(context.Context) ctrl.Manager) {
	ctx, cancel := context.WithCancel(f.ctx)
	mgr, stopped := build(ctx), make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	f.stop = sync.OnceFunc(func() {
		cancel()
		f.Expect(<-stopped).To(Succeed())
	})
	f.t.Cleanup(f.stop)
}

func (f *fixture) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

func (f *fixture) create(objects ...client.Object) {
	f.t.Helper()
	f.Expect(api.Create(f.ctx, objects...)).To(Succeed())
}

func (f *fixture) delete(object client.Object) {
	f.t.Helper()
	f.Expect(api.Client.Delete(f.ctx, object, client.GracePeriodSeconds(0))).To(Succeed())
}

func (f *fixture) change(object client.Object, edit func()) {
	f.t.Helper()
	f.Expect(testenv.RetryOnConflict(func() error {
		if err := api.Client.Get(f.ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		edit()
		return api.Client.Update(f.ctx, object)
	})).To(Succeed())
}

func (f *fixture) setGroups(groups ...string) {
	f.change(f.controlPlane, func() { f.controlPlane.Spec.Enroll.InstanceGroups = groups })
}

// latest reads an object again each time that it is called.
func (f *fixture) latest(object client.Object) func() (client.Object, error) {
	return func() (client.Object, error) {
		return object, api.Client.Get(f.ctx, client.ObjectKeyFromObject(object), object)
	}
}

func (f *fixture) exists(object client.Object) func() (bool, error) {
	return func() (bool, error) {
		_, err := f.latest(object)()
		return !apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
}

func (f *fixture) condition(object client.Object, conditionType string) func() (*metav1.Condition, error) {
	return func() (*metav1.Condition, error) {
		_, err := f.latest(object)()
		return meta.FindStatusCondition(object.(conditions.Getter).GetConditions(), conditionType), err
	}
}

func (f *fixture) nodesEnrolled() func() (*metav1.Condition, error) {
	return f.condition(f.controlPlane, controlplanev1.NodesEnrolledCondition)
}

func is(status metav1.ConditionStatus, reason, text string) types.GomegaMatcher {
	return And(Not(BeNil()), HaveField("Status", status), HaveField("Reason", reason), HaveField("Message", ContainSubstring(text)))
}

// host is a Node with the objects that it may get.
type host struct {
	*fixture
	node     *corev1.Node
	kopsNode *bootstrapv1.KopsNode
	pod      *corev1.Pod
}

func (f *fixture) addNode(name string, edits ...func(*corev1.Node)) *host {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.namespace + "-" + name, Labels: map[string]string{enroll.GroupLabel: f.group}}}
	n.Spec.ProviderID = "aws:///" + n.Name
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	for _, edit := range edits {
		edit(n)
	}
	f.create(n)
	f.t.Cleanup(func() { f.Expect(client.IgnoreNotFound(api.Client.Delete(context.Background(), n))).To(Succeed()) })
	return &host{
		fixture: f, node: n, kopsNode: &bootstrapv1.KopsNode{ObjectMeta: f.meta(clusterName + "-" + n.Name)},
		pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: enroll.PodNamespace, Name: enroll.PodName(n.UID)}},
	}
}

func (h *host) enrolled() func() (*metav1.Condition, error) {
	return h.condition(h.kopsNode, bootstrapv1.EnrolledCondition)
}

// awaitPod waits until the KopsNode names a pod with that command.
func (h *host) awaitPod(command string) {
	h.t.Helper()
	h.Eventually(func(g Gomega) {
		g.Expect(h.latest(h.pod)()).To(HaveField("Spec.Containers", ConsistOf(HaveField("Args", ConsistOf(command)))))
		g.Expect(h.latest(h.kopsNode)()).To(HaveField("Spec.Enrollment.Pod.UID", h.pod.UID))
	}).Should(Succeed())
}

func (h *host) expectNoPod() {
	h.t.Helper()
	h.Consistently(h.exists(h.pod)).Should(BeFalse())
}

func (h *host) setPod(phase corev1.PodPhase, state corev1.ContainerState) {
	h.t.Helper()
	h.pod.Status = corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{Name: h.pod.Spec.Containers[0].Name, State: state}}}
	h.Expect(api.Client.Status().Update(h.ctx, h.pod)).To(Succeed())
}

func (h *host) succeed(message string) {
	h.t.Helper()
	h.setPod(corev1.PodSucceeded, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: message}})
}

func (h *host) fail(message string) {
	h.t.Helper()
	h.setPod(corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: message}})
}

// confirmDeletion does the kubelet's part for a pod that had not ended.
func (h *host) confirmDeletion() {
	h.t.Helper()
	h.Eventually(h.latest(h.pod)).Should(HaveField("DeletionTimestamp", Not(BeNil())))
	h.delete(h.pod)
}

func (f *fixture) json(value any) string {
	text, err := json.Marshal(value)
	f.Expect(err).NotTo(HaveOccurred())
	return string(text)
}

func (h *host) announceAgent(enrolled bool) {
	h.change(h.node, func() {
		metav1.SetMetaDataAnnotation(&h.node.ObjectMeta, run.AgentAnnotation, "v1")
		h.node.Annotations[node.StateAnnotation] = "Idle"
		h.node.Annotations[node.HostAnnotation] = h.json(node.HostStatus{Agent: "v1", Enrolled: enrolled})
	})
}

// install does what the pod and the new agent do on a host of that group.
func (h *host) install(group string) {
	h.t.Helper()
	h.announceAgent(true)
	h.succeed(h.json(node.EnrollReport{Format: node.Format, InstanceGroup: group, KopsVersion: "1.37.0", NodeupConfigHash: "hash", TrustedCAs: []string{"ca"}}))
}

func (h *host) enroll() *host {
	h.t.Helper()
	h.awaitPod("enroll")
	h.install(h.group)
	h.Eventually(h.enrolled()).Should(is(metav1.ConditionTrue, bootstrapv1.EnrolledReason, ""))
	h.Eventually(h.exists(h.pod)).Should(BeFalse())
	return h
}

func (h *host) setRecord(r record.Record) {
	text, err := record.Encode(r)
	h.Expect(err).NotTo(HaveOccurred())
	h.change(h.kopsNode, func() {
		if metav1.SetMetaDataAnnotation(&h.kopsNode.ObjectMeta, bootstrapv1.MaintenanceAnnotation, text); text == "" {
			delete(h.kopsNode.Annotations, bootstrapv1.MaintenanceAnnotation)
		}
	})
}

var rebootRequest = record.Request{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourceMachine, ID: "1"}

func (h *host) startRun() {
	h.setRecord(record.Record{Run: &record.Run{
		ID: "run", Request: rebootRequest, Phase: bootstrapv1.PhaseApplying, Step: node.StepApply, Since: metav1.Now(), NodeName: h.node.Name, NodeUID: h.node.UID,
	}})
}
