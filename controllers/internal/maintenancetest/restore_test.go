package maintenancetest

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// backUp returns the objects that hold the state of maintenance.
func (f *fixture) backUp() (backup []unstructured.Unstructured) {
	for _, kind := range []schema.GroupVersionKind{
		controlplanev1.GroupVersion.WithKind("KopsManagedControlPlane"),
		clusterv1.GroupVersion.WithKind("MachineDeployment"), clusterv1.GroupVersion.WithKind("MachineSet"), clusterv1.GroupVersion.WithKind("Machine"),
		bootstrapv1.GroupVersion.WithKind("KopsNodeGroup"), bootstrapv1.GroupVersion.WithKind("KopsNode"),
	} {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind)
		f.Expect(api.Client.List(f.ctx, list, client.InNamespace(f.namespace))).To(Succeed())
		backup = append(backup, list.Items...)
	}
	return backup
}

// restoreWithoutStatus creates the objects again as they were, with new UIDs, and starts a new manager.
// They have no owners, and no status but what the control plane's controller would give it at once.
func (f *fixture) restoreWithoutStatus(backup []unstructured.Unstructured) {
	for _, object := range f.backUp() {
		f.patch(&object, `{"metadata":{"finalizers":null}}`)
		f.delete(&object)
	}
	for _, saved := range backup {
		object := saved.DeepCopy()
		delete(object.Object, "status")
		for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields", "ownerReferences"} {
			unstructured.RemoveNestedField(object.Object, "metadata", field)
		}
		f.create(object)
	}
	f.patchStatus(f.controlPlane, `{"version":%q}`, controlPlaneVersion)
	f.restart()
}

// findNodes does what the controllers for Machines and KopsNodes do after a restore.
func (f *fixture) findNodes() {
	for _, w := range f.workers {
		if w.nodeType != "" {
			f.patchStatus(w.holder(), `{"nodeupConfigOutdated":false}`)
		} else {
			f.patchStatus(w.holder(), `{"nodeRef":{"name":%q}}`, w.Node)
		}
	}
}

func (f *fixture) restore(backup []unstructured.Unstructured) {
	f.restoreWithoutStatus(backup)
	f.findNodes()
}

// nodeWithoutCopy leaves out the copy of the record, and what any write changes.
func (w *worker) nodeWithoutCopy() *corev1.Node {
	n := w.node()
	n.ResourceVersion, n.ManagedFields = "", nil
	delete(n.Annotations, bootstrapv1.MaintenanceCopyAnnotation)
	return n
}

// provisionedDeployment has the fields that Cluster API sets, by which a restored Machine is linked to its Node and its owners.
func (f *fixture) provisionedDeployment(size int) *clusterv1.MachineDeployment {
	deployment := f.deployment(size)
	f.patch(f.set, `{"metadata":{"labels":{%q:%q}}}`, clusterv1.MachineDeploymentNameLabel, deployment.Name)
	for _, w := range f.workers {
		f.patch(w.machine(), `{"metadata":{"labels":{%q:%q}},"spec":{"providerID":%q}}`, clusterv1.MachineSetNameLabel, f.set.Name, w.node().Spec.ProviderID)
	}
	return deployment
}

func TestARestoreRepeatsNoRequestThatWasFinishedSinceTheBackup(t *testing.T) {
	f := newFixture(t)
	deployment, group := f.provisionedDeployment(1), f.instanceGroup("nodes")
	machine, enrolled := f.workers[0], f.kopsNode(bootstrapv1.NodeTypeWorker)
	backup := f.backUp()
	inGit := func() {
		serverSideApply(f, deployment, map[string]string{node.UpgradeAnnotation: "a"})
		serverSideApply(f, group, reboot("a"))
		f.settle()
	}
	inGit()
	f.annotate(machine.node(), node.RebootAnnotation, "by-hand")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
	results, installed := machine.record().Results, machine.machine().Annotations[node.ConfigurationAnnotation]

	f.restore(backup)
	f.settle()
	inGit()
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(rolloutOfID("a", bootstrapv1.RolloutCompleted))
	f.Expect(f.rolloutOf(group, bootstrapv1.MaintenanceReboot)).To(rolloutOfID("a", bootstrapv1.RolloutCompleted))
	f.Expect(machine.record().Results).To(Equal(results))
	f.Expect(machine.machine().Annotations).To(HaveKeyWithValue(node.ConfigurationAnnotation, installed))
	f.Expect(machine.machine().Spec.Version).To(Equal(newVersion))
	f.Expect(enrolled.record().Results).To(HaveExactElements(succeeded("a")))
	f.expectIdle()
	f.expectNoWrite()
}

