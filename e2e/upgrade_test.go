//go:build e2e

package e2e

import (
	"crypto/ed25519"
	"fmt"
	"strconv"
	"testing"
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
	"github.com/capkops/capkops/internal/protocol"
)

func TestUpgrade(t *testing.T) {
	c := newCluster(t)
	c.addWorkers(workers{name: "served", replicas: 1, config: bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed}})
	pinned := c.addMaintainable("pinned", 1, lab.OldKubernetesVersion)[0]
	served := c.waitForAgents("served")[0]
	c.deploy("web", 2, []clusterv1.Machine{pinned, served})
	t.Run("pinned", func(t *testing.T) { testUpgradePinned(c.in(t), pinned) })
	t.Run("served", func(t *testing.T) { testUpgradeServed(c.in(t), served) })
	c.waitForPods("web", 2)
}

func testUpgradePinned(c *cluster, machine clusterv1.Machine) {
	g, name := NewWithT(c.t), machine.Name
	before, certificate := c.node(g, name), c.certificate(g, name)

	controlPlane := get[controlplanev1.KopsManagedControlPlane](g, c, c.name)
	agent := c.run(g, name, "cat /opt/kops/bin/capkops-agent")
	newAgent, err := lab.Publish("capkops/next/capkops-agent", []byte(agent+"another build"))
	g.Expect(err).NotTo(HaveOccurred())
	c.patch(controlPlane, fmt.Sprintf(`{"spec":{"agent":[{"architecture":%q,"urls":[%q,%q],"sha256":%q}]}}`,
		newAgent.Binary()[0].Architecture, lab.FilesURL+"/a-mirror-that-lacks-it", newAgent.URL, newAgent.SHA256))
	c.patch(get[bootstrapv1.KopsConfig](g, c, machine.Spec.Bootstrap.ConfigRef.Name),
		`{"spec":{"kubelet":{"maxPods":43},"files":[{"path":"/etc/lab/upgraded","content":"yes"}]}}`)
	c.annotateDeployment("pinned", node.VersionAnnotation, lab.KubernetesVersion)
	c.waitForConfig(machine, bootstrapv1.UpToDateCondition, metav1.ConditionFalse)

	c.annotateNode(name, node.UpgradeAnnotation, "to-1.34")
	c.expectOutcome(name, "to-1.34", bootstrapv1.OutcomeSucceeded)
	c.expectAt(machine, before.UID, lab.KubernetesVersion)
	c.waitForConfig(machine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	g.Expect(c.certificate(g, name)).NotTo(Equal(certificate))
	g.Expect(c.node(g, name).Status.Capacity.Pods().Value()).To(BeEquivalentTo(43))
	g.Expect(c.run(g, name, "cat /etc/lab/upgraded")).To(Equal("yes"))
	g.Expect(c.run(g, name, "sha256sum /proc/$(systemctl show -P MainPID capkops-agent)/exe")).To(HavePrefix(newAgent.SHA256))
	c.t.Log("The kubelet was down for (ms):", c.run(g, name,
		"echo $((($(systemctl show -P ActiveEnterTimestampMonotonic kubelet) - $(systemctl show -P ActiveExitTimestampMonotonic kubelet)) / 1000))"))
	memoryKiB := c.run(g, name, "grep VmRSS /proc/$(systemctl show -P MainPID capkops-agent)/status | tr -dc 0-9")
	c.t.Log("The agent's memory (KiB):", memoryKiB)
	g.Expect(strconv.Atoi(memoryKiB)).To(BeNumerically("<", 30<<10))

	c.annotateDeployment("pinned", node.VersionAnnotation, lab.OldKubernetesVersion)
	c.waitForConfig(machine, bootstrapv1.UpToDateCondition, metav1.ConditionFalse)
	c.annotateNode(name, node.UpgradeAnnotation, "back")
	g.Expect(c.expectOutcome(name, "back", bootstrapv1.OutcomeRefused)).To(ContainSubstring("downgrade"))

	c.rebootAndExpect(machine, before, lab.KubernetesVersion)
}

func testUpgradeServed(c *cluster, machine clusterv1.Machine) {
	g, name := NewWithT(c.t), machine.Name
	before, certificate := c.node(g, name), c.certificate(g, name)
	for _, command := range [][]string{{"edit", "cluster", "--set=spec.kubelet.maxPods=77"}, {"update", "cluster", "--yes"}} {
		_, err := lab.Kops(c.t.Context(), command...)
		g.Expect(err).NotTo(HaveOccurred())
	}
	c.patch(&machine, annotation(node.UpgradeAnnotation, "settings"))
	c.expectOutcome(name, "settings", bootstrapv1.OutcomeSucceeded)
	g.Expect(c.certificate(g, name)).NotTo(Equal(certificate))
	c.rebootAndExpect(machine, before, lab.KubernetesVersion)
	g.Expect(c.node(g, name).Status.Capacity.Pods().Value()).To(BeEquivalentTo(77))
	c.waitForConfig(machine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
}

// readStoreAgain spares the wait for the next refresh: another spelling of its URL is a new store to the manager.
func (c *cluster) readStoreAgain() {
	c.t.Helper()
	controlPlane := get[controlplanev1.KopsManagedControlPlane](NewWithT(c.t), c, c.name)
	url := lab.StateStore
	if controlPlane.Spec.StateStore.URL == url {
		url += "/"
	}
	c.patch(controlPlane, fmt.Sprintf(`{"spec":{"stateStore":{"url":%q}}}`, url))
	NewWithT(c.t).Eventually(func(g Gomega) int64 {
		return get[controlplanev1.KopsManagedControlPlane](g, c, c.name).Status.ObservedGeneration
	}).Should(BeNumerically(">=", controlPlane.Generation))
}

func (c *cluster) rebootAndExpect(machine clusterv1.Machine, before *corev1.Node, version string) {
	c.t.Helper()
	g := NewWithT(c.t)
	c.patch(&machine, annotation(node.RebootAnnotation, "afterwards"))
	c.expectOutcome(machine.Name, "afterwards", bootstrapv1.OutcomeSucceeded)
	// nodeup runs at every boot, and must leave the node as it is.
	g.Eventually(func(g Gomega) {
		c.run(g, before.Name, "[[ $(systemctl show -P ActiveState kops-configuration) != activating ]]")
	}).Should(Succeed())
	g.Expect(c.node(g, before.Name).Status.NodeInfo.BootID).NotTo(Equal(before.Status.NodeInfo.BootID))
	g.Expect(c.run(g, before.Name, "/usr/local/bin/kubelet --version")).To(ContainSubstring(version))
	c.expectAt(machine, before.UID, version)
}

func TestRollback(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	c := newCluster(t)
	machine := c.addMaintainable("workers", 1, lab.OldKubernetesVersion)[0]
	name, uid := machine.Name, c.node(g, machine.Name).UID
	const files = "sha256sum /usr/local/bin/kubelet /etc/sysconfig/kubelet /var/lib/kubelet/kubelet.conf /lib/systemd/system/kubelet.service " +
		"/opt/kops/bin/nodeup /opt/kops/conf/kube_env.yaml /etc/capkops/agent.json /etc/capkops/nodeup/igconfig/node/*/nodeupconfig.yaml"
	old := c.run(g, name, files)
	aimAt := func(version string) {
		c.annotateDeployment("workers", node.VersionAnnotation, version)
		g.Eventually(func(g Gomega) {
			config := get[bootstrapv1.KopsConfig](g, c, machine.Spec.Bootstrap.ConfigRef.Name)
			g.Expect(expectCondition(g, config.Status.Conditions, bootstrapv1.UpToDateCondition, metav1.ConditionFalse).Message).To(ContainSubstring(version))
		}).Should(Succeed())
	}

	t.Log("A kubelet that has the right digest and will not start")
	publishBrokenKubelet(g)
	aimAt(brokenVersion)
	started := time.Now()
	c.annotateNode(name, node.UpgradeAnnotation, "broken")
	g.Expect(c.expectOutcome(name, "broken", bootstrapv1.OutcomeRolledBack)).To(ContainSubstring(brokenComplaint))
	t.Log("From the request to the end of the rollback:", time.Since(started).Round(time.Second))
	g.Expect(c.run(g, name, files)).To(Equal(old))
	c.expectAt(machine, uid, lab.OldKubernetesVersion)

	t.Log("A power cut while a kubelet that hangs holds the upgrade open")
	const hangingVersion = "v1.34.1"
	g.Expect(lab.PublishKubernetes(hangingVersion, lab.KubernetesVersion, []byte("#!/bin/sh\n[ \"$1\" = --version ] || exec sleep 1000\n"))).To(Succeed())
	aimAt(hangingVersion)
	c.annotateNode(name, node.UpgradeAnnotation, "cut")
	g.Eventually(func(g Gomega) { c.run(g, name, "grep -q 'exec sleep 1000' /usr/local/bin/kubelet") }).WithPolling(200 * time.Millisecond).Should(Succeed())
	g.Expect(lab.Host(name).CutPower(ctx)).To(Succeed())
	g.Expect(lab.Host(name).PowerOn(ctx)).To(Succeed())
	c.expectOutcome(name, "cut", bootstrapv1.OutcomeRolledBack)
	g.Expect(c.run(g, name, files)).To(Equal(old))
	c.expectAt(machine, uid, lab.OldKubernetesVersion)
	c.deploy("after", 1, []clusterv1.Machine{machine})
}

func TestReboot(t *testing.T) {
	g := NewWithT(t)
	c := newCluster(t)
	machine := c.addMaintainable("workers", 1, lab.KubernetesVersion)[0]
	name, before := machine.Name, c.node(g, machine.Name)
	c.deploy("web", 1, []clusterv1.Machine{machine})
	budget := c.protect("web", 1)

	c.annotateNode(name, node.RebootAnnotation, "kernel")
	g.Eventually(func() string {
		return c.waitForControlPlane(controlplanev1.MaintainingCondition, metav1.ConditionTrue).Message
	}).Should(And(ContainSubstring("web-"), ContainSubstring("PodDisruptionBudget "+c.name+"/web")))
	g.Expect(c.node(g, name).Spec.Unschedulable).To(BeTrue())
	g.Expect(c.boots(g, name)).To(Equal("1"))

	g.Expect(env.Workload.Delete(t.Context(), budget)).To(Succeed())
	g.Eventually(func(g Gomega) *bootstrapv1.MaintenanceRun { return c.record(g, name).Run }).ShouldNot(HaveField("Phase", bootstrapv1.PhaseDraining))
	g.Expect(lab.RestartManager(t.Context())).To(Succeed())
	c.expectOutcome(name, "kernel", bootstrapv1.OutcomeSucceeded)
	g.Expect(c.node(g, name).Status.NodeInfo.BootID).NotTo(Equal(before.Status.NodeInfo.BootID))
	c.waitForPods("web", 1)

	c.run(g, name, "systemctl restart capkops-agent")
	g.Consistently(func(g Gomega) string { return c.boots(g, name) }, "5s").Should(Equal("2"))
	events := &corev1.EventList{}
	g.Expect(env.Workload.List(t.Context(), events, client.MatchingFields{"involvedObject.name": name})).To(Succeed())
	g.Expect(events.Items).To(ContainElement(HaveField("Reason", ContainSubstring("Succeeded"))))
}

func TestForgedPlan(t *testing.T) {
	g := NewWithT(t)
	c := newCluster(t)
	machines := c.addMaintainable("workers", 2, lab.KubernetesVersion)
	victim, other := machines[0].Name, machines[1].Name

	// Someone who may patch Nodes can read the plans of an honest run.
	var stolen string
	c.annotateNode(victim, node.RebootAnnotation, "honest")
	g.Eventually(func(g Gomega) {
		g.Expect(c.record(g, victim).Run).To(HaveField("Step", node.StepApply))
		n := c.node(g, victim)
		g.Expect(n.Annotations).To(HaveKeyWithValue(node.StateAnnotation, string(node.StateRebooting)))
		stolen = n.Annotations[node.PlanAnnotation]
	}).WithPolling(100 * time.Millisecond).Should(Succeed())
	c.expectOutcome(victim, "honest", bootstrapv1.OutcomeSucceeded)
	c.annotateNode(victim, node.UpgradeAnnotation, "later")
	c.expectOutcome(victim, "later", bootstrapv1.OutcomeSucceeded)

	_, ownKey, err := ed25519.GenerateKey(nil)
	g.Expect(err).NotTo(HaveOccurred())
	selfSigned, err := protocol.Sign(node.Plan{
		Format: node.Format, NodeName: victim, NodeUID: c.node(g, victim).UID, Sequence: 1 << 62, Run: "forged", Step: node.StepApply,
	}, ownKey)
	g.Expect(err).NotTo(HaveOccurred())
	for _, forgery := range []struct{ node, plan, objection string }{
		{victim, `{"step":"Apply"}`, "not signed"},
		{victim, selfSigned, "does not trust"},
		{victim, stolen, "replayed"},
		{victim, "f" + stolen[1:], "altered"},
		{other, stolen, "another node"},
	} {
		c.annotateNode(forgery.node, node.PlanAnnotation, forgery.plan)
		g.Eventually(func(g Gomega) map[string]string { return c.node(g, forgery.node).Annotations }).
			Should(HaveKeyWithValue(node.ReasonAnnotation, And(ContainSubstring("rejected"), ContainSubstring(forgery.objection))))
	}
	g.Expect(c.boots(g, victim)).To(Equal("2"))
	g.Expect(c.boots(g, other)).To(Equal("1"))
}
