package enrollment_test

import (
	"context"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestTheWholeManagerEnrollsAndUnenrollsAGroup(t *testing.T) {
	t.Parallel()
	f, dir := newFixture(t, "nodes"), t.TempDir()
	releases := teststore.NewReleases()
	t.Cleanup(releases.Close)
	store, err := teststore.Cloud(dir, "minimal-1.34")
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(store.SetFileRepository(releases.URL)).To(Succeed())
	f.delete(f.controlPlane)
	f.controlPlane.ResourceVersion, f.controlPlane.Annotations = "", nil
	f.controlPlane.Spec.ClusterName, f.controlPlane.Spec.StateStore.URL = store.ClusterName, store.URL()
	f.controlPlane.Spec.ControlPlaneEndpoint, f.controlPlane.Spec.Enroll.InstanceGroups = api.Endpoint(), []string{"nodes", "typo"}
	f.create(f.controlPlane)
	h := f.addNode("a", func(n *corev1.Node) {
		n.Labels["team"], n.Annotations, n.Spec.Unschedulable = "db", map[string]string{node.RebootAnnotation: "1"}, true
	})
	other := f.addNode("b", func(n *corev1.Node) { n.Labels[enroll.GroupLabel] = "unnamed" })
	f.runManager(func(ctx context.Context) ctrl.Manager {
		mgr, err := controllers.NewManager(ctx, managerConfig, f.managerOptions(), controllers.Options{AllowedStateStores: []string{"file://" + dir}})
		f.Expect(err).NotTo(HaveOccurred())
		return mgr
	})

	f.Eventually(h.enrolled()).Should(is(metav1.ConditionFalse, bootstrapv1.EnrollmentFailedReason, "development build"))
	f.Eventually(f.nodesEnrolled()).Should(is(metav1.ConditionFalse, controlplanev1.EnrollmentIncompleteReason, "no such instance group (typo)"))
	f.change(f.controlPlane, func() {
		f.controlPlane.Spec.Enroll = controlplanev1.Enroll{InstanceGroups: []string{"nodes"}, Image: agentImage}
	})
	h.awaitPod("enroll")
	f.Eventually(f.nodesEnrolled()).Should(is(metav1.ConditionFalse, controlplanev1.EnrollmentInProgressReason, "in progress: 1"))
	f.Expect(h.kopsNode.Spec.Enrollment.State).To(Equal(bootstrapv1.EnrollmentEnrolling))
	f.Expect(h.pod.OwnerReferences).To(ConsistOf(HaveField("UID", h.node.UID)))
	f.Expect(h.pod.Spec).To(And(HaveField("NodeName", h.node.Name), HaveField("HostPID", true), HaveField("Volumes", BeEmpty()), HaveField("PriorityClassName", "")))
	f.Expect(h.pod.Spec.Containers[0].Env).To(ConsistOf(corev1.EnvVar{
		Name: node.EnrollVariable, Value: f.json(node.EnrollRequest{Format: node.Format, TrustedKeys: secrets.TrustedKeys(f.controlPlane)}),
	}))

	h.enroll()
	f.Eventually(f.nodesEnrolled()).Should(is(metav1.ConditionTrue, controlplanev1.NodesEnrolledReason, "nodes enrolled: 1"))
	f.Expect(h.kopsNode.Labels).To(Equal(map[string]string{clusterv1.ClusterNameLabel: clusterName, bootstrapv1.NodeTypeLabel: "Worker", bootstrapv1.InstanceGroupLabel: "nodes"}))
	f.Expect(h.kopsNode.OwnerReferences).To(ConsistOf(HaveField("UID", f.cluster.UID)))
	f.Expect(h.kopsNode.Spec.Enrollment).To(And(HaveField("KopsVersion", "1.37.0"), HaveField("NodeupConfigHash", "hash"), HaveField("TrustedCAs", ConsistOf("ca"))))
	f.Expect(record.Read(h.kopsNode)).To(And(HaveField("Run", BeNil()), HaveField("Waiting", BeNil()),
		HaveField("Results", ConsistOf(And(HaveField("Request", rebootRequest), HaveField("Outcome", bootstrapv1.OutcomeAbandoned))))))
	group := &bootstrapv1.KopsNodeGroup{ObjectMeta: f.meta("prod-nodes")}
	f.Expect(f.latest(group)()).To(HaveField("OwnerReferences", ConsistOf(HaveField("UID", f.cluster.UID))))
	f.Expect(f.exists(&bootstrapv1.KopsNodeGroup{ObjectMeta: f.meta("prod-typo")})()).To(BeFalse())
	f.Expect(f.exists(other.kopsNode)()).To(BeFalse())

	f.setGroups()
	h.awaitPod("unenroll")
	h.succeed("")
	f.Eventually(f.nodesEnrolled()).Should(BeNil())
	f.Eventually(f.exists(group)).Should(BeFalse())
	f.Expect(f.exists(h.kopsNode)()).To(BeFalse())
	f.Expect(f.exists(h.pod)()).To(BeFalse())
	f.Expect(f.latest(h.node)()).To(And(HaveField("Annotations", Equal(map[string]string{node.RebootAnnotation: "1"})), HaveField("Spec.Unschedulable", true)))
}

// It changes kube-system, so it runs alone.
func TestARefusedPodSaysWhy(t *testing.T) {
	f := newFixture(t, "refused")
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: enroll.PodNamespace}}
	f.change(system, func() { system.Labels["pod-security.kubernetes.io/enforce"] = "baseline" })
	h := f.addNode("a")
	f.start()
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionFalse, bootstrapv1.EnrollmentFailedReason, "violates PodSecurity"))
	f.Eventually(f.nodesEnrolled()).Should(is(metav1.ConditionFalse, controlplanev1.EnrollmentIncompleteReason, "allow privileged pods in kube-system"))

	// It never got the agent, so it goes although no pod can run.
	f.setGroups()
	f.Eventually(f.exists(h.kopsNode)).Should(BeFalse())
	f.change(system, func() { delete(system.Labels, "pod-security.kubernetes.io/enforce") })
}

func TestAMissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "forbidden")
	user, err := api.WorkloadUser(f.ctx)
	f.Expect(err).NotTo(HaveOccurred())
	secret := &corev1.Secret{ObjectMeta: f.meta(clusterName + "-kubeconfig")}
	f.change(secret, func() { secret.Data["value"], err = user.KubeConfig() })
	f.Expect(err).NotTo(HaveOccurred())
	f.start()
	f.Eventually(f.addNode("a").enrolled()).Should(is(metav1.ConditionFalse, bootstrapv1.EnrollmentFailedReason, "apply workload-rbac-enroll.yaml"))
}

func TestAFailedPodIsDeletedAndTriedAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "failing")
	h := f.addNode("a")
	windows := f.addNode("windows", func(n *corev1.Node) { n.Status.NodeInfo.OperatingSystem = "windows" })
	down := f.addNode("down", func(n *corev1.Node) { n.Status.Conditions = nil })
	f.start()
	h.awaitPod("enroll")
	h.setPod(corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "manifest unknown"}})
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionFalse, bootstrapv1.EnrollmentFailedReason, "manifest unknown"))
	h.confirmDeletion()
	h.enroll()

	f.Expect(windows.enrolled()()).To(is(metav1.ConditionFalse, bootstrapv1.NodeUnsupportedReason, "only on Linux"))
	f.Expect(down.enrolled()()).To(is(metav1.ConditionFalse, bootstrapv1.EnrollingReason, "to be Ready"))
	f.Expect(f.exists(windows.pod)()).To(BeFalse())
	f.Expect(f.exists(down.pod)()).To(BeFalse())
}

func TestANewKeyWaitsForTheRunAndFallsBackOnTheOldAgent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "rekeyed")
	f.start()
	h := f.addNode("a").enroll()
	first := h.kopsNode.Spec.Enrollment.Revision
	h.startRun()
	key := f.newKey()
	f.change(f.controlPlane, func() { f.controlPlane.Annotations[controlplanev1.TrustedKeysAnnotation] += "," + key })
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionTrue, bootstrapv1.EnrollingReason, "its run to end"))
	f.Expect(f.exists(h.pod)()).To(BeFalse())

	h.setRecord(record.Record{})
	h.awaitPod("enroll")
	f.Expect(h.kopsNode.Spec.Enrollment.State).To(Equal(bootstrapv1.EnrollmentEnrolling))
	f.Expect(h.pod.Spec.Containers[0].Env[0].Value).To(ContainSubstring(key))
	h.fail("the disk is full")
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionTrue, bootstrapv1.EnrollmentFailedReason, "the disk is full"))
	f.Expect(h.kopsNode.Spec.Enrollment).To(And(HaveField("State", bootstrapv1.EnrollmentEnrolled), HaveField("Revision", first)))
	f.Expect(h.enroll().kopsNode.Spec.Enrollment.Revision).NotTo(Equal(first))
}

