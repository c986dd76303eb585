package maintenancetest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/run"
)

func (w *worker) taint() *worker {
	w.f.patch(w.node(), `{"spec":{"taints":[{"key":"other","effect":"NoSchedule"},{"key":%q,"effect":"NoSchedule"}]}}`, node.PackagesTaint)
	return w
}

func (w *worker) markNew() *worker {
	w.f.annotate(w.machine(), node.AwaitsPackagesAnnotation, "true")
	return w
}

func (w *worker) expectAdmitted() {
	w.f.t.Helper()
	w.f.Expect(w.node().Spec.Taints).To(ConsistOf(HaveField("Key", "other")))
	w.f.Expect(w.machine().Annotations).NotTo(HaveKey(node.AwaitsPackagesAnnotation))
}

// shut lets nothing start: it is paused, its window is closed, and it would soak for ever.
func (f *fixture) shut() {
	f.policy("shut", bootstrapv1.KopsMaintenancePolicySpec{
		Paused:  true,
		Windows: []bootstrapv1.MaintenanceWindow{{Start: f.clock.Now().UTC().Add(6 * time.Hour).Format("15:04"), Duration: metav1.Duration{Duration: time.Minute}}},
		Settle:  bootstrapv1.MaintenanceSettle{Soak: &metav1.Duration{Duration: time.Hour}},
	})
}

func TestNewNodesWaitForNoWindowOrSlot(t *testing.T) {
	f := newFixture(t)
	one, two, impostor, served := f.worker().markNew().taint(), f.worker().markNew().taint(), f.worker().taint(), f.worker().markNew()
	two.setReady(corev1.ConditionFalse)
	f.shut()
	f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionDrain)
	f.holdAll(node.StateApplying)
	f.settle()
	f.Expect(f.applied()).To(HaveExactElements(1, 1, 0, 0))
	f.Expect(run.AwaitsPackages(one.node())).To(BeTrue())
	f.Expect(two.Applied[0].Packages.KeepReady).To(BeFalse())

	f.holdAll("")
	f.settle()
	for _, w := range []*worker{one, two} {
		w.expectAdmitted()
		w.expectInService()
	}
	f.Expect(impostor.Plans).To(BeEmpty(), "a taint does not make a node new")
	f.Expect(served.Plans).To(BeEmpty(), "a node that may have pods is drained only as the policy says")
	f.Expect(served.machine().Annotations).NotTo(HaveKey(node.AwaitsPackagesAnnotation))
	f.expectNoWrite()
}

func TestANewNodeWithoutTheTaintGetsQuietPackagesAtOnce(t *testing.T) {
	f := newFixture(t)
	f.worker()
	f.worker().markNew()
	f.shut()
	f.patch(f.controlPlane, `{"metadata":{"annotations":{%q:"true"}}}`, node.PausedAnnotation)
	f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	f.settle()
	f.Expect(f.applied()).To(HaveExactElements(0, 1))
}

func TestANewNodeTakesNoSlotFromAnother(t *testing.T) {
	f := newFixture(t)
	created, serving := f.worker().markNew().taint(), f.worker()
	created.HoldAt = node.StatePreparing
	f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	f.settle()
	f.Expect(created.phase()).To(Equal(bootstrapv1.PhasePreparing))
	f.Expect(serving.record().Packages.Installed).To(HaveLen(1))
}

func TestANewNodeStaysTaintedWithoutItsPackages(t *testing.T) {
	f := newFixture(t)
	failing := f.worker().markNew().taint()
	failing.Ending = node.StateRolledBack
	f.want("a")
	f.after(time.Hour)
	f.Expect(run.AwaitsPackages(failing.node())).To(BeTrue(), "there is no bundle")
	f.activate("1.0.0", bootstrapv1.DisruptionDrain)
	f.settle()
	f.Expect(run.AwaitsPackages(failing.node())).To(BeTrue())

	next := f.worker().markNew().taint()
	f.settle()
	next.expectAdmitted()
	f.Expect(f.applied()).To(HaveExactElements(1, 1))
}

func TestABrokenNewNodeCanBeFixed(t *testing.T) {
	f := newFixture(t)
	w, asked := f.worker().markNew().taint(), f.want("a")
	w.Ending = node.StateBroken
	f.activate("1.0.0", bootstrapv1.DisruptionDrain)
	f.settle()
	f.Expect(w.record().Broken).NotTo(BeEmpty())

	w.Ending = ""
	w.cordon(false)
	f.annotate(asked, node.RetryAnnotation, "1")
	f.settle()
	w.expectAdmitted()
}

func TestNoNodeIsStranded(t *testing.T) {
	f := newFixture(t)
	for _, w := range []*worker{f.worker().markNew().taint(), f.worker().taint()} {
		f.settle()
		w.expectAdmitted()
	}

	agentless := f.worker().markNew().taint()
	f.unannotate(agentless.node(), node.ComponentAnnotationPrefix+"agent")
	f.want("a")
	f.settle()
	f.Expect(run.AwaitsPackages(agentless.node())).To(BeTrue())
	f.Expect(f.reconcileAll().RequeueAfter).NotTo(BeZero())
	f.after(10 * time.Minute)
	agentless.expectAdmitted()
	f.Expect(agentless.events()).To(ContainElement("PackagesSkipped"))
}
