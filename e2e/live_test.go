//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

func testLiveAgentAndFile(c *cluster) {
	g := NewWithT(c.t)
	c.deploy("web", 3, c.machines(g, sharedWorkers))
	expectUndisturbed := c.watchForDisruption()
	agent, err := lab.Agent(lab.NextVersion)
	g.Expect(err).NotTo(HaveOccurred())
	c.patch(get[controlplanev1.KopsManagedControlPlane](g, c, c.name), `{"spec":{"agent":`+indented(g, agent.Binary())+`}}`)
	machines := c.waitForShared(metav1.ConditionFalse)
	c.setBanner("BANNER=second")

	started := time.Now()
	g.Expect(c.upgradeSharedAndWait("live")).To(Succeed())
	c.t.Log("The rollout took", time.Since(started).Round(100*time.Millisecond))
	results := c.resultsOf(g, "live")
	g.Expect(results).To(And(HaveLen(3), HaveEach(succeededBy(bootstrapv1.ActionLive))))
	for _, machine := range machines {
		name := machine.Name
		c.t.Log("The live change of", name, "took", results[name].Time.Sub(results[name].Started.Time))
		g.Expect(c.banner(g, name)).To(Equal("BANNER=second"))
		g.Expect(c.run(g, name, "sha256sum /proc/$(systemctl show -P MainPID capkops-agent)/exe")).To(HavePrefix(agent.SHA256))
		g.Expect(c.node(g, name).Annotations).To(HaveKeyWithValue(node.ComponentAnnotationPrefix+"agent", lab.NextVersion))
	}
	c.waitForShared(metav1.ConditionTrue)
	expectUndisturbed()
}

func testLiveBrokenUnit(c *cluster) {
	g, expectUndisturbed := NewWithT(c.t), c.watchForDisruption()
	c.setBanner(brokenBanner)
	g.Expect(c.upgradeSharedAndWait("broken")).To(exitedWith2)
	g.Expect(c.resultsOf(g, "broken")).To(ConsistOf(And(
		HaveField("Outcome", bootstrapv1.OutcomeRolledBack), HaveField("Action", bootstrapv1.ActionLive), HaveField("Message", ContainSubstring(bannerUnit)))))
	for _, machine := range c.waitForShared(metav1.ConditionFalse) {
		g.Expect(c.banner(g, machine.Name)).To(Equal("BANNER=second"))
	}
	expectUndisturbed()
}

// The rollback has left its node just as the old configuration has it.
func testNoDifference(c *cluster) {
	g, expectUndisturbed := NewWithT(c.t), c.watchForDisruption()
	c.setBanner("BANNER=second")
	c.waitForShared(metav1.ConditionTrue)
	g.Expect(c.upgradeSharedAndWait("same")).To(Succeed())
	g.Expect(c.resultsOf(g, "same")).To(And(HaveLen(3), HaveEach(succeededBy(bootstrapv1.ActionNone))))
	expectUndisturbed()
}

func testLiveLabelAndTaint(c *cluster) {
	const label = "example.com/live"
	g, expectUndisturbed := NewWithT(c.t), c.watchForDisruption()
	c.labelInStore(label, "set")
	c.editConfigs(sharedWorkers, `{"taints":[{"key":"`+dedicatedTaint+`","value":"live","effect":"NoSchedule"}]}`)
	c.editPolicy(`{"maxUnavailable":"100%"}`)
	c.waitForShared(metav1.ConditionFalse)
	g.Expect(c.capkops("status", "md/"+sharedWorkers)).To(ContainSubstring("Drifted"))
	g.Expect(c.preview("diff", "md/"+sharedWorkers)).To(And(ContainSubstring(label), ContainSubstring(dedicatedTaint), ContainSubstring("live")))
	g.Expect(c.upgradeSharedAndWait("marked")).To(Succeed())
	g.Expect(c.resultsOf(g, "marked")).To(And(HaveLen(3), HaveEach(succeededBy(bootstrapv1.ActionLive))))
	marked := And(
		HaveField("Labels", HaveKeyWithValue(label, "set")),
		HaveField("Spec.Taints", ConsistOf(corev1.Taint{Key: dedicatedTaint, Value: "live", Effect: corev1.TaintEffectNoSchedule})))
	machines := c.waitForShared(metav1.ConditionTrue)
	for _, machine := range machines {
		g.Eventually(c.node).WithArguments(machine.Name).Should(marked)
	}
	expectUndisturbed()

	c.t.Log("At the next boot nodeup runs with what was installed live")
	name := machines[0].Name
	_, err := c.capkops("reboot", name, "--wait", "--timeout=5m")
	g.Expect(err).NotTo(HaveOccurred())
	c.expectNodeupFinished(name)
	c.waitForWorkers(sharedWorkers)
	g.Expect(c.banner(g, name)).To(Equal("BANNER=second"))
	g.Expect(c.node(g, name)).To(And(marked, HaveField("Annotations", HaveKeyWithValue(node.ComponentAnnotationPrefix+"agent", lab.NextVersion))))
	// The agent looks at its files each minute, and whenever its Node changes.
	c.annotateNode(name, "example.com/changed", "yes")
	c.waitForShared(metav1.ConditionTrue)
	g.Consistently(func(g Gomega) {
		expectCondition(g, c.config(g, machines[0]).Status.Conditions, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	}, "3s", lab.PollInterval).Should(Succeed())
	c.waitForPods("web", 3)
}

// hostActivity changes if the kubelet or containerd starts again, or if nodeup runs a task or fetches certificates.
const hostActivity = `
for unit in kubelet containerd; do
  pid=$(systemctl show -P MainPID $unit)
  echo "$unit has the ID $pid, and started at $(cut -d' ' -f22 /proc/$pid/stat)"
done
sha256sum /var/lib/kubelet/kubeconfig
journalctl --output=cat | grep -c 'executor\.go.* Tasks: '`

// watchForDisruption follows the shared nodes. The result checks that none has left service, run nodeup, or had a process or pod restarted.
func (c *cluster) watchForDisruption() (expectNone func()) {
	g := NewWithT(c.t)
	machines := c.machines(g, sharedWorkers)
	activity := func() (facts []string) {
		for _, machine := range machines {
			facts = append(facts, machine.Name+": "+c.run(g, machine.Name, hostActivity))
			var pods corev1.PodList
			g.Expect(env.Workload.List(c.t.Context(), &pods, client.MatchingFields{"spec.nodeName": machine.Name})).To(Succeed())
			for _, pod := range pods.Items {
				g.Expect(isReady(pod)).To(BeTrue(), pod.Name)
				container := pod.Status.ContainerStatuses[0]
				facts = append(facts, fmt.Sprint("pod ", pod.Name, " ", pod.UID, " ", container.ContainerID, " ", container.RestartCount))
			}
		}
		return facts
	}
	before, states := activity(), watchNodes(c.t, serviceState)
	return func() {
		c.t.Helper()
		g.Expect(activity()).To(ConsistOf(before))
		seen := states()
		for _, machine := range machines {
			g.Expect(seen).To(HaveKeyWithValue(machine.Name, HaveExactElements("Ready")))
		}
	}
}

func serviceState(n *corev1.Node) string {
	var state []string
	for _, condition := range n.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			state = append(state, "Ready")
		}
	}
	if n.Spec.Unschedulable {
		state = append(state, "cordoned")
	}
	if _, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]; excluded {
		state = append(state, "excluded from load balancers")
	}
	return strings.Join(state, ", ")
}
