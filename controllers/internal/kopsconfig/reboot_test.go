package kopsconfig

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

func (f *fixture) reportOS(os node.OSStatus) {
	encoded, err := json.Marshal(node.HostStatus{Agent: "v1.0.0", OS: os})
	f.Expect(err).NotTo(HaveOccurred())
	f.annotateNode(node.HostAnnotation, string(encoded))
}

func (f *fixture) reboot(bootID string) {
	before := f.node.DeepCopy()
	f.node.Status.NodeInfo.BootID = bootID
	f.Expect(f.api.Status().Update(f.ctx, f.node)).To(Succeed())
	send(f, before, f.node, nodeEffect)
}

func (f *fixture) expectReboot(status metav1.ConditionStatus, reason string, inMessage ...string) {
	f.elapse(2 * problemRetry)
	f.ExpectWithOffset(1, f.config).To(hasCondition(bootstrapv1.RebootRequiredCondition, status, reason))
	for _, text := range inMessage {
		f.ExpectWithOffset(1, conditions.GetMessage(f.config, bootstrapv1.RebootRequiredCondition)).To(ContainSubstring(text))
	}
}

func TestRebootRequiredFollowsTheNodeAndTheRecord(t *testing.T) {
	f := newFixture(t).start()
	others := f.config.DeepCopy().Status.Conditions

	t.Log("An agent that says nothing of the operating system costs nothing")
	f.reboot("second")
	f.elapse(time.Minute)
	f.Expect([]int{f.writes, f.comparisons}).To(Equal([]int{1, 1}))

	os := node.OSStatus{BootID: "second", Kernel: "6.1.0-1", Reboot: node.RebootRequired, RebootReason: "libc6", RebootCause: "a", SecurityUpdates: new(3)}
	f.reportOS(os)
	f.expectReboot(metav1.ConditionTrue, bootstrapv1.RebootRequiredReason, `("libc6")`, `kernel: "6.1.0-1"`, "security updates: 3", node.RebootAnnotation)
	f.Expect(f.config.Status.Conditions).To(ContainElements(others))

	f.reboot("third")
	f.expectReboot(metav1.ConditionUnknown, bootstrapv1.RebootCheckFailedReason, "has not reported since the host booted", "kernel: unknown")
	os.BootID = "third"
	f.reportOS(os)
	f.expectReboot(metav1.ConditionTrue, bootstrapv1.RebootRequiredReason)
	f.annotateMachine(bootstrapv1.MaintenanceAnnotation, `{"rebooted":{"cause":"a","time":"2026-01-01T00:00:00Z"}}`)
	f.expectReboot(metav1.ConditionTrue, bootstrapv1.RebootStillRequiredReason, "not rebooted automatically for that cause again", "replace it")

	f.reportOS(node.OSStatus{BootID: "third", Reboot: node.RebootNotRequired, UpdatesUnknown: "no package lists"})
	f.expectReboot(metav1.ConditionFalse, bootstrapv1.RebootNotRequiredReason, `security updates: unknown ("no package lists")`)

	f.reportOS(node.OSStatus{})
	f.elapse(time.Minute)
	f.Expect(f.config.Status.Conditions).To(ConsistOf(others))
	f.Expect(f.writes).To(Equal(7))
}

// disconnected is a cluster that so many attempts have failed to reach.
type disconnected struct {
	oneCluster
	failures int
}

func (disconnected) GetClient(context.Context, client.ObjectKey) (client.Client, error) {
	return nil, clustercache.ErrClusterNotConnected
}

func (d disconnected) GetHealthCheckingState(context.Context, client.ObjectKey) clustercache.HealthCheckingState {
	return clustercache.HealthCheckingState{ConsecutiveFailures: d.failures}
}

func TestRebootRequiredIsUnknownWithoutItsNode(t *testing.T) {
	f := newFixture(t).start()
	f.reportOS(node.OSStatus{BootID: "first", Reboot: node.RebootNotRequired})
	f.expectReboot(metav1.ConditionFalse, bootstrapv1.RebootNotRequiredReason)
	connected := f.r.Workload.Clusters
	announce := func() {
		f.r.memos.invalidate(f.request().NamespacedName)
		f.enqueue(0)
	}

	t.Log("A manager that is still connecting changes nothing")
	f.r.Workload.Clusters = disconnected{}
	announce()
	f.expectReboot(metav1.ConditionFalse, bootstrapv1.RebootNotRequiredReason)
	f.r.Workload.Clusters = disconnected{failures: 3}
	f.expectReboot(metav1.ConditionUnknown, bootstrapv1.NodeUnknownReason, "cannot be reached")
	f.r.Workload.Clusters = connected
	f.expectReboot(metav1.ConditionFalse, bootstrapv1.RebootNotRequiredReason)

	f.Expect(f.api.Delete(f.ctx, f.node)).To(Succeed())
	announce()
	f.expectReboot(metav1.ConditionUnknown, bootstrapv1.NodeUnknownReason, "Node w does not exist")
}
