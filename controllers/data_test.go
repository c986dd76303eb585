package controllers_test

import (
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// rendered is what the library alone makes of the fixture's store.
func (f *fixture) rendered(version string, request bootstrap.Request) string {
	f.t.Helper()
	snapshot, err := bootstrap.Read(f.ctx, bootstrap.Source{StateStore: f.store.URL(), ClusterName: f.store.ClusterName, KubernetesReleaseURL: releases.URL})
	f.Expect(err).NotTo(HaveOccurred())
	group, err := snapshot.Group(f.ctx, "", version)
	f.Expect(err).NotTo(HaveOccurred())
	result, err := group.Render(request)
	f.Expect(err).NotTo(HaveOccurred())
	return string(result.UserData)
}

func TestOnlyUnusedDataFollowsTheStore(t *testing.T) {
	f := prepare(t, cloudStore)
	s3 := f.overS3()
	f.adopt()
	servedSpec := bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed}
	running, pinned, served := f.plainWorker("running"), f.plainWorker("pinned"), f.worker("served", storeVersion, servedSpec)
	original := f.boot(running)
	f.Expect(f.ready(pinned)).To(Equal(f.rendered(storeVersion, bootstrap.Request{})))
	servedBefore := f.ready(served)

	f.stageCA()
	f.Eventually(f.data(pinned.secret)).Should(And(Equal(f.rendered(storeVersion, bootstrap.Request{})), Not(Equal(original))))
	f.Eventually(f.data(served.secret)).Should(And(Equal(f.rendered(storeVersion, bootstrap.Request{Spec: servedSpec})), Not(Equal(servedBefore))))
	f.Eventually(f.condition(running.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "no capkops-agent", "replace the Machine"))
	f.Eventually(f.events).Should(event(corev1.EventTypeWarning, bootstrapv1.DriftedReason, running.config.Name))
	readyBefore, err := f.condition(running.config, bootstrapv1.ReadyCondition)()
	f.Expect(err).NotTo(HaveOccurred())

	s3.SetFault(teststore.Fail)
	f.Eventually(f.condition(running.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionUnknown, bootstrapv1.StoreUnreachableReason))
	f.Expect(f.condition(running.config, bootstrapv1.ReadyCondition)()).To(And(isTrue(), Equal(readyBefore)))
	f.Expect(f.data(running.secret)()).To(Equal(original))
	late := f.plainWorker("late")
	f.refused(late, bootstrapv1.StoreUnreachableReason)

	s3.SetFault(teststore.NoFault)
	f.ready(late)
}

func TestDeletedSecretComesBackOnlyIfUnused(t *testing.T) {
	f := adopted(t, cloudStore)
	running, unused := f.plainWorker("running"), f.plainWorker("unused")
	data := f.boot(running)
	f.ready(unused)
	f.Expect(api.Client.Delete(f.ctx, running.secret)).To(Succeed())
	f.Expect(api.Client.Delete(f.ctx, unused.secret)).To(Succeed())

	f.Eventually(f.data(unused.secret)).Should(Equal(data))
	f.Eventually(f.condition(running.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionUnknown, bootstrapv1.ConfigurationUnknownReason))
	f.Expect(f.condition(running.config, bootstrapv1.ReadyCondition)()).To(isTrue())
	f.Expect(f.exists(running.secret)()).To(BeFalse())
}

func TestVersions(t *testing.T) {
	f := adopted(t, cloudStore)
	older := f.worker("older", "v1.33.4", bootstrapv1.KopsConfigSpec{})
	newer := f.worker("newer", "v1.35.0", bootstrapv1.KopsConfigSpec{})
	ancient := f.worker("ancient", "v1.30.0", bootstrapv1.KopsConfigSpec{})
	served := f.worker("served", "v1.33.4", bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourceServed})
	none := f.worker("none", "", bootstrapv1.KopsConfigSpec{})

	f.Expect(f.ready(older)).To(Equal(f.rendered("v1.33.4", bootstrap.Request{})))
	f.refused(newer, bootstrapv1.VersionSkewReason, "1.35.0", "1.34.")
	f.refused(ancient, bootstrapv1.VersionSkewReason, "1.30.0", "1.34.")
	f.refused(served, bootstrapv1.ServedConflictReason)
	f.Expect(f.ready(none)).To(Equal(f.rendered(storeVersion, bootstrap.Request{})))
	f.Expect(none.machine.Spec.Version).To(Equal(storeVersion))
	f.Expect(none.machine.Annotations).To(HaveKey(node.VersionManagedAnnotation))

	f.change(newer.machine, func() { newer.machine.Spec.Version = storeVersion })
	f.ready(newer)
}

