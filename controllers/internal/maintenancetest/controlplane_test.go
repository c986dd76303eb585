package maintenancetest

import (
	"context"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/run"
)

type controlPlaneNode struct {
	*worker
	apiServer, etcd *corev1.Pod
}

// controlPlaneOf makes its nodes, with kOps's static pods, under a policy that would take them all at once.
func (f *fixture) controlPlaneOf(size int) (nodes []controlPlaneNode) {
	f.patchStatus(f.controlPlaneNow(), `{"etcdClusters":[{"name":"main","members":%d}]}`, size)
	f.policy("all-at-once", bootstrapv1.KopsMaintenancePolicySpec{IncludeKopsNodes: true, MaxUnavailable: new(intstr.FromString("100%"))})
	for range size {
		w := f.kopsNode(bootstrapv1.NodeTypeControlPlane)
		nodes = append(nodes, controlPlaneNode{w, w.component("kube-apiserver"), w.component("etcd-manager-main")})
	}
	return nodes
}

func (w *worker) component(name string) *corev1.Pod {
	pod := w.newPod(name + "-" + w.Node)
	pod.Namespace, pod.Labels, pod.Annotations = metav1.NamespaceSystem, map[string]string{run.ComponentLabel: name}, map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	w.f.create(pod)
	w.f.t.Cleanup(func() {
		w.f.Expect(client.IgnoreNotFound(workloadAPI.Client.Delete(context.Background(), pod))).To(Succeed())
	})
	w.f.setStarted(pod, time.Hour)
	return pod
}

// comeBack has the node's reboot end, and its static pods start.
func (n controlPlaneNode) comeBack() {
	n.HoldAt = ""
	n.f.settle()
	n.f.setStarted(n.apiServer, time.Minute)
	n.f.setStarted(n.etcd, time.Minute)
	n.f.settle()
}

func waitsFor(reason, message string) OmegaMatcher {
	return And(waiting(message), HaveField("Waiting.Reason", reason))
}

