package controllers_test

import (
	"encoding/json"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/testenv"
)

func TestRotationNamesTheMachinesThatAreBehind(t *testing.T) {
	f := adopted(t, cloudStore)
	safe := f.condition(f.controlPlane, controlplanev1.CARotationSafeCondition)
	veteran := f.plainWorker("veteran")
	n := f.join(veteran)
	f.Eventually(safe).Should(is(metav1.ConditionTrue, controlplanev1.CASteadyReason))
	f.Eventually(f.latest(f.controlPlane)).ShouldNot(HaveField("Status.ServingKeypairID", BeEmpty()))
	old := f.controlPlane.Status.ServingKeypairID

	publish := func() []byte {
		snapshot, err := bootstrap.Read(f.ctx, bootstrap.Source{StateStore: f.store.URL(), ClusterName: f.store.ClusterName})
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(testenv.PublishCAs(f.ctx, api.Client, snapshot.Cluster().CACertificates)).Error().NotTo(HaveOccurred())
		return snapshot.Cluster().CACertificates
	}
	publish()
	_, cni := f.daemonPod(appsv1.RollingUpdateDaemonSetStrategyType, n)
	testenv.NextSecond()

	staged, err := f.store.StageCA()
	f.Expect(err).NotTo(HaveOccurred())
	f.Eventually(safe).Should(is(metav1.ConditionFalse, controlplanev1.CAStagedReason, "kops update cluster", "veteran"))
	f.Expect(f.store.ApplyCA()).To(Succeed())
	f.Eventually(safe).Should(is(metav1.ConditionFalse, controlplanev1.CAStagedReason, "the control plane does not trust it yet"))
	f.Expect(api.Trust(testenv.StandIn{CACert: publish()})).To(Succeed())
	recruit := f.plainWorker("recruit")
	f.boot(recruit)
	const oldPods = "these have DaemonSet pods that started before they could trust it, so upgrade or replace them: veteran"
	f.Eventually(safe).Should(HaveField("Message", HaveSuffix("do not promote it yet: these lack the staged CA, so upgrade or replace them: veteran; "+oldPods)))

	// The veteran's agent reports what an upgrade has left on the host.
	var authorities node.Authorities
	f.Expect(json.Unmarshal([]byte(recruit.secret.Annotations[node.AuthoritiesAnnotation]), &authorities)).To(Succeed())
	f.Expect(authorities.Trusted).To(And(HaveLen(2), ContainElement(authorities.Issuer)))
	f.change(n, func() {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, node.AuthoritiesAnnotation, recruit.secret.Annotations[node.AuthoritiesAnnotation])
	})
	f.Eventually(safe).Should(HaveField("Message", HaveSuffix("do not promote it yet: "+oldPods)))
	f.Expect(api.Client.Delete(f.ctx, cni)).To(Succeed())
	f.Eventually(safe).Should(is(metav1.ConditionTrue, controlplanev1.CAStagedReason, "safe to promote"))

	// This API server keeps the certificate that it has.
	f.Expect(f.store.PromoteCA(staged)).To(Succeed())
	f.Expect(f.store.ApplyCA()).To(Succeed())
	f.Eventually(safe).Should(is(metav1.ConditionFalse, controlplanev1.CAPromotedReason, "still uses CA "+old, "recruit, veteran"))

	f.change(n, func() {
		n.Annotations[node.ComponentAnnotationPrefix+"agent"], n.Annotations[node.UpgradeAnnotation] = "dev", "early"
	})
	f.Expect(api.Client.Status().Patch(f.ctx, n, client.RawPatch(client.Merge.Type(), []byte(
		`{"status":{"nodeInfo":{"kubeletVersion":"`+storeVersion+`","operatingSystem":"linux"},"conditions":[{"type":"Ready","status":"True"}]}}`)))).To(Succeed())
	f.Eventually(f.latest(veteran.machine)).Should(HaveField("Annotations", HaveKeyWithValue(bootstrapv1.MaintenanceAnnotation,
		ContainSubstring("kops-controller still signs with CA keypair "+old))))
	f.Expect(f.latest(n)()).NotTo(HaveField("Annotations", HaveKey(node.PlanAnnotation)))
}

func TestPromotingTooEarlyKeepsTheWorkingKubeconfig(t *testing.T) {
	f := adopted(t, cloudStore)
	safe := f.condition(f.controlPlane, controlplanev1.CARotationSafeCondition)
	f.Eventually(safe).Should(isTrue())
	kubeconfig := f.data(&corev1.Secret{ObjectMeta: f.meta("main-kubeconfig")})
	working, err := kubeconfig()
	f.Expect(err).NotTo(HaveOccurred())

	f.setPaused(true)
	f.Eventually(safe).Should(is(metav1.ConditionUnknown, controlplanev1.CAUnknownReason, "paused"))
	staged, err := f.store.StageCA()
	f.Expect(errors.Join(err, f.store.PromoteCA(staged), f.store.ApplyCA())).To(Succeed())
	f.Consistently(kubeconfig).Should(Equal(working))
	f.setPaused(false)
	f.Eventually(safe).Should(is(metav1.ConditionFalse, controlplanev1.CAPromotedReason))
	f.Consistently(kubeconfig).Should(Equal(working))
}
