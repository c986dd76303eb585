package maintenancetest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
)

func (f *fixture) policyStatus() bootstrapv1.KopsMaintenancePolicyStatus {
	return get[bootstrapv1.KopsMaintenancePolicy](f, f.namespace, "p").Status
}

func TestRolloutHoldsItsTarget(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	f.neverCordonMoreThan(1)
	f.holdAll(node.StateApplying)
	f.clock.SetTime(time.Now().Add(-time.Minute))
	// These two are as new as those that come later, and differ only in their version.
	f.annotate(deployment, node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(f.deploymentNow().Annotations).To(HaveKeyWithValue(bootstrapv1.RolloutVersionAnnotation, newVersion))

	f.applyVersion("v1.34.9")
	f.readStore()
	f.worker()
	f.patchStatus(f.worker().node(), `{"nodeInfo":{"kubeletVersion":%q}}`, newVersion)
	f.holdAll("")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 1, 1, 0}))
	for _, w := range f.workers {
		f.Expect(w.node().Status.NodeInfo.KubeletVersion).To(Equal(newVersion))
	}
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(And(HaveField("State", bootstrapv1.RolloutCompleted), HaveField("Done", int32(4)), HaveField("Total", int32(4))))
	f.Expect(f.deploymentNow().Annotations).NotTo(HaveKey(bootstrapv1.RolloutVersionAnnotation))
	f.expectIdle()

	late := f.worker()
	before := f.writes
	f.settle()
	f.Expect(f.writes).To(Equal(before))
	f.Expect(late.Plans).To(BeEmpty())
}

func TestTheFirstFailureHaltsARollout(t *testing.T) {
	for name, resume := range map[string]func(*fixture){
		"until a new ID": func(f *fixture) { f.annotate(f.deploymentNow(), node.UpgradeAnnotation, "two") },
		"until it is asked for again": func(f *fixture) {
			f.unannotate(f.deploymentNow(), node.UpgradeAnnotation)
			f.settle()
			f.Expect(f.deploymentNow().Annotations).NotTo(HaveKey(bootstrapv1.RolloutVersionAnnotation))
			f.annotate(f.deploymentNow(), node.UpgradeAnnotation, "one")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.annotate(f.deployment(3), node.UpgradeAnnotation, "one")
			bad := f.workers[0]
			bad.Ending, bad.Reason = node.StateRolledBack, "the kubelet will not start"
			f.settle()
			f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(And(HaveField("State", bootstrapv1.RolloutHalted), HaveField("Message", ContainSubstring(bad.Reason))))
			f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceHaltedReason, bad.Node))

			f.delete(bad.machine())
			f.restart()
			f.after(time.Hour)
			f.Expect(f.workers[1].Plans).To(BeEmpty(), "replacing the failed Machine lifts no halt")

			f.applyVersion("v1.34.4")
			resume(f)
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{1, 1, 1}))
			f.Expect(f.workers[2].machine().Spec.Version).To(Equal("v1.34.4"))
			f.expectIdle()
		})
	}
}

func TestARefusalHaltsARollout(t *testing.T) {
	f := newFixture(t)
	f.applyVersion("v1.35.0")
	f.annotate(f.deployment(2), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade).Message).To(ContainSubstring("skips a minor"))
	f.Expect(f.workers[1].record()).To(BeZero())
}

func TestPolicyLimitAndStatus(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(6)
	policy := f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{MaxUnavailable: new(intstr.FromString("50%")), Paused: true})
	down := f.workers[5]
	down.setReady(corev1.ConditionFalse)
	f.patch(down.machine(), `{"metadata":{"annotations":{"cluster.x-k8s.io/paused":""}}}`)
	f.holdAll(node.StateApplying)
	f.annotate(deployment, node.RebootAnnotation, "one")
	f.settle()
	f.Expect(f.policyStatus().Conditions).To(ContainElement(condition(metav1.ConditionFalse, controlplanev1.MaintenancePausedReason, "is paused")))
	f.Expect(f.rollout(bootstrapv1.MaintenanceReboot).Message).To(ContainSubstring("KopsMaintenancePolicy p is paused"))

	f.patch(policy, `{"spec":{"paused":false}}`)
	f.settle()
	f.Expect(policy.OwnerReferences).To(ConsistOf(HaveField("UID", f.cluster.UID)))
	f.Expect(f.applied()).To(Equal([]int{1, 1, 0, 0, 0, 0}))
	status := f.policyStatus()
	f.Expect([]int32{status.Machines, status.Pending, status.InProgress, status.Failed, status.Unavailable, status.MaxUnavailable}).To(Equal([]int32{6, 4, 2, 0, 3, 3}))
	f.Expect(status.Nodes).To(HaveExactElements(
		HaveField("State", "Applying"), HaveField("Message", `reboot "one": waiting for the agent to finish`),
		bootstrapv1.MaintenanceNodeStatus{Machine: down.Node, Node: down.Node, State: "Down", Message: "its Node is not Ready"}))
}

func TestANodeThatGoesDownDuringTheDownloadCounts(t *testing.T) {
	f := newFixture(t)
	w, other := f.worker(), f.worker()
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{})
	w.HoldAt = node.StatePreparing
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.neverCordonMoreThan(0)
	f.settle()
	other.setReady(corev1.ConditionFalse)
	w.HoldAt = ""
	f.settle()
	f.Expect(w.record()).To(waiting("at its maxUnavailable"))
}

