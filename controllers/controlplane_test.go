package controllers_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

func (f *fixture) supplyKubeconfig(kubeconfig []byte) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: f.meta("main-kubeconfig"), Type: clusterv1.ClusterSecretType, Data: map[string][]byte{"value": kubeconfig}}
	secret.Labels = map[string]string{clusterv1.ClusterNameLabel: f.cluster.Name}
	f.create(secret)
	return secret
}

func (f *fixture) storeFiles() map[string]string {
	files := map[string]string{}
	f.Expect(filepath.WalkDir(f.store.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = string(content)
		return err
	})).To(Succeed())
	return files
}

func TestAdoption(t *testing.T) {
	f := prepare(t, cloudStore)
	files := f.storeFiles()
	f.adopt()
	f.Eventually(f.condition(f.controlPlane, controlplanev1.AvailableCondition)).Should(isTrue())
	f.Eventually(f.latest(f.controlPlane)).Should(HaveField("Status", And(
		HaveField("Initialization.ControlPlaneInitialized", HaveValue(BeTrue())),
		HaveField("ExternalManagedControlPlane", HaveValue(BeTrue())),
		HaveField("Version", HavePrefix("v1.34.")),
		HaveField("Versions", ConsistOf(HaveField("Version", HavePrefix("v1.34.")))),
		HaveField("StoreVersion", storeVersion),
		HaveField("KopsVersion", HavePrefix("1.37.")))))
	// Cluster API's own connection proves the kubeconfig.
	f.Eventually(f.condition(f.cluster, clusterv1.ClusterRemoteConnectionProbeCondition)).Should(isTrue())
	f.Eventually(f.condition(f.cluster, clusterv1.ClusterControlPlaneInitializedCondition)).Should(isTrue())
	f.Expect(f.cluster.Spec.ControlPlaneEndpoint).To(Equal(api.Endpoint()))

	f.Expect(api.Client.Delete(f.ctx, f.cluster)).To(Succeed())
	f.Eventually(f.exists(f.cluster)).Should(BeFalse())
	f.Expect(f.exists(f.controlPlane)()).To(BeFalse())
	f.Expect(f.storeFiles()).To(Equal(files))
}

func TestEndpointComesFromTheStore(t *testing.T) {
	f := prepare(t, &metalStore.Store)
	f.controlPlane.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{}
	// The store's address has no API server, so this kubeconfig is the one that gets used.
	f.supplyKubeconfig(api.Kubeconfig)
	f.adopt()
	f.Eventually(f.latest(f.cluster)).Should(HaveField("Spec.ControlPlaneEndpoint", clusterv1.APIEndpoint{Host: "127.0.0.1", Port: 443}))
}

func TestKubeconfigIsShortLivedAndRenewed(t *testing.T) {
	f := prepare(t, cloudStore)
	s3 := f.overS3()
	f.adopt()
	secret := &corev1.Secret{ObjectMeta: f.meta("main-kubeconfig")}
	remaining := func(g Gomega) time.Duration {
		g.Expect(f.get(secret)).To(Succeed())
		config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
		g.Expect(err).NotTo(HaveOccurred())
		certificates, err := cert.ParseCertsPEM(config.CertData)
		g.Expect(err).NotTo(HaveOccurred())
		return time.Until(certificates[0].NotAfter)
	}
	fresh := And(BeNumerically("<=", kubeconfigLifetime), BeNumerically(">", kubeconfigLifetime*2/3))
	f.Eventually(remaining).Should(fresh)
	f.Expect(metav1.IsControlledBy(secret, f.controlPlane)).To(BeTrue())

	f.stageCA()
	f.Eventually(func(g Gomega) {
		g.Expect(f.get(secret)).To(Succeed())
		config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(cert.ParseCertsPEM(config.CAData)).To(HaveLen(2))
	}).Should(Succeed())

	// An aged certificate is replaced even while the store is down.
	s3.SetFault(teststore.Forbid)
	f.Eventually(f.condition(f.controlPlane, controlplanev1.StoreReadableCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.StoreForbiddenReason))
	snapshot, err := bootstrap.Read(f.ctx, bootstrap.Source{StateStore: f.store.URL(), ClusterName: f.store.ClusterName})
	f.Expect(err).NotTo(HaveOccurred())
	f.change(secret, func() {
		config, err := clientcmd.Load(secret.Data["value"])
		f.Expect(err).NotTo(HaveOccurred())
		user := config.AuthInfos[f.cluster.Name]
		user.ClientCertificateData, user.ClientKeyData, err = snapshot.IssueClientCertificate("aged", nil, time.Now().Add(-time.Hour), time.Now().Add(kubeconfigLifetime/2))
		f.Expect(err).NotTo(HaveOccurred())
		secret.Data["value"], err = clientcmd.Write(*config)
		f.Expect(err).NotTo(HaveOccurred())
	})
	f.Eventually(remaining).Should(fresh)
}

