//go:build e2e

package e2e

import (
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

const (
	needsUpdate = "kops.k8s.io/needs-update"

	crashingKubeProxy = `kubeProxy: {featureGates: {RemovedInThisVersion: "true"}}`
	workingKubeProxy  = "kubeProxy: {featureGates: null}"
)

// A kubelet that hangs holds the upgrade open. The control plane is restarted while the host is off.
func (o *oldNode) testPowerCut() {
	g, ctx, host := NewWithT(o.t), o.t.Context(), lab.Host(o.host)
	const hangingVersion = "v1.34.1"
	g.Expect(lab.PublishKubernetes(hangingVersion, lab.KubernetesVersion, []byte("#!/bin/sh\n[ \"$1\" = --version ] || exec sleep 1000\n"))).To(Succeed())
	g.Expect(lab.NewRuntime.Use(ctx)).To(Succeed())
	o.readStoreAgain()
	o.aimAt(hangingVersion)
	before := o.node(g, o.host).Status.NodeInfo.BootID
	o.annotateNode(o.host, node.UpgradeAnnotation, "cut")
	g.Eventually(func(g Gomega) { o.run(g, o.host, "grep -q 'exec sleep 1000' /usr/local/bin/kubelet") }).WithPolling(200 * time.Millisecond).Should(Succeed())
	g.Expect(host.CutPower(ctx)).To(Succeed())
	g.Expect(env.RestartControlPlane(ctx)).To(Succeed())
	g.Expect(host.PowerOn(ctx)).To(Succeed())
	o.expectOutcome(o.host, "cut", bootstrapv1.OutcomeRolledBack)
	o.waitForBoot(o.host, before)
	o.expectSame(o.host, o.original)
	o.expectAt(o.machine, o.uid, lab.OldKubernetesVersion)
}

func (o *oldNode) testCrashingKubeProxy() {
	g := NewWithT(o.t)
	o.addPod(o.host, corev1.Container{Name: "survivor", Image: lab.Image, Command: []string{"sh", "-c", "trap exit TERM; sleep 300d & wait"}})
	g.Expect(lab.EditCluster(o.t.Context(), crashingKubeProxy)).To(Succeed())
	o.readStoreAgain()
	o.aimAt(lab.KubernetesVersion)
	o.waitForPod("survivor", true)
	o.process = o.run(g, o.host, findSurvivor)
	ran, since := o.ran(g), time.Now().UTC().Format(time.DateTime)

	o.annotateNode(o.host, node.UpgradeAnnotation, "crashing")
	g.Expect(o.expectOutcome(o.host, "crashing", bootstrapv1.OutcomeRolledBack)).To(ContainSubstring("kube-proxy"))
	g.Expect(o.run(g, o.host, "journalctl --unit containerd --since '"+since+"' | grep -oP 'starting containerd.*version=v\\K\\S+' | uniq")).
		To(Equal(lab.NewRuntime.Containerd + "\n" + lab.OldRuntime.Containerd + "\n"))
	o.expectSame(o.host, o.original)
	o.expectAt(o.machine, o.uid, lab.OldKubernetesVersion)
	o.expectProcessAlive()
	g.Expect(o.ran(g)).To(Equal(ran))
}

const findSurvivor = "ps -o pid=,lstart= $(pgrep -fx 'sleep 300d' || echo none)"

// expectProcessAlive also checks that the runtime can still reach the pod.
func (o *oldNode) expectProcessAlive() {
	o.t.Helper()
	g := NewWithT(o.t)
	g.Expect(o.run(g, o.host, findSurvivor)).To(Equal(o.process))
	g.Expect(o.waitForPod("survivor", true).Status.ContainerStatuses).To(HaveEach(HaveField("RestartCount", BeZero())))
	g.Expect(o.kubectl(g, "exec", "--namespace", o.name, "survivor", "--", "ps")).To(ContainSubstring("sleep 300d"))
}

// A PodDisruptionBudget holds the reboot up, and the manager is restarted in the middle of it.
func (o *oldNode) testReboot() {
	g, ctx := NewWithT(o.t), o.t.Context()
	o.deploy("web", 1, []clusterv1.Machine{o.machine})
	budget := o.protect("web", 1)
	before, boots, ran := o.node(g, o.host).Status.NodeInfo.BootID, o.boots(g, o.host), o.ran(g)

	o.annotateNode(o.host, node.RebootAnnotation, "kernel")
	g.Eventually(func() string {
		return o.waitForControlPlane(controlplanev1.MaintainingCondition, metav1.ConditionTrue).Message
	}).Should(And(ContainSubstring("web-"), ContainSubstring("PodDisruptionBudget "+o.name+"/web")))
	g.Expect(o.node(g, o.host)).To(And(HaveField("Spec.Unschedulable", true), HaveField("Labels", HaveKey(corev1.LabelNodeExcludeBalancers))))
	g.Expect(o.boots(g, o.host)).To(Equal(boots))

	g.Expect(env.Workload.Delete(ctx, budget)).To(Succeed())
	g.Eventually(func(g Gomega) *bootstrapv1.MaintenanceRun { return o.record(g, o.host).Run }).ShouldNot(HaveField("Phase", bootstrapv1.PhaseDraining))
	g.Expect(lab.RestartManager(ctx)).To(Succeed())
	o.expectOutcome(o.host, "kernel", bootstrapv1.OutcomeSucceeded)
	g.Expect(o.node(g, o.host).Status.NodeInfo.BootID).NotTo(Equal(before))
	o.expectNodeupFinished(o.host)
	g.Expect(o.ran(g)[len(ran):]).To(ConsistOf("kept", "changed-new", "added"), "nodeup starts these hooks, and nothing else does")
	o.waitForPods("web", 1)
	o.kubectl(g, "delete", "--namespace", o.name, "deployment/web")

	o.run(g, o.host, "systemctl restart capkops-agent")
	o.expectSameAsNew()
	o.expectAt(o.machine, o.uid, lab.KubernetesVersion)
	g.Consistently(func(g Gomega) int { return o.boots(g, o.host) }, "3s").Should(Equal(boots + 1))
	events := &corev1.EventList{}
	g.Expect(env.Workload.List(ctx, events, client.MatchingFields{"involvedObject.name": o.host})).To(Succeed())
	g.Expect(events.Items).To(ContainElement(HaveField("Reason", "RebootSucceeded")))
}

// The old node is edited by hand, and kOps marks the new one. A policy that fixes drift may touch only the second.
func (o *oldNode) testDriftOnTheNode() {
	g, marked := NewWithT(o.t), o.newMachine.Name
	const path, edited = "/var/lib/kubelet/kubelet.conf", "# edited by hand"
	ran, pod := o.ran(g), o.networkAgent(g, marked)
	o.run(g, o.host, "echo '"+edited+"' >>"+path)
	// The agent looks each minute, and whenever its Node changes.
	o.annotateNode(o.host, "example.com/changed", "yes")
	o.annotateNode(marked, needsUpdate, "")
	o.waitForDrift(o.newMachine, needsUpdate)
	o.waitForDrift(o.machine, path)

	policy := get[bootstrapv1.KopsMaintenancePolicy](g, o.cluster, "all")
	o.patch(policy, `{"spec":{"automatic":{"drift":true}}}`)
	g.Eventually(func(g Gomega) *bootstrapv1.MaintenanceRun { return o.record(g, marked).Run }).Should(And(Not(BeNil()), HaveField("Phase", bootstrapv1.PhaseApplying)))
	g.Expect(o.record(g, o.host).Run).To(BeNil())
	g.Expect(o.run(g, o.host, "cat "+path)).To(ContainSubstring(edited))
	o.waitForDrift(o.machine, path)

	o.annotateNode(o.host, node.UpgradeAnnotation, "undo")
	o.expectOutcome(o.host, "undo", bootstrapv1.OutcomeSucceeded)
	o.expectSameAsNew()
	g.Expect(o.ran(g)).To(Equal(ran), "no hook has changed")

	o.waitForControlPlane(controlplanev1.MaintainingCondition, metav1.ConditionFalse)
	g.Expect(o.record(g, marked).Results).To(ConsistOf(HaveField("Outcome", bootstrapv1.OutcomeSucceeded)))
	g.Expect(o.node(g, marked).Annotations).NotTo(HaveKey(needsUpdate))
	g.Expect(o.networkAgent(g, marked).UID).To(Equal(pod.UID), "its pod was up to date")
	o.waitForConfig(o.newMachine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	o.patch(policy, `{"spec":{"automatic":null}}`)
}

func (o *oldNode) testRefusals() {
	g := NewWithT(o.t)
	pod := o.deploy("undisturbed", 1, []clusterv1.Machine{o.machine})[0]
	o.aimAt(lab.OldKubernetesVersion)
	g.Expect(o.expectRefusal("back")).To(ContainSubstring("downgrade"))
	o.annotateDeployment("workers", node.VersionAnnotation, lab.KubernetesVersion)
	o.waitForConfig(o.machine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)

	o.editConfig(`{"preNodeupCommands":["touch /etc/lab/prepared"]}`)
	o.waitForConfig(o.machine, bootstrapv1.UpToDateCondition, metav1.ConditionFalse)
	g.Expect(o.expectRefusal("commands")).To(And(ContainSubstring("preNodeupCommands"), ContainSubstring("replace")))
	g.Expect(o.waitForPods("undisturbed", 1)).To(ConsistOf(HaveField("UID", pod.UID)))
}

// expectRefusal asks for an upgrade that must not get as far as a cordon, and must leave the node drifted.
func (o *oldNode) expectRefusal(id string) string {
	o.t.Helper()
	g := NewWithT(o.t)
	cordons := watchNodes(o.t, func(n *corev1.Node) bool { return n.Spec.Unschedulable })
	o.annotateNode(o.host, node.UpgradeAnnotation, id)
	message := o.expectOutcome(o.host, id, bootstrapv1.OutcomeRefused)
	g.Expect(cordons()[o.host]).To(HaveExactElements(false))
	expectCondition(g, o.config(g, o.machine).Status.Conditions, bootstrapv1.UpToDateCondition, metav1.ConditionFalse)
	return message
}

func (o *oldNode) aimAt(version string) {
	o.t.Helper()
	o.annotateDeployment("workers", node.VersionAnnotation, version)
	o.waitForDrift(o.machine, version)
}
