//go:build e2e

package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/e2e/internal/lab"
)

const (
	sentinel = "/run/cluster-api/bootstrap-success.complete"

	awkwardText = "$HOME `id` 'single' \"double\" \\ {{ jinja }}\nEOF\n\tnaïve, with no last newline"
	secretText  = "\x00\xff binary\n"
)

var pinnedConfig = bootstrapv1.KopsConfigSpec{
	Taints:  []bootstrapv1.Taint{{Key: dedicatedTaint, Value: "lab", Effect: "NoSchedule"}},
	Kubelet: &bootstrapv1.KubeletSettings{MaxPods: new(int32(42))},
	Files: []bootstrapv1.File{
		{Path: "/etc/lab/a file", Owner: "daemon:adm", Mode: "0640", Content: awkwardText},
		{Path: "/etc/lab/secret", ContentFrom: &bootstrapv1.FileSource{Secret: bootstrapv1.SecretKey{Name: "file", Key: "content"}}},
	},
	PreNodeupCommands: []string{
		"test -e /etc/lab/secret && echo files written >>/etc/lab/steps",
		"test ! -e /var/lib/kubelet/kubeconfig && echo before nodeup >>/etc/lab/steps",
	},
	PostNodeupCommands: []string{
		"systemctl is-active kubelet && test ! -e " + sentinel + " && echo after nodeup >>/etc/lab/steps",
	},
}

// TestJoinAndRollout holds two scenarios that mostly wait, and so can run at once.
func TestJoinAndRollout(t *testing.T) {
	transcribe(t)
	enableInPlaceUpdates(t)
	// With no agent named, nodes must get the one that the release was linked with.
	c := newCluster(t, func(controlPlane *controlplanev1.KopsManagedControlPlane) { controlPlane.Spec.Agent = nil })
	c.together(step{"join", testJoin}, step{"rollout", testRollout})
}

func testJoin(c *cluster) {
	file := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: "file"}, Data: map[string][]byte{"content": []byte(secretText)}}
	NewWithT(c.t).Expect(env.Management.Create(c.t.Context(), file)).To(Succeed())

	c.addWorkers(workers{name: "pinned", replicas: 2, version: lab.OldKubernetesVersion, config: pinnedConfig})
	c.addWorkers(workers{name: "served", replicas: 2, config: bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed}})
	c.addWorkers(workers{name: "failing", replicas: 1, config: bootstrapv1.KopsConfigSpec{
		PreNodeupCommands: []string{"true", "exit 7", "touch /etc/too-far"},
	}})
	c.addPolicy("joined", "100%", "pinned", "served")

	c.steps(step{"pinned", testPinned}, step{"served", testServed}, step{"failing command", testFailingCommand}, step{"lab", testLab})
	c.together(step{"served upgrade", testUpgradeServed}, step{"forged plan", testForgedPlan})
	// Cluster API looks at a drain every 20 seconds, so scaling down mostly waits.
	c.together(step{"in-place update", testInPlaceUpdate}, step{"scale down", testScaleDown})
}

func testPinned(c *cluster) {
	g := NewWithT(c.t)
	machines := c.waitForWorkers("pinned")
	for _, machine := range machines {
		node := c.node(g, machine.Status.NodeRef.Name)
		g.Expect(node.Status.NodeInfo.KubeletVersion).To(Equal(lab.OldKubernetesVersion))
		g.Expect(node.Status.Capacity.Pods().Value()).To(BeEquivalentTo(42))
		g.Eventually(func(g Gomega) []corev1.Taint { return c.node(g, node.Name).Spec.Taints }).
			Should(ConsistOf(corev1.Taint{Key: dedicatedTaint, Value: "lab", Effect: corev1.TaintEffectNoSchedule}))

		c.run(g, machine.Name, "test -e "+sentinel)
		g.Expect(c.run(g, machine.Name, "cat '/etc/lab/a file'")).To(Equal(awkwardText))
		g.Expect(c.run(g, machine.Name, "cat /etc/lab/secret")).To(Equal(secretText))
		g.Expect(c.run(g, machine.Name, "stat -c '%U:%G %a' '/etc/lab/a file' /etc/lab/secret")).To(Equal("daemon:adm 640\nroot:root 600\n"))
		g.Expect(c.run(g, machine.Name, "cat /etc/lab/steps")).To(Equal("files written\nbefore nodeup\nafter nodeup\n"))
		g.Expect(c.run(g, machine.Name, "systemctl is-active capkops-agent")).To(Equal("active\n"))
	}
	g.Expect(c.deploy("web", 2, machines)).To(ConsistOf(
		HaveField("Spec.NodeName", machines[0].Status.NodeRef.Name), HaveField("Spec.NodeName", machines[1].Status.NodeRef.Name)))
}

