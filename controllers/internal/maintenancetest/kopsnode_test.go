package maintenancetest

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/testenv"
)

const (
	poolName          = "spot"
	controlPlaneGroup = "master-us-test-1a"
)

func (f *fixture) inCluster(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: f.cluster.Name}}
}

// kopsNode makes a node as the controllers for enrollment and status leave it.
func (f *fixture) kopsNode(nodeType bootstrapv1.KopsNodeType) *worker {
	name := fmt.Sprintf("%s-%d", f.namespace, len(f.workers))
	n := scripted.NewNode(name, newVersion)
	object := &bootstrapv1.KopsNode{ObjectMeta: f.inCluster(name), Spec: bootstrapv1.KopsNodeSpec{
		ClusterName: f.cluster.Name, NodeName: name, Type: nodeType, InstanceGroup: "nodes", Enrollment: bootstrapv1.KopsNodeEnrollment{State: bootstrapv1.EnrollmentEnrolled},
	}}
	switch object.Labels[bootstrapv1.NodeTypeLabel] = string(nodeType); nodeType {
	case bootstrapv1.NodeTypeKarpenter:
		n.Labels = map[string]string{run.KarpenterLabel: "nodes"}
	case bootstrapv1.NodeTypeControlPlane:
		n.Labels, object.Spec.InstanceGroup = map[string]string{"node-role.kubernetes.io/control-plane": ""}, controlPlaneGroup
		object.Spec.Enrollment.StaticPods = f.storedCluster().StaticPods[controlPlaneGroup]
	case bootstrapv1.NodeTypeMachinePool:
		installed, err := firstConfiguration()
		f.Expect(err).NotTo(HaveOccurred())
		f.keepSummary(installed)
		n.Status.NodeInfo.KubeletVersion = oldVersion
		object.Spec = bootstrapv1.KopsNodeSpec{
			ClusterName: f.cluster.Name, NodeName: name, Type: nodeType, MachinePoolName: poolName, KopsConfigName: poolName, CreatedWith: installed.Configuration.Digest,
		}
	case bootstrapv1.NodeTypeWorker:
	}
	f.create(n)
	object.Spec.NodeUID = n.UID
	f.create(object)
	f.patchStatus(object, `{"nodeupConfigOutdated":false}`)
	w := f.attachAgent(name)
	w.nodeType = nodeType
	return w
}

func (f *fixture) storedCluster() bootstrap.Cluster {
	snapshot, err := bootstrap.Read(f.t.Context(), bootstrap.Source{StateStore: f.store.URL(), ClusterName: f.store.ClusterName})
	f.Expect(err).NotTo(HaveOccurred())
	return snapshot.Cluster()
}

func (w *worker) key() string {
	if w.nodeType != "" {
		return record.KopsNodePrefix + w.Node
	}
	return w.Node
}

func (w *worker) holder() capi.Holder {
	if w.nodeType != "" {
		return get[bootstrapv1.KopsNode](w.f, w.f.namespace, w.Node)
	}
	return w.machine()
}

// createdFromStore notes that the node has what the store gives now.
func (w *worker) createdFromStore() {
	f, config := w.f, capi.ConfigOf(w.holder().(*bootstrapv1.KopsNode), nil)
	var described *bootstrap.Node
	f.Eventually(func() (err error) {
		described, err = f.scheduler.Targets.Upgrade(f.ctx, f.controlPlaneNow(), config, newVersion)
		return err
	}, time.Minute).Should(Succeed())
	f.keepSummary(summary.Input{Configuration: described.Configuration, NodeupConfig: described.NodeupConfig, Spec: config.Spec})
	f.patch(w.holder(), `{"spec":{"createdWith":%q}}`, described.Configuration.Digest)
}

func (f *fixture) instanceGroup(name string) *bootstrapv1.KopsNodeGroup {
	group := &bootstrapv1.KopsNodeGroup{ObjectMeta: f.inCluster(name), Spec: bootstrapv1.KopsNodeGroupSpec{ClusterName: f.cluster.Name, InstanceGroup: name}}
	f.create(group)
	return group
}

func (f *fixture) rolloutOf(group capi.Group, kind bootstrapv1.MaintenanceKind) bootstrapv1.MaintenanceRollout {
	f.Expect(api.Client.Get(f.ctx, client.ObjectKeyFromObject(group), group)).To(Succeed())
	rollouts, err := bootstrapv1.RolloutsOf(group)
	f.Expect(err).NotTo(HaveOccurred())
	return rollouts[kind]
}

func latestResult(outcome bootstrapv1.MaintenanceOutcome, message string) OmegaMatcher {
	return WithTransform(func(r record.Record) record.Result { return r.Results[len(r.Results)-1] },
		And(HaveField("Outcome", outcome), HaveField("Message", ContainSubstring(message))))
}

