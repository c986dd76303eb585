package maintenancetest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/test/scripted"
)

// minimalWorker has what a new Machine would get, a current agent, and a policy that wants the least disruption.
func (f *fixture) minimalWorker() *worker {
	w := f.worker()
	f.policy("minimal", bootstrapv1.KopsMaintenancePolicySpec{Disruption: bootstrapv1.UpgradeMinimal})
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "first")).To(HavePrefix("Succeeded"))
	f.Expect(w.Applied).To(ConsistOf(HaveField("Configuration", Not(BeNil()))))
	n := w.node()
	scripted.Announce(n, w.installed(), f.clock.Now())
	f.Expect(workloadAPI.Client.Update(f.ctx, n)).To(Succeed())
	w.OnApply, w.Applied = nil, nil
	return w
}

func (w *worker) installed() string { return w.machine().Annotations[node.ConfigurationAnnotation] }

func (w *worker) latestAction() bootstrapv1.MaintenanceAction {
	results := w.record().Results
	return results[len(results)-1].Action
}

func (w *worker) setSpec(spec string) {
	w.f.patch(get[bootstrapv1.KopsConfig](w.f, w.f.namespace, w.Node), `{"spec":%s}`, spec)
}

func (w *worker) staysInService() {
	w.f.invariant = func() {
		w.f.Expect(w.node()).To(And(HaveField("Spec.Unschedulable", false), HaveField("Labels", Not(HaveKey(corev1.LabelNodeExcludeBalancers)))))
	}
}

const restartsChrony = `{"files":[{"path":"/etc/chrony.conf","content":"new","onChange":{"action":"Restart","unit":"chrony.service"}}]}`

func TestALiveChangeDisturbsNoPod(t *testing.T) {
	f := newFixture(t)
	w := f.minimalWorker()
	before, heartbeat := w.installed(), w.node().Status.Conditions[0].LastHeartbeatTime
	w.pod("app", "ReplicaSet")
	cni, cniPod := w.daemon("cni", appsv1.OnDeleteDaemonSetStrategyType, toleratesAll)
	_, sick := w.daemon("sick", appsv1.RollingUpdateDaemonSetStrategyType, toleratesAll)
	f.setPodReady(sick, corev1.ConditionFalse)
	w.staysInService()

	w.setSpec(restartsChrony)
	w.setSpec(`{"taints":[{"key":"batch","effect":"NoSchedule"}]}`)
	f.setInGroup(`"blue"`, "KubeletConfig", "nodeLabels", "team")
	w.OnApply = func(*corev1.Node) {
		f.Expect(cni.Revise(f.ctx)).To(Succeed())
		f.annotate(w.node(), drift.NeedsUpdateAnnotation, "")
		f.setPodReady(cniPod, corev1.ConditionFalse)
	}
	f.annotate(w.machine(), node.UpgradeAnnotation, "live")
	f.settle()
	f.Expect(w.record()).To(running("/cni is not ready"))
	f.restart()
	f.setPodReady(cniPod, corev1.ConditionTrue)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "live")).To(HavePrefix("Succeeded"))

	f.Expect(w.latestAction()).To(Equal(bootstrapv1.ActionLive))
	f.Expect(w.Applied).To(ConsistOf(And(HaveField("Configuration", BeNil()), HaveField("Live.From", before), HaveField("Units.Restart", ConsistOf("chrony.service")))))
	f.Expect(w.installed()).To(And(Equal(w.targetDigest(newVersion)), Not(Equal(before))))
	f.Expect(w.node().Labels).To(HaveKeyWithValue("team", "blue"))
	f.Expect(w.node().Spec.Taints).To(ContainElement(HaveField("Key", "batch")))
	f.Expect(w.node().Status.Conditions[0].LastHeartbeatTime).To(Equal(heartbeat))
	f.Expect(f.pods()).To(ConsistOf("app", "cni", "sick"))
	f.Expect(w.node().Annotations).To(HaveKey(drift.NeedsUpdateAnnotation), "what came in mid-run is left to the next upgrade")
	w.expectInService()
}

