package preflight_test

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/teststore"
)

// fixture is a node that was created from one of kOps's own cases. A test edits the store, the spec or the node.
type fixture struct {
	*WithT
	preflight.Upgrade
	Machine  *clusterv1.Machine
	t        *testing.T
	store    *teststore.Store
	spec     bootstrapv1.KopsConfigSpec
	agent    bootstrap.Agent
	secrets  map[string]*corev1.Secret
	sets     []appsv1.DaemonSet
	revised  []appsv1.ControllerRevision
	pods     []corev1.Pod
	podReads int
}

// original is laid once, since that is slow.
var original *teststore.Store

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "store")
	if err == nil {
		original, err = teststore.Cloud(dir, "minimal-1.34")
	}
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	m.Run()
}

func newFixture(t *testing.T) *fixture {
	store := &teststore.Store{Dir: t.TempDir(), ClusterName: original.ClusterName}
	f := &fixture{WithT: NewWithT(t), t: t, store: store, secrets: map[string]*corev1.Secret{}}
	f.Expect(os.CopyFS(store.Path(""), os.DirFS(original.Path("")))).To(Succeed())
	f.agent.TrustedKeys = []ed25519.PublicKey{make([]byte, ed25519.PublicKeySize)}
	f.useAgent("a")
	f.spec.Files = []bootstrapv1.File{{Path: "/etc/message of the day", Content: "old"}}
	f.Upgrade = preflight.Upgrade{
		ControlPlane: &controlplanev1.KopsManagedControlPlane{}, Minimal: true, Now: time.Now(),
		Request: record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachine, ID: "one"},
		Pods: func(context.Context, string) (preflight.Pods, error) {
			f.podReads++
			return preflight.Pods{Items: f.pods, DaemonSets: drift.NewDaemonSets(f.sets, f.revised, &corev1.ConfigMap{})}, nil
		},
	}
	f.boot()
	return f
}

func (f *fixture) useAgent(digit string) {
	f.agent.Binaries = nil
	for _, architecture := range []string{"amd64", "arm64"} {
		f.agent.Binaries = append(f.agent.Binaries, node.Artifact{Architecture: architecture, URLs: []string{"https://example.com/" + digit}, SHA256: strings.Repeat(digit, 64)})
	}
}

// describe renders the node as it would be now, and keeps its summary.
func (f *fixture) describe() *bootstrap.Node {
	snapshot, err := bootstrap.Read(f.t.Context(), bootstrap.Source{StateStore: f.store.URL(), ClusterName: f.store.ClusterName, Nodeup: f.nodeup()})
	f.Expect(err).NotTo(HaveOccurred())
	group, err := snapshot.Group(f.t.Context(), "", "")
	f.Expect(err).NotTo(HaveOccurred())
	described, err := group.Describe(bootstrap.Request{Spec: f.spec, Agent: &f.agent})
	f.Expect(err).NotTo(HaveOccurred())
	digest := described.Configuration.Digest
	data, err := summary.Input{Configuration: described.Configuration, NodeupConfig: described.NodeupConfig, Spec: f.spec}.Summary()
	f.Expect(err).NotTo(HaveOccurred())
	f.secrets[digest] = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: summary.Name("c", digest), Annotations: map[string]string{summary.Annotation: digest}}, Data: data}
	return described
}

func (f *fixture) nodeup() []controlplanev1.Binary {
	if f.ControlPlane.Spec.Nodeup != nil {
		return f.ControlPlane.Spec.Nodeup
	}
	return teststore.NodeupDigests()
}

// boot replaces the node with a new one.
func (f *fixture) boot() {
	described := f.describe()
	c := described.Configuration
	f.secrets["w"] = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "w", Annotations: map[string]string{node.ConfigurationAnnotation: c.Digest}}}
	f.Machine = &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "w", Annotations: map[string]string{}}, Spec: clusterv1.MachineSpec{ClusterName: "c", Version: c.KubernetesVersion}}
	f.Holder = f.Machine
	f.Machine.Spec.Bootstrap.ConfigRef = clusterv1.ContractVersionedObjectReference{APIGroup: bootstrapv1.GroupVersion.Group, Kind: "KopsConfig", Name: "w"}
	f.Node = scripted.NewNode("w", c.KubernetesVersion)
	scripted.Announce(f.Node, c.Digest, f.Now)
	drift.SetTaints(f.Node, described.Taints, nil)
	f.Node.Annotations[node.AuthoritiesAnnotation] = f.encode(described.Authorities)
}