func TestAnInstanceGroupIsRebootedAroundItsCloudGroupAndKops(t *testing.T) {
	f := newFixture(t)
	group := f.instanceGroup("nodes")
	spot, karpenters, marked := f.kopsNode(bootstrapv1.NodeTypeWorker), f.kopsNode(bootstrapv1.NodeTypeKarpenter), f.kopsNode(bootstrapv1.NodeTypeWorker)
	f.patch(marked.node(), `{"spec":{"taints":[{"key":%q,"effect":"PreferNoSchedule"}]}}`, run.RollingUpdateTaint)
	forMachines := f.policy("for-machines", bootstrapv1.KopsMaintenancePolicySpec{Paused: true})
	f.holdAll(node.StateApplying)
	f.annotate(group, node.RebootAnnotation, "one")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{1, 0, 0}))
	f.Expect(spot.node().Annotations).NotTo(HaveKey(run.DoNotDisruptAnnotation))
	f.Expect(get[bootstrapv1.KopsMaintenancePolicy](f, f.namespace, forMachines.Name).Status.Machines).To(BeZero())

	t.Log("An instance that is removed in mid-run halts nothing")
	f.delete(spot.node())
	f.settle()
	f.Expect(spot.record()).To(ended(bootstrapv1.OutcomeAbandoned, "instance"))
	f.Expect(f.applied()).To(Equal([]int{1, 1, 0}))
	f.Expect(karpenters.node().Annotations).To(HaveKeyWithValue(run.DoNotDisruptAnnotation, "true"))

	t.Log("The run of a KopsNode that is deleted goes on to its end")
	f.patch(karpenters.holder(), `{"metadata":{"finalizers":[%q]}}`, bootstrapv1.KopsNodeFinalizer)
	f.delete(karpenters.holder())
	f.holdAll("")
	f.settle()
	f.Expect(karpenters.record()).To(ended(bootstrapv1.OutcomeSucceeded, ""))
	karpenters.expectInService()
	f.Expect(f.rolloutOf(group, bootstrapv1.MaintenanceReboot)).To(And(
		HaveField("State", bootstrapv1.RolloutRunning), HaveField("Reason", bootstrapv1.WaitReplacementScheduledReason), HaveField("Message", HavePrefix("KopsNode "+marked.Node))))

	t.Log("A mark that comes before the host has changed undoes the run")
	marked.HoldAt = node.StatePreparing
	f.patch(marked.node(), `{"spec":{"taints":null}}`)
	f.settle()
	f.Expect(marked.phase()).To(Equal(bootstrapv1.PhasePreparing))
	f.patch(marked.node(), `{"spec":{"taints":[{"key":%q,"effect":"PreferNoSchedule"}]}}`, run.RollingUpdateTaint)
	marked.HoldAt = ""
	f.settle()
	f.Expect(marked.Applied).To(BeEmpty())
	marked.expectInService()
	f.delete(marked.node())
	f.settle()
	f.Expect(f.rolloutOf(group, bootstrapv1.MaintenanceReboot).State).To(Equal(bootstrapv1.RolloutCompleted))
}

func TestARolloutWaitsForEveryNodeOfItsGroup(t *testing.T) {
	f := newFixture(t)
	group, w := f.instanceGroup("nodes"), f.kopsNode(bootstrapv1.NodeTypeWorker)
	f.patch(w.node(), `{"metadata":{"labels":{%q:"nodes"},"annotations":{%q:%q}}}`, enroll.GroupLabel, node.HostAnnotation, `{"agent":"v1.0.0","enrolled":true}`)
	successor := enroll.Successor(w.holder().(*bootstrapv1.KopsNode))
	f.patch(w.holder(), `{"metadata":{"finalizers":[%q]}}`, bootstrapv1.KopsNodeFinalizer)
	f.delete(w.holder())
	f.annotate(group, node.RebootAnnotation, "one")
	f.settle()
	f.Expect(f.rolloutOf(group, bootstrapv1.MaintenanceReboot)).To(rolloutIs(bootstrapv1.RolloutRunning, bootstrapv1.WaitForEnrollmentReason, "created again"))
	f.patch(w.holder(), `{"metadata":{"finalizers":null}}`)
	f.settle()
	f.Expect(f.rolloutOf(group, bootstrapv1.MaintenanceReboot)).To(rolloutIs(bootstrapv1.RolloutRunning, bootstrapv1.WaitForEnrollmentReason, "has no KopsNode there yet"))
	f.patch(w.node(), `{"metadata":{"labels":null}}`)
	f.settle()
	f.Expect(f.rolloutOf(group, bootstrapv1.MaintenanceReboot).State).To(Equal(bootstrapv1.RolloutRunning), "a Node without the label may be in any group")
	successor.Namespace = f.namespace
	f.create(successor)
	f.patchStatus(successor, `{"nodeupConfigOutdated":false}`)
	f.settle()
	f.Expect(f.rolloutOf(group, bootstrapv1.MaintenanceReboot)).To(And(HaveField("State", bootstrapv1.RolloutCompleted), HaveField("Done", int32(1))))
}

