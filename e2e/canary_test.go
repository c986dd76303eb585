//go:build e2e

package e2e

import (
	"maps"
	"slices"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

func testBadCanary(c *cluster) {
	g, before := NewWithT(c.t), c.banners()
	c.setBanner(brokenBanner)
	g.Expect(c.upgradeSharedAndWait("bad")).To(exitedWith2)
	c.waitForRolloutState("bad", bootstrapv1.RolloutHalted, "")
	canary := c.expectOnlyCanary("bad", before)
	g.Expect(c.resultsOf(g, "bad")[canary].Outcome).To(Equal(bootstrapv1.OutcomeRolledBack))
	g.Expect(c.banner(g, canary)).To(Equal(before[canary].content))
}

// The rollout is approved from the start, so that only the soak is in its way.
func testUnhealthyCanary(c *cluster) {
	g, before := NewWithT(c.t), c.banners()
	c.editPolicy(`{"canary":{"soak":"1h"}}`)
	c.setBanner("BANNER=sickening")
	g.Expect(c.upgradeShared("sick")).Error().NotTo(HaveOccurred())
	g.Expect(c.capkops("approve", "md/"+sharedWorkers)).Error().NotTo(HaveOccurred())
	g.Eventually(func() string {
		return c.waitForRolloutState("sick", bootstrapv1.RolloutRunning, bootstrapv1.WaitForCanaryReason).Message
	}).Should(ContainSubstring("soaks until"))
	canary := c.waitForCanary("sick")

	process := c.run(g, canary, "pgrep -fx lab-network-agent | tr -d '\\n'")
	c.run(g, canary, "kill -STOP "+process)
	g.Expect(c.waitForRolloutState("sick", bootstrapv1.RolloutHalted, "").Message).To(And(ContainSubstring(canary), ContainSubstring("network-agent")))

	c.t.Log("Neither its recovery nor the end of the soak lifts the halt")
	c.run(g, canary, "kill -CONT "+process)
	c.waitForWorkers(sharedWorkers)
	c.editPolicy(`{"canary":{"soak":"2s"}}`)
	g.Expect(c.expectOnlyCanary("sick", before)).To(Equal(canary))
	c.waitForRolloutState("sick", bootstrapv1.RolloutHalted, "")
}

func testApproval(c *cluster) {
	g, before := NewWithT(c.t), c.banners()
	c.setBanner("BANNER=approved")
	preview := c.preview("upgrade", "md/"+sharedWorkers, "--id=good", "--dry-run")
	g.Expect(c.banners()).To(Equal(before))
	g.Expect(get[clusterv1.MachineDeployment](g, c, sharedWorkers).Annotations).NotTo(HaveKeyWithValue(node.UpgradeAnnotation, "good"))

	g.Expect(c.upgradeShared("good")).Error().NotTo(HaveOccurred())
	c.waitForRolloutState("good", bootstrapv1.RolloutRunning, bootstrapv1.WaitForApprovalReason)
	tried := c.banners()
	g.Expect(lab.RestartManager(c.t.Context())).To(Succeed())
	c.readStoreAgain()
	c.editPolicy(`{"canary":{"soak":"1s"}}`)
	canary := c.expectOnlyCanary("good", before)
	g.Expect(before[canary].content).To(Equal("BANNER=sickening"), "the fix goes first to the node that needs it")
	c.waitForRolloutState("good", bootstrapv1.RolloutRunning, bootstrapv1.WaitForApprovalReason)
	g.Expect(c.capkops("status", "md/"+sharedWorkers)).To(ContainSubstring(bootstrapv1.WaitForApprovalReason))

	c.approveAndExpect("good", "BANNER=approved")
	g.Expect(c.capkops("status", "md/"+sharedWorkers)).To(And(ContainSubstring("3/3"), Not(ContainSubstring("Drifted"))))
	g.Expect(c.banners()).To(HaveKeyWithValue(canary, tried[canary]), "the canary is changed once")
	g.Expect(preview).To(And(
		ContainSubstring("+BANNER=approved"), MatchRegexp(`3 Machines \(.*\): live`), MatchRegexp(`Canary: +%s first`, canary)), "the preview must have foretold this")
}

// The pause holds the approved rollout still while the store is edited.
func testStoreEditInRollout(c *cluster) {
	const label = "example.com/edited"
	g, before := NewWithT(c.t), c.banners()
	labeled := func() (names []string) {
		for name := range before {
			if _, found := c.node(g, name).Labels[label]; found {
				names = append(names, name)
			}
		}
		return names
	}
	c.setBanner("BANNER=held")
	g.Expect(c.upgradeShared("held")).Error().NotTo(HaveOccurred())
	c.waitForRolloutState("held", bootstrapv1.RolloutRunning, bootstrapv1.WaitForApprovalReason)
	g.Expect(c.capkops("pause", "md/"+sharedWorkers)).Error().NotTo(HaveOccurred())
	g.Expect(c.capkops("approve", "md/"+sharedWorkers)).Error().NotTo(HaveOccurred())
	c.labelInStore(label, "unapproved")
	g.Expect(c.capkops("resume", "md/"+sharedWorkers)).Error().NotTo(HaveOccurred())
	c.waitForRolloutState("held", bootstrapv1.RolloutHalted, bootstrapv1.WaitTargetChangedReason)
	c.expectOnlyCanary("held", before)
	g.Expect(labeled()).To(BeEmpty())

	c.t.Log("A new ID takes the edit to a canary, and needs an approval of its own")
	g.Expect(c.upgradeShared("edited")).Error().NotTo(HaveOccurred())
	c.waitForRolloutState("edited", bootstrapv1.RolloutRunning, bootstrapv1.WaitForApprovalReason)
	g.Expect(labeled()).To(ConsistOf(c.waitForCanary("edited")))
	c.approveAndExpect("edited", "BANNER=held")
	g.Expect(labeled()).To(HaveLen(3))
	g.Expect(c.capkops("history", "md/"+sharedWorkers)).To(And(ContainSubstring("edited"), ContainSubstring("RolledBack")))
}

func (c *cluster) approveAndExpect(id, banner string) {
	c.t.Helper()
	g := NewWithT(c.t)
	g.Expect(c.capkops("approve", "md/"+sharedWorkers)).Error().NotTo(HaveOccurred())
	g.Expect(c.upgradeSharedAndWait(id)).To(Succeed())
	g.Expect(c.resultsOf(g, id)).To(And(HaveLen(3), HaveEach(succeededBy(bootstrapv1.ActionLive))))
	for _, machine := range c.waitForShared(metav1.ConditionTrue) {
		g.Expect(c.banner(g, machine.Name)).To(Equal(banner))
	}
}

// waitForRolloutState waits for a state of an upgrade, and for a reason if one is given.
func (c *cluster) waitForRolloutState(id string, state bootstrapv1.RolloutState, reason string) bootstrapv1.MaintenanceRollout {
	c.t.Helper()
	return c.waitForRolloutOf(bootstrapv1.MaintenanceUpgrade, id, state, reason)
}

func (c *cluster) waitForRolloutOf(kind bootstrapv1.MaintenanceKind, id string, state bootstrapv1.RolloutState, reason string) (rollout bootstrapv1.MaintenanceRollout) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		rollouts, err := bootstrapv1.RolloutsOf(get[clusterv1.MachineDeployment](g, c, sharedWorkers))
		g.Expect(err).NotTo(HaveOccurred())
		rollout = rollouts[kind]
		g.Expect(rollout).To(And(HaveField("ID", id), HaveField("State", state), HaveField("Reason", HavePrefix(reason))), "%+v", rollout)
	}).Should(Succeed())
	return rollout
}

