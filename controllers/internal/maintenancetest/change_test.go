package maintenancetest

import (
	"encoding/base64"
	"encoding/json"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/firstboot"
	"github.com/capkops/capkops/internal/test/teststore"
)

// setInGroup stands for an edit of the instance group, and kops update cluster.
func (f *fixture) setInGroup(text string, path ...string) {
	var value any
	f.Expect(json.Unmarshal([]byte(text), &value)).To(Succeed())
	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), value, path...)).To(Succeed())
}

func (w *worker) dataSecret() *corev1.Secret { return get[corev1.Secret](w.f, w.f.namespace, w.Node) }

// bootFromStore makes the worker one that was created from the store as it is now.
func (w *worker) bootFromStore() {
	installed, err := configurationIn(w.f.store, bootstrapv1.KopsConfigSpec{})
	w.f.Expect(err).NotTo(HaveOccurred())
	w.f.annotate(w.dataSecret(), node.ConfigurationAnnotation, installed.Configuration.Digest)
	w.f.keepSummary(installed)
}

func (w *worker) agentUnderstands(fields ...string) {
	status, err := json.Marshal(node.HostStatus{Agent: w.node().Annotations[run.AgentAnnotation], Understands: fields})
	w.f.Expect(err).NotTo(HaveOccurred())
	w.f.annotate(w.node(), node.HostAnnotation, string(status))
}

// outcomeOf makes a request, and returns its outcome and message.
func (w *worker) outcomeOf(annotation, id string) string {
	w.f.annotate(w.machine(), annotation, id)
	w.f.settle()
	results := w.record().Results
	w.f.Expect(results).To(ContainElement(HaveField("Request.ID", id)), "%+v", w.record())
	last := results[len(results)-1]
	return string(last.Outcome) + ": " + last.Message
}

func (w *worker) expectUntouched() {
	w.f.t.Helper()
	w.f.Expect(w.Plans).To(BeEmpty())
	w.f.Expect(w.machine().Annotations).NotTo(HaveKey(node.ConfigurationAnnotation))
	w.expectInService()
}

func TestAChangeThatNeedsReplacementIsRefusedAtTheRequest(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.neverCordonMoreThan(0)
	closed := bootstrapv1.MaintenanceWindow{Start: f.clock.Now().UTC().Add(12 * time.Hour).Format("15:04"), Duration: metav1.Duration{Duration: time.Hour}}
	f.policy("nights", bootstrapv1.KopsMaintenancePolicySpec{Windows: []bootstrapv1.MaintenanceWindow{closed}})

	f.setInGroup("true", "useIPBasedNodeNames")
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "renamed")).To(MatchRegexp("^Refused: useIPBasedNodeNames changes.*second Node: replace the Machine"))

	f.setInGroup("false", "useIPBasedNodeNames")
	f.patch(get[bootstrapv1.KopsConfig](f, f.namespace, w.Node), `{"spec":{"postNodeupCommands":["login sesame"]}}`)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "command")).To(And(HavePrefix("Refused: postNodeupCommands changes"), Not(ContainSubstring("sesame"))))
	w.expectUntouched()
}

func TestAnAutomaticUpgradeWaitsForReplacement(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.policy("automatic", bootstrapv1.KopsMaintenancePolicySpec{Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true}})
	f.setInGroup(`"/mnt/containerd"`, "containerdConfig", "root")
	f.readStore()
	f.patchStatus(get[bootstrapv1.KopsConfig](f, f.namespace, w.Node), `{"conditions":[{"type":"UpToDate","status":"False","reason":"Drifted","message":"","lastTransitionTime":%q}]}`,
		f.clock.Now().UTC().Format(time.RFC3339))
	f.settle()
	f.after(time.Minute)
	f.Expect(get[bootstrapv1.KopsMaintenancePolicy](f, f.namespace, "automatic").Status.WaitingReason).To(Equal(bootstrapv1.WaitReplacementNeededReason))
	f.Expect(f.maintaining().Message).To(ContainSubstring("containerdConfig.root changes"))
	f.expectNoWrite()
	f.Expect(w.record().Results).To(BeEmpty())
	w.expectUntouched()

	t.Log("The node still gets its packages")
	f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionDrain)
	f.settle()
	f.Expect(f.packageStatus("a").DoneNodes).To(BeEquivalentTo(1))

	t.Log("It goes ahead once the change is taken back")
	f.setInGroup("null", "containerdConfig", "root")
	f.readStore()
	f.after(time.Minute)
	f.Expect(w.machine().Annotations).To(HaveKeyWithValue(node.ConfigurationAnnotation, w.targetDigest(newVersion)))
}