func TestWhatKopsNodesRefuse(t *testing.T) {
	f := newFixture(t)
	unknown, karpenters, outdated := f.kopsNode(bootstrapv1.NodeTypeWorker), f.kopsNode(bootstrapv1.NodeTypeKarpenter), f.kopsNode(bootstrapv1.NodeTypeWorker)
	controlPlane, enrolling := f.kopsNode(bootstrapv1.NodeTypeControlPlane), f.kopsNode(bootstrapv1.NodeTypeWorker)
	justOutdated := f.kopsNode(bootstrapv1.NodeTypeWorker)
	karpenters.createdFromStore()
	f.patch(justOutdated.holder(), `{"spec":{"enrollment":{"nodeupConfigHash":%q}}}`, f.storedCluster().NodeupConfigHashes["nodes"])
	f.setMaxPods(77)
	f.annotate(justOutdated.holder(), node.RebootAnnotation, "one")
	f.patchStatus(outdated.holder(), `{"nodeupConfigOutdated":true}`)
	f.patch(enrolling.holder(), `{"spec":{"enrollment":{"state":"Enrolling"}}}`)
	// The Node's role counts, whatever someone writes into the KopsNode.
	f.patch(controlPlane.holder(), `{"spec":{"type":"Worker"}}`)
	group := f.instanceGroup(controlPlaneGroup)
	f.annotate(group, node.UpgradeAnnotation, "one")
	f.annotate(unknown.node(), node.UpgradeAnnotation, "one")
	f.annotate(karpenters.holder(), node.UpgradeAnnotation, "one")
	f.annotate(outdated.holder(), node.RebootAnnotation, "one")
	f.annotate(enrolling.holder(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(unknown.record()).To(ended(bootstrapv1.OutcomeRefused, "what the node has installed is not known"))
	f.Expect(karpenters.record()).To(ended(bootstrapv1.OutcomeRefused, "Karpenter replaces its nodes"))
	f.Expect(outdated.record()).To(ended(bootstrapv1.OutcomeRefused, "its nodeup would fail"))
	f.Expect(justOutdated.record()).To(ended(bootstrapv1.OutcomeRefused, "its nodeup would fail"))
	f.Expect(controlPlane.record()).To(ended(bootstrapv1.OutcomeRefused, "never runs nodeup"))
	f.Expect(f.rolloutOf(group, bootstrapv1.MaintenanceUpgrade).State).To(Equal(bootstrapv1.RolloutHalted))
	f.Expect(enrolling.record()).To(HaveField("Waiting.Reason", bootstrapv1.WaitForEnrollmentReason))
	f.Expect(f.applied()).To(HaveEach(0))
}

func TestAnEnrolledWorkerIsRenewedAsItIsAndUpgradedOnlyByOptIn(t *testing.T) {
	f := newFixture(t)
	w := f.kopsNode(bootstrapv1.NodeTypeWorker)
	w.createdFromStore()
	f.annotate(w.node(), node.CertificatesExpireAnnotation, f.clock.Now().Add(24*time.Hour).Format(time.RFC3339))
	f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{IncludeKopsNodes: true, Automatic: bootstrapv1.MaintenanceAutomatic{CertificatesExpiryDays: 30}})
	f.settle()
	f.Expect(w.record()).To(And(ended(bootstrapv1.OutcomeSucceeded, ""), Not(latestResult(bootstrapv1.OutcomeSucceeded, "NeedsUpdate"))))
	f.Expect(w.Applied).To(ConsistOf(HaveField("Configuration.Digest", w.holder().(*bootstrapv1.KopsNode).Spec.CreatedWith)))

	f.setMaxPods(77)
	f.annotate(w.node(), drift.NeedsUpdateAnnotation, "")
	f.annotate(w.holder(), node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(w.record()).To(latestResult(bootstrapv1.OutcomeRefused, "spec.enroll.allowWorkerUpgrades"))

	f.patch(f.controlPlaneNow(), `{"spec":{"enroll":{"allowWorkerUpgrades":true}}}`)
	f.annotate(w.holder(), node.UpgradeAnnotation, "two")
	f.settle()
	f.Expect(w.record()).To(latestResult(bootstrapv1.OutcomeSucceeded, run.NeedsUpdateWarning))
	f.Expect(w.holder().GetAnnotations()).To(HaveKeyWithValue(node.ConfigurationAnnotation, w.Applied[1].Configuration.Digest))
	f.Expect(w.node().Annotations).To(HaveKey(drift.NeedsUpdateAnnotation), "kOps's own mark was hidden from it")
	w.expectInService()
}

func (f *fixture) machinePool() *clusterv1.MachinePool {
	pool := &clusterv1.MachinePool{ObjectMeta: f.inCluster(poolName), Spec: clusterv1.MachinePoolSpec{
		ClusterName: f.cluster.Name, Template: clusterv1.MachineTemplateSpec{Spec: testenv.MachineSpec(f.cluster, "KopsConfig", testenv.PlaceholderMachine, poolName)},
	}}
	f.create(pool, &bootstrapv1.KopsConfig{ObjectMeta: f.inCluster(poolName)})
	return pool
}

func TestAMachinePoolIsUpgradedThroughItsKopsNodes(t *testing.T) {
	f := newFixture(t)
	pool := f.machinePool()
	first, second := f.kopsNode(bootstrapv1.NodeTypeMachinePool), f.kopsNode(bootstrapv1.NodeTypeMachinePool)
	beside := &clusterv1.Machine{ObjectMeta: f.inCluster(first.Node), Spec: pool.Spec.Template.Spec}
	beside.Labels[clusterv1.MachinePoolNameLabel] = poolName
	f.create(beside)
	f.patchStatus(beside, `{"nodeRef":{"name":%q}}`, first.Node)
	policy := f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{
		IncludeKopsNodes: true, MaxUnavailable: new(intstr.FromInt(2)), Canary: bootstrapv1.MaintenanceCanary{Nodes: 1, Soak: &metav1.Duration{}, RequireApproval: true},
	})
	f.annotate(pool, node.UpgradeAnnotation, "one")
	f.settle()
	f.Expect(f.rolloutOf(pool, bootstrapv1.MaintenanceUpgrade).Message).To(ContainSubstring("capkops approve mp/" + poolName))
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
	f.annotate(pool, node.ApproveAnnotation, "one")
	f.settle()
	f.Expect(f.rolloutOf(pool, bootstrapv1.MaintenanceUpgrade)).To(And(HaveField("State", bootstrapv1.RolloutCompleted), HaveField("Total", int32(2))))
	f.Expect(second.node().Status.NodeInfo.KubeletVersion).To(Equal(newVersion))

	t.Log("The pool's Machine neither answers for the Node nor counts beside its KopsNode")
	f.annotate(first.node(), node.RebootAnnotation, "one")
	f.settle()
	f.Expect(first.Applied).To(HaveLen(2))
	f.Expect(first.machine().Annotations).To(BeEmpty())
	f.Expect(get[bootstrapv1.KopsMaintenancePolicy](f, f.namespace, policy.Name).Status.Machines).To(BeEquivalentTo(2))

	t.Log("A package that was written for Machines stays off the KopsNodes")
	f.delete(policy)
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	asked := f.want("a")
	f.settle()
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
	f.patch(asked, `{"spec":{"includeKopsNodes":true}}`)
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageInstalled, 2, 2, ""))
}

