package cli_test

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/teststore"
)

var rebootsWhenRequired = bootstrapv1.KopsMaintenancePolicySpec{Automatic: bootstrapv1.MaintenanceAutomatic{RebootRequired: true}}

func (f *fixture) setImage(w *worker, image string) {
	f.changeStatus(w.node, func() { w.node.Status.NodeInfo.OSImage = image })
	f.changeStatus(w.machine, func() { w.machine.Status.NodeInfo = &w.node.Status.NodeInfo })
}

func TestDoctorReadsTheUpdatePolicyThatKopsRenders(t *testing.T) {
	f := live(t, "unattended")
	w := f.joined("unattended-a")
	f.setImage(w, "Ubuntu 24.04.1 LTS")
	f.maintenancePolicy("unattended", bootstrapv1.KopsMaintenancePolicySpec{Patch: bootstrapv1.MaintenancePatchSettings{Hold: []string{"nvidia-*"}}})
	doctor := func() result { return f.run("doctor", "unattended") }
	const warning = `warning +OS updates +kOps's updatePolicy is automatic on 1 Machine \(unattended-a\), .* holds of KopsMaintenancePolicy unattended\n`
	f.Eventually(doctor).Should(exits(0, warning+" +Fix: +set updatePolicy: external"))

	t.Log("A change in the store does not reach the node that runs")
	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), "external", "UpdatePolicy")).To(Succeed())
	f.Eventually(doctor).Should(exits(0, warning+" +Fix: +a new Machine would have them off"))
	f.setImage(f.joined("unattended-b"), "Debian GNU/Linux 12 (bookworm)")
	f.Eventually(func() result { return f.run("doctor", "machine/unattended-b") }).Should(exits(0, "ok +OS updates"))
}

func TestUnattendedUpgradesMatterOnlyWherePatchesGo(t *testing.T) {
	t.Parallel()
	f := staged(t)
	const automatic = "{UpdatePolicy: automatic}"
	w := f.drifted("a", "plain", "plain", f.configured("plain", automatic, ""))
	deployment := f.deployment("workers", w)
	f.maintenancePolicy("reboots", rebootsWhenRequired)
	silent, warns := And(exits(0), Not(exits(0, "OS updates"))), exits(0, "warning +OS updates .* holds of capkops patch$")
	f.setImage(w, "Debian GNU/Linux 12 (bookworm)")
	f.Expect(f.run("doctor")).To(silent)
	f.annotate(deployment, node.PatchAnnotation, "march")
	f.Expect(f.run("doctor")).To(warns)
	f.Expect(f.run("doctor", f.viewer())).To(exits(3, "unchecked +OS updates +Machine a: its updatePolicy is not known: .*forbidden"))

	off := exits(0, "ok +OS updates")
	for digest, c := range map[string]struct {
		file, text string
		want       OmegaMatcher
	}{
		"advised":    {"99-no-unattended-upgrades", `APT::Periodic::Enable "0";`, off},
		"later":      {"30off.conf", "// ours\nAPT::Periodic::Unattended-Upgrade \"0\";\n", off},
		"overridden": {"10off", `APT::Periodic::Unattended-Upgrade "0";`, warns},
		"unread":     {"99off.txt", `APT::Periodic::Enable "0";`, warns},
		"commented":  {"99off", `// APT::Periodic::Enable "0";`, warns},
	} {
		f.configured(digest, automatic, c.text, func(in *summary.Input) {
			in.Spec.Files[0].Path, in.Configuration.Files[0].Path = "/etc/apt/apt.conf.d/"+c.file, "/etc/apt/apt.conf.d/"+c.file
		})
		f.annotate(w.machine, node.ConfigurationAnnotation, digest)
		f.Expect(f.run("doctor")).To(c.want, digest)
	}
	f.annotate(w.machine, node.ConfigurationAnnotation, "plain")
	for _, image := range []string{"Rocky Linux 9.5 (Blue Onyx)", "Flatcar Container Linux by Kinvolk 4081.2.0 (Oklo)"} {
		f.setImage(w, image)
		f.Expect(f.run("doctor")).To(silent, image)
	}
}

func TestDoctorFindsKuredOnThePolicysNodes(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w := f.reportOS(f.joined("a"), patchedOS)
	labels := map[string]string{"name": "rebooter"}
	// The selector keeps the manager of the other tests from waiting for this pod on its own nodes.
	spec := corev1.PodSpec{NodeSelector: labels, Containers: []corev1.Container{{Name: "main", Image: "ghcr.io/kubereboot/kured:1.23.0"}}}
	set := &appsv1.DaemonSet{ObjectMeta: f.meta("rebooter"), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}
	f.createForNow(set)
	podOn := func(nodeName string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: f.meta(nodeName), Spec: spec}
		pod.Labels, pod.Spec.NodeName = labels, nodeName
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		f.create(pod)
		return pod
	}
	podOn("control-plane")
	pod := podOn(w.node.Name)
	f.Expect(f.run("doctor")).To(And(exits(0), Not(exits(0, "kured"))), "without a policy")

	f.maintenancePolicy("reboots", rebootsWhenRequired)
	running, absent := exits(0, `warning +kured +DaemonSet \S+/rebooter runs it on 1 Machine \(a\).*\n +Fix: .*uninstall kured`), exits(0, "ok +kured")
	for image, want := range map[string]OmegaMatcher{
		"ghcr.io/kubereboot/kured:1.23.0": running, "mirror:5000/kubereboot-kured@sha256:abc": running, "example.com/kured/exporter:1": absent,
	} {
		f.change(set, func() { set.Spec.Template.Spec.Containers[0].Image = image })
		f.Expect(f.run("doctor")).To(want, image)
	}
	f.change(set, func() { set.Spec.Template.Spec.Containers[0].Image = "example.com/rebuilt" })
	f.annotate(set, "weave.works/kured-node-lock", "{}")
	f.Expect(f.run("doctor")).To(running)
	f.Expect(f.run("doctor", f.viewer())).To(exits(3, "unchecked +kured"))
	f.Expect(api.Client.Delete(f.ctx, pod, client.GracePeriodSeconds(0))).To(Succeed())
	f.Expect(f.run("doctor")).To(absent)
}

