//go:build e2e

package e2e

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/e2e/internal/lab"
)

var ofProvider = client.MatchingLabels{"cluster.x-k8s.io/provider": "bootstrap-kops"}

func TestInstall(t *testing.T) {
	transcribe(t)
	g := NewWithT(t)
	g.Expect(env.Install(t.Context())).To(Succeed(), "with no variable set")
	t.Run("restricted", testRestricted)
	t.Run("no store allowed", testStoreNotAllowed)
	t.Run("handover", testHandover)

	g.Expect(env.Install(t.Context(), lab.OwnCredentials...)).To(Succeed())
	t.Run("own credentials", func(t *testing.T) {
		declareCluster(t).waitForControlPlane(controlplanev1.AvailableCondition, metav1.ConditionTrue)
	})
}

func testRestricted(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()

	// The manager is running, so this label shows that the API server found its pod restricted.
	var namespace corev1.Namespace
	g.Expect(env.Management.Get(ctx, client.ObjectKey{Name: lab.Manager.Namespace}, &namespace)).To(Succeed())
	g.Expect(namespace.Labels).To(HaveKeyWithValue("pod-security.kubernetes.io/enforce", "restricted"))

	var deployment appsv1.Deployment
	g.Expect(env.Management.Get(ctx, lab.Manager, &deployment)).To(Succeed())
	manager := deployment.Spec.Template.Spec.Containers[0]
	g.Expect(manager.LivenessProbe).NotTo(BeNil())
	g.Expect(manager.ReadinessProbe).NotTo(BeNil())
	g.Expect(manager.Resources.Requests).To(And(HaveKey(corev1.ResourceCPU), HaveKey(corev1.ResourceMemory)))

	var clusterRoles rbacv1.ClusterRoleList
	var roles rbacv1.RoleList
	g.Expect(env.Management.List(ctx, &clusterRoles, ofProvider)).To(Succeed())
	g.Expect(env.Management.List(ctx, &roles, ofProvider)).To(Succeed())
	noWildcard := HaveEach(HaveField("Rules", HaveEach(HaveField("Verbs", Not(ContainElement(rbacv1.VerbAll))))))
	g.Expect(clusterRoles.Items).To(noWildcard)
	g.Expect(roles.Items).To(noWildcard)
}

func testStoreNotAllowed(t *testing.T) {
	c := declareCluster(t)
	NewWithT(t).Eventually(func() string {
		return c.waitForControlPlane(controlplanev1.StoreReadableCondition, metav1.ConditionFalse).Reason
	}).Should(Equal(controlplanev1.StoreNotAllowedReason))
}

func testHandover(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	_, err := lab.Run(ctx, "kubectl", "scale", "--replicas=2", "--namespace", lab.Manager.Namespace, "deployment/"+lab.Manager.Name)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(lab.WaitForRollout(ctx, lab.Manager)).To(Succeed())

	leaderName := func(g Gomega) string {
		var lease coordinationv1.Lease
		g.Expect(env.Management.Get(ctx, client.ObjectKey{Namespace: lab.Manager.Namespace, Name: "capkops-manager"}, &lease)).To(Succeed())
		g.Expect(lease.Spec.HolderIdentity).NotTo(BeNil())
		pod, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
		return pod
	}
	var pods corev1.PodList
	g.Expect(env.Management.List(ctx, &pods, ofProvider)).To(Succeed())
	g.Expect(pods.Items).To(HaveLen(2))
	leader, follower := &pods.Items[0], &pods.Items[1]
	if leaderName(g) != leader.Name {
		leader, follower = follower, leader
	}
	g.Expect(leaderName(g)).To(Equal(leader.Name))

	// Killed, the leader cannot give up its lease. The cordon keeps a new pod from competing for it.
	_, err = lab.Run(ctx, "kubectl", "cordon", leader.Spec.NodeName)
	g.Expect(err).NotTo(HaveOccurred())
	defer func() {
		_, err := lab.Run(ctx, "kubectl", "uncordon", leader.Spec.NodeName)
		g.Expect(err).NotTo(HaveOccurred())
	}()
	g.Expect(lab.KillManager(ctx, leader)).To(Succeed())
	g.Expect(env.Management.Delete(ctx, leader)).To(Succeed())

	declareCluster(t, withCredentialsSecret).waitForControlPlane(controlplanev1.AvailableCondition, metav1.ConditionTrue)
	g.Expect(leaderName(g)).To(Equal(follower.Name))
}