func testServed(c *cluster) {
	g := NewWithT(c.t)
	machines := c.waitForWorkers("served")
	g.Expect(machines[0].Spec.Version).To(Equal(lab.KubernetesVersion))
	c.run(g, machines[0].Name, "test -e "+sentinel)
	g.Expect(c.run(g, machines[0].Name, "cat /opt/kops/conf/kube_env.yaml")).To(ContainSubstring("ConfigServer:"))
	c.deploy("served", 1, machines[:1])
}

func testFailingCommand(c *cluster) {
	g := NewWithT(c.t)
	var name string
	g.Eventually(func(g Gomega) {
		machines := c.machines(g, "failing")
		g.Expect(machines).To(HaveLen(1))
		name = machines[0].Name
		c.run(g, name, "test -e /run/cloud-init/result.json")
	}).Should(Succeed())

	g.Expect(c.run(g, name, "cat /var/log/cloud-init-output.log")).To(ContainSubstring("preNodeupCommands[1] failed with status 7"))
	c.run(g, name, "test ! -e "+sentinel+" && test ! -e /etc/too-far && test ! -e /var/lib/kubelet/kubeconfig")
	g.Expect(env.Workload.Get(c.t.Context(), client.ObjectKey{Name: name}, &corev1.Node{})).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

func testScaleDown(c *cluster) {
	g, ctx := NewWithT(c.t), c.t.Context()
	machines := c.waitForWorkers("served")
	leaving, staying := &machines[0], &machines[1]
	c.deploy("drained", 2, machines)
	budget := c.protect("drained", 2)
	host := lab.Host(leaving.Name)
	secret := get[corev1.Secret](g, c, *leaving.Spec.Bootstrap.DataSecretName)
	g.Expect(env.Workload.Get(ctx, client.ObjectKeyFromObject(host.KopsHost()), host.KopsHost())).To(Succeed())

	c.patch(leaving, `{"metadata":{"annotations":{"`+clusterv1.DeleteMachineAnnotation+`":"yes"}}}`)
	c.scale("served", 1)

	// Only a drain asks the budget's leave.
	g.Eventually(func(g Gomega) {
		deleting := expectCondition(g, get[clusterv1.Machine](g, c, leaving.Name).Status.Conditions, clusterv1.DeletingCondition, metav1.ConditionTrue)
		g.Expect(deleting.Message).To(ContainSubstring("disruption budget"))
	}).Should(Succeed())
	g.Expect(c.node(g, leaving.Status.NodeRef.Name).Spec.Unschedulable).To(BeTrue())
	g.Expect(env.Workload.Delete(ctx, budget)).To(Succeed())

	g.Expect(c.waitForWorkers("served")).To(ConsistOf(HaveField("UID", staying.UID)))
	g.Expect(c.waitForPods("drained", 2)).To(HaveEach(HaveField("Spec.NodeName", staying.Status.NodeRef.Name)))
	g.Eventually(func(g Gomega) {
		gone := MatchError(apierrors.IsNotFound, "IsNotFound")
		g.Expect(env.Workload.Get(ctx, client.ObjectKey{Name: leaving.Status.NodeRef.Name}, &corev1.Node{})).To(gone)
		g.Expect(env.Workload.Get(ctx, client.ObjectKeyFromObject(host.KopsHost()), host.KopsHost())).To(gone)
		g.Expect(env.Management.Get(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{})).To(gone)
		g.Expect(host.Exists(ctx)).To(BeFalse())
	}).Should(Succeed())
}
