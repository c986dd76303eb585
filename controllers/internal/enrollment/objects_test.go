package enrollment_test

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/test/testenv"
)

func (f *fixture) addPool(name, configKind string, hosts ...*host) *clusterv1.MachinePool {
	pool := &clusterv1.MachinePool{ObjectMeta: f.meta(name), Spec: clusterv1.MachinePoolSpec{ClusterName: clusterName, Replicas: new(int32(len(hosts)))}}
	pool.Spec.Template.Spec = testenv.MachineSpec(f.cluster, configKind, testenv.PlaceholderMachine, name)
	pool.Spec.Template.Labels = map[string]string{"tier": "batch", "zone": "a"}
	for _, h := range hosts {
		pool.Spec.ProviderIDList = append(pool.Spec.ProviderIDList, h.node.Spec.ProviderID)
	}
	f.create(pool)
	return pool
}

func (f *fixture) addMachine(name string) *clusterv1.Machine {
	machine, err := api.CreateMachine(f.ctx, f.cluster, name, "v1.34.0", "KopsConfig", &bootstrapv1.KopsConfig{Spec: bootstrapv1.KopsConfigSpec{InstanceGroup: f.group}})
	f.Expect(err).NotTo(HaveOccurred())
	return machine
}

func TestNodesOfClusterAPIAreNeverEnrolled(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "shared")
	pooled, foreign, late, withAgent, own := f.addNode("pooled"), f.addNode("foreign"), f.addNode("late"), f.addNode("agent"), f.addNode("own")
	withAgent.announceAgent(false)
	pool, machine := f.addPool("spot", "KopsConfig", pooled), f.addMachine("worker")
	f.addPool("kubeadm", "KubeadmConfig", foreign)
	f.start()

	// The young Nodes wait while a Machine lacks its own.
	f.Eventually(f.nodesEnrolled()).Should(is(metav1.ConditionFalse, controlplanev1.EnrollmentInProgressReason, "in progress: 2"))
	f.Expect(f.exists(own.kopsNode)()).To(BeFalse())
	f.change(machine, func() { machine.Spec.ProviderID = late.node.Spec.ProviderID })
	own.enroll()
	for _, h := range []*host{foreign, late, withAgent} {
		f.Expect(f.exists(h.kopsNode)()).To(BeFalse(), h.node.Name)
	}
	f.Expect(f.exists(pooled.pod)()).To(BeFalse())
	f.Expect(pooled.enrolled()()).To(BeNil())
	f.Expect(pooled.kopsNode.Spec).To(Equal(bootstrapv1.KopsNodeSpec{
		ClusterName: clusterName, NodeName: pooled.node.Name, NodeUID: pooled.node.UID, Type: bootstrapv1.NodeTypeMachinePool, MachinePoolName: "spot", KopsConfigName: "spot",
	}))

	f.change(pooled.kopsNode, func() {
		pooled.kopsNode.Labels["mine"] = "yes"
		delete(pooled.kopsNode.Labels, clusterv1.ClusterNameLabel)
	})
	f.change(pool, func() { pool.Spec.Template.Labels = map[string]string{"tier": "web"} })
	f.Eventually(f.latest(pooled.kopsNode)).Should(HaveField("Labels", Equal(map[string]string{
		clusterv1.ClusterNameLabel: clusterName, bootstrapv1.NodeTypeLabel: "MachinePool", bootstrapv1.MachinePoolLabel: "spot", "tier": "web", "mine": "yes",
	})))
}

func TestAKopsNodeMadeByMistakeGoesOrChangesItsType(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "mistaken")
	pooled, withAgent, claimed := f.addNode("pooled"), f.addNode("agent"), f.addNode("claimed")
	f.start()
	pooled.awaitPod("enroll")
	withAgent.awaitPod("enroll")
	claimed.enroll()

	f.addPool("spot", "KopsConfig", pooled)
	pooled.confirmDeletion()
	f.Eventually(pooled.enrolled()).Should(BeNil())
	f.Expect(pooled.kopsNode.Spec).To(And(HaveField("Type", bootstrapv1.NodeTypeMachinePool), HaveField("Enrollment", BeZero())))
	f.Expect(pooled.kopsNode.Labels).NotTo(HaveKey(bootstrapv1.InstanceGroupLabel))

	withAgent.announceAgent(false)
	withAgent.confirmDeletion()
	f.Eventually(f.exists(withAgent.kopsNode)).Should(BeFalse())
	f.Expect(f.latest(withAgent.node)()).To(HaveField("Annotations", HaveKey(node.HostAnnotation)))

	f.addMachine(claimed.node.Name)
	claimed.awaitPod("unenroll")
	claimed.fail("it cannot be done")
	f.Eventually(f.nodesEnrolled()).Should(is(metav1.ConditionTrue, controlplanev1.NodesEnrolledReason, "nodes enrolled: 0"))
	f.Expect(f.exists(claimed.kopsNode)()).To(BeFalse())
}

