package snapshot

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

func TestABrokenNodeIsNotUpToDateWhileItsConditionLags(t *testing.T) {
	w := Worker{Holder: &clusterv1.Machine{}, Config: &bootstrapv1.KopsConfig{}}
	w.Config.Status.Conditions = []metav1.Condition{{Type: bootstrapv1.UpToDateCondition, Status: metav1.ConditionTrue}}
	for stored, want := range map[string]string{`{}`: bootstrapv1.UpToDateReason, `{"broken":"the kubelet is down"}`: bootstrapv1.DriftedReason} {
		w.Holder.SetAnnotations(map[string]string{bootstrapv1.MaintenanceAnnotation: stored})
		state, _, _ := w.Drift()
		NewWithT(t).Expect(state).To(Equal(want))
	}
}