// waitForCanary waits until just one Machine has a result for a request, and names it.
func (c *cluster) waitForCanary(id string) (name string) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		names := slices.Collect(maps.Keys(c.resultsOf(g, id)))
		g.Expect(names).To(HaveLen(1))
		name = names[0]
	}).Should(Succeed())
	return name
}

// expectOnlyCanary checks that a request has reached one node and goes no further, and names that node.
func (c *cluster) expectOnlyCanary(id string, before map[string]runningBanner) string {
	c.t.Helper()
	g, canary := NewWithT(c.t), c.waitForCanary(id)
	g.Consistently(c.resultsOf, "3s", lab.PollInterval).WithArguments(id).Should(HaveLen(1))
	for name, now := range c.banners() {
		g.Expect(now.invocation != before[name].invocation).To(Equal(name == canary), "whether the unit on %s was restarted", name)
		if name != canary {
			g.Expect(now).To(Equal(before[name]))
		}
	}
	return canary
}

// runningBanner has the unit's invocation too, which shows a change that was rolled back.
type runningBanner struct{ content, invocation string }

func (c *cluster) banners() map[string]runningBanner {
	c.t.Helper()
	g, banners := NewWithT(c.t), map[string]runningBanner{}
	for _, machine := range c.machines(g, sharedWorkers) {
		banners[machine.Name] = runningBanner{c.banner(g, machine.Name), c.run(g, machine.Name, "systemctl show -P InvocationID "+bannerUnit)}
	}
	return banners
}
