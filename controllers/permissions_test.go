package controllers_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestTheListedPermissionsSufficeForTheLifeOfABareMetalMachine(t *testing.T) {
	f := fromMetalFlavor(t)
	kubeconfig, err := api.SuppliedKubeconfig(f.ctx, "rbac.yaml", "rbac-cluster-api.yaml", "rbac-metal.yaml")
	f.Expect(err).NotTo(HaveOccurred())
	f.supplyKubeconfig(kubeconfig)
	f.adopt().expectAvailable()

	w := f.plainWorker(f.namespace)
	f.ready(w)
	registered := host(w.machine.Name)
	f.change(registered, func() {
		f.Expect(unstructured.SetNestedField(registered.Object, "other", "spec", "instanceGroup")).To(Succeed())
	})
	f.change(w.config, func() { w.config.Spec.PreNodeupCommands = []string{"true"} })
	f.Eventually(func() string { return f.hostSpec(w.machine.Name, "instanceGroup") }).Should(Equal(teststore.MetalGroup))

	n := f.join(w)
	f.Eventually(f.latest(n)).Should(HaveField("Annotations", And(HaveKey(node.LabelsAnnotation), HaveKey(clusterv1.MachineAnnotation))))
	setVolumes := func(volumes string) {
		f.Expect(api.Client.Status().Patch(f.ctx, n, client.RawPatch(client.Merge.Type(), []byte(`{"status":{"volumesAttached":`+volumes+`}}`)))).To(Succeed())
	}
	setVolumes(`[{"name":"attached-disk","devicePath":""}]`)
	// Cluster API evicts a DaemonSet's pod only once it has read that the DaemonSet is gone.
	pod := &corev1.Pod{ObjectMeta: f.meta("orphan"), Spec: corev1.PodSpec{
		NodeName: n.Name, TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "c", Image: "i"}},
	}}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "gone", UID: "1", Controller: new(true)}}
	f.create(pod)

	f.Expect(api.Client.Delete(f.ctx, w.machine)).To(Succeed())
	f.Eventually(f.condition(w.machine, clusterv1.MachineDeletingCondition)).Should(
		is(metav1.ConditionTrue, clusterv1.MachineDeletingWaitingForVolumeDetachReason, "attached-disk"))
	setVolumes("null")
	f.Eventually(f.exists(w.machine)).Should(BeFalse())
	for _, object := range []client.Object{pod, n, registered} {
		f.Expect(f.exists(object)()).To(BeFalse(), "%T", object)
	}
}