func TestHooksRunOnlyWithConsent(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.setInGroup(`[[{"name":"format","manifest":"ExecStart=/bin/mkfs"},{"name":"tune","manifest":"ExecStart=/bin/a"}],[{"name":"old.timer","manifest":"x"}]]`, "Hooks")
	f.setInGroup(`[{"name":"a","content":"a"},{"name":"b","path":"/etc/kubernetes/manifests/b.yaml","content":"b"}]`, "FileAssets")
	w.bootFromStore()

	t.Log("The first release's agent would run them all")
	w.agentUnderstands()
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "old-agent")).To(MatchRegexp(`^Refused: .*too old.*format.service, old.timer, tune.service.*spec.repeatableHooks`))

	f.setInGroup(`[[{"name":"format","manifest":"ExecStart=/bin/mkfs"},{"name":"tune","manifest":"ExecStart=/bin/b"}],null]`, "Hooks")
	f.setInGroup(`[{"name":"a","content":"other"}]`, "FileAssets")
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "dropped")).To(MatchRegexp(`^Refused: .*too old to remove old.timer, /etc/kubernetes/manifests/b.yaml.*newer agent`))

	w.agentUnderstands(protocol.FieldUpgrade)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "changed")).To(MatchRegexp(`^Refused: .*safe for tune.service, add.*spec.repeatableHooks`))
	w.expectUntouched()

	f.patch(f.controlPlaneNow(), `{"spec":{"repeatableHooks":["tune"]}}`)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "allowed")).To(HavePrefix("Succeeded"))
	f.Expect(w.Applied).To(ConsistOf(HaveField("Upgrade", node.Upgrade{
		HoldHooks: []string{"format.service"}, RunHooks: []string{"tune.service"}, RemoveHooks: []string{"old.timer"},
		RemovePaths: []string{"/etc/kubernetes/manifests/b.yaml"},
	})))

	t.Log("The next upgrade starts from what that one installed")
	f.setInGroup("77", "KubeletConfig", "maxPods")
	f.restart()
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "next")).To(HavePrefix("Succeeded"))
	f.Expect(w.Applied[1].Upgrade).To(Equal(node.Upgrade{HoldHooks: []string{"format.service", "tune.service"}}))
}

func TestAnUpgradeFromWhatIsNotKnownIsRefused(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	name := summary.Name(f.cluster.Name, w.dataSecret().Annotations[node.ConfigurationAnnotation])
	f.delete(get[corev1.Secret](f, f.namespace, name))
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "no-summary")).To(MatchRegexp("^Refused: .*not known.*Secret %s .*restore it", name))
	f.delete(w.dataSecret())
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "no-digest")).To(MatchRegexp("^Refused: .*not known.*Secret %s .*restore it", w.Node))
	w.expectUntouched()
}

func TestContainerOptimizedOSTakesNoRun(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.patchStatus(w.node(), `{"nodeInfo":{"osImage":"Container-Optimized OS from Google"}}`)
	for _, annotation := range run.Annotations() {
		f.Expect(w.outcomeOf(annotation, "one")).To(MatchRegexp("^Refused: Container-Optimized OS.*replace the Machine"))
	}
	f.Expect(w.record().Results).To(HaveLen(len(run.Annotations())))
	w.expectUntouched()
}

func TestFlatcarNeedsUserDataThatRunsOnce(t *testing.T) {
	f := newFixture(t)
	snapshot, err := bootstrap.Read(f.ctx, bootstrap.Source{StateStore: originalStore.URL(), ClusterName: originalStore.ClusterName})
	f.Expect(err).NotTo(HaveOccurred())
	group, err := snapshot.Group(f.ctx, "", "")
	f.Expect(err).NotTo(HaveOccurred())
	rendered, err := group.Render(bootstrap.Request{})
	f.Expect(err).NotTo(HaveOccurred())
	flatcar := func(userData []byte) *worker {
		w := f.worker()
		f.patchStatus(w.node(), `{"nodeInfo":{"osImage":"Flatcar Container Linux by Kinvolk 4152.2.3 (Oklo)"}}`)
		f.patch(w.dataSecret(), `{"data":{"value":%q}}`, base64.StdEncoding.EncodeToString(userData))
		return w
	}
	unguarded := flatcar(rendered.KopsUserData)
	f.Expect(unguarded.outcomeOf(node.UpgradeAnnotation, "one")).To(Equal("Refused: " + run.UserDataRefusal))
	unguarded.expectUntouched()
	f.Expect(unguarded.outcomeOf(node.RebootAnnotation, "harmless")).To(HavePrefix("Succeeded"))
	f.annotate(unguarded.machine(), node.ConfigurationAnnotation, "what the first release upgraded it to")
	f.Expect(unguarded.outcomeOf(node.RebootAnnotation, "undoes")).To(Equal("Refused: " + run.UserDataRefusal))
	f.Expect(flatcar(rendered.UserData).outcomeOf(node.UpgradeAnnotation, "one")).To(HavePrefix("Succeeded"))
}