func TestARolloutDoesNotCompleteWithoutANodeWhoseKopsNodeCameLate(t *testing.T) {
	f := newFixture(t)
	pool := f.machinePool()
	f.kopsNode(bootstrapv1.NodeTypeMachinePool)
	late := f.kopsNode(bootstrapv1.NodeTypeMachinePool)
	f.annotate(pool, node.RebootAnnotation, "one")
	made, err := enroll.Settings{Cluster: f.cluster}.NewKopsNode(late.node(), enroll.Claim{Pool: pool}, time.Now().Add(time.Hour))
	f.Expect(err).NotTo(HaveOccurred())
	f.annotate(late.holder(), bootstrapv1.MaintenanceAnnotation, made.Annotations[bootstrapv1.MaintenanceAnnotation])
	f.settle()
	f.Expect(f.rolloutOf(pool, bootstrapv1.MaintenanceReboot)).To(rolloutIs(bootstrapv1.RolloutHalted, bootstrapv1.WaitRolloutHaltedReason, "ask again with a new ID"))
	f.Expect(f.applied()).To(Equal([]int{1, 0}))
	f.annotate(pool, node.RebootAnnotation, "two")
	f.settle()
	f.Expect(f.rolloutOf(pool, bootstrapv1.MaintenanceReboot).State).To(Equal(bootstrapv1.RolloutCompleted))
	f.Expect(f.applied()).To(Equal([]int{2, 1}))
}
