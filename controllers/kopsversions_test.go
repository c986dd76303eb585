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

// kops reconcile cluster applies the workers only once it has rolled the control plane.
func TestMachinesKeepTheirNodeupUntilTheNewKopsReachesThem(t *testing.T) {
	const held = "kops.cluster.x-k8s.io/held-groups"
	f := adopted(t, cloudStore)
	running := f.plainWorker("running")
	data := f.boot(running)
	f.Expect(f.store.Set(teststore.CompletedSpec, "2.9.9", "spec", "containerd", "version")).To(Succeed())
	f.Expect(f.store.Write(teststore.KopsVersion, []byte("1.37.1"))).To(Succeed())
	f.Eventually(f.condition(f.controlPlane, controlplanev1.StoreReadableCondition)).
		Should(is(metav1.ConditionTrue, controlplanev1.StoreReadReason, "kOps 1.37.1 has yet to apply", "nodes"))
	f.Expect(f.ready(f.plainWorker("new"))).To(Equal(data))
	f.Eventually(f.condition(running.config, bootstrapv1.UpToDateCondition)).Should(isTrue())

	// After a restart or a move, the annotation is all that a manager knows.
	f.Eventually(f.latest(f.controlPlane)).Should(HaveField("Annotations", HaveKey(held)))
	moved := prepareAnother(t, f.store)
	metav1.SetMetaDataAnnotation(&moved.controlPlane.ObjectMeta, held, f.controlPlane.Annotations[held])
	moved.adopt()
	moved.Expect(moved.ready(moved.plainWorker("worker"))).To(ContainSubstring("/kops/" + teststore.NodeupVersion + "/"))

	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), "2.9.9", "containerdConfig", "version")).To(Succeed())
	f.Eventually(f.condition(running.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason))
	f.Expect(f.ready(f.plainWorker("newest"))).To(And(ContainSubstring("/kops/1.37.1/"), ContainSubstring("2.9.9")))
	f.Eventually(f.latest(f.controlPlane)).ShouldNot(HaveField("Annotations", HaveKey(held)))
}
