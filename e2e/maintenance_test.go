//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// brokenVersion has a kubelet with the right digest that will not start.
const brokenVersion, brokenComplaint = "v1.34.2", "this kubelet is broken"

func publishBrokenKubelet(g Gomega) {
	script := "#!/bin/sh\necho 'E0101 00:00:00.000000 1 run.go:72] \"command failed\" err=\"" + brokenComplaint + "\"' >&2\nexit 1\n"
	g.Expect(lab.PublishKubernetes(brokenVersion, lab.KubernetesVersion, []byte(script))).To(Succeed())
}

func annotation(key, value string) string {
	return fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)
}

func (c *cluster) annotateDeployment(name, key, value string) {
	c.t.Helper()
	c.patch(get[clusterv1.MachineDeployment](NewWithT(c.t), c, name), annotation(key, value))
}

func (c *cluster) annotateNode(name, key, value string) {
	c.t.Helper()
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	NewWithT(c.t).Expect(env.Workload.Patch(c.t.Context(), n, client.RawPatch(types.MergePatchType, []byte(annotation(key, value))))).To(Succeed())
}

// addMaintainable adds workers whose version the manager owns, and waits until their agents report.
func (c *cluster) addMaintainable(name string, replicas int32, version string) []clusterv1.Machine {
	c.t.Helper()
	c.addWorkers(workers{name: name, replicas: replicas, annotations: map[string]string{node.VersionAnnotation: version}})
	return c.waitForAgents(name)
}

func (c *cluster) waitForAgents(deployment string) []clusterv1.Machine {
	c.t.Helper()
	machines := c.waitForWorkers(deployment)
	NewWithT(c.t).Eventually(func(g Gomega) {
		for _, machine := range machines {
			g.Expect(c.node(g, machine.Status.NodeRef.Name).Annotations).To(HaveKeyWithValue(node.ComponentAnnotationPrefix+"kubelet", machine.Spec.Version))
		}
	}).Should(Succeed())
	return machines
}

func (c *cluster) record(g Gomega, machine string) bootstrapv1.MaintenanceRecord {
	record, err := bootstrapv1.MaintenanceOf(get[clusterv1.Machine](g, c, machine))
	g.Expect(err).NotTo(HaveOccurred())
	return record
}

// expectOutcome waits for the end of a Machine's request, and returns its message.
func (c *cluster) expectOutcome(machine, id string, outcome bootstrapv1.MaintenanceOutcome) string {
	c.t.Helper()
	g := NewWithT(c.t)
	var result bootstrapv1.MaintenanceResult
	g.Eventually(func(g Gomega) {
		record := c.record(g, machine)
		g.Expect(record.Run).To(BeNil())
		g.Expect(record.Results).To(ContainElement(HaveField("Request.ID", id), &result), "%+v", record.Waiting)
	}).Should(Succeed())
	g.Expect(result.Outcome).To(Equal(outcome), result.Message)

	n := c.node(g, get[clusterv1.Machine](g, c, machine).Status.NodeRef.Name)
	g.Expect(n.Spec.Unschedulable).To(BeFalse())
	g.Expect(n.Annotations).NotTo(HaveKey(node.PlanAnnotation))
	return result.Message
}

// waitForRollout waits for the end of an upgrade of a MachineDeployment.
func (c *cluster) waitForRollout(deployment, id string) (rollout bootstrapv1.MaintenanceRollout) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		rollouts, err := bootstrapv1.RolloutsOf(get[clusterv1.MachineDeployment](g, c, deployment))
		g.Expect(err).NotTo(HaveOccurred())
		rollout = rollouts[bootstrapv1.MaintenanceUpgrade]
		g.Expect(rollout).To(And(HaveField("ID", id), Not(HaveField("State", bootstrapv1.RolloutRunning))))
	}, "10m").Should(Succeed())
	return rollout
}

func (c *cluster) waitForConfig(machine clusterv1.Machine, conditionType string, status metav1.ConditionStatus) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		expectCondition(g, get[bootstrapv1.KopsConfig](g, c, machine.Spec.Bootstrap.ConfigRef.Name).Status.Conditions, conditionType, status)
	}).Should(Succeed())
}

// expectAt checks that a Machine is the one it was, on the Node it had, and up to date at a version.
func (c *cluster) expectAt(before clusterv1.Machine, nodeUID types.UID, version string) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		machine, n := get[clusterv1.Machine](g, c, before.Name), c.node(g, before.Status.NodeRef.Name)
		g.Expect(machine.UID).To(Equal(before.UID))
		g.Expect(n.UID).To(Equal(nodeUID))
		g.Expect(machine.Spec.Version).To(Equal(version))
		g.Expect(n.Status.NodeInfo.KubeletVersion).To(Equal(version))
		g.Expect(n.Annotations).To(HaveKeyWithValue(node.ComponentAnnotationPrefix+"kubelet", version))
		expectCondition(g, machine.Status.Conditions, clusterv1.MachineUpToDateCondition, metav1.ConditionTrue)
		expectCondition(g, machine.Status.Conditions, clusterv1.ReadyCondition, metav1.ConditionTrue)
	}).Should(Succeed())
}

func (c *cluster) certificate(g Gomega, machine string) string {
	return c.run(g, machine, "grep client-certificate-data /var/lib/kubelet/kubeconfig | sha256sum")
}

// boots counts the boots of a host, as cloud-init has logged them.
func (c *cluster) boots(g Gomega, machine string) int {
	return strings.Count(c.run(g, machine, `grep "running 'init-local'" /var/log/cloud-init.log`), "\n")
}