func TestAKopsNodeGoesWithItsNodeAfterItsRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "replaced")
	f.start()
	h := f.addNode("a").enroll()
	h.startRun()
	f.delete(h.node)
	successor := f.addNode("a")
	f.Eventually(f.nodesEnrolled()).Should(is(metav1.ConditionFalse, controlplanev1.EnrollmentInProgressReason, "nodes enrolled: 0"))
	f.Expect(f.latest(h.kopsNode)()).To(HaveField("Spec.NodeUID", h.node.UID))

	h.setRecord(record.Record{LastRunID: "run"})
	successor.awaitPod("enroll")
	f.Expect(successor.kopsNode.Spec.NodeUID).To(Equal(successor.node.UID))
	f.Expect(successor.kopsNode.Annotations).To(BeEmpty())
}

func TestAnotherClustersNameIsNotAdopted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "taken")
	h := f.addNode("a")
	theirs := h.kopsNode.DeepCopy()
	theirs.Spec = bootstrapv1.KopsNodeSpec{ClusterName: clusterName + "-" + f.namespace, NodeName: "a", NodeUID: "theirs", Type: bootstrapv1.NodeTypeWorker}
	f.create(theirs)
	f.start()
	h.kopsNode.Name = enroll.Names(clusterName, h.node.Name)[1]
	h.enroll()
	f.Expect(f.latest(theirs)()).To(And(HaveField("Generation", int64(1)), HaveField("OwnerReferences", BeEmpty())))
}

// noCreation stands for a manager that stops between releasing a KopsNode and creating it again.
type noCreation struct{ client.Client }

func (noCreation) Create(context.Context, client.Object, ...client.CreateOption) error {
	return errors.New("the manager is stopping")
}

func TestADeletedKopsNodeComesBackAsItWas(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "deleted")
	f.start()
	h := f.addNode("a").enroll()
	f.change(h.kopsNode, func() { h.kopsNode.Labels["mine"] = "yes" })
	h.startRun()
	f.delete(h.kopsNode)
	f.Consistently(f.latest(h.kopsNode)).Should(HaveField("UID", h.kopsNode.UID))

	f.stop()
	h.setRecord(record.Record{Results: []record.Result{{Request: rebootRequest, Outcome: bootstrapv1.OutcomeSucceeded, Time: metav1.Now()}}})
	before := h.kopsNode.DeepCopy()
	f.client = func(c client.Client) client.Client { return noCreation{c} }
	f.start()
	f.Eventually(f.exists(h.kopsNode)).Should(BeFalse())
	f.stop()
	f.client = func(c client.Client) client.Client { return c }
	f.start()

	f.Eventually(h.enrolled()).Should(is(metav1.ConditionTrue, bootstrapv1.EnrolledReason, ""))
	f.Expect(h.kopsNode).To(And(HaveField("Spec", before.Spec), HaveField("Labels", before.Labels), HaveField("Annotations", before.Annotations),
		HaveField("Finalizers", before.Finalizers), HaveField("DeletionTimestamp", BeNil())))
	f.Expect(f.exists(h.pod)()).To(BeFalse())
	f.Expect(f.latest(f.controlPlane)()).To(HaveField("Annotations", HaveLen(1)))

	// Without its Cluster it just goes.
	f.delete(f.cluster)
	f.delete(h.kopsNode)
	f.Eventually(f.exists(h.kopsNode)).Should(BeFalse())
	h.expectNoPod()
	f.Expect(f.latest(h.node)()).To(HaveField("Annotations", HaveKey(node.HostAnnotation)))
}

func TestAMoveEnrollsNothingAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "moved")
	f.start()
	h, midway := f.addNode("a").enroll(), f.addNode("b")
	midway.awaitPod("enroll")
	f.change(f.cluster, func() { f.cluster.Spec.Paused = new(true) })
	group, secret := &bootstrapv1.KopsNodeGroup{ObjectMeta: f.meta("prod-moved")}, &corev1.Secret{ObjectMeta: f.meta(clusterName + "-kubeconfig")}

	// clusterctl deletes owners last and creates them first. What it creates has new UIDs and no status.
	owned := []client.Object{h.kopsNode, midway.kopsNode, group, secret, f.controlPlane}
	for _, object := range append(owned, f.cluster) {
		var finalizers []string
		f.change(object, func() { finalizers = object.GetFinalizers(); object.SetFinalizers(nil) })
		f.delete(object)
		object.SetFinalizers(finalizers)
		object.SetResourceVersion("")
	}
	f.create(f.cluster)
	for _, object := range owned {
		owners := object.GetOwnerReferences()
		owners[0].UID = f.cluster.UID
		f.create(object)
	}
	midway.install(f.group)
	newcomer := f.addNode("c")
	f.Consistently(f.exists(newcomer.kopsNode)).Should(BeFalse())
	f.Expect(h.enrolled()()).To(BeNil())

	f.change(f.cluster, func() { f.cluster.Spec.Paused = nil })
	f.Expect(api.Client.Status().Patch(f.ctx, f.cluster, client.RawPatch(client.Merge.Type(),
		[]byte(`{"status":{"initialization":{"infrastructureProvisioned":true,"controlPlaneInitialized":true}}}`)))).To(Succeed())
	newcomer.enroll()
	f.Eventually(f.nodesEnrolled()).Should(is(metav1.ConditionTrue, controlplanev1.NodesEnrolledReason, "nodes enrolled: 3"))
	f.Expect(f.latest(h.kopsNode)()).To(HaveField("Generation", int64(1)))
	f.Expect(f.exists(midway.pod)()).To(BeFalse())
}