func TestAnInvalidPolicyHoldsItsMachines(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Windows: []bootstrapv1.MaintenanceWindow{{Start: "00:00", Duration: metav1.Duration{Duration: 24 * time.Hour}, TimeZone: "Europe/Atlantis"}}})
	f.annotate(w.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(waiting("is invalid"))
	f.Expect(meta.FindStatusCondition(f.policyStatus().Conditions, bootstrapv1.PolicyValidCondition)).To(
		condition(metav1.ConditionFalse, bootstrapv1.PolicyInvalidReason, "Europe/Atlantis"))
}

func TestPolicyValidation(t *testing.T) {
	f := newFixture(t)
	for spec, valid := range map[string]bool{
		`maxUnavailable: 3`: true, `maxUnavailable: 100%`: true, `maxUnavailable: 0`: false, `maxUnavailable: 101%`: false, `maxUnavailable: "3"`: false,
		`maxUnavailablePerFailureDomain: 0%`:                           false,
		`windows: [{start: "23:59", duration: 1h30m, days: [Monday]}]`: true,
		`windows: [{start: "24:00", duration: 1h}]`:                    false,
		`windows: [{start: "01:00", duration: 169h}]`:                  false,
		`windows: [{start: "01:00", duration: 1h, days: [Mon]}]`:       false,
		`drain: {timeout: 0s}`:                                         false,
		`drain: {mode: Maybe}`:                                         false,
		`settle: {soak: 1d}`:                                           false,
		`automatic: {certificatesExpiryDays: 500}`:                     false,
	} {
		policy := &unstructured.Unstructured{}
		f.Expect(yaml.Unmarshal([]byte(`{apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KopsMaintenancePolicy,
			metadata: {name: p, namespace: default}, spec: {clusterName: c, `+spec+`}}`), policy)).To(Succeed())
		err := api.Client.Create(f.ctx, policy, client.DryRunAll)
		f.Expect(err == nil).To(Equal(valid), "%s: %v", spec, err)
	}
}

func (w *worker) drift() {
	w.f.patchStatus(get[bootstrapv1.KopsConfig](w.f, w.f.namespace, w.Node),
		`{"conditions":[{"type":"UpToDate","status":"False","reason":"Drifted","message":"","lastTransitionTime":"2026-01-01T00:00:00Z"}]}`)
}

func TestDriftIsFixedOnlyIfAPolicySaysSo(t *testing.T) {
	f := newFixture(t)
	f.deployment(3)
	policy := f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{})
	f.workers[0].Ending = node.StateRolledBack
	f.workers[0].drift()
	f.workers[1].drift()
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{0, 0, 0}))

	f.patch(policy, `{"spec":{"automatic":{"drift":true}}}`)
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 0, 0}))
	f.Expect(f.policyStatus().Failed).To(BeEquivalentTo(1))
	f.Expect(f.policyStatus().Conditions).To(ContainElement(condition(metav1.ConditionFalse, controlplanev1.MaintenanceHaltedReason, "pause and unpause")))

	for _, paused := range []bool{true, false} {
		f.patch(policy, `{"spec":{"paused":%t}}`, paused)
		f.settle()
	}
	f.Expect(f.applied()).To(Equal([]int{1, 1, 0}), "neither a failure nor a condition that lags is a reason to go again")
}

func TestCertificatesAreRenewedInTime(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.clock.SetTime(f.clock.Now().Truncate(time.Second))
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Automatic: bootstrapv1.MaintenanceAutomatic{CertificatesExpiryDays: 30}})
	f.annotate(w.node(), node.CertificatesExpireAnnotation, f.clock.Now().Add(40*24*time.Hour).Format(time.RFC3339))
	f.settle()
	f.Expect(w.Plans).To(BeEmpty())
	f.Expect(f.reconcileAll().RequeueAfter).To(Equal(10 * 24 * time.Hour))
	f.after(10 * 24 * time.Hour)
	f.Expect(w.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
}

func TestAPausedDeploymentHoldsItsRollout(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(1)
	f.patch(deployment, `{"spec":{"paused":true}}`)
	f.annotate(deployment, node.RebootAnnotation, "one")
	f.settle()
	f.Expect(f.workers[0].Plans).To(BeEmpty())
	f.Expect(f.rollout(bootstrapv1.MaintenanceReboot).Message).To(ContainSubstring("MachineDeployment workers is paused"))
}

func TestAHaltUndoesTheOtherNodesInProgress(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.deployment(2), node.RebootAnnotation, "one")
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{MaxUnavailable: new(intstr.FromInt(2))})
	draining := f.workers[1]
	draining.pod("web", "")
	f.disruptionBudget("web")
	f.workers[0].Ending = node.StateBroken
	f.settle()
	f.Expect(draining.steps()).To(Equal([]node.Step{node.StepPrepare, node.StepCancel}))
	draining.expectInService()
	f.Expect(f.policyStatus().Nodes).To(ConsistOf(And(HaveField("Machine", f.workers[0].Node), HaveField("State", "Broken"))))
}

func TestARefusedVersionIsNeitherHeldNorCounted(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	f.askForVersion("v1.99.0")
	f.annotate(deployment, node.UpgradeAnnotation, "typo")
	f.settle()
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(And(
		HaveField("State", bootstrapv1.RolloutHalted), HaveField("Done", BeZero()), HaveField("Message", ContainSubstring("newer than the control plane"))))
	f.Expect(get[clusterv1.MachineDeployment](f, f.namespace, deployment.Name).Annotations).NotTo(HaveKey(bootstrapv1.RolloutVersionAnnotation))
}