// readStoreAgain spares the wait for the next refresh: another spelling of its URL is a new store to the manager.
func (c *cluster) readStoreAgain() {
	c.t.Helper()
	var controlPlanes controlplanev1.KopsManagedControlPlaneList
	NewWithT(c.t).Expect(env.Management.List(c.t.Context(), &controlPlanes, client.InNamespace(c.name))).To(Succeed())
	NewWithT(c.t).Expect(controlPlanes.Items).To(HaveLen(1))
	controlPlane := &controlPlanes.Items[0]
	url, hadSlash := strings.CutSuffix(controlPlane.Spec.StateStore.URL, "/")
	if !hadSlash {
		url += "/"
	}
	c.patch(controlPlane, fmt.Sprintf(`{"spec":{"stateStore":{"url":%q}}}`, url))
	NewWithT(c.t).Eventually(func(g Gomega) int64 {
		return get[controlplanev1.KopsManagedControlPlane](g, c, controlPlane.Name).Status.ObservedGeneration
	}).Should(BeNumerically(">=", controlPlane.Generation))
}

func (c *cluster) rebootAndExpect(machine clusterv1.Machine, before *corev1.Node, version string) {
	c.t.Helper()
	g := NewWithT(c.t)
	c.patch(&machine, annotation(node.RebootAnnotation, "afterwards"))
	c.expectOutcome(machine.Name, "afterwards", bootstrapv1.OutcomeSucceeded)
	c.expectNodeupFinished(before.Name)
	g.Expect(c.node(g, before.Name).Status.NodeInfo.BootID).NotTo(Equal(before.Status.NodeInfo.BootID))
	g.Expect(c.run(g, before.Name, "/usr/local/bin/kubelet --version")).To(ContainSubstring(version))
	c.expectAt(machine, before.UID, version)
}

// watchNodes follows a property of every Node. The result stops it, and gives the values that each has had, by name.
func watchNodes[T comparable](t *testing.T, property func(*corev1.Node) T) func() map[string][]T {
	g := NewWithT(t)
	ctx, stop := context.WithCancel(t.Context())
	watch, err := env.Workload.Watch(ctx, &corev1.NodeList{})
	g.Expect(err).NotTo(HaveOccurred())
	result := make(chan map[string][]T, 1)
	go func() {
		values := map[string][]T{}
		for event := range watch.ResultChan() {
			if n, ok := event.Object.(*corev1.Node); ok {
				values[n.Name] = slices.Compact(append(values[n.Name], property(n)))
			}
		}
		result <- values
	}()
	return func() map[string][]T {
		g.Expect(result).To(BeEmpty(), "the watch ended early")
		stop()
		return <-result
	}
}

func (c *cluster) config(g Gomega, machine clusterv1.Machine) *bootstrapv1.KopsConfig {
	return get[bootstrapv1.KopsConfig](g, c, machine.Spec.Bootstrap.ConfigRef.Name)
}

func (c *cluster) waitForDrift(machine clusterv1.Machine, says string) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) metav1.Condition {
		return expectCondition(g, c.config(g, machine).Status.Conditions, bootstrapv1.UpToDateCondition, metav1.ConditionFalse)
	}).Should(And(HaveField("Reason", bootstrapv1.DriftedReason), HaveField("Message", ContainSubstring(says))))
}

// addPolicy selects the Machines of some MachineDeployments, or else all. The lab has no load balancer to wait for.
func (c *cluster) addPolicy(name, maxUnavailable string, deployments ...string) *bootstrapv1.KopsMaintenancePolicy {
	c.t.Helper()
	g, clusters := NewWithT(c.t), &clusterv1.ClusterList{}
	g.Expect(env.Management.List(c.t.Context(), clusters, client.InNamespace(c.name))).To(Succeed())
	g.Expect(clusters.Items).To(HaveLen(1))
	policy := &bootstrapv1.KopsMaintenancePolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: name},
		Spec:       bootstrapv1.KopsMaintenancePolicySpec{ClusterName: clusters.Items[0].Name, MaxUnavailable: new(intstr.Parse(maxUnavailable))},
	}
	if len(deployments) > 0 {
		policy.Spec.Selector.MatchExpressions = []metav1.LabelSelectorRequirement{
			{Key: clusterv1.MachineDeploymentNameLabel, Operator: metav1.LabelSelectorOpIn, Values: deployments},
		}
	}
	policy.Spec.Drain.LoadBalancerDelay = &metav1.Duration{}
	g.Expect(env.Management.Create(c.t.Context(), policy)).To(Succeed())
	return policy
}

// waitForBoot waits until a Node reports its host's boot, and that is a later one.
func (c *cluster) waitForBoot(name, earlier string) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		g.Expect(lab.Host(name).BootID(c.t.Context())).To(And(Not(Equal(earlier)), Equal(c.node(g, name).Status.NodeInfo.BootID)))
	}).Should(Succeed())
}

// expectNodeupFinished looks for the word that only a whole run ends in: nodeup also exits with 0 when it stops early.
func (c *cluster) expectNodeupFinished(name string) {
	c.t.Helper()
	g := NewWithT(c.t)
	g.Expect(c.run(g, name, "systemctl show -P ActiveState kops-configuration")).NotTo(Equal("activating\n"))
	g.Expect(c.run(g, name, "journalctl --boot --output=cat --identifier=nodeup | tail -n 5")).To(HaveSuffix("success\n"))
}

// waitForBaseline waits for the last thing that an agent writes at a first boot.
func (c *cluster) waitForBaseline(name string) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) { c.run(g, name, "test -e /var/lib/capkops/baseline/files.json") }).Should(Succeed())
}