func TestDeploymentAnnotationGivesTheVersion(t *testing.T) {
	f := adopted(t, cloudStore)
	deployment, templates := testenv.NewDeployment(f.cluster, "workers", 1, bootstrapv1.KopsConfigSpec{})
	deployment.Annotations = map[string]string{node.VersionAnnotation: "latest"}
	f.create(append(templates, deployment)...)
	w := f.workersOf(deployment, 1)[0]
	f.refused(w, bootstrapv1.KubernetesVersionInvalidReason, "latest")

	f.change(deployment, func() { deployment.Annotations[node.VersionAnnotation] = "1.33.4" })
	f.Expect(f.boot(w)).To(Equal(f.rendered("v1.33.4", bootstrap.Request{})))
	f.Expect(w.machine.Spec.Version).To(Equal("v1.33.4"))

	f.change(deployment, func() { delete(deployment.Annotations, node.VersionAnnotation) })
	f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, storeVersion, "v1.33.4"))
	f.Expect(f.latest(w.machine)()).To(HaveField("Spec.Version", "v1.33.4"))
}

func TestAVersionThatTheMachineSetUndoesIsRestored(t *testing.T) {
	f := adopted(t, cloudStore)
	deployment, templates := testenv.NewDeployment(f.cluster, "workers", 1, bootstrapv1.KopsConfigSpec{})
	f.create(append(templates, deployment)...)
	w := f.workersOf(deployment, 1)[0]
	f.boot(w)
	f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(isTrue())

	f.change(w.machine, func() { w.machine.Spec.Version = "v1.33.4" })
	f.Eventually(f.latest(w.machine)).Should(HaveField("Spec.Version", storeVersion))
}

func TestNoWorkerIsCreatedNewerThanTheLiveControlPlane(t *testing.T) {
	f := prepare(t, cloudStore)
	// kOps writes the store first and upgrades the control plane afterwards.
	f.useCase("minimal-1.35")

	w := f.adopt().worker("worker", "", bootstrapv1.KopsConfigSpec{})
	f.ready(w)
	f.Expect(f.get(f.controlPlane)).To(Succeed())
	f.Expect(f.controlPlane.Status.StoreVersion).To(HavePrefix("v1.35.0"))
	f.Expect(w.machine.Spec.Version).To(And(HavePrefix("v1.34."), Equal(f.controlPlane.Status.Version)))
}

func TestFilesFromSecrets(t *testing.T) {
	f := adopted(t, cloudStore)
	from := func(name string) bootstrapv1.KopsConfigSpec {
		return bootstrapv1.KopsConfigSpec{Files: []bootstrapv1.File{{
			Path: "/etc/token", ContentFrom: &bootstrapv1.FileSource{Secret: bootstrapv1.SecretKey{Name: name, Key: "key"}},
		}}}
	}
	with := func(content string) string {
		return f.rendered(storeVersion, bootstrap.Request{Spec: from("token"), FileContents: map[string][]byte{"/etc/token": []byte(content)}})
	}
	w, thief := f.worker("worker", storeVersion, from("token")), f.worker("thief", storeVersion, from("main-signing-key"))
	f.refused(thief, bootstrapv1.FileSecretInvalidReason, "main-signing-key")
	f.refused(w, bootstrapv1.FileSecretInvalidReason, "does not exist")

	source := &corev1.Secret{ObjectMeta: f.meta("token"), StringData: map[string]string{"other": "x"}}
	f.create(source)
	f.refused(w, bootstrapv1.FileSecretInvalidReason, `"key"`, `"other"`)
	f.change(source, func() { source.Data["key"] = []byte("one") })
	f.Expect(f.ready(w)).To(Equal(with("one")))
	f.change(source, func() { source.Data["key"] = []byte("two") })
	f.Eventually(f.data(w.secret)).Should(Equal(with("two")))
}

