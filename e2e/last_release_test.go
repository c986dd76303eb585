//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
	"github.com/capkops/capkops/internal/protocol"
)

// This file's name puts the test after TestJoinAndRollout, which uninstalls capkops. So it has nothing
// to remove, and the next test has nothing to install.
func TestUpgradeFromRelease(t *testing.T) {
	transcribe(t)
	g, ctx, started := NewWithT(t), t.Context(), time.Now()
	note := func(what string) { t.Helper(); t.Logf("%s (at %s)", what, time.Since(started).Round(time.Second)) }
	g.Expect(env.InstallReleased(ctx)).To(Succeed())
	expectManager(t, lab.ReleasedVersion)

	note("The release provisions two nodes to upgrade, and one to leave alone")
	c := declareClusterOf(t, lab.ReleasedVersion)
	c.addWorkers(workers{name: "idle", replicas: 1, config: bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed}})
	machines := c.addMaintainable("workers", 2, lab.OldKubernetesVersion)
	idle := c.waitForAgents("idle")[0]
	c.waitForConfig(idle, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	uids := c.nodeUIDs(g, machines)
	agentStates := watchNodes(t, func(n *corev1.Node) string { return n.Annotations[node.StateAnnotation] })
	// A watch would not do for this: the API server ends those of a kind whose CRD changes.
	idleUpToDateSince := func() time.Time {
		return meta.FindStatusCondition(c.config(g, idle).Status.Conditions, bootstrapv1.UpToDateCondition).LastTransitionTime.Time
	}
	before := idleUpToDateSince()

	note("Its manager stops while the first node is being changed")
	c.patch(get[clusterv1.MachineDeployment](g, c, "workers"),
		fmt.Sprintf(`{"metadata":{"annotations":{%q:%q,%q:"across"}}}`, node.VersionAnnotation, lab.KubernetesVersion, node.UpgradeAnnotation))
	var first, second clusterv1.Machine
	g.Eventually(func(g Gomega) {
		i := slices.IndexFunc(machines, func(m clusterv1.Machine) bool {
			return c.node(g, m.Name).Annotations[node.StateAnnotation] == string(node.StateApplying)
		})
		g.Expect(i).NotTo(Equal(-1), "no agent is applying")
		first, second = machines[i], machines[1-i]
	}).WithPolling(100 * time.Millisecond).Should(Succeed())
	g.Expect(lab.StopManager(ctx)).To(Succeed())
	interrupted := c.record(g, first.Name).Run
	g.Expect(interrupted).To(HaveField("Phase", bootstrapv1.PhaseApplying))
	g.Expect(c.node(g, first.Name).Spec.Unschedulable).To(BeTrue())
	g.Expect(c.record(g, second.Name)).To(BeZero())

	// What comes back in this field is then known to be the new manager's own result.
	digests := map[string]string{first.Name: interrupted.Target.Digest, second.Name: interrupted.Target.Digest}
	digests[idle.Name] = c.config(g, idle).Status.TargetConfiguration
	g.Expect(digests).To(HaveEach(Not(BeEmpty())))
	all := []clusterv1.Machine{first, second, idle}
	for _, machine := range all {
		g.Expect(env.Management.Status().Patch(ctx, c.config(g, machine),
			client.RawPatch(types.MergePatchType, []byte(`{"status":{"targetConfiguration":null}}`)))).To(Succeed())
	}

	note("clusterctl upgrades capkops")
	g.Expect(env.UpgradeManager(ctx)).To(Succeed())
	expectManager(t, lab.Version)

	note("The new manager finishes the rollout with the old agents")
	g.Expect(c.waitForRollout("workers", "across")).To(And(HaveField("State", bootstrapv1.RolloutCompleted), HaveField("Done", int32(2))))
	for _, machine := range machines {
		c.expectOutcome(machine.Name, "across", bootstrapv1.OutcomeSucceeded)
		c.expectAt(machine, uids[machine.Name], lab.KubernetesVersion)
	}
	for _, machine := range all {
		g.Eventually(func(g Gomega) string { return c.config(g, machine).Status.TargetConfiguration }).Should(Equal(digests[machine.Name]))
		c.waitForConfig(machine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
		g.Expect(c.node(g, machine.Name).Annotations).To(HaveKeyWithValue(node.ComponentAnnotationPrefix+"agent", lab.ReleasedVersion))
	}
	c.waitForControlPlane(controlplanev1.MaintainingCondition, metav1.ConditionFalse)

	g.Expect(c.capkops("version")).To(ContainSubstring("manager %s; agents %s (3)", lab.Version, lab.ReleasedVersion))

	note("Each node was changed once, and the idle one never drifted")
	states := agentStates()
	for _, machine := range machines {
		applied := slices.DeleteFunc(slices.Clone(states[machine.Name]), func(state string) bool { return state != string(node.StateApplying) })
		g.Expect(applied).To(HaveLen(1), "the agent of %s went through %v", machine.Name, states[machine.Name])
		g.Expect(c.record(g, machine.Name)).To(And(HaveField("Run", BeNil()), HaveField("Results", HaveLen(1))))
	}
	g.Expect(states[idle.Name]).To(HaveLen(1))
	g.Expect(c.record(g, idle.Name)).To(BeZero())
	g.Expect(idleUpToDateSince()).To(Equal(before))
	// Today's user data would have written this file.
	c.run(g, idle.Name, "test ! -e /etc/capkops/first-boot")

	note("The old agent hands over to the new one, and a reboot takes the place of the restart that it cannot make")
	bootID := c.node(g, first.Name).Status.NodeInfo.BootID
	c.editConfigs("workers", `{"files":[{"path":"/etc/systemd/journald.conf.d/size.conf","content":"[Journal]\nSystemMaxUse=1G\n",`+
		`"onChange":{"action":"Restart","unit":"systemd-journald.service"}}]}`)
	current, err := lab.GenerateTemplate(ctx, c.name, lab.Version)
	g.Expect(err).NotTo(HaveOccurred())
	c.patch(get[controlplanev1.KopsManagedControlPlane](g, c, c.name), `{"spec":{"agent":`+indented(g, current.ControlPlane.Spec.Agent)+`}}`)
	c.waitForConfig(first, bootstrapv1.UpToDateCondition, metav1.ConditionFalse)
	g.Expect(c.preview("diff", "machine/"+first.Name)).To(ContainSubstring("agent"))
	g.Expect(c.capkops("upgrade", "machine/"+first.Name, "--id=agent", "--wait", "--timeout=5m")).Error().NotTo(HaveOccurred())
	c.expectOutcome(first.Name, "agent", bootstrapv1.OutcomeSucceeded)
	g.Eventually(func(g Gomega) node.HostStatus { return protocol.HostStatus(c.node(g, first.Name).Annotations) }).
		Should(And(HaveField("Agent", lab.Version), HaveField("Modified", BeEmpty())))
	g.Expect(c.node(g, first.Name).Status.NodeInfo.BootID).NotTo(Equal(bootID))
	c.waitForConfig(first, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	g.Expect(c.capkops("version")).To(And(ContainSubstring(lab.ReleasedVersion+" (2)"), ContainSubstring(lab.Version+" (1)")))
}

func expectManager(t *testing.T, version string) {
	t.Helper()
	g, deployment := NewWithT(t), &appsv1.Deployment{}
	g.Expect(env.Management.Get(t.Context(), lab.Manager, deployment)).To(Succeed())
	g.Expect(deployment.Spec.Template.Spec.Containers[0].Image).To(HaveSuffix(":" + version))
}