// The backup is from the middle of an earlier rollout.
func TestARestoreAtAnyPointOfARunFinishesItOnce(t *testing.T) {
	f := newFixture(t)
	deployment := f.provisionedDeployment(1)
	w := f.workers[0]
	w.HoldAt = node.StateApplying
	serverSideApply(f, deployment, reboot("a"))
	f.settle()
	backup := f.backUp()
	w.HoldAt = ""
	f.settle()

	t.Log("The management cluster is lost whenever the Node has changed")
	version, restores := w.node().ResourceVersion, 0
	f.syncAtEveryStep(func() {
		if now := w.node().ResourceVersion; now != version {
			f.restore(backup)
			version, restores = now, restores+1
		}
		serverSideApply(f, deployment, reboot("b"))
	}, func() bool { return len(w.record().Results) == 2 })
	f.settle()
	f.Expect(restores).To(BeNumerically(">=", 6))
	f.Expect(w.Applied).To(HaveLen(2))
	f.Expect(w.record().Results).To(HaveExactElements(succeeded("a"), succeeded("b")))
	w.expectInService()
	f.expectIdle()
}

func TestARestoredRolloutLeavesNoNodeOut(t *testing.T) {
	f := newFixture(t)
	deployment := f.provisionedDeployment(2)
	f.neverCordonMoreThan(1)
	backup := f.backUp()
	f.annotate(f.workers[1].machine(), node.PausedAnnotation, "")
	// The first result is then older than the restored Machines, as it is in life.
	f.clock.SetTime(time.Now().Add(-time.Hour))
	serverSideApply(f, deployment, map[string]string{node.UpgradeAnnotation: "a"})
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 0}))

	f.restoreWithoutStatus(backup)
	serverSideApply(f, deployment, map[string]string{node.UpgradeAnnotation: "a"})
	f.settle()
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade)).To(rolloutIs(bootstrapv1.RolloutRunning, bootstrapv1.WaitForNodeReason, f.workers[1].Node))
	f.findNodes()
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 1}))
	f.Expect(f.workers[1].node().Status.NodeInfo.KubeletVersion).To(Equal(newVersion), "a Machine that has lost its owner still follows its MachineDeployment")
	f.Expect(f.rollout(bootstrapv1.MaintenanceUpgrade).State).To(Equal(bootstrapv1.RolloutCompleted))
}

func TestARestoreLiftsNoHalt(t *testing.T) {
	f := newFixture(t)
	deployment := f.provisionedDeployment(2)
	before := f.backUp()
	failed := f.workers[0]
	failed.HoldAt, failed.Ending, failed.Reason = node.StatePreparing, node.StateRolledBack, "the kubelet will not start"
	serverSideApply(f, deployment, reboot("a"))
	f.settle()
	during := f.backUp()
	failed.HoldAt = ""
	f.settle()

	for _, backup := range [][]unstructured.Unstructured{before, during} {
		f.restore(backup)
		f.settle()
		serverSideApply(f, deployment, reboot("a"))
		f.settle()
		f.Expect(f.rollout(bootstrapv1.MaintenanceReboot)).To(rolloutIs(bootstrapv1.RolloutHalted, bootstrapv1.WaitRolloutHaltedReason, failed.Reason))
		f.Expect(f.applied()).To(Equal([]int{1, 0}))
	}

	t.Log("The rollout goes on past the failure when it is asked to")
	f.unannotate(deployment, node.RebootAnnotation)
	f.settle()
	serverSideApply(f, deployment, reboot("a"))
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 1}))
}

func TestARestoreKeepsWhatIsKnownOfPackages(t *testing.T) {
	f := newFixture(t)
	f.provisionedDeployment(2)
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	backup := f.backUp()
	f.want("a")
	f.settle()
	f.workers[0].Ending, f.workers[0].Reason = node.StateRolledBack, "its health command failed"
	f.want("b")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{2, 1}))

	f.restore(backup)
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageInstalled, 2, 2, ""))
	f.Expect(f.packageStatus("b")).To(hasStatus(bootstrapv1.PackageFailed, 0, 2, "its health command failed"))
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
}

