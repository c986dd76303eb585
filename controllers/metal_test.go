package controllers_test

import (
	"crypto/ecdsa"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/keyutil"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

func host(name string) *unstructured.Unstructured {
	h := &unstructured.Unstructured{}
	h.SetAPIVersion("kops.k8s.io/v1alpha2")
	h.SetKind("Host")
	h.SetNamespace("kops-system")
	h.SetName(name)
	return h
}

func (f *fixture) hostSpec(name, field string) string {
	f.t.Helper()
	h := host(name)
	f.Expect(f.get(h)).To(Succeed())
	value, _, err := unstructured.NestedString(h.Object, "spec", field)
	f.Expect(err).NotTo(HaveOccurred())
	return value
}

func TestEachBareMetalMachineHasItsOwnKeyAndHost(t *testing.T) {
	f := adopted(t, &metalStore.Store)
	first, second := f.plainWorker(f.namespace+"-1"), f.plainWorker(f.namespace+"-2")
	for _, w := range []*worker{first, second} {
		data, name := f.ready(w), w.machine.Name
		key := &corev1.Secret{ObjectMeta: f.meta(name + "-host-key")}
		f.Expect(f.get(key)).To(Succeed())
		f.Expect(metav1.IsControlledBy(key, w.config)).To(BeTrue())
		f.Expect(data).To(Equal(f.rendered(storeVersion, bootstrap.Request{Host: &bootstrap.Host{Name: name, PrivateKey: key.Data["private.pem"]}})))

		private, err := keyutil.ParsePrivateKeyPEM(key.Data["private.pem"])
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(keyutil.ParsePublicKeysPEM([]byte(f.hostSpec(name, "publicKey")))).To(ConsistOf(Satisfy(private.(*ecdsa.PrivateKey).PublicKey.Equal)))
		f.Expect(f.hostSpec(name, "instanceGroup")).To(Equal(teststore.MetalGroup))
	}
	publicKey := f.hostSpec(first.machine.Name, "publicKey")
	f.Expect(publicKey).NotTo(Equal(f.hostSpec(second.machine.Name, "publicKey")))

	before := f.ready(first)
	f.change(first.config, func() { first.config.Spec.PreNodeupCommands = []string{"true"} })
	f.Eventually(f.data(first.secret)).ShouldNot(Equal(before))
	f.Expect(f.hostSpec(first.machine.Name, "publicKey")).To(Equal(publicKey))

	f.Expect(api.Client.Delete(f.ctx, first.machine)).To(Succeed())
	f.Eventually(f.exists(first.machine)).Should(BeFalse())
	f.Expect(f.exists(host(first.machine.Name))()).To(BeFalse())
	f.Expect(f.exists(host(second.machine.Name))()).To(BeTrue())
}

func TestHostOfAnotherIsLeftAlone(t *testing.T) {
	f := adopted(t, &metalStore.Store)
	enrolled := host(f.namespace)
	f.create(enrolled)
	created := enrolled.GetResourceVersion()
	w := f.plainWorker(f.namespace)
	f.refused(w, bootstrapv1.HostNotRegisteredReason, "not this Machine's")

	f.Expect(api.Client.Delete(f.ctx, w.machine)).To(Succeed())
	f.Eventually(f.exists(w.config)).Should(BeFalse())
	f.Expect(f.get(enrolled)).To(Succeed())
	f.Expect(enrolled.GetResourceVersion()).To(Equal(created))
}

func TestHostOutlivesAMove(t *testing.T) {
	f := adopted(t, &metalStore.Store)
	w := f.plainWorker(f.namespace)
	f.boot(w)
	f.setPaused(true)
	f.Eventually(f.condition(w.config, "Paused")).Should(isTrue())
	f.Expect(api.Client.Delete(f.ctx, w.config)).To(Succeed())
	f.Consistently(f.exists(host(f.namespace))).Should(BeTrue())
}

func TestBareMetalRefusesMachinePools(t *testing.T) {
	f := adopted(t, &metalStore.Store)
	_, w := f.pool("pool")
	f.refused(w, bootstrapv1.OwnerUnsupportedReason, "MachineDeployment")
}