func TestUnenrollmentWaitsForRunsAndPackages(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "blocked")
	f.start()
	h := f.addNode("a").enroll()
	f.change(h.node, func() { h.node.Spec.Taints = []corev1.Taint{run.ScheduledTaint} })
	h.startRun()
	f.setGroups()
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionTrue, bootstrapv1.UnenrollmentBlockedReason, "run has ended"))
	h.setRecord(record.Record{Packages: bootstrapv1.PackageRecord{Installed: []bootstrapv1.InstalledPackage{{Name: "exporter"}}}})
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionTrue, bootstrapv1.UnenrollmentBlockedReason, "exporter"))
	f.Expect(f.exists(h.pod)()).To(BeFalse())
	f.Expect(f.exists(&bootstrapv1.KopsNodeGroup{ObjectMeta: f.meta("prod-blocked")})()).To(BeTrue())

	h.setRecord(record.Record{})
	h.awaitPod("unenroll")
	h.fail("systemd does not answer")
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionFalse, bootstrapv1.EnrollmentFailedReason, "systemd does not answer"))
	f.Expect(f.latest(h.node)()).To(HaveField("Annotations", HaveKey(run.AgentAnnotation)))
	h.awaitPod("unenroll")
	h.succeed("")
	f.Eventually(f.exists(h.kopsNode)).Should(BeFalse())
	f.Expect(f.latest(h.node)()).To(And(HaveField("Annotations", BeEmpty()), HaveField("Spec.Taints", BeEmpty())))
}

func TestAMislabeledNodeIsUnenrolledOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "mislabeled")
	f.start()
	h := f.addNode("a")
	h.awaitPod("enroll")
	h.install("databases")
	h.awaitPod("unenroll")
	h.succeed("")
	f.Eventually(h.enrolled()).Should(is(metav1.ConditionFalse, bootstrapv1.EnrollmentFailedReason, "its host is in instance group databases"))
	h.expectNoPod()
	f.Expect(f.latest(h.node)()).To(HaveField("Annotations", BeEmpty()))

	f.change(h.node, func() { h.node.Labels[enroll.GroupLabel] = "databases" })
	f.Eventually(f.exists(h.kopsNode)).Should(BeFalse())
}

func TestARestartLeaksNoPodAndTrustsOnlyItsOwn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "restarted")
	finished, replaced, gone := f.addNode("finished"), f.addNode("replaced"), f.addNode("gone")
	f.start()
	for _, h := range []*host{finished, replaced, gone} {
		h.awaitPod("enroll")
	}
	f.stop()
	finished.install(f.group)
	f.delete(gone.node)
	f.delete(replaced.pod)
	replaced.pod.ResourceVersion = ""
	f.create(replaced.pod)
	replaced.install(f.group)

	f.start()
	f.Eventually(finished.enrolled()).Should(is(metav1.ConditionTrue, bootstrapv1.EnrolledReason, ""))
	f.Expect(f.exists(finished.pod)()).To(BeFalse())
	gone.confirmDeletion()
	f.Eventually(f.exists(gone.kopsNode)).Should(BeFalse())
	f.Eventually(replaced.enrolled()).Should(is(metav1.ConditionFalse, bootstrapv1.EnrollmentFailedReason, "deleted before its result was read"))
	replaced.enroll()
}

func TestOnlySoManyPodsRunAtOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "large")
	var hosts []*host
	for i := range enroll.MaxPods + 1 {
		hosts = append(hosts, f.addNode(strings.Repeat("n", i+1)))
	}
	f.start()
	var withPod, waiting []*host
	f.Eventually(func(g Gomega) {
		withPod, waiting = nil, nil
		for _, h := range hosts {
			condition, err := h.enrolled()()
			g.Expect(condition, err).NotTo(BeNil())
			if strings.Contains(condition.Message, "other nodes") {
				waiting = append(waiting, h)
			} else {
				withPod = append(withPod, h)
			}
		}
	}).Should(Succeed())
	f.Expect(waiting).To(HaveLen(1))
	f.Expect(f.exists(waiting[0].pod)()).To(BeFalse())
	withPod[0].enroll()
	waiting[0].awaitPod("enroll")
}
