package maintenancetest

import (
	"context"
	"fmt"
	"slices"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/testenv"
)

const deploymentName = "workers"

// worker is a Machine, its KopsConfig, its Node and its agent, all of one name.
type worker struct {
	scripted.Agent
	f *fixture
	// nodeType is set if it has a KopsNode, and no Machine.
	nodeType bootstrapv1.KopsNodeType
}

func (f *fixture) worker() *worker {
	name := fmt.Sprintf("%s-%d", f.namespace, len(f.workers))
	object := metav1.ObjectMeta{Namespace: f.namespace, Name: name,
		Labels: map[string]string{clusterv1.ClusterNameLabel: f.cluster.Name, clusterv1.MachineDeploymentNameLabel: deploymentName}}
	machine := &clusterv1.Machine{ObjectMeta: object, Spec: testenv.MachineSpec(f.cluster, "KopsConfig", testenv.PlaceholderMachine, name)}
	if machine.Spec.Version = oldVersion; f.set == nil {
		machine.Annotations = map[string]string{node.VersionManagedAnnotation: "true"}
	} else {
		machine.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(f.set, clusterv1.GroupVersion.WithKind("MachineSet"))}
	}
	n := scripted.NewNode(name, oldVersion)
	f.create(machine, &bootstrapv1.KopsConfig{ObjectMeta: object}, n)
	f.patchStatus(machine, `{"nodeRef":{"name":%q}}`, name)
	f.writeFirstBoot(name)
	return f.attachAgent(name)
}

func (f *fixture) attachAgent(name string) *worker {
	f.t.Cleanup(func() {
		f.Expect(client.IgnoreNotFound(workloadAPI.Client.Delete(context.Background(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))).To(Succeed())
	})
	w := &worker{f: f, Agent: scripted.Agent{Client: workloadAPI.Client, Node: name, Trusted: f.trusted, Now: f.clock.Now}}
	w.OnApply = func(n *corev1.Node) {
		f.Expect(n.Spec.Unschedulable).To(BeTrue(), "the host changed without a cordon")
		f.Expect(n.Labels).To(HaveKey(corev1.LabelNodeExcludeBalancers))
		f.Expect(n.Annotations).To(HaveKeyWithValue(run.ScaleDownDisabledAnnotation, "true"))
		f.Expect(w.holder().GetAnnotations()).To(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
		f.Expect(f.controlPlaneNow().Annotations).To(HaveKey(blockMoveAnnotation))
	}
	f.workers = append(f.workers, w)
	return w
}

func (w *worker) machine() *clusterv1.Machine {
	return get[clusterv1.Machine](w.f, w.f.namespace, w.Node)
}
func (w *worker) node() *corev1.Node { return get[corev1.Node](w.f, "", w.Node) }
func (w *worker) cordoned() bool     { return w.node().Spec.Unschedulable }

func (w *worker) cordon(on bool) { w.f.patch(w.node(), `{"spec":{"unschedulable":%t}}`, on) }

func (w *worker) setReady(status corev1.ConditionStatus) {
	n := w.node()
	n.Status.Conditions[0].Status = status
	w.f.Expect(workloadAPI.Client.Status().Update(w.f.ctx, n)).To(Succeed())
}

func (w *worker) record() bootstrapv1.MaintenanceRecord {
	record, err := bootstrapv1.MaintenanceOf(w.holder())
	w.f.Expect(err).NotTo(HaveOccurred())
	return record
}

func (w *worker) phase() bootstrapv1.MaintenancePhase {
	if current := w.record().Run; current != nil {
		return current.Phase
	}
	return ""
}

func (w *worker) steps() (steps []node.Step) {
	for _, p := range w.Plans {
		steps = append(steps, p.Step)
	}
	return steps
}

// ended matches a record whose only result is as given.
func ended(outcome bootstrapv1.MaintenanceOutcome, message string) types.GomegaMatcher {
	return And(HaveField("Run", BeNil()), HaveField("Results", ConsistOf(And(HaveField("Outcome", outcome), HaveField("Message", ContainSubstring(message))))))
}

func waiting(message string) types.GomegaMatcher {
	return And(HaveField("Run", BeNil()), HaveField("Waiting", Not(BeNil())), HaveField("Waiting.Message", ContainSubstring(message)))
}

// bodies returns the Secrets, Roles and RoleBindings of the node's runs.
func (w *worker) bodies() (found []client.Object) {
	for _, list := range []client.ObjectList{&corev1.SecretList{}, &rbacv1.RoleList{}, &rbacv1.RoleBindingList{}} {
		w.f.Expect(workloadAPI.Client.List(w.f.ctx, list, client.InNamespace(metav1.NamespaceSystem))).To(Succeed())
		w.f.Expect(meta.EachListItem(list, func(item runtime.Object) error {
			if object := item.(client.Object); slices.ContainsFunc(object.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return o.Name == w.Node }) {
				found = append(found, object)
			}
			return nil
		})).To(Succeed())
	}
	return found
}

// expectInService checks that nothing is left of any run.
func (w *worker) expectInService() {
	w.f.t.Helper()
	w.f.Expect(w.cordoned()).To(BeFalse())
	w.f.Expect(w.node().Annotations).NotTo(Or(HaveKey(node.PlanAnnotation), HaveKey(run.ScaleDownDisabledAnnotation), HaveKey(run.DoNotDisruptAnnotation)))
	w.f.Expect(run.MarksAtRestOf(w.node())).To(BeZero())
	w.f.Expect(w.holder().GetAnnotations()).NotTo(HaveKey(clusterv1.MachineSkipRemediationAnnotation))
	w.f.Expect(w.bodies()).To(BeEmpty())
	w.f.Expect(w.record().Owns).To(BeZero())
}

func (w *worker) events() (reasons []string) {
	list := &corev1.EventList{}
	w.f.Expect(workloadAPI.Client.List(w.f.ctx, list, client.MatchingFields{"involvedObject.name": w.Node})).To(Succeed())
	for _, event := range list.Items {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

// newPod has no grace period, so it needs no kubelet to end.
func (w *worker) newPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.f.namespace, Name: name, Labels: map[string]string{"app": name}},
		Spec:       corev1.PodSpec{NodeName: w.Node, TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "c", Image: "i"}}},
	}
}

