package maintenancetest

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
)

func TestInPlaceUpdatesWaitForSkewAndHaltAtAFailure(t *testing.T) {
	f := newFixture(t)
	f.deployment(2)
	f.patchStatus(f.controlPlaneNow(), `{"version":%q}`, oldVersion)
	for _, w := range f.workers {
		w.pinVersion(newVersion)
		f.patch(w.machine(), `{"metadata":{"annotations":{%q:"",%q:"id"}},"spec":{"version":%q}}`,
			clusterv1.UpdateInProgressAnnotation, bootstrapv1.InPlaceUpdateAnnotation, newVersion)
	}
	bad := f.workers[0]
	bad.Ending = node.StateRolledBack
	f.settle()
	f.Expect(bad.record()).To(waiting("newer than the control plane"))

	f.patchStatus(f.controlPlaneNow(), `{"version":%q}`, newVersion)
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
	f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceHaltedReason, "upgrade this Machine by annotation"))

	bad.Ending = ""
	f.annotate(bad.machine(), node.UpgradeAnnotation, "again")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
	f.expectIdle()
}
