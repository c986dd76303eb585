package maintenancetest

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/test/released"
)

// endings gives, for each snapshot of the release that has a run, how that run must end.
var endings = map[string]bootstrapv1.MaintenanceOutcome{
	"automatic-applying": bootstrapv1.OutcomeSucceeded, "in-place-applying": bootstrapv1.OutcomeSucceeded, "packages-applying": bootstrapv1.OutcomeSucceeded,
	"reboot-applying-and-waiting": bootstrapv1.OutcomeSucceeded, "reboot-soaking": bootstrapv1.OutcomeSucceeded,
	"upgrade-preparing": bootstrapv1.OutcomeSucceeded, "upgrade-prepared": bootstrapv1.OutcomeSucceeded, "upgrade-draining": bootstrapv1.OutcomeSucceeded,
	"upgrade-released": bootstrapv1.OutcomeSucceeded, "upgrade-applying": bootstrapv1.OutcomeSucceeded, "upgrade-unresponsive": bootstrapv1.OutcomeSucceeded,
	"upgrade-verifying": bootstrapv1.OutcomeSucceeded, "upgrade-settling": bootstrapv1.OutcomeSucceeded, "upgrade-ending": bootstrapv1.OutcomeSucceeded,
	"upgrade-drain-blocked": bootstrapv1.OutcomeFailed, "upgrade-cancelling": bootstrapv1.OutcomeWithdrawn, "upgrade-rolled-back": bootstrapv1.OutcomeRolledBack,
}

func TestWhatTheReleaseLeftGoesOn(t *testing.T) {
	for _, snapshot := range released.Snapshots(t) {
		t.Run(snapshot.Name, func(t *testing.T) {
			f := restore(t, snapshot)
			halted := strings.Contains(snapshot.ControlPlane.Annotations[schedule.TableAnnotation], `"halts"`)
			f.settle()
			for range 4 {
				f.after(time.Hour)
			}
			for i, w := range f.workers {
				before, err := record.Read(snapshot.Workers[i].Machine)
				f.Expect(err).NotTo(HaveOccurred())
				now := w.record()
				f.Expect(now.Run).To(BeNil())
				f.Expect(snapshot.Workers[i].Applied+len(w.Applied)).To(BeNumerically("<=", max(1, snapshot.Workers[i].Applied)), "nothing is done twice")
				if before.Run != nil {
					f.Expect(now.Result(before.Run.Request)).To(HaveField("Outcome", endings[snapshot.Name]))
				} else if halted {
					f.Expect(w.Plans).To(BeEmpty(), "a halt of the release holds")
				}
				if f.Expect(now.Broken).To(Equal(before.Broken)); now.Broken == "" {
					w.expectInService()
				}
			}
			for _, kind := range record.Kinds {
				f.Expect(f.rollout(kind).State).NotTo(Equal(bootstrapv1.RolloutRunning))
			}
		})
	}
}

// restore creates a snapshot's objects, which get a new namespace and new UIDs.
func restore(t *testing.T, snapshot released.Snapshot) *fixture {
	f := newNamespace(t)
	f.clock.SetTime(snapshot.Now)
	f.controlPlane.Annotations, f.controlPlane.Spec.PackageBundleName = snapshot.ControlPlane.Annotations, snapshot.ControlPlane.Spec.PackageBundleName
	f.create(f.cluster, f.controlPlane)
	f.patchStatus(f.controlPlane, `{"version":%q}`, controlPlaneVersion)
	f.useSigningKey(snapshot.SigningKey.Data)
	restoreAll(f, snapshot.Deployment)
	restoreAll(f, snapshot.Policies...)
	restoreAll(f, snapshot.Bundles...)
	restoreAll(f, snapshot.Packages...)
	restoreAll(f, snapshot.ReplicaSets...)
	restoreAll(f, snapshot.PodDisruptionBudgets...)
	for _, saved := range snapshot.Workers {
		f.restoreWorker(saved, snapshot.Name)
	}
	restoreAll(f, snapshot.Pods...)
	f.restart()
	// The snapshots were made without a store, so their digests are placeholders.
	for _, w := range f.workers {
		if text := w.machine().Annotations[bootstrapv1.MaintenanceAnnotation]; strings.Contains(text, "digest-"+newVersion) {
			f.annotate(w.machine(), bootstrapv1.MaintenanceAnnotation, strings.ReplaceAll(text, "digest-"+newVersion, w.targetDigest(newVersion)))
		}
	}
	return f
}

func (f *fixture) restoreWorker(saved released.Worker, snapshotName string) {
	oldNamespace := saved.Machine.Namespace
	n := saved.Node.DeepCopy()
	n.UID, n.ManagedFields = "", nil
	// The release has set the cordon, if there is one.
	f.Expect(workloadAPI.Client.Create(f.ctx, n, client.FieldOwner(nodestate.FieldOwner))).To(Succeed())
	w := f.attachAgent(n.Name)
	if strings.HasPrefix(snapshotName, "packages") {
		w.OnApply = nil
	}
	machine := saved.Machine.DeepCopy()
	if text, ok := machine.Annotations[bootstrapv1.MaintenanceAnnotation]; ok {
		machine.Annotations[bootstrapv1.MaintenanceAnnotation] = strings.NewReplacer(
			string(saved.Node.UID), string(n.UID), `"namespace":"`+oldNamespace, `"namespace":"`+f.namespace).Replace(text)
	}
	metav1.SetMetaDataAnnotation(&machine.ObjectMeta, node.VersionManagedAnnotation, "true")
	restoreAll(f, machine)
	restoreAll(f, saved.Config)
	f.writeFirstBoot(machine.Name)
	if saved.Secret == nil {
		return
	}
	for _, object := range []client.Object{saved.Secret, saved.Role, saved.RoleBinding} {
		object.SetUID("")
		object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID}})
		f.create(object)
	}
	f.Expect(w.Resume(saved.Secret.Data[node.BodySecretKey], n.Annotations[node.AppliedAnnotation])).To(Succeed())
}

func restoreAll[T client.Object](f *fixture, saved ...T) {
	for _, object := range saved {
		created := object.DeepCopyObject().(T)
		created.SetNamespace(f.namespace)
		created.SetUID("")
		created.SetManagedFields(nil)
		withStatus := created.DeepCopyObject().(T)
		f.create(created)
		withStatus.SetResourceVersion(created.GetResourceVersion())
		// A kind without a status has no such subresource.
		f.Expect(client.IgnoreNotFound(adminOf(created, f.namespace).Status().Update(f.ctx, withStatus))).To(Succeed())
	}
}
