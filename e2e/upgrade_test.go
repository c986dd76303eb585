//go:build e2e

package e2e

import (
	"crypto/ed25519"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
	"github.com/capkops/capkops/internal/protocol"
)

func testUpgradeServed(c *cluster) {
	machine := c.waitForAgents("served")[0]
	g, name := NewWithT(c.t), machine.Name
	before, certificate := c.node(g, name), c.certificate(g, name)
	g.Expect(lab.EditCluster(c.t.Context(), "kubelet: {maxPods: 77}")).To(Succeed())
	c.patch(&machine, annotation(node.UpgradeAnnotation, "settings"))
	c.expectOutcome(name, "settings", bootstrapv1.OutcomeSucceeded)
	g.Expect(c.certificate(g, name)).NotTo(Equal(certificate))
	c.rebootAndExpect(machine, before, lab.KubernetesVersion)
	g.Expect(c.node(g, name).Status.Capacity.Pods().Value()).To(BeEquivalentTo(77))
	c.waitForConfig(machine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	c.waitForPods("served", 1)
}

func testForgedPlan(c *cluster) {
	g := NewWithT(c.t)
	machines := c.waitForAgents("pinned")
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
	g.Expect(c.boots(g, victim)).To(Equal(2))
	g.Expect(c.boots(g, other)).To(Equal(1))
}