func TestARestoreTakesNoOtherNodeAsTheCanary(t *testing.T) {
	f := newFixture(t)
	f.canaryPolicy(bootstrapv1.MaintenanceAutomatic{})
	deployment := f.provisionedDeployment(2)
	backup := f.backUp()
	serverSideApply(f, deployment, reboot("a"))
	f.settle()

	f.restore(backup)
	serverSideApply(f, deployment, reboot("a"))
	f.settle()
	f.after(defaultCanarySoak)
	f.Expect(f.rollout(bootstrapv1.MaintenanceReboot).Reason).To(Equal(bootstrapv1.WaitForApprovalReason))
	f.Expect(f.applied()).To(Equal([]int{1, 0}))

	t.Log("Git keeps putting back the approval, which the manager removes")
	f.syncAtEveryStep(func() {
		serverSideApply(f, deployment, map[string]string{node.RebootAnnotation: "a", node.ApproveAnnotation: "a"})
	}, func() bool { return f.rollout(bootstrapv1.MaintenanceReboot).State == bootstrapv1.RolloutCompleted })
	f.Expect(f.applied()).To(Equal([]int{1, 1}))
}

func TestOnlyTheManagersOwnCopyOfARecordIsBelieved(t *testing.T) {
	const annotation = bootstrapv1.MaintenanceCopyAnnotation
	f := newFixture(t)
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{MaxUnavailable: new(intstr.FromInt(2))})
	done, other := f.worker(), f.worker()
	f.annotate(done.machine(), node.RebootAnnotation, "a")
	f.settle()
	first := done.node().Annotations[annotation]
	f.Expect(first).NotTo(BeEmpty())

	t.Log("Another node's copy says nothing of this one")
	f.annotate(other.node(), annotation, strings.Replace(first, done.Node, other.Node, 1))
	f.annotate(other.machine(), node.RebootAnnotation, "a")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 1}))

	t.Log("An earlier copy, a renumbered one and a damaged one are replaced")
	f.annotate(done.machine(), node.RebootAnnotation, "b")
	f.settle()
	latest := done.node().Annotations[annotation]
	for _, text := range []string{first, "9" + first, "9" + latest[:len(latest)-9], ""} {
		f.annotate(done.node(), annotation, text)
		f.settle()
		f.Expect(done.node().Annotations).To(HaveKeyWithValue(annotation, latest))
		f.Expect(f.applied()).To(Equal([]int{2, 1}))
	}
}

func TestARunThatTheFirstReleaseFinishedIsNotRevived(t *testing.T) {
	f, w := rebootHeldAt(t, node.StateApplying)
	midRun := w.node().Annotations[bootstrapv1.MaintenanceCopyAnnotation]
	w.HoldAt = ""
	f.settle()
	finished := w.record()
	finished.CopyNumber = 0
	text, err := record.Encode(finished)
	f.Expect(err).NotTo(HaveOccurred())
	f.annotate(w.node(), bootstrapv1.MaintenanceCopyAnnotation, midRun)
	f.annotate(w.machine(), bootstrapv1.MaintenanceAnnotation, text)

	f.neverCordonMoreThan(0)
	f.restart()
	f.settle()
	f.Expect(w.record().Results).To(Equal(finished.Results))

	t.Log("The outdated copy has been replaced")
	f.unannotate(w.machine(), bootstrapv1.MaintenanceAnnotation)
	f.settle()
	f.Expect(w.record().Results).To(Equal(finished.Results))
	f.expectIdle()
}

func TestCopiesAreSignedAgainWithANewKey(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	serverSideApply(f, w.machine(), reboot("a"))
	f.settle()
	results := w.record().Results

	key, err := secrets.GenerateSigningKey()
	f.Expect(err).NotTo(HaveOccurred())
	f.delete(get[corev1.Secret](f, f.namespace, secrets.SigningKeyName(f.controlPlane).Name))
	f.useSigningKey(key)
	f.settle()
	replace(f, w.machine(), nil)
	f.settle()
	f.Expect(w.record().Results).To(And(HaveLen(1), Equal(results)))
}
