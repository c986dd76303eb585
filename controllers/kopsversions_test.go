package controllers_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestOneManagerServesSeveralKopsMinors(t *testing.T) {
	t.Parallel()
	fixtures, workers := map[string]*fixture{}, map[string]*worker{}
	for _, version := range []string{"1.34.0", "1.35.0", "1.38.0"} {
		f := prepareAnother(t, cloudStore)
		f.Expect(f.store.Write(teststore.KopsVersion, []byte(version))).To(Succeed())
		fixtures[version], workers[version] = f.adopt(), f.plainWorker("worker")
	}
	fixtures["1.34.0"].refused(workers["1.34.0"], bootstrapv1.KopsVersionUnsupportedReason, "1.34.0", "1.37.0")
	older, newer := fixtures["1.35.0"], fixtures["1.38.0"]
	older.Expect(older.ready(workers["1.35.0"])).To(ContainSubstring("/kops/1.35.0/linux/amd64/nodeup\n"))
	newer.Expect(newer.ready(workers["1.38.0"])).To(ContainSubstring("/kops/1.38.0/linux/amd64/nodeup.xz\n"))
	newer.Eventually(newer.condition(newer.controlPlane, controlplanev1.StoreReadableCondition)).
		Should(is(metav1.ConditionTrue, controlplanev1.StoreReadReason, "1.38.0", "1.37.0"))
}

func TestGivenNodeupMustBeOfTheStoresKops(t *testing.T) {
	f := prepare(t, cloudStore)
	f.controlPlane.Spec.Nodeup, f.controlPlane.Spec.NodeupVersion = teststore.NodeupDigests(), "1.36.0"
	w := f.adopt().plainWorker("worker")
	f.refused(w, controlplanev1.NodeupVersionMismatchReason, "1.36.0", teststore.NodeupVersion)
	f.change(f.controlPlane, func() { f.controlPlane.Spec.NodeupVersion = "v" + teststore.NodeupVersion })
	f.ready(w)
}