// pod runs a ready pod on the node.
func (w *worker) pod(name, ownerKind string) *corev1.Pod {
	if ownerKind == "DaemonSet" {
		_, pod := w.daemon(name, appsv1.RollingUpdateDaemonSetStrategyType)
		return pod
	}
	pod := w.newPod(name)
	if ownerKind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: name, UID: "1", Controller: new(true)}}
	}
	w.f.create(pod)
	w.f.setPodReady(pod, corev1.ConditionTrue)
	return pod
}

func (f *fixture) setPodReady(pod *corev1.Pod, status corev1.ConditionStatus) {
	f.patchStatus(pod, `{"phase":"Running","conditions":[{"type":"Ready","status":%q}]}`, status)
}

func (f *fixture) pods() (names []string) {
	list := &corev1.PodList{}
	f.Expect(workloadAPI.Client.List(f.ctx, list, client.InNamespace(f.namespace))).To(Succeed())
	for _, pod := range list.Items {
		names = append(names, pod.Name)
	}
	return names
}

// disruptionBudget allows no disruption of an app's pods.
func (f *fixture) disruptionBudget(app string) *policyv1.PodDisruptionBudget {
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: app + "-budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
	}
	f.create(budget)
	f.patchStatus(budget, `{"observedGeneration":1,"disruptionsAllowed":0,"currentHealthy":1,"desiredHealthy":1,"expectedPods":1}`)
	return budget
}

func (f *fixture) replicaSet(name string, replicas, ready int32) *appsv1.ReplicaSet {
	labels := map[string]string{"app": name}
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}, Spec: appsv1.ReplicaSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}},
	}}
	f.create(set)
	f.patchStatus(set, `{"replicas":%d,"readyReplicas":%d}`, replicas, ready)
	return set
}

func (f *fixture) controlPlaneNow() *controlplanev1.KopsManagedControlPlane {
	return get[controlplanev1.KopsManagedControlPlane](f, f.namespace, f.controlPlane.Name)
}

func (f *fixture) maintaining() *metav1.Condition {
	return meta.FindStatusCondition(f.controlPlaneNow().Status.Conditions, controlplanev1.MaintainingCondition)
}

func condition(status metav1.ConditionStatus, reason, message string) types.GomegaMatcher {
	return And(HaveField("Status", status), HaveField("Reason", reason), HaveField("Message", ContainSubstring(message)))
}

func (f *fixture) expectIdle() {
	f.t.Helper()
	f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceIdleReason, ""))
	f.Expect(f.controlPlaneNow().Annotations).To(Or(BeEmpty(), And(HaveLen(1), HaveKey(capi.RolloutsBackupAnnotation))))
}

// deployment makes a MachineDeployment and its workers.
func (f *fixture) deployment(size int) *clusterv1.MachineDeployment {
	deployment, _ := testenv.NewDeployment(f.cluster, deploymentName, int32(size), bootstrapv1.KopsConfigSpec{})
	deployment.Labels = map[string]string{clusterv1.ClusterNameLabel: f.cluster.Name}
	f.create(deployment)
	f.set = &clusterv1.MachineSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: deploymentName, OwnerReferences: []metav1.OwnerReference{
			*metav1.NewControllerRef(deployment, clusterv1.GroupVersion.WithKind("MachineDeployment")),
		}},
		Spec: clusterv1.MachineSetSpec{ClusterName: f.cluster.Name, Selector: deployment.Spec.Selector, Template: deployment.Spec.Template},
	}
	f.create(f.set)
	for range size {
		f.worker()
	}
	return deployment
}

func (f *fixture) deploymentNow() *clusterv1.MachineDeployment {
	return get[clusterv1.MachineDeployment](f, f.namespace, deploymentName)
}

func (f *fixture) rollout(kind bootstrapv1.MaintenanceKind) bootstrapv1.MaintenanceRollout {
	rollouts, err := bootstrapv1.RolloutsOf(f.deploymentNow())
	f.Expect(err).NotTo(HaveOccurred())
	return rollouts[kind]
}

// applied counts how often each worker's host has changed.
func (f *fixture) applied() (counts []int) {
	for _, w := range f.workers {
		counts = append(counts, len(w.Applied))
	}
	return counts
}

func (f *fixture) holdAll(state node.State) {
	for _, w := range f.workers {
		w.HoldAt = state
	}
}

func (f *fixture) neverCordonMoreThan(limit int) {
	f.invariant = func() {
		nodes := &corev1.NodeList{}
		f.Expect(workloadAPI.Client.List(f.ctx, nodes)).To(Succeed())
		cordoned := slices.DeleteFunc(nodes.Items, func(n corev1.Node) bool { return !n.Spec.Unschedulable })
		f.Expect(len(cordoned)).To(BeNumerically("<=", limit))
	}
}