func TestANodeThatHasTheTargetGetsNoRun(t *testing.T) {
	f := newFixture(t)
	w := f.minimalWorker()
	w.staysInService()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "token"}, StringData: map[string]string{"token": "old"}}
	f.create(secret)
	w.setSpec(`{"files":[{"path":"/motd","onChange":{"action":"None"}},{"path":"/token","contentFrom":{"secret":{"name":"token","key":"token"}},"onChange":{"action":"None"}}]}`)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "new")).To(HavePrefix("Succeeded"))
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "same")).To(HavePrefix("Succeeded"))
	f.Expect(w.latestAction()).To(Equal(bootstrapv1.ActionNone))
	f.Expect(w.Applied).To(HaveLen(1))

	t.Log("Cluster API's in-place update needs none either")
	f.patch(w.machine(), `{"metadata":{"annotations":{%q:"",%q:"id"}}}`, clusterv1.UpdateInProgressAnnotation, bootstrapv1.InPlaceUpdateAnnotation)
	f.settle()
	f.Expect(w.record().Results).To(ContainElement(And(
		HaveField("Request.Source", bootstrapv1.SourceInPlaceUpdate), HaveField("Outcome", bootstrapv1.OutcomeSucceeded), HaveField("Action", bootstrapv1.ActionNone))))

	t.Log("A request sees a Secret that was edited a moment before")
	w.targetDigest(newVersion)
	f.patch(secret, `{"stringData":{"token":"new"}}`)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "edited")).To(HavePrefix("Succeeded"))
	f.Expect(w.Applied).To(HaveExactElements(HaveField("Live.Unchanged", BeEmpty()), HaveField("Live.Unchanged", ConsistOf("/motd"))))
}

func TestALiveChangeThatFails(t *testing.T) {
	f := newFixture(t)
	w := f.minimalWorker()
	before := w.installed()
	w.staysInService()
	w.setSpec(restartsChrony)
	w.Ending, w.Reason = node.StateRolledBack, "chrony.service does not start"
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "bad")).To(MatchRegexp("^RolledBack: .*chrony.service does not start"))
	w.expectInService()

	t.Log("An agent that reports success and has done nothing leaves the node broken")
	w.Ending, w.Reason, w.Idle = "", "", true
	f.annotate(w.machine(), node.UpgradeAnnotation, "idle")
	f.settle()
	f.Expect(w.record().Run).To(And(HaveField("Action", bootstrapv1.ActionLive), HaveField("Phase", bootstrapv1.PhaseVerifying)))
	f.invariant = nil
	f.after(10 * time.Minute)
	f.Expect(w.record().Broken).To(ContainSubstring("does not say that the host has configuration"))
	f.Expect(w.cordoned()).To(BeTrue())
	f.Expect(w.installed()).To(Equal(before))

	t.Log("Only a full upgrade releases it, and that restarts the unit too")
	w.Idle = false
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "full")).To(HavePrefix("Succeeded"))
	f.Expect(w.Applied[2]).To(And(HaveField("Live", BeNil()), HaveField("Units.Restart", ConsistOf("chrony.service"))))
	w.expectInService()
}

func TestOnChangeInATemplateIsNoDifference(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	w.setSpec(`{"files":[{"path":"/motd"}]}`)
	template := &bootstrapv1.KopsConfigTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "template"}}
	f.create(template)
	config := get[bootstrapv1.KopsConfig](f, f.namespace, w.Node)
	f.annotate(config, clusterv1.TemplateClonedFromGroupKindAnnotation, "KopsConfigTemplate."+bootstrapv1.GroupVersion.Group)
	f.annotate(config, clusterv1.TemplateClonedFromNameAnnotation, template.Name)
	compared := target.Template{Reader: manager, ControlPlane: f.controlPlaneNow(), Config: config, Version: newVersion, Digest: w.targetDigest(newVersion)}
	for field, want := range map[string]string{`"onChange":{"action":"None"}`: "^$", `"content":"new"`: "differs from KopsConfigTemplate"} {
		f.patch(template, `{"spec":{"template":{"spec":{"files":[{"path":"/motd",%s}]}}}}`, field)
		difference, _, err := f.scheduler.Targets.TemplateDifference(f.ctx, compared)
		f.Expect(difference, err).To(MatchRegexp(want))
	}
}

func TestAnOlderAgentGetsAFullUpgrade(t *testing.T) {
	f := newFixture(t)
	w := f.minimalWorker()
	f.unannotate(w.node(), node.HostAnnotation)
	w.setSpec(`{"files":[{"path":"/motd","onChange":{"action":"None"}}]}`)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "file")).To(HavePrefix("Succeeded"))
	f.Expect(w.latestAction()).To(Equal(bootstrapv1.ActionFull))
	w.setSpec(restartsChrony)
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "unit")).To(HavePrefix("Succeeded"))
	f.Expect(w.Applied).To(HaveEach(HaveField("Live", BeNil())))
	f.Expect(w.Applied).To(HaveExactElements(HaveField("Reboot", false), HaveField("Reboot", true)), "only a reboot has the unit take up its file")
}
