package maintenancetest

import (
	"maps"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
)

// manifestOf returns an object as Git would hold it: with its labels and its spec, and no annotations but those given.
func (f *fixture) manifestOf(object client.Object, annotations map[string]string) *unstructured.Unstructured {
	f.t.Helper()
	f.Expect(api.Client.Get(f.ctx, client.ObjectKeyFromObject(object), object)).To(Succeed())
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	f.Expect(err).NotTo(HaveOccurred())
	kind, err := api.Client.GroupVersionKindFor(object)
	f.Expect(err).NotTo(HaveOccurred())
	manifest := &unstructured.Unstructured{Object: map[string]any{"spec": content["spec"]}}
	manifest.SetGroupVersionKind(kind)
	manifest.SetNamespace(object.GetNamespace())
	manifest.SetName(object.GetName())
	manifest.SetLabels(object.GetLabels())
	manifest.SetAnnotations(maps.Clone(annotations))
	return manifest
}

// syncer makes an object match its manifest.
type syncer func(f *fixture, object client.Object, annotations map[string]string)

func serverSideApply(f *fixture, object client.Object, annotations map[string]string) {
	f.t.Helper()
	manifest := client.ApplyConfigurationFromUnstructured(f.manifestOf(object, annotations))
	f.Expect(api.Client.Apply(f.ctx, manifest, client.FieldOwner("kustomize-controller"), client.ForceOwnership)).To(Succeed())
}

// replace does what kubectl replace does. It keeps the owners, which Cluster API would set again.
func replace(f *fixture, object client.Object, annotations map[string]string) {
	f.t.Helper()
	manifest := f.manifestOf(object, annotations)
	manifest.SetResourceVersion(object.GetResourceVersion())
	manifest.SetOwnerReferences(object.GetOwnerReferences())
	f.Expect(api.Client.Update(f.ctx, manifest)).To(Succeed())
}

func reboot(id string) map[string]string { return map[string]string{node.RebootAnnotation: id} }

func rolloutOfID(id string, state bootstrapv1.RolloutState) types.GomegaMatcher {
	return And(HaveField("ID", id), HaveField("State", state))
}

// syncAtEveryStep lets the manager and the agents work, and calls sync after each of their moves.
func (f *fixture) syncAtEveryStep(sync func(), done func() bool) {
	f.t.Helper()
	f.Eventually(func() bool {
		sync()
		f.reconcileAll()
		for _, w := range f.workers {
			_, err := w.Step(f.ctx)
			f.Expect(err).NotTo(HaveOccurred())
		}
		return done()
	}, 3*time.Minute, time.Millisecond).Should(BeTrue())
}

func TestARolloutInGitIsCarriedOutOnce(t *testing.T) {
	for name, setUp := range map[string]func(*fixture) (group capi.Group, addNode func()){
		"MachineDeployment": func(f *fixture) (capi.Group, func()) { return f.deployment(0), func() { f.worker() } },
		"MachinePool": func(f *fixture) (capi.Group, func()) {
			return f.machinePool(), func() { f.kopsNode(bootstrapv1.NodeTypeMachinePool) }
		},
		"KopsNodeGroup": func(f *fixture) (capi.Group, func()) {
			return f.instanceGroup("nodes"), func() { f.kopsNode(bootstrapv1.NodeTypeWorker) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			group, addNode := setUp(f)
			addNode()
			addNode()
			commit := func(sync syncer, annotations map[string]string) {
				sync(f, group, annotations)
				f.settle()
			}
			rollout := func() bootstrapv1.MaintenanceRollout { return f.rolloutOf(group, bootstrapv1.MaintenanceReboot) }

			t.Log("The manifest is applied again at every step")
			f.syncAtEveryStep(func() { serverSideApply(f, group, reboot("a")) }, func() bool { return rollout().State == bootstrapv1.RolloutCompleted })
			addNode()
			commit(serverSideApply, reboot("a"))
			commit(replace, reboot("a"))
			f.Expect(f.applied()).To(Equal([]int{1, 1, 0}))

			t.Log("The annotation is pruned, and that commit is reverted")
			commit(replace, nil)
			commit(serverSideApply, reboot("a"))
			commit(serverSideApply, nil)
			f.Expect(rollout()).To(rolloutOfID("a", bootstrapv1.RolloutCompleted))
			f.Expect(group.GetAnnotations()).NotTo(HaveKey(node.RebootAnnotation))
			commit(serverSideApply, reboot("a"))
			f.Expect(f.applied()).To(Equal([]int{1, 1, 0}))

			t.Log("The object is replaced in the middle of the next rollout")
			f.workers[2].HoldAt = node.StatePreparing
			commit(replace, reboot("b"))
			commit(replace, reboot("b"))
			f.Expect(rollout()).To(rolloutOfID("b", bootstrapv1.RolloutRunning))
			f.holdAll("")
			f.settle()
			f.Expect(f.applied()).To(Equal([]int{2, 2, 1}))

			t.Log("A revert brings the first ID back, which the third node has never seen")
			commit(serverSideApply, reboot("a"))
			f.Expect(rollout()).To(rolloutOfID("a", bootstrapv1.RolloutCompleted))
			f.Expect(f.applied()).To(Equal([]int{2, 2, 1}))
			f.expectIdle()
		})
	}
}

