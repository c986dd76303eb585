package kopsconfig

import (
	"errors"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

const upgradeRequest = `"request":{"kind":"Upgrade","source":"Machine","id":"a"}`

func running(phase, message string) string {
	return fmt.Sprintf(`{"run":{"id":"r",%s,"phase":%q,"message":%q,"outcome":"Succeeded","since":"2026-01-01T00:00:00Z","nodeName":"w","step":%q}}`,
		upgradeRequest, phase, message, node.StepApply)
}

func ended(outcome string) string {
	return fmt.Sprintf(`{"results":[{%s,"outcome":%q}]}`, upgradeRequest, outcome)
}

func hasCondition(conditionType string, status metav1.ConditionStatus, reason string) types.GomegaMatcher {
	return HaveField("Status.Conditions", ContainElement(And(HaveField("Type", conditionType), HaveField("Status", status), HaveField("Reason", reason))))
}

func maintaining(status metav1.ConditionStatus, reason string) types.GomegaMatcher {
	return hasCondition(bootstrapv1.MaintainingCondition, status, reason)
}

func TestAnUpgradeTakesFourWrites(t *testing.T) {
	f := newFixture(t).start()
	f.Expect(f.config).To(And(maintaining(metav1.ConditionFalse, "Idle"), hasCondition(bootstrapv1.UpToDateCondition, metav1.ConditionFalse, bootstrapv1.DriftedReason)))
	f.Expect(f.writes).To(Equal(1))

	f.annotateMachine(node.UpgradeAnnotation, "a")
	f.annotateMachine(bootstrapv1.MaintenanceAnnotation, running("Preparing", ""))
	f.annotateNode(node.PlanAnnotation, "prepare")
	f.elapse(5 * time.Second)
	f.Expect(f.config).To(maintaining(metav1.ConditionTrue, "Preparing"))

	f.annotateNode(node.AppliedAnnotation, "prepared")
	f.annotateMachine(bootstrapv1.MaintenanceAnnotation, running("Draining", ""))
	f.annotateMachine(clusterv1.MachineSkipRemediationAnnotation, "")
	f.annotateMachine(bootstrapv1.MaintenanceAnnotation, running("Applying", ""))
	f.annotateNode(node.PlanAnnotation, "apply")
	f.elapse(20 * time.Second)
	f.Expect(f.config).To(maintaining(metav1.ConditionTrue, "Applying"))
	f.Expect(f.comparisons).To(Equal(1))

	f.node.Status.NodeInfo.KubeletVersion = "v1.34.0"
	f.Expect(f.api.Status().Update(f.ctx, f.node)).To(Succeed())
	f.annotateNode(node.CertificatesExpireAnnotation, f.clock.Now().AddDate(1, 0, 0).Format(time.RFC3339))
	f.annotateMachine(bootstrapv1.MaintenanceAnnotation, running("Verifying", ""))
	f.annotateMachine(node.ConfigurationAnnotation, f.config.Status.TargetConfiguration)
	for _, phase := range []string{"Renewing", "Settling", "Ending"} {
		f.annotateMachine(bootstrapv1.MaintenanceAnnotation, running(phase, ""))
		f.elapse(quietTime / 2)
	}
	f.annotateMachine(bootstrapv1.MaintenanceAnnotation, ended("Succeeded"))
	f.elapse(time.Minute)
	f.Expect(f.config).To(And(maintaining(metav1.ConditionFalse, "Succeeded"), hasCondition(bootstrapv1.UpToDateCondition, metav1.ConditionTrue, bootstrapv1.UpToDateReason)))
	f.Expect([]int{f.writes, f.comparisons}).To(Equal([]int{4, 2}))

	t.Log("A change of the record does not lose the timer for the certificates")
	f.annotateMachine(bootstrapv1.MaintenanceAnnotation, "{}")
	f.elapse(350 * 24 * time.Hour)
	f.Expect(f.config).To(hasCondition(bootstrapv1.CertificatesValidCondition, metav1.ConditionFalse, bootstrapv1.CertificatesExpiringReason))
}

func TestARecordThatKeepsChangingIsStillReported(t *testing.T) {
	f := newFixture(t).start()
	for start := f.clock.Now(); f.clock.Since(start) < longestDelay; {
		f.annotateMachine(bootstrapv1.MaintenanceAnnotation, running("Draining", f.clock.Now().String()))
	}
	f.Expect(f.config).To(maintaining(metav1.ConditionTrue, "Draining"))
	f.Expect(f.writes).To(Equal(2))
}

func TestWhatARecordShows(t *testing.T) {
	f := newFixture(t).start()
	for _, c := range []struct {
		record, reason string
		results        int
	}{
		{`{"waiting":{` + upgradeRequest + `,"reason":"WindowClosed"}}`, "WindowClosed", 0},
		{`{"waiting":{` + upgradeRequest + `,"reason":"not a code"}}`, "Waiting", 0},
		{`{"run":{}}`, "RecordDamaged", 0},
		{running("Unresponsive", ""), "Unresponsive", 0},
		{ended("Refused"), "Refused", 1},
		{ended("Withdrawn"), "Withdrawn", 0},
	} {
		f.annotateMachine(bootstrapv1.MaintenanceAnnotation, c.record)
		f.elapse(quietTime)
		f.Expect(f.config).To(And(maintaining(metav1.ConditionFalse, c.reason), hasCondition(bootstrapv1.ReadyCondition, metav1.ConditionTrue, bootstrapv1.DataSecretCreatedReason)))
		f.Expect(f.config.Status.MaintenanceResults).To(HaveLen(c.results), c.record)
	}
}

func TestAStaleCacheCausesNoWrite(t *testing.T) {
	f := newFixture(t)
	f.cached = f.config.DeepCopy()
	f.start()
	f.annotateMachine(bootstrapv1.MaintenanceAnnotation, ended("Refused"))
	f.elapse(time.Minute)
	f.Expect(f.writes).To(Equal(1))

	t.Log("Someone else's write costs one conflict")
	f.cached = f.config.DeepCopy()
	f.Expect(f.api.Update(f.ctx, f.config)).To(Succeed())
	f.elapse(time.Minute)
	f.Expect(f.writes).To(Equal(2))
	f.cached = nil
	f.elapse(time.Minute)
	f.Expect(f.config).To(maintaining(metav1.ConditionFalse, "Refused"))
}

func TestAConflictHidesNoError(t *testing.T) {
	f := newFixture(t)
	f.cached, f.secretErr = f.config.DeepCopy(), errors.New("no Secrets today")
	f.Expect(f.api.Update(f.ctx, f.config)).To(Succeed())
	f.Expect(f.r.Reconcile(f.ctx, f.request())).Error().To(MatchError(f.secretErr))
	f.Expect(f.writes).To(Equal(1))
}

func TestABusyClusterDoesNotHoldUpACachedRead(t *testing.T) {
	f := newFixture(t)
	f.r.Workload.Limit = 0
	f.annotateNode(node.CertificatesExpireAnnotation, f.clock.Now().AddDate(1, 0, 0).Format(time.RFC3339))
	f.elapse(time.Minute)
	f.Expect(f.config).To(hasCondition(bootstrapv1.CertificatesValidCondition, metav1.ConditionTrue, bootstrapv1.CertificatesValidReason))
	f.Expect(f.comparisons).To(Equal(1))
}

func TestARolloutCostsOnlyMachinesWhoseVersionChanges(t *testing.T) {
	f := newFixture(t).start()
	other := f.deployment.DeepCopy()
	other.Name = "other"
	f.Expect(f.r.configsOfDeployment(f.ctx, other)).To(BeEmpty())
	f.Expect(f.r.configsOfDeployment(f.ctx, f.deployment)).To(ConsistOf(f.request()))

	annotate := func(key, value string) bool {
		before := f.deployment.DeepCopy()
		f.deployment.Annotations[key] = value
		f.Expect(f.api.Update(f.ctx, f.deployment)).To(Succeed())
		f.start()
		return deploymentChanged(before, f.deployment)
	}
	f.Expect(annotate(bootstrapv1.RolloutsAnnotation, "{}")).To(BeFalse())
	f.Expect(annotate(bootstrapv1.RolloutVersionAnnotation, "v1.34.0")).To(BeFalse())
	f.Expect(annotate(bootstrapv1.RolloutVersionAnnotation, "1.34.0")).To(BeTrue())
	f.Expect([]int{f.writes, f.comparisons}).To(Equal([]int{1, 1}))
	f.Expect(annotate(bootstrapv1.RolloutVersionAnnotation, "v1.33.4")).To(BeTrue())
	f.Expect([]int{f.writes, f.comparisons}).To(Equal([]int{2, 2}))
}

func TestNoUpgradeIsAdvisedOnOpenStack(t *testing.T) {
	f := newFixture(t)
	f.controlPlane.Status.CloudProvider = "openstack"
	f.Expect(f.api.Update(f.ctx, f.controlPlane)).To(Succeed())
	f.Expect(f.start().config.Status.Conditions).To(ContainElement(And(
		HaveField("Reason", bootstrapv1.DriftedReason), HaveField("Message", And(ContainSubstring("OpenStack"), Not(ContainSubstring(node.UpgradeAnnotation)))))))
}

func TestATimerYieldsToMachinesThatHaveNoSecret(t *testing.T) {
	f := newFixture(t).start()
	f.annotateNode(node.CertificatesExpireAnnotation, f.clock.Now().AddDate(1, 0, 0).Format(time.RFC3339))
	f.elapse(time.Minute)
	f.Expect(f.r.Reconcile(f.ctx, f.request())).To(And(HaveField("RequeueAfter", BeNumerically(">", 0)), HaveField("Priority", HaveValue(BeNumerically("<", 0)))))
}
