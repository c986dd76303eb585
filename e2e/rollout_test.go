//go:build e2e

package e2e

import (
	"context"
	"fmt"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

func testRollout(c *cluster) {
	g := NewWithT(c.t)
	c.addPolicy("workers", "1", "workers")
	machines := c.addMaintainable("workers", 3, lab.OldKubernetesVersion)
	uids := c.nodeUIDs(g, machines)
	c.deploy("protected", 3, machines)
	c.protect("protected", 2)
	fewestReady := c.watchReadyReplicas("protected")
	roll := func(version, id string) bootstrapv1.MaintenanceRollout {
		c.patch(get[clusterv1.MachineDeployment](g, c, "workers"),
			fmt.Sprintf(`{"metadata":{"annotations":{%q:%q,%q:%q}}}`, node.VersionAnnotation, version, node.UpgradeAnnotation, id))
		return c.waitForRollout("workers", id)
	}

	c.t.Log("A bad target stops at the first node")
	publishBrokenKubelet(g)
	const files = "sha256sum /usr/local/bin/kubelet /etc/sysconfig/kubelet /var/lib/kubelet/kubelet.conf /lib/systemd/system/kubelet.service " +
		"/opt/kops/bin/nodeup /opt/kops/conf/kube_env.yaml /etc/capkops/agent.json /etc/capkops/nodeup/igconfig/node/*/nodeupconfig.yaml"
	oldFiles := map[string]string{}
	for _, machine := range machines {
		oldFiles[machine.Name] = c.run(g, machine.Name, files)
	}
	g.Expect(roll(brokenVersion, "bad")).To(And(HaveField("State", bootstrapv1.RolloutHalted), HaveField("Message", ContainSubstring(brokenComplaint))))
	touched := func(g Gomega) (found []clusterv1.Machine) {
		for _, machine := range machines {
			if record := c.record(g, machine.Name); record.Run != nil || len(record.Results) > 0 {
				found = append(found, machine)
			}
		}
		return found
	}
	g.Consistently(touched, "5s").Should(HaveLen(1))
	first := touched(g)[0]
	g.Expect(c.expectOutcome(first.Name, "bad", bootstrapv1.OutcomeRolledBack)).To(ContainSubstring(brokenComplaint))
	g.Expect(c.run(g, first.Name, files)).To(Equal(oldFiles[first.Name]))
	c.expectAt(first, uids[first.Name], lab.OldKubernetesVersion)

	c.t.Log("A good one goes through all")
	g.Expect(roll(lab.KubernetesVersion, "good")).To(And(HaveField("State", bootstrapv1.RolloutCompleted), HaveField("Done", int32(3))))
	for _, machine := range machines {
		c.expectAt(machine, uids[machine.Name], lab.KubernetesVersion)
	}
	c.waitForPods("protected", 3)
	g.Expect(fewestReady()).To(BeEquivalentTo(2), "the drains must show, and never go below the budget")
}

func (c *cluster) nodeUIDs(g Gomega, machines []clusterv1.Machine) map[string]types.UID {
	uids := map[string]types.UID{}
	for _, machine := range machines {
		uids[machine.Name] = c.node(g, machine.Name).UID
	}
	return uids
}

// watchReadyReplicas sees every status of a Deployment. The result stops it, and gives the lowest count.
func (c *cluster) watchReadyReplicas(name string) func() int32 {
	g := NewWithT(c.t)
	deployment := &appsv1.Deployment{}
	g.Eventually(func(g Gomega) {
		g.Expect(env.Workload.Get(c.t.Context(), c.key(name), deployment)).To(Succeed())
		g.Expect(deployment.Status.ReadyReplicas).To(Equal(*deployment.Spec.Replicas))
	}).Should(Succeed())
	ctx, stop := context.WithCancel(c.t.Context())
	watch, err := env.Workload.Watch(ctx, &appsv1.DeploymentList{}, client.InNamespace(c.name), client.MatchingFields{"metadata.name": name})
	g.Expect(err).NotTo(HaveOccurred())
	result := make(chan int32, 1)
	go func() {
		fewest := deployment.Status.ReadyReplicas
		for event := range watch.ResultChan() {
			if seen, ok := event.Object.(*appsv1.Deployment); ok {
				fewest = min(fewest, seen.Status.ReadyReplicas)
			}
		}
		result <- fewest
	}()
	return func() int32 {
		g.Expect(result).To(BeEmpty(), "the watch ended early")
		stop()
		return <-result
	}
}

func testInPlaceUpdate(c *cluster) {
	g := NewWithT(c.t)
	// Cluster API writes the Discovered condition first, and the handlers in a second patch.
	g.Eventually(func(g Gomega) []runtimev1.ExtensionHandler {
		var extension runtimev1.ExtensionConfig
		g.Expect(env.Management.Get(c.t.Context(), client.ObjectKey{Name: "capkops"}, &extension)).To(Succeed())
		return extension.Status.Handlers
	}).Should(ContainElements(HaveField("RequestHook.Hook", "CanUpdateMachineSet"), HaveField("RequestHook.Hook", "UpdateMachine")))

	machines := c.waitForAgents("pinned")
	g.Expect(machines).To(HaveEach(HaveField("Spec.Version", lab.OldKubernetesVersion)))
	uids := c.nodeUIDs(g, machines)

	c.patch(get[clusterv1.MachineDeployment](g, c, "pinned"), `{"spec":{"template":{"spec":{"version":"`+lab.KubernetesVersion+`"}},`+
		`"rollout":{"strategy":{"type":"RollingUpdate","rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}}`)
	for _, machine := range machines {
		c.expectAt(machine, uids[machine.Name], lab.KubernetesVersion)
	}
	g.Expect(c.waitForWorkers("pinned")).To(ConsistOf(HaveField("UID", machines[0].UID), HaveField("UID", machines[1].UID)))
}
