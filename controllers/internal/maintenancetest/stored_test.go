package maintenancetest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

func TestLosingTheRolloutsRepeatsNothing(t *testing.T) {
	for name, lose := range map[string]func(*fixture){
		"removed": func(f *fixture) { f.unannotate(f.deploymentNow(), bootstrapv1.RolloutsAnnotation) },
		"damaged": func(f *fixture) { f.annotate(f.deploymentNow(), bootstrapv1.RolloutsAnnotation, "{") },
		"emptied": func(f *fixture) { f.annotate(f.deploymentNow(), bootstrapv1.RolloutsAnnotation, `{"Reboot":{}}`) },
		"replaced by an earlier rollout": func(f *fixture) {
			f.annotate(f.deploymentNow(), bootstrapv1.RolloutsAnnotation, `{"Upgrade":{"id":"zero","state":"Completed","started":"2020-01-01T00:00:00Z"}}`)
		},
		"replaced by an earlier state": func(f *fixture) {
			f.annotate(f.deploymentNow(), bootstrapv1.RolloutsAnnotation, strings.Replace(f.deploymentNow().Annotations[bootstrapv1.RolloutsAnnotation], "Completed", "Running", 1))
		},
		"once every Machine was replaced": func(f *fixture) {
			f.delete(f.workers[0].machine())
			f.unannotate(f.deploymentNow(), bootstrapv1.RolloutsAnnotation)
		},
		"together with their backup": func(f *fixture) {
			f.unannotate(f.deploymentNow(), bootstrapv1.RolloutsAnnotation)
			f.unannotate(f.controlPlane, capi.RolloutsBackupAnnotation)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			// The first worker would count as newer than the rollout, but for its version.
			f.clock.SetTime(time.Now().Add(-time.Hour))
			deployment := f.deployment(1)
			f.annotate(deployment, node.UpgradeAnnotation, "one")
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{1}))

			f.worker()
			f.clock.Step(2 * time.Hour)
			lose(f)
			f.restart()
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{1, 0}))
			f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(And(HaveField("ID", "one"), HaveField("State", bootstrapv1.RolloutCompleted)))
		})
	}
}

func TestARolloutKeepsItsTargetWhenItsAnnotationsAreLost(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.deployment(2), node.UpgradeAnnotation, "one")
	f.holdAll(node.StateApplying)
	f.settle()
	f.applyVersion("v1.34.9")
	f.patch(f.deploymentNow(), `{"metadata":{"annotations":{%q:null,%q:null}}}`, bootstrapv1.RolloutsAnnotation, bootstrapv1.RolloutVersionAnnotation)
	f.restart()
	f.holdAll("")
	f.settle()
	f.Expect(f.workers[1].record()).To(ended(bootstrapv1.OutcomeSucceeded, newVersion))
}

func TestARequestInAMachineTemplateIsRefused(t *testing.T) {
	inTemplate := fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:"one"}}}}}`, node.RebootAnnotation)
	for name, handDown := range map[string]func(*fixture, *worker){
		"of the MachineDeployment": func(f *fixture, w *worker) {
			f.patch(f.deploymentNow(), "%s", inTemplate)
			f.annotate(w.machine(), node.RebootAnnotation, "one")
		},
		"of the MachineSet": func(f *fixture, w *worker) {
			f.patch(f.set, "%s", inTemplate)
			f.annotate(w.machine(), node.RebootAnnotation, "one")
		},
		"that no longer has it": func(f *fixture, w *worker) {
			patch := client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"one"}}}`, node.RebootAnnotation))
			f.Expect(api.Client.Patch(f.ctx, w.machine(), patch, client.FieldOwner("capi-machineset"))).To(Succeed())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.deployment(1)
			f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{})
			handDown(f, f.workers[0])
			f.settle()
			handDown(f, f.worker())
			f.settle()
			for _, w := range f.workers {
				f.Expect(w.record()).To(ended(bootstrapv1.OutcomeRefused, "spec.template.metadata.annotations"))
				f.Expect(w.Plans).To(BeEmpty())
				f.Expect(f.recorder.Events).To(Receive(HavePrefix("Warning RebootRefused")))
			}
			f.Expect(f.policyStatus().Failed).To(BeEquivalentTo(2))
			f.Expect(f.maintaining().Message).To(ContainSubstring("spec.template.metadata.annotations"))
		})
	}
}

