//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

func TestRotateCA(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	c := newCluster(t)
	veteran := c.addMaintainable("veterans", 1, lab.KubernetesVersion)[0]
	uid := c.node(g, veteran.Name).UID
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
		c.readStoreAgain()
	}
	expectStage := func(status metav1.ConditionStatus, stage, says string) {
		t.Helper()
		g.Eventually(func(g Gomega) metav1.Condition {
			return expectCondition(g, get[controlplanev1.KopsManagedControlPlane](g, c, c.name).Status.Conditions, controlplanev1.CARotationSafeCondition, status)
		}).Should(And(HaveField("Reason", stage), HaveField("Message", ContainSubstring(says))))
	}
	recruits := 0
	recruit := func() clusterv1.Machine {
		recruits++
		return c.addMaintainable(fmt.Sprint("recruit-", recruits), 1, lab.KubernetesVersion)[0]
	}

	apply("create")
	rollControlPlane()
	expectStage(metav1.ConditionFalse, controlplanev1.CAStagedReason, veteran.Name)
	c.annotateNode(veteran.Name, node.UpgradeAnnotation, "staged")
	first := recruit()
	c.expectOutcome(veteran.Name, "staged", bootstrapv1.OutcomeSucceeded)
	expectStage(metav1.ConditionTrue, controlplanev1.CAStagedReason, "safe to promote")

	apply("promote")
	c.patch(&veteran, annotation(node.UpgradeAnnotation, "promoted"))
	g.Eventually(func(g Gomega) *bootstrapv1.MaintenanceWait { return c.record(g, veteran.Name).Waiting }).
		Should(HaveField("Message", ContainSubstring("kops-controller still signs")))
	rollControlPlane()
	second := recruit()
	c.expectOutcome(veteran.Name, "promoted", bootstrapv1.OutcomeSucceeded)
	expectStage(metav1.ConditionFalse, controlplanev1.CAPromotedReason, "upgrade or replace them: "+first.Name)

	t.Log("From here a policy fixes drift automatically")
	g.Expect(env.Management.Create(ctx, &bootstrapv1.KopsMaintenancePolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: "all"},
		Spec: bootstrapv1.KopsMaintenancePolicySpec{
			ClusterName: c.name, MaxUnavailable: new(intstr.FromString("100%")), Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true},
		},
	})).To(Succeed())
	expectStage(metav1.ConditionTrue, controlplanev1.CAPromotedReason, "safe to distrust")
	c.waitForControlPlane(controlplanev1.MaintainingCondition, metav1.ConditionFalse)

	policy := get[bootstrapv1.KopsMaintenancePolicy](g, c, "all")
	c.patch(policy, `{"spec":{"paused":true}}`)
	apply("distrust")
	rollControlPlane()
	c.patch(policy, `{"spec":{"paused":false}}`)
	recruit()
	expectStage(metav1.ConditionTrue, controlplanev1.CASteadyReason, "no rotation")

	c.expectAt(veteran, uid, lab.KubernetesVersion)
	for deployment, machine := range map[string]clusterv1.Machine{"veterans": veteran, "recruit-1": first, "recruit-2": second} {
		g.Expect(c.waitForWorkers(deployment)).To(ConsistOf(HaveField("UID", machine.UID)))
	}
	c.deploy("after", 1, []clusterv1.Machine{veteran})
}