func TestControlPlaneNodesGoAlone(t *testing.T) {
	f := newFixture(t)
	nodes, w := f.controlPlaneOf(3), f.worker()
	f.neverCordonMoreThan(1)
	f.holdAll(node.StateApplying)
	f.annotate(w.machine(), node.RebootAnnotation, "one")
	f.settle()
	for _, n := range nodes {
		f.annotate(n.holder(), node.RebootAnnotation, "one")
	}
	f.settle()
	f.Expect(nodes[0].record()).To(waitsFor(bootstrapv1.WaitControlPlaneExclusiveReason, "goes alone"))
	w.HoldAt = ""
	f.settle()
	f.annotate(w.machine(), node.RebootAnnotation, "two")
	f.settle()
	f.Expect(w.record()).To(waitsFor(bootstrapv1.WaitControlPlaneExclusiveReason, "a control-plane node is under maintenance"))
	f.Expect(f.applied()).To(Equal([]int{1, 0, 0, 1}))

	t.Log("The next waits until the API server and etcd of the last are back")
	nodes[0].HoldAt = ""
	f.settle()
	f.Expect(nodes[0].record()).To(running("has not been reported since the reboot"))
	f.Expect(f.applied()).To(Equal([]int{1, 0, 0, 1}))
	for _, n := range nodes {
		n.comeBack()
		f.Expect(n.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
		n.expectInService()
	}
	f.Expect(f.applied()).To(Equal([]int{1, 1, 1, 2}))
}

func TestAControlPlaneNodeWaitsForTheOthersHealth(t *testing.T) {
	f := newFixture(t)
	nodes := f.controlPlaneOf(3)
	next, other := nodes[0], nodes[1]
	// Its health counts although it is not enrolled.
	f.delete(other.holder())
	f.workers = f.workers[:1]
	expectWait := func(message string) {
		t.Helper()
		f.settle()
		f.Expect(next.record()).To(waitsFor(bootstrapv1.WaitControlPlaneUnhealthyReason, message))
	}
	other.setReady(corev1.ConditionUnknown)
	f.annotate(next.holder(), node.RebootAnnotation, "one")
	expectWait("it is not Ready")
	f.setPodReady(other.apiServer, corev1.ConditionFalse)
	other.setReady(corev1.ConditionTrue)
	expectWait(other.apiServer.Name + " is not ready")
	f.setCrashing(other.etcd)
	f.setStarted(other.apiServer, time.Hour)
	expectWait(other.etcd.Name + " is not ready (CrashLoopBackOff)")
	f.delete(other.etcd)
	expectWait("etcd cluster main should have 2 members on other nodes and has 1")
	f.patch(other.node(), `{"spec":{"taints":[{"key":%q,"effect":"PreferNoSchedule"}]}}`, run.RollingUpdateTaint)
	other.etcd = other.component("etcd-manager-main")
	expectWait("kops rolling-update has marked it")

	t.Log("A kops update cluster during the drain undoes the run, and so do a store that cannot be read and a member that fails")
	next.pod("held", "ReplicaSet")
	budget := f.disruptionBudget("held")
	f.patch(other.node(), `{"spec":{"taints":null}}`)
	f.settle()
	f.Expect(next.phase()).To(Equal(bootstrapv1.PhaseDraining))
	f.patchStatus(next.holder(), `{"nodeupConfigOutdated":true}`)
	f.settle()
	f.Expect(next.record()).To(ended(bootstrapv1.OutcomeRefused, "kops rolling-update"))
	f.patchStatus(next.holder(), `{"nodeupConfigOutdated":false}`)
	f.annotate(next.holder(), node.RebootAnnotation, "two")
	f.settle()
	f.Expect(next.phase()).To(Equal(bootstrapv1.PhaseDraining))
	f.patchStatus(next.holder(), `{"nodeupConfigOutdated":null}`)
	f.settle()
	f.Expect(next.record()).To(waitsFor(bootstrapv1.WaitForDriftStatusReason, "state store"))
	f.patchStatus(next.holder(), `{"nodeupConfigOutdated":false}`)
	f.after(time.Minute)
	f.Expect(next.phase()).To(Equal(bootstrapv1.PhaseDraining))
	f.delete(other.node())
	f.delete(budget)
	expectWait("should have 2 members")
	f.Expect(next.Applied).To(BeEmpty())
	next.expectInService()
}

func TestARebootNeverBringsAnotherEtcd(t *testing.T) {
	f := newFixture(t)
	next := f.controlPlaneOf(3)[0]
	const manifest = "manifests/etcd/main-" + controlPlaneGroup + ".yaml"
	f.Expect(f.store.Replace(manifest, "--containerized=true", "--containerized=true --backup-interval=1h")).To(Succeed())
	f.annotate(next.holder(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(next.record()).To(ended(bootstrapv1.OutcomeRefused, "start another etcd"))

	f.Expect(os.Remove(f.store.Path(manifest))).To(Succeed())
	f.annotate(next.holder(), node.RebootAnnotation, "two")
	f.settle()
	f.Expect(next.record()).To(waitsFor(bootstrapv1.StoreObjectInvalidReason, "kops update cluster"))

	f.annotate(next.node(), node.HostAnnotation, `{"agent":"v1.0.0","enrolled":true,"modified":["/etc/kubernetes/manifests/etcd-main-a.manifest"]}`)
	f.after(time.Minute)
	f.Expect(next.record()).To(latestResult(bootstrapv1.OutcomeRefused, "has changed on the host"))
	f.Expect(next.Applied).To(BeEmpty())
}

func TestALoneControlPlaneNodeRebootsUnderTheManagerItself(t *testing.T) {
	f := newFixture(t)
	only := f.controlPlaneOf(1)[0]
	f.annotate(only.holder(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(only.record()).To(ended(bootstrapv1.OutcomeRefused, "spec.enroll.allowControlPlaneDowntime"))

	only.pod("evicted", "ReplicaSet")
	f.patch(only.pod("manager", "ReplicaSet"), `{"metadata":{"labels":{"cluster.x-k8s.io/provider":"bootstrap-kops"}}}`)
	f.patch(f.controlPlaneNow(), `{"spec":{"enroll":{"allowControlPlaneDowntime":true}}}`)
	only.HoldAt = node.StateApplying
	f.annotate(only.holder(), node.RebootAnnotation, "two")
	f.settle()
	f.Expect(only.Applied).To(HaveLen(1))
	f.Expect(f.pods()).To(ConsistOf("manager"))

	t.Log("The manager goes down with the API server, and at first comes back without a connection")
	f.clock.Step(time.Hour)
	f.restart()
	f.disconnect()
	f.reconcileAll()
	f.clock.Step(10 * time.Minute)
	f.reconcileAll()
	f.Expect(only.phase()).To(Equal(bootstrapv1.PhaseApplying))
	only.HoldAt = ""
	f.Expect(only.Step(f.ctx)).To(BeTrue())
	f.connect(supplied)
	only.comeBack()
	f.Expect(only.record()).To(latestResult(bootstrapv1.OutcomeSucceeded, "the node is Ready"))
	f.Expect(only.Applied).To(HaveLen(1))
	only.expectInService()
}