func TestRecordsThatMakeNoSenseAreNamed(t *testing.T) {
	for name, damage := range map[string]func(string) string{
		"an empty run":     func(string) string { return `{"run":{}}` },
		"an unknown phase": func(text string) string { return strings.Replace(text, `"Applying"`, `"Melting"`, 1) },
		"an unknown kind":  func(text string) string { return strings.Replace(text, `"Reboot"`, `"Repaint"`, 1) },
		"a newer format":   func(text string) string { return strings.Replace(text, `"format":1`, `"format":2`, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			f, w := rolloutHeldAt(t, node.StateApplying)
			sound := w.machine().Annotations[bootstrapv1.MaintenanceAnnotation]
			f.annotate(w.machine(), bootstrapv1.MaintenanceAnnotation, damage(sound))
			w.HoldAt = ""
			f.settle()
			f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceNodeBrokenReason, bootstrapv1.MaintenanceAnnotation+" of "+w.Node))
			f.Expect(w.machine().Annotations).To(HaveKeyWithValue(bootstrapv1.MaintenanceAnnotation, damage(sound)))
			f.Expect(f.applied()).To(Equal([]int{1, 0}), "its node may be down, so it keeps its slot")

			f.annotate(w.machine(), bootstrapv1.MaintenanceAnnotation, sound)
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{1, 1}))
		})
	}
}

func TestANodeWhoseRecordIsRemovedInMidRunIsBroken(t *testing.T) {
	f, w := rebootHeldAt(t, node.StateApplying)
	next := f.worker()
	f.annotate(next.node(), node.RebootAnnotation, "one")
	f.unannotate(w.node(), node.RebootAnnotation)
	f.unannotate(w.machine(), bootstrapv1.MaintenanceAnnotation)
	f.unannotate(w.node(), bootstrapv1.MaintenanceCopyAnnotation)
	f.settle()
	f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceNodeBrokenReason, "the record of its run was lost"))
	f.Expect(next.Plans).To(BeEmpty(), "the node keeps its slot")
	f.Expect(w.node().Annotations).NotTo(HaveKey(node.PlanAnnotation))

	w.HoldAt = ""
	f.settle()
	f.annotate(w.node(), node.RebootAnnotation, "two")
	f.after(time.Second)
	w.expectInService()
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
}

func TestATableThatMakesNoSenseStallsAndStrandsNoNode(t *testing.T) {
	for _, table := range []string{`{"slots":[{}]}`, `{"halts":[{}]}`, `{"format":2}`} {
		t.Run(table, func(t *testing.T) {
			f, w := blockedDrain(t, bootstrapv1.MaintenanceDrain{})
			f.settle()
			f.annotate(f.controlPlane, schedule.TableAnnotation, table)
			f.settle()
			f.Expect(f.maintaining()).To(condition(metav1.ConditionUnknown, controlplanev1.MaintenanceStalledReason, schedule.TableAnnotation))
			w.expectInService()
			f.unannotate(f.controlPlane, schedule.TableAnnotation)
			f.settle()
			f.Expect(w.phase()).To(Equal(bootstrapv1.PhaseDraining))
		})
	}
}

func TestKillAfterEveryWriteOfAFailingRollout(t *testing.T) {
	for survived, writes := false, 1; !survived && !t.Failed(); writes++ {
		survived = true
		t.Run(fmt.Sprint(writes), func(t *testing.T) {
			f := newFixture(t)
			f.annotate(f.deployment(2), node.RebootAnnotation, "one")
			f.workers[0].Ending = node.StateRolledBack
			f.killAfter = writes
			f.settle()
			survived = f.killAfter > 0
			f.Expect(f.applied()).To(Equal([]int{1, 0}))
			f.Expect(f.rollout(bootstrapv1.MaintenanceReboot).State).To(Equal(bootstrapv1.RolloutHalted))
			f.workers[0].expectInService()
		})
	}
}