func TestBadConfigsRecoverOnceFixed(t *testing.T) {
	f := adopted(t, cloudStore)
	cases := map[string]bootstrapv1.KopsConfigSpec{
		bootstrapv1.InstanceGroupNotFoundReason:  {InstanceGroup: "absent"},
		bootstrapv1.InstanceGroupNotWorkerReason: {InstanceGroup: "master-us-test-1a"},
		bootstrapv1.UserDataTooLargeReason:       {MaxUserDataBytes: 100},
	}
	for reason, spec := range cases {
		w := f.worker(strings.ToLower(reason), storeVersion, spec)
		f.refused(w, reason)
		f.Eventually(f.events).Should(event(corev1.EventTypeWarning, reason, w.config.Name))
		f.change(w.config, func() { w.config.Spec = bootstrapv1.KopsConfigSpec{} })
		f.ready(w)
	}
}

func TestBadStoresRecoverOnceFixed(t *testing.T) {
	f := prepare(t, cloudStore)
	keyset, err := f.store.Read(teststore.CAKeyset)
	f.Expect(err).NotTo(HaveOccurred())
	hidden := f.store.Dir + "/renamed.example.com"
	f.Expect(os.Rename(f.store.Path(""), hidden)).To(Succeed())
	w := f.adopt().plainWorker("worker")
	f.refused(w, bootstrapv1.KopsClusterNotFoundReason)

	cutShort := &teststore.Store{Dir: f.store.Dir, ClusterName: "renamed.example.com"}
	f.Expect(cutShort.Write(teststore.CAKeyset, keyset[:len(keyset)/2])).To(Succeed())
	f.Expect(cutShort.Write(teststore.DockerConfig, []byte(`{"Data":"e30="}`))).To(Succeed())
	f.Expect(os.Rename(hidden, f.store.Path(""))).To(Succeed())
	f.refused(w, bootstrapv1.KeysetInvalidReason)

	f.Expect(f.store.Write(teststore.CAKeyset, keyset)).To(Succeed())
	f.refused(w, bootstrapv1.DockerConfigUndecidedReason)
	f.change(w.config, func() { w.config.Spec.DockerConfig = bootstrapv1.DockerConfigOmit })
	f.ready(w)
}

func TestDataWaitsForTheAPIAddress(t *testing.T) {
	f := prepare(t, cloudStore)
	f.useCase("minimal-dns-none")
	w := f.adopt().worker("worker", "", bootstrapv1.KopsConfigSpec{})
	f.refused(w, bootstrapv1.APIAddressUnknownReason, "apiAddresses")
	f.change(f.controlPlane, func() { f.controlPlane.Spec.APIAddresses = []string{"172.20.0.10"} })
	f.ready(w)
}

func TestClusterOfAnotherControlPlane(t *testing.T) {
	f := prepare(t, cloudStore)
	placeholder, ref := testenv.Placeholder(testenv.PlaceholderMachine, f.namespace, "other")
	f.cluster.Spec.ControlPlaneRef = ref
	f.create(placeholder, f.cluster)
	f.refused(f.plainWorker("worker"), bootstrapv1.ControlPlaneUnsupportedReason, "controlPlaneRef")
}