func TestAServedNodeIsRebootedOnlyWithWhatIsServed(t *testing.T) {
	f := newFixture(t)
	w, spec := f.worker(), bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed}
	config := get[bootstrapv1.KopsConfig](f, f.namespace, w.Node)
	f.patch(config, `{"spec":{"configSource":%q}}`, spec.ConfigSource)
	publishTarget := func() string {
		target, err := firstboot.Configuration(f.ctx, bootstrap.Source{StateStore: f.store.URL(), ClusterName: f.store.ClusterName}, "", spec)
		f.Expect(err).NotTo(HaveOccurred())
		f.keepSummary(target)
		f.patchStatus(config, `{"targetConfiguration":%q}`, target.Configuration.Digest)
		return target.Configuration.Digest
	}
	f.annotate(w.dataSecret(), node.ConfigurationAnnotation, publishTarget())
	f.Expect(w.outcomeOf(node.RebootAnnotation, "current")).To(HavePrefix("Succeeded"))
	f.setInGroup("77", "KubeletConfig", "maxPods")
	publishTarget()
	f.Expect(w.outcomeOf(node.RebootAnnotation, "behind")).To(MatchRegexp("^Refused: .*upgrade the node first"))
	f.Expect(w.Applied).To(HaveLen(1))
}

func TestWhatAnUpgradeByTheFirstReleaseLeftIsRemovedOnce(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.setInGroup(`["old=true:NoSchedule"]`, "KubeletConfig", "taints")
	f.setInGroup(`[[{"name":"old","manifest":"ExecStart=/bin/a"}],null]`, "Hooks")
	f.setInGroup(`[{"name":"b","path":"/etc/b","content":"b"}]`, "FileAssets")
	w.bootFromStore()
	f.patch(w.node(), `{"spec":{"taints":[{"key":"old","value":"true","effect":"NoSchedule"}]}}`)
	f.setInGroup(`null`, "KubeletConfig", "taints")
	f.setInGroup(`[null,null]`, "Hooks")
	f.setInGroup(`null`, "FileAssets")
	upgraded, err := configurationIn(f.store, bootstrapv1.KopsConfigSpec{})
	f.Expect(err).NotTo(HaveOccurred())
	f.keepSummary(upgraded)
	f.annotate(w.machine(), node.ConfigurationAnnotation, upgraded.Configuration.Digest)

	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "old-agent")).To(HavePrefix("Succeeded"))
	f.Expect(w.node().Spec.Taints).To(BeEmpty())
	w.agentUnderstands(protocol.FieldUpgrade)
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true}})
	w.drift()
	f.settle()
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "later")).To(HavePrefix("Succeeded"))
	f.Expect(w.Applied).To(HaveExactElements(HaveField("Upgrade", BeZero()),
		HaveField("Upgrade", node.Upgrade{RemoveHooks: []string{"old.service"}, RemovePaths: []string{"/etc/b"}}), HaveField("Upgrade", BeZero())))
}

func TestNoUpgradePassesOverAnEditOfTheTemplate(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	template := &bootstrapv1.KopsConfigTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "workers"}}
	template.Spec.Template.Spec.Files = []bootstrapv1.File{{Path: "/etc/taken-out-of-the-kopsconfig"}}
	f.create(template)
	config := get[bootstrapv1.KopsConfig](f, f.namespace, w.Node)
	f.annotate(config, clusterv1.TemplateClonedFromNameAnnotation, template.Name)
	f.annotate(config, clusterv1.TemplateClonedFromGroupKindAnnotation, "KopsConfigTemplate."+bootstrapv1.GroupVersion.Group)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "as-the-kopsconfig-says")).To(HavePrefix("Succeeded"))
	f.patch(template, `{"spec":{"template":{"spec":{"files":[{"path":"/etc/new"}]}}}}`)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "edited")).To(MatchRegexp("^Refused: .*differs from KopsConfigTemplate workers.*copy the template"))
	f.Expect(w.Applied).To(HaveLen(1))
}
