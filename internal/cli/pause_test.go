package cli_test

import (
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/test/teststore"
)

func (f *fixture) maintenanceOf(w *worker) func() (record.Status, error) {
	return func() (record.Status, error) {
		err := f.get(w.machine)
		return record.StatusOf(w.machine), err
	}
}

func TestEachPauseHoldsUntilItsResume(t *testing.T) {
	f := live(t, "held")
	w := f.joined("held-a")
	deployment := f.deployment("held", w)
	f.maintenancePolicy("held", bootstrapv1.KopsMaintenancePolicySpec{})
	pauses := []struct{ name, reason string }{
		{"held", "ClusterPaused"}, {"md/held", "MachineDeploymentPaused"}, {"held-a", "MachinePaused"}, {"policy/held", "PolicyPaused"},
	}
	for _, p := range pauses {
		f.Expect(f.run("pause", p.name)).To(And(exits(0, "maintenance paused$"), HaveField("Err", "")))
	}
	f.Expect(f.run("pause", "node/"+w.node.Name)).To(exits(0, "machine/held-a: maintenance paused already"))
	f.Expect(f.run("reboot", "held-a", "--id", "kernel")).To(exits(0))
	f.Eventually(func() (any, error) { return f.controlPlane.Status.Conditions, f.get(f.controlPlane) }).Should(
		ContainElement(And(HaveField("Type", "Maintaining"), HaveField("Reason", "Paused"))))

	f.Expect(f.run("reboot", "md/held", "--dry-run").Out).To(ContainSubstring("the cluster's maintenance is paused"))

	t.Log("Cluster API is not paused, and a new Machine gets its data")
	f.Expect([]error{f.get(f.cluster), f.get(deployment)}).To(HaveEach(Succeed()))
	f.Expect([]*bool{f.cluster.Spec.Paused, deployment.Spec.Paused}).To(HaveEach(BeNil()))
	f.joined("held-new")

	for i, p := range pauses {
		f.Eventually(f.maintenanceOf(w)).Should(HaveField("Reason", p.reason))
		resumed := f.run("resume", p.name)
		f.Expect(resumed).To(exits(0, "maintenance resumed"))
		for _, other := range pauses[i+1:] {
			f.Expect(resumed).To(exits(0, `^Still holds: .*capkops resume \S*`+other.name+"$"))
		}
	}
	f.serve(node.StateSucceeded, w)
	f.Eventually(f.maintenanceOf(w)).Should(HaveField("State", BeEquivalentTo("Succeeded")))
	f.Expect(f.run("resume", "held")).To(Equal(result{Out: "cluster/held: capkops pause had not paused it\n"}))
}

func TestPauseAndResumeLiftAPolicysHalt(t *testing.T) {
	f := live(t, "lifted")
	a, b := f.joined("lifted-a"), f.joined("lifted-b")
	f.maintenancePolicy("lifted", bootstrapv1.KopsMaintenancePolicySpec{Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true}})
	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), int64(77), "KubeletConfig", "maxPods")).To(Succeed())
	first, _ := f.runAt(bootstrapv1.PhasePreparing, a, b)
	second := map[*worker]*worker{a: b, b: a}[first]
	f.serve(node.StateRolledBack, first)
	f.Eventually(func() string { return f.annotation(f.controlPlane, schedule.TableAnnotation) }).Should(ContainSubstring("halts"))

	for _, name := range []string{"policy/lifted", second.machine.Name} {
		f.Expect(f.run("resume", name)).To(exits(0, "had not paused it", "Still holds: .*halted at Machine "+first.machine.Name))
	}
	f.Expect(f.run("pause", "policy/lifted")).To(exits(0, "This lifts the halt at Machine "+first.machine.Name))
	f.Expect(f.run("resume", "policy/lifted")).To(And(exits(0, "maintenance resumed"), Not(exits(0, "Still holds"))))
	f.runAt(bootstrapv1.PhasePreparing, second)
}

func TestAPolicyStaysPausedUntilTheManagerHasLiftedItsHalt(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w := f.joined("a")
	policy := f.maintenancePolicy("nightly", bootstrapv1.KopsMaintenancePolicySpec{Paused: true})
	paused := func() (bool, error) { err := f.get(policy); return policy.Spec.Paused, err }
	f.setTable(schedule.Table{Halts: []schedule.Halt{{Owner: "nightly", Request: automaticUpgrade, Machine: "a", Message: "halted"}}})
	f.Expect(f.run("resume", "policy/nightly", "--timeout", "2s")).To(exits(3, "policy/nightly stays paused"))
	f.Expect(paused()).To(BeTrue())

	ending := draining(w)
	ending.Request, ending.Phase, ending.Outcome = automaticUpgrade, bootstrapv1.PhaseEnding, bootstrapv1.OutcomeFailed
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, encode(record.Record{Run: ending}))
	f.setTable(schedule.Table{})
	p := f.start("resume", "kopsmaintenancepolicies", "nightly")
	f.Eventually(p.out).Should(gbytes.Say("waiting for the manager"))
	f.Expect(paused()).To(BeTrue())
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, "")
	f.Expect(<-p.done).To(exits(0, "policy/nightly: maintenance resumed"))
	f.Expect(paused()).To(BeFalse())
}

func TestResumeUndoesOnlyItsOwnPause(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	w := f.joined("a")
	deployment := f.deployment("workers", w)
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, encode(record.Record{Run: draining(w)}))
	f.Expect(f.run("pause", "md/workers")).To(exits(0, `Machine a: upgrade "march" is Draining, and finishes anyway`, "Warning: the manager has not reported its version"))
	const hold = "maintenance of md/workers is paused: lift that with capkops resume md/workers"
	f.Expect(f.run("status")).To(exits(0, "Warning: "+hold))
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, "")
	f.Expect(f.run("doctor")).To(exits(0, "warning +Rollouts .*"+hold))

	f.change(deployment, func() { deployment.Spec.Paused = new(true) })
	f.annotate(w.machine, clusterv1.PausedAnnotation, "true")
	f.setTable(schedule.Table{Halts: []schedule.Halt{
		{Owner: "workers", Request: marchUpgrade, Machine: "gone", Message: "halted here"}, {Owner: "others", Request: marchUpgrade, Machine: "x", Message: "halted elsewhere"},
	}})
	f.Expect(f.run("resume", "md/workers").Out).To(Equal(`machinedeployment/workers: maintenance resumed
Still holds: MachineDeployment workers is paused for Cluster API: set its spec.paused to false
Still holds: Machine a is paused for Cluster API: remove its annotation cluster.x-k8s.io/paused
Still holds: halted here
`))
	f.Expect(f.annotation(deployment, node.PausedAnnotation)).To(BeEmpty())
	f.Expect(deployment.Spec.Paused).To(HaveValue(BeTrue()))

	f.joined("prod")
	f.Expect(f.run("pause", "prod")).To(exits(1, "write cluster/prod or machine/prod"))
	f.Expect(f.run("pause", "gone")).To(exits(1, `has no cluster "gone"`))
	f.Expect(f.run("pause", "a", f.viewer())).To(exits(1, "cannot patch"))
}
