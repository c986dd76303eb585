//go:build e2e

package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

func TestRotateCA(t *testing.T) {
	transcribe(t)
	g, ctx := NewWithT(t), t.Context()
	c := newCluster(t)
	veteran := c.addMaintainable("veterans", 1, lab.KubernetesVersion)[0]
	uid := c.node(g, veteran.Name).UID
	policy := c.addPolicy("all", "100%")
	// No run renews this pod, so it shows what would become of the DaemonSet's.
	c.addPod(veteran.Name, corev1.Container{
		Name: "never-renewed", Image: lab.NetworkAgentImage, Command: []string{"lab-network-agent", "--listen=127.0.0.1:9100"},
		ReadinessProbe: &corev1.Probe{PeriodSeconds: 2, ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Host: "127.0.0.1", Port: intstr.FromInt(9100)}}},
	})
	c.waitForPod("never-renewed", true)
	original := c.networkAgent(g, veteran.Name)
	apply := func(verb string) {
		t.Log("kops", verb, "keypair")
		for _, command := range [][]string{{verb, "keypair", "kubernetes-ca"}, {"update", "cluster", "--yes"}} {
			_, err := lab.Kops(ctx, command...)
			g.Expect(err).NotTo(HaveOccurred())
		}
		c.readStoreAgain()
	}
	rollControlPlane := func() {
		g.Expect(env.RestartControlPlane(ctx)).To(Succeed())
		c.probeAgain()
		c.readStoreAgain()
	}
	expectStage := func(status metav1.ConditionStatus, stage, says string) {
		t.Helper()
		g.Eventually(func(g Gomega) metav1.Condition {
			return expectCondition(g, get[controlplanev1.KopsManagedControlPlane](g, c, c.name).Status.Conditions, controlplanev1.CARotationSafeCondition, status)
		}).Should(And(HaveField("Reason", stage), HaveField("Message", ContainSubstring(says))))
		g.Expect(lab.RunAsUser(ctx, "kubectl", "get", "kopsmanagedcontrolplane", c.name, "--namespace="+c.name,
			`--output=jsonpath={range .status.conditions[?(@.type=="CARotationSafe")]}{.reason} {.status}: {.message}{"\n"}{end}`)).To(ContainSubstring(says))
	}
	c.addSharedWorkers(0)
	var recruits int32
	recruit := func() []clusterv1.Machine {
		recruits++
		c.scale(sharedWorkers, recruits)
		return c.waitForAgents(sharedWorkers)
	}

	allowDeletion := c.forbidDeletion(&original)
	apply("create")
	rollControlPlane()
	expectStage(metav1.ConditionFalse, controlplanev1.CAStagedReason, veteran.Name)
	c.waitForDrift(veteran, "")
	g.Expect(c.preview("diff", "md/veterans")).To(ContainSubstring("drain and nodeup"))
	upgraded := c.inBackground("upgrade", "md/veterans", "--id=staged", "--wait", "--timeout=10m")
	first := recruit()[0]

	t.Log("The host trusts the new CA, and its DaemonSet's pod does not yet")
	g.Eventually(func(g Gomega) *bootstrapv1.MaintenanceRun { return c.record(g, veteran.Name).Run }).
		Should(HaveField("Phase", bootstrapv1.PhaseRenewing))
	c.readStoreAgain()
	g.Consistently(func(g Gomega) metav1.Condition {
		return expectCondition(g, get[controlplanev1.KopsManagedControlPlane](g, c, c.name).Status.Conditions, controlplanev1.CARotationSafeCondition, metav1.ConditionFalse)
	}, "3s").Should(HaveField("Message", ContainSubstring(veteran.Name)))
	allowDeletion()
	g.Expect(upgraded()).To(Succeed())
	c.expectOutcome(veteran.Name, "staged", bootstrapv1.OutcomeSucceeded)
	renewed := c.networkAgent(g, veteran.Name)
	g.Expect(renewed).To(And(Not(HaveField("UID", original.UID)), Satisfy(isReady)))
	expectStage(metav1.ConditionTrue, controlplanev1.CAStagedReason, "safe to promote")

	apply("promote")
	c.patch(&veteran, annotation(node.UpgradeAnnotation, "promoted"))
	g.Eventually(func(g Gomega) *bootstrapv1.MaintenanceWait { return c.record(g, veteran.Name).Waiting }).
		Should(HaveField("Message", ContainSubstring("kops-controller still signs")))
	rollControlPlane()
	earlier := recruit()
	c.expectOutcome(veteran.Name, "promoted", bootstrapv1.OutcomeSucceeded)
	expectStage(metav1.ConditionFalse, controlplanev1.CAPromotedReason, "upgrade or replace them: "+first.Name)
	c.waitForPod("never-renewed", false)
	c.waitForWorkers("veterans")
	g.Expect(c.networkAgent(g, veteran.Name)).To(And(HaveField("UID", renewed.UID), Satisfy(isReady)), "a promotion changes no trust")

	t.Log("From here a policy fixes drift automatically")
	c.patch(policy, `{"spec":{"automatic":{"drift":true}}}`)
	expectStage(metav1.ConditionTrue, controlplanev1.CAPromotedReason, "safe to distrust")
	c.waitForControlPlane(controlplanev1.MaintainingCondition, metav1.ConditionFalse)

	c.patch(policy, `{"spec":{"paused":true}}`)
	apply("distrust")
	rollControlPlane()
	c.patch(policy, `{"spec":{"paused":false}}`)
	recruit()
	expectStage(metav1.ConditionTrue, controlplanev1.CASteadyReason, "no rotation")

	c.expectAt(veteran, uid, lab.KubernetesVersion)
	g.Expect(c.waitForWorkers("veterans")).To(ConsistOf(HaveField("UID", veteran.UID)))
	g.Expect(c.waitForWorkers(sharedWorkers)).To(ContainElements(HaveField("UID", earlier[0].UID), HaveField("UID", earlier[1].UID)))
	g.Expect(earlier).To(ContainElement(HaveField("UID", first.UID)))
	g.Expect(c.networkAgent(g, veteran.Name).UID).NotTo(Equal(renewed.UID), "it trusted the old CA")
	c.deploy("after", 1, []clusterv1.Machine{veteran})
	c.shared = true
}

// probeAgain spares the wait for the manager's next look at the API server: with one more blank line, the same kubeconfig is a new one to it.
func (c *cluster) probeAgain() {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		kubeconfig := get[corev1.Secret](g, c, c.name+"-kubeconfig")
		kubeconfig.Data["value"] = append(kubeconfig.Data["value"], '\n')
		g.Expect(env.Management.Update(c.t.Context(), kubeconfig)).To(Succeed())
	}).Should(Succeed())
}

// forbidDeletion has the API server keep a pod until the result is called.
func (c *cluster) forbidDeletion(pod *corev1.Pod) (allow func()) {
	g, ctx, meta := NewWithT(c.t), c.t.Context(), metav1.ObjectMeta{Name: c.name}
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			ResourceNames: []string{pod.Name},
			RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Delete},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			},
		}}},
		Validations: []admissionv1.Validation{{Expression: "false", Message: "the test keeps this pod"}},
	}}
	g.Expect(env.Workload.Create(ctx, policy)).To(Succeed())
	g.Expect(env.Workload.Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})).To(Succeed())
	g.Eventually(func() error { return env.Workload.Delete(ctx, pod, client.DryRunAll) }).Should(MatchError(ContainSubstring("the test keeps this pod")))
	return func() { g.Expect(env.Workload.Delete(ctx, policy)).To(Succeed()) }
}
