package cli_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func TestCancelWithdrawsARequestOnTheNode(t *testing.T) {
	f := live(t, "cancel")
	w := f.joined("cancel-a")
	f.annotate(w.node, node.RebootAnnotation, "kernel")
	f.runAt(bootstrapv1.PhasePreparing, w)
	f.Expect(f.run("reboot", "cancel-a", "--id", "later")).To(exits(0))

	f.Expect(f.run("cancel", "node/"+w.node.Name)).To(exits(0,
		`^machine/cancel-a: reboot "later" withdrawn`, `^node/live-cancel-a: reboot "kernel" withdrawn`, `"kernel" is (Preparing|Cancelling), and is undone`))
	_, run := f.runAt(bootstrapv1.PhaseCancelling, w)
	f.Expect(run.Outcome).To(Equal(bootstrapv1.OutcomeWithdrawn))
	f.Expect([]string{f.annotation(w.machine, node.RebootAnnotation), f.annotation(w.node, node.RebootAnnotation)}).To(HaveEach(BeEmpty()))
}

func TestCancelSaysWhatGoesOn(t *testing.T) {
	t.Parallel()
	f := staged(t)
	a, b, c := f.joined("a"), f.joined("b"), f.joined("c")
	deployment := f.deployment("workers", a, b, c)
	f.maintenancePolicy("nightly", bootstrapv1.KopsMaintenancePolicySpec{Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true}})
	applying := draining(b)
	applying.Phase = bootstrapv1.PhaseApplying
	own := record.Request{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourceMachine, ID: "own"}
	for w, r := range map[*worker]record.Record{a: {Run: draining(a)}, b: {Run: applying}, c: {Waiting: &bootstrapv1.MaintenanceWait{Request: own}}} {
		f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, encode(r))
	}
	for key, value := range map[string]string{
		node.UpgradeAnnotation: "march", node.ApproveAnnotation: "march", node.RebootAnnotation: "kernel",
		bootstrapv1.RolloutsAnnotation: encode(bootstrapv1.MaintenanceRollouts{bootstrapv1.MaintenanceReboot: {ID: "kernel", State: bootstrapv1.RolloutCompleted, Started: metav1.Now()}}),
	} {
		f.annotate(deployment, key, value)
	}

	f.Expect(f.run("cancel", "a")).To(exits(0, "no request to withdraw", "is Draining, and goes on as part of its rollout"))
	f.Expect(f.run("cancel", "c")).To(And(exits(0, `rollout of upgrade "march" includes this Machine: run capkops cancel md/workers`), Not(exits(0, "kernel"))))
	f.Expect(f.run("cancel", "md/workers", "--id", "april")).To(exits(1, `no unfinished request with the ID "april"`))
	f.Expect(f.run("cancel", "md/workers")).To(Equal(result{Out: `machinedeployment/workers: upgrade "march" withdrawn
Machine a: upgrade "march" is Draining, and is undone unless its agent has just begun to change the host
Machine b: upgrade "march" is Applying, and finishes anyway
Machine c: reboot "own" goes on; to withdraw it, run capkops cancel machine/c
KopsMaintenancePolicy nightly upgrades drifted nodes by itself: to stop that too, run capkops pause machinedeployment/workers
`}))
	f.Expect(f.annotation(deployment, node.RebootAnnotation)).To(Equal("kernel"))
	f.Expect(deployment.Annotations).NotTo(Or(HaveKey(node.UpgradeAnnotation), HaveKey(node.ApproveAnnotation)))

	t.Log("Without the workload cluster, only a request that must be on the Node is an error")
	f.setKubeconfig(nil)
	f.Expect(f.run("cancel", "c")).To(exits(1, `reboot "own" is not on the Machine.* kubectl annotate node \S+-c kops.cluster.x-k8s.io/reboot-$`))
	f.annotate(c.machine, node.RebootAnnotation, "own")
	f.Expect(f.run("cancel", "c")).To(exits(0, `reboot "own" withdrawn`, "Warning: if Node .* has a request too"))
}