// upgraded records an upgrade to the configuration as it is now, which has removed nothing.
func (f *fixture) upgraded() {
	digest := f.describe().Configuration.Digest
	f.Machine.Annotations[node.ConfigurationAnnotation] = digest
	scripted.Announce(f.Node, digest, f.Now)
}

// judge takes the target from its summary, as a caller without a store does.
func (f *fixture) judge() preflight.Result {
	config := &bootstrapv1.KopsConfig{Spec: f.spec, Status: bootstrapv1.KopsConfigStatus{TargetConfiguration: f.describe().Configuration.Digest}}
	builder := fake.NewClientBuilder()
	for _, secret := range f.secrets {
		builder.WithObjects(secret.DeepCopy())
	}
	reader := builder.Build()
	judge := preflight.NewJudge(reader, reader)
	var err error
	f.Target, err = judge.StoredTarget(f.t.Context(), f.Machine, config)
	f.Expect(err).NotTo(HaveOccurred())
	result, err := judge.Upgrade(f.t.Context(), f.Upgrade)
	f.Expect(err).NotTo(HaveOccurred())
	return result
}

// answer is the action and its reason, or else the refusal or the wait.
func (f *fixture) answer() string {
	result := f.judge()
	return string(result.Verdict.Action) + ": " + result.Why + result.Verdict.Refused + result.Verdict.Wait.Message
}

func (f *fixture) encode(value any) string {
	text, err := json.Marshal(value)
	f.Expect(err).NotTo(HaveOccurred())
	return string(text)
}

func (f *fixture) setInGroup(text string, path ...string) {
	var value any
	f.Expect(json.Unmarshal([]byte(text), &value)).To(Succeed())
	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), value, path...)).To(Succeed())
}

func (f *fixture) setLabel(key string) { f.setInGroup(`"new"`, "KubeletConfig", "nodeLabels", key) }

func (f *fixture) addTaint(key, effect string) {
	f.spec.Taints = append(f.spec.Taints, bootstrapv1.Taint{Key: key, Effect: effect})
}

func (f *fixture) addFile(path string, action bootstrapv1.FileAction, unit string) {
	f.spec.Files = append(f.spec.Files, bootstrapv1.File{Path: path, OnChange: bootstrapv1.FileOnChange{Action: action, Unit: unit}})
}

func (f *fixture) editHost(edit func(*node.HostStatus)) {
	status := protocol.HostStatus(f.Node.Annotations)
	edit(&status)
	f.Node.Annotations[node.HostAnnotation] = f.encode(status)
}

func (f *fixture) remember(results ...record.Result) {
	for i := range results {
		results[i].Request = record.Request{Kind: cmp.Or(results[i].Request.Kind, bootstrapv1.MaintenanceUpgrade), Source: cmp.Or(results[i].Request.Source, bootstrapv1.SourceMachine), ID: strconv.Itoa(i)}
	}
	f.Machine.Annotations[bootstrapv1.MaintenanceAnnotation] = f.encode(record.Record{Results: results})
}

func (f *fixture) daemon(spec corev1.PodSpec) {
	set := appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: "daemon", UID: "daemon"}}
	set.Spec.Template.Spec, set.Spec.UpdateStrategy.Type = spec, appsv1.OnDeleteDaemonSetStrategyType
	owned := metav1.ObjectMeta{Namespace: "n", Name: "daemon-1", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(&set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}}
	f.sets, f.pods, f.revised = []appsv1.DaemonSet{set}, []corev1.Pod{{ObjectMeta: owned, Spec: spec}}, []appsv1.ControllerRevision{{ObjectMeta: owned}}
}

func (f *fixture) stageCA() string {
	id, err := f.store.StageCA()
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.store.ApplyCA()).To(Succeed())
	return id
}