func TestARequestForOneNodeInGitIsCarriedOutOnce(t *testing.T) {
	for name, addNode := range map[string]func(*fixture) *worker{
		"Machine":  (*fixture).worker,
		"KopsNode": func(f *fixture) *worker { return f.kopsNode(bootstrapv1.NodeTypeWorker) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			w := addNode(f)
			commit := func(sync syncer, annotations map[string]string) {
				sync(f, w.holder(), annotations)
				f.settle()
			}
			f.syncAtEveryStep(func() { serverSideApply(f, w.holder(), reboot("a")) }, func() bool { return len(w.record().Results) > 0 })
			commit(replace, reboot("a"))
			commit(replace, nil)
			commit(serverSideApply, reboot("a"))
			f.Expect(w.Applied).To(HaveLen(1))

			for _, state := range []node.State{node.StatePreparing, node.StateApplying, ""} {
				w.HoldAt = state
				commit(replace, reboot("b"))
			}
			commit(replace, reboot("a"))
			f.Expect(w.Applied).To(HaveLen(2))
			f.Expect(w.record().Results).To(HaveExactElements(succeeded("a"), succeeded("b")))
			w.expectInService()
			f.expectIdle()
		})
	}
}

func succeeded(id string) types.GomegaMatcher {
	return And(HaveField("Request.ID", id), HaveField("Outcome", bootstrapv1.OutcomeSucceeded))
}

func TestAPrunedMachineDeploymentComesBackWithItsRolloutCompleted(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(1)
	serverSideApply(f, deployment, reboot("a"))
	f.settle()
	manifest := f.manifestOf(deployment, reboot("a"))
	f.delete(deployment)
	f.delete(f.workers[0].machine())
	f.settle()

	f.create(manifest)
	f.worker()
	f.settle()
	f.Expect(f.rollout(bootstrapv1.MaintenanceReboot)).To(rolloutOfID("a", bootstrapv1.RolloutCompleted))
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
}

func TestAnOldExportBringsNoRolloutBack(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(1)
	f.holdAll(node.StateApplying)
	f.annotate(deployment, node.RebootAnnotation, "a")
	f.settle()
	exported := f.deploymentNow().Annotations
	f.holdAll("")
	f.settle()
	f.worker()
	f.annotate(deployment, node.RebootAnnotation, "b")
	f.settle()
	replace(f, deployment, exported)
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
}

func TestReplacingObjectsLiftsNoHalt(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	failed := f.workers[0]
	failed.Ending, failed.Reason = node.StateRolledBack, "the kubelet will not start"
	serverSideApply(f, deployment, reboot("a"))
	f.settle()
	for _, lose := range []func(){
		func() { replace(f, deployment, reboot("a")) },
		func() { replace(f, f.controlPlane, nil); replace(f, deployment, reboot("a")) },
		func() { f.delete(failed.machine()); replace(f, f.controlPlane, nil) },
	} {
		lose()
		f.after(time.Minute)
		f.Expect(f.rollout(bootstrapv1.MaintenanceReboot)).To(rolloutIs(bootstrapv1.RolloutHalted, bootstrapv1.WaitRolloutHaltedReason, failed.Reason))
		f.Expect(f.applied()).To(Equal([]int{1, 0}))
	}

	serverSideApply(f, deployment, reboot("b"))
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 1}))
}

func TestReplacingTheControlPlaneExceedsNoLimit(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(2)
	f.neverCordonMoreThan(1)
	f.annotate(deployment, node.RebootAnnotation, "a")
	f.syncAtEveryStep(func() { replace(f, f.controlPlane, nil) }, func() bool {
		return f.rollout(bootstrapv1.MaintenanceReboot).State == bootstrapv1.RolloutCompleted
	})
	f.Expect(f.applied()).To(Equal([]int{1, 1}))
}