func TestSuppliedKubeconfigIsNeverChanged(t *testing.T) {
	f := prepare(t, cloudStore)
	secret := f.supplyKubeconfig(api.Kubeconfig)
	f.adopt()
	ready := f.condition(f.controlPlane, controlplanev1.KubeconfigReadyCondition)
	f.Eventually(ready).Should(is(metav1.ConditionTrue, controlplanev1.KubeconfigSuppliedReason))
	f.Eventually(f.condition(f.controlPlane, controlplanev1.AvailableCondition)).Should(isTrue())
	f.Expect(f.data(secret)()).To(Equal(string(api.Kubeconfig)))
	f.Expect(secret.OwnerReferences).To(BeEmpty())

	f.change(secret, func() { secret.Labels = nil })
	f.Eventually(ready).Should(is(metav1.ConditionFalse, controlplanev1.KubeconfigInvalidReason, clusterv1.ClusterNameLabel))
	for user, complaint := range map[string]string{"{exec: {command: 'true'}}": "exec", "{tokenFile: " + t.TempDir() + "/token}": "from files"} {
		f.change(secret, func() {
			secret.Data["value"] = []byte("{apiVersion: v1, kind: Config, users: [{name: u, user: " + user + "}]}")
		})
		f.Eventually(ready).Should(is(metav1.ConditionFalse, controlplanev1.KubeconfigInvalidReason, complaint))
	}
}

func TestUnreachableAPIServerLeavesTheStoresVersion(t *testing.T) {
	f := prepare(t, cloudStore)
	address, err := testenv.FreeAddress()
	f.Expect(err).NotTo(HaveOccurred())
	_, err = fmt.Sscanf(address, "127.0.0.1:%d", &f.controlPlane.Spec.ControlPlaneEndpoint.Port)
	f.Expect(err).NotTo(HaveOccurred())
	w := f.adopt().worker("worker", "", bootstrapv1.KopsConfigSpec{})
	f.ready(w)
	f.Expect(w.machine.Spec.Version).To(Equal(storeVersion))
	f.Expect(f.condition(f.controlPlane, controlplanev1.AvailableCondition)()).To(is(metav1.ConditionFalse, controlplanev1.APIServerUnreachableReason, address))
}

func TestOwnCredentialsOpenOnlyAllowedStores(t *testing.T) {
	f := prepare(t, cloudStore)
	readable := f.condition(f.controlPlane, controlplanev1.StoreReadableCondition)
	f.controlPlane.Spec.StateStore.URL = cloudStore.URL()
	w := f.adopt().plainWorker("worker")
	f.refused(w, controlplanev1.StoreNotAllowedReason, "--allowed-state-stores")

	use := func(store controlplanev1.StateStore) {
		f.change(f.controlPlane, func() { f.controlPlane.Spec.StateStore = store })
	}
	use(controlplanev1.StateStore{URL: "file://" + allowedDir + "/../cloud"})
	f.Eventually(readable).Should(is(metav1.ConditionFalse, bootstrapv1.InvalidSourceReason))
	use(controlplanev1.StateStore{URL: cloudStore.URL(), CredentialsSecretName: "any"})
	f.Eventually(readable).Should(is(metav1.ConditionFalse, controlplanev1.CredentialsInvalidReason, "only s3://"))
	use(controlplanev1.StateStore{URL: "s3://bucket", CredentialsSecretName: "empty"})
	f.Eventually(readable).Should(is(metav1.ConditionFalse, controlplanev1.CredentialsInvalidReason, "does not exist"))
	f.create(&corev1.Secret{ObjectMeta: f.meta("empty")})
	f.Eventually(readable).Should(is(metav1.ConditionFalse, controlplanev1.CredentialsInvalidReason, "accessKeyID"))
	f.Expect(f.exists(&corev1.Secret{ObjectMeta: f.meta("main-kubeconfig")})()).To(BeFalse())

	use(controlplanev1.StateStore{URL: f.store.URL() + "/"})
	f.ready(w)
}