func TestDoctorOnRebootsAndGates(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w := f.joined("a")
	deployment := f.deployment("workers", w)
	f.Expect(f.run("doctor")).To(And(exits(0), Not(exits(0, "Reboots|Gates"))))

	spec := rebootsWhenRequired
	spec.Gates.Checks.Before = []string{"example.com/backup"}
	policy := f.maintenancePolicy("nightly", spec)
	f.Expect(f.run("doctor")).To(exits(0, "warning +Reboots +Machine a: no agent reports .* nightly neither", "ok +Gates"))
	f.reportOS(w, node.OSStatus{Reboot: node.RebootUnknown, RebootReason: "needs-restarting is missing"})
	f.Expect(f.run("doctor")).To(exits(0, "warning +Reboots .* nightly does not reboot it: needs-restarting is missing"))
	f.rebootedInVain(w)
	f.Expect(f.run("doctor")).To(exits(0, "warning +Reboots +Machine a: it still asks .*: linux-image\n +Fix: .*capkops reboot"))
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, "")
	f.Expect(f.run("doctor")).To(exits(0, "ok +Reboots"))
	f.change(policy, func() { policy.Spec.Automatic.Patch, policy.Spec.Windows = true, everyNight })
	f.reportOS(w, node.OSStatus{Reboot: node.RebootNotRequired})
	f.Expect(f.run("doctor")).To(exits(0, "warning +Reboots .* neither apt nor dnf"))

	t.Log("Only its policy tells of an automatic request's wait")
	policyWaits := func(reason, message string) {
		f.changeStatus(policy, func() {
			policy.Status.WaitingReason, policy.Status.Conditions = reason, []metav1.Condition{condition("Maintaining", "False", "Waiting", message)}
		})
	}
	policyWaits(bootstrapv1.WaitAlertsFiringReason, "DiskFull is firing")
	const firing = `KopsMaintenancePolicy nightly waits \(AlertsFiring\): DiskFull is firing`
	f.Expect(f.run("doctor")).To(exits(0, "warning +Gates +"+firing+"\n +Fix: +resolve those alerts"))
	f.Expect(f.run("status", "md/workers")).To(exits(0, "^Warning: "+firing))

	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, encode(record.Record{Waiting: &bootstrapv1.MaintenanceWait{
		Request: record.Request{Kind: bootstrapv1.MaintenancePatch, Source: bootstrapv1.SourceMachine, ID: "x"}, Reason: bootstrapv1.WaitBlockingPodsReason, Message: "pod batch runs",
	}}))
	policyWaits(bootstrapv1.WaitBlockingPodsReason, `Machine a waits for patch "x": pod batch runs`)
	f.Expect(f.run("status")).To(And(exits(0, `patch "x" Waiting \(BlockingPods\): pod batch runs`), Not(exits(0, "Warning"))))
	f.annotate(deployment, bootstrapv1.RolloutsAnnotation, encode(bootstrapv1.MaintenanceRollouts{bootstrapv1.MaintenancePatch: {
		ID: "march", State: bootstrapv1.RolloutRunning, Started: metav1.Now(), Total: 1, Reason: bootstrapv1.WaitGateUnreadableReason, Message: "no such Service",
	}}))
	f.Expect(f.run("doctor")).To(exits(2, `BROKEN +Gates +MachineDeployment workers waits \(GateUnreadable\): no such Service \(and 1 other wait,`))
}

func TestDoctorOnPoliciesThatCancelEachOther(t *testing.T) {
	t.Parallel()
	f := staged(t)
	f.joined("a")
	f.maintenancePolicy("nightly", rebootsWhenRequired)
	f.Expect(f.run("doctor")).NotTo(exits(0, "Policies"))
	f.maintenancePolicy("other", bootstrapv1.KopsMaintenancePolicySpec{})
	f.Expect(f.run("doctor")).To(exits(0, "warning +Policies +automatic.rebootRequired of KopsMaintenancePolicy nightly has no effect on Machine a, because other"))
}

func TestDoctorOnAPolicyOfNoCluster(t *testing.T) {
	t.Parallel()
	f := staged(t)
	f.joined("a")
	f.create(&bootstrapv1.KopsMaintenancePolicy{ObjectMeta: f.meta("nightly"), Spec: bootstrapv1.KopsMaintenancePolicySpec{ClusterName: "other"}})
	f.Expect(f.run("doctor")).To(exits(0, "warning +Policies +KopsMaintenancePolicy nightly has no effect, because there is no Cluster other", "spec.clusterName: prod"))
	f.create(&clusterv1.Cluster{ObjectMeta: f.meta("other"), Spec: clusterv1.ClusterSpec{Paused: new(true)}})
	f.Expect(f.run("doctor", "prod")).To(And(exits(0), Not(exits(0, "Policies"))))
}