func TestNodesGetTheirGroupsLabels(t *testing.T) {
	f := prepare(t, cloudStore)
	setLabel := func(value string) {
		f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), value, "KubeletConfig", "nodeLabels", "example.com/team")).To(Succeed())
	}
	setLabel("red")
	w := f.adopt().plainWorker("worker")
	n := f.join(w)
	f.Eventually(f.latest(n)).Should(HaveField("Labels", And(
		HaveKeyWithValue("node-role.kubernetes.io/node", ""),
		HaveKeyWithValue("kops.k8s.io/instancegroup", groupLabel),
		HaveKeyWithValue("example.com/team", "red"))))

	setLabel("blue")
	f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason))
	f.Expect(f.latest(n)()).To(HaveField("Labels", HaveKeyWithValue("example.com/team", "red")))

	// An upgrade records on the Machine what a new one is created with.
	fresh := f.plainWorker("fresh")
	f.ready(fresh)
	f.change(w.machine, func() {
		metav1.SetMetaDataAnnotation(&w.machine.ObjectMeta, node.ConfigurationAnnotation, fresh.secret.Annotations[node.ConfigurationAnnotation])
	})
	f.Eventually(f.condition(w.config, bootstrapv1.UpToDateCondition)).Should(isTrue())
	f.Eventually(f.latest(n)).Should(HaveField("Labels", HaveKeyWithValue("example.com/team", "blue")))
}

func TestCertificateExpiryIsReported(t *testing.T) {
	f := adopted(t, cloudStore)
	w := f.plainWorker("worker")
	n, _ := f.joinWithAgent(w)
	expireIn := func(days int) func() (metav1.Condition, error) {
		f.change(n, func() {
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, node.CertificatesExpireAnnotation, time.Now().AddDate(0, 0, days).Format(time.RFC3339))
		})
		return f.condition(w.config, bootstrapv1.CertificatesValidCondition)
	}
	f.Eventually(expireIn(31)).Should(isTrue())
	f.Eventually(expireIn(29)).Should(is(metav1.ConditionFalse, bootstrapv1.CertificatesExpiringReason, node.UpgradeAnnotation))
	f.Eventually(f.events).Should(event(corev1.EventTypeWarning, bootstrapv1.CertificatesExpiringReason, w.config.Name))
	f.Eventually(expireIn(-1)).Should(is(metav1.ConditionFalse, bootstrapv1.CertificatesExpiredReason))
	f.Expect(f.condition(w.config, bootstrapv1.ReadyCondition)()).To(isTrue())
}

func TestAgentInUserData(t *testing.T) {
	f := prepare(t, cloudStore)
	f.controlPlane.Spec.Agent = []controlplanev1.Binary{{Architecture: "amd64", URLs: []string{releases.URL + "/agent"}, SHA256: releases.Digest("/agent")}}
	f.adopt()
	with, without := f.plainWorker("with"), f.worker("without", storeVersion, bootstrapv1.KopsConfigSpec{Agent: bootstrapv1.AgentSkip})
	plain := f.rendered(storeVersion, bootstrap.Request{})
	f.Expect(f.ready(with)).NotTo(Equal(plain))
	f.Expect(f.condition(with.config, bootstrapv1.AgentConfiguredCondition)()).To(isTrue())
	f.Expect(f.ready(without)).To(Equal(plain))
	f.Expect(f.condition(without.config, bootstrapv1.AgentConfiguredCondition)()).To(is(metav1.ConditionFalse, bootstrapv1.AgentSkippedReason))
}

func TestNothingIsWrittenAtRest(t *testing.T) {
	f := adopted(t, cloudStore)
	w := f.plainWorker("worker")
	n := f.join(w)
	f.Eventually(f.latest(n)).Should(HaveField("Annotations", And(HaveKey(node.LabelsAnnotation), HaveKey(clusterv1.MachineAnnotation))))
	f.Eventually(f.condition(f.controlPlane, controlplanev1.AvailableCondition)).Should(isTrue())
	objects := []client.Object{f.controlPlane, w.config, w.secret,
		&corev1.Secret{ObjectMeta: f.meta("main-kubeconfig")}, &corev1.Secret{ObjectMeta: f.meta("main-signing-key")}}
	versions := func() (all []string) {
		for _, object := range objects {
			f.Expect(f.get(object)).To(Succeed())
			all = append(all, object.GetResourceVersion())
		}
		return all
	}
	f.Consistently(versions, 3*refreshInterval).Should(Equal(versions()))
}