func TestHungStoreHoldsUpNoOtherCluster(t *testing.T) {
	stuck := prepare(t, cloudStore)
	s3 := stuck.overS3()
	s3.SetFault(teststore.Hang)
	waiting := stuck.adopt().plainWorker("worker")
	stuck.refused(waiting, controlplanev1.WaitingForStoreReason)

	other := prepareAnother(t, cloudStore).adopt()
	other.ready(other.plainWorker("worker"))
	stuck.Expect(stuck.exists(waiting.secret)()).To(BeFalse())
	s3.SetFault(teststore.NoFault)
	stuck.ready(waiting)
}

func TestLostSigningKeyIsNotReplacedInSilence(t *testing.T) {
	f := adopted(t, cloudStore)
	ready := f.condition(f.controlPlane, controlplanev1.SigningKeyReadyCondition)
	secret := &corev1.Secret{ObjectMeta: f.meta("main-signing-key")}
	f.ready(f.plainWorker("worker"))
	f.Eventually(ready).Should(isTrue())
	f.Expect(f.get(secret)).To(Succeed())
	f.Expect(metav1.IsControlledBy(secret, f.controlPlane)).To(BeTrue())
	trusted, oldKey := f.controlPlane.Annotations[controlplanev1.TrustedKeysAnnotation], maps.Clone(secret.Data)["key"]

	f.Expect(api.Client.Delete(f.ctx, secret)).To(Succeed())
	f.Eventually(ready).Should(is(metav1.ConditionFalse, controlplanev1.SigningKeyMissingReason, "backup"))
	f.Eventually(f.events).Should(event(corev1.EventTypeWarning, controlplanev1.SigningKeyMissingReason, f.controlPlane.Name))
	f.Expect(f.controlPlane.Annotations).To(HaveKeyWithValue(controlplanev1.TrustedKeysAnnotation, trusted))
	f.change(f.controlPlane, func() { delete(f.controlPlane.Annotations, controlplanev1.TrustedKeysAnnotation) })
	f.Consistently(f.exists(secret)).Should(BeFalse())

	f.change(f.controlPlane, func() {
		metav1.SetMetaDataAnnotation(&f.controlPlane.ObjectMeta, controlplanev1.TrustedKeysAnnotation, controlplanev1.TrustedKeysNew)
	})
	f.Eventually(ready).Should(isTrue())
	f.change(secret, func() { secret.Data["standby"] = oldKey })
	f.Eventually(f.latest(f.controlPlane)).Should(HaveField("Annotations",
		HaveKeyWithValue(controlplanev1.TrustedKeysAnnotation, And(HaveSuffix(","+trusted), Not(HavePrefix(trusted))))))
}

func TestNoSecretLeaks(t *testing.T) {
	f := prepare(t, cloudStore)
	s3 := f.overS3()
	w := f.adopt().plainWorker("worker")
	visible := f.ready(w)
	s3.SetFault(teststore.Forbid)
	f.Eventually(f.events).Should(event(corev1.EventTypeWarning, bootstrapv1.StoreForbiddenReason, f.controlPlane.Name))
	f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(HaveField("Status", metav1.ConditionUnknown))

	events, err := f.events()
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.get(f.controlPlane)).To(Succeed())
	objects, err := json.Marshal([]any{events, f.controlPlane, w.config})
	f.Expect(err).NotTo(HaveOccurred())
	visible += string(objects) + f.managerLog()

	_, caKey, err := f.store.CA()
	f.Expect(err).NotTo(HaveOccurred())
	for _, secret := range []string{teststore.SecretAccessKey, strings.Split(string(caKey), "\n")[3], base64.StdEncoding.EncodeToString(caKey)[200:264]} {
		f.Expect(strings.Contains(visible, secret)).To(BeFalse())
	}
}
