//go:build e2e

package e2e

import (
	"slices"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/e2e/internal/lab"
)

const dedicatedTaint = "example.com/dedicated"

// deploy runs a Deployment in the workload cluster, spread over the Machines' nodes, and waits for its pods.
func (c *cluster) deploy(name string, replicas int32, machines []clusterv1.Machine) []corev1.Pod {
	c.t.Helper()
	var nodes []string
	for _, machine := range machines {
		nodes = append(nodes, machine.Status.NodeRef.Name)
	}
	return c.deployOn(name, replicas, nodes...)
}

func (c *cluster) deployOn(name string, replicas int32, nodes ...string) []corev1.Pod {
	c.t.Helper()
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	pod := corev1.PodSpec{
		Containers:  []corev1.Container{{Name: name, Image: lab.Image, ImagePullPolicy: corev1.PullNever}},
		DNSPolicy:   corev1.DNSDefault,
		Tolerations: []corev1.Toleration{{Key: dedicatedTaint, Operator: corev1.TolerationOpExists}},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: nodes},
			}}},
		}}},
		TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: selector, NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
		}},
	}
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas, Selector: selector,
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector.MatchLabels}, Spec: pod},
		},
	}
	NewWithT(c.t).Expect(env.Workload.Create(c.t.Context(), deployment)).To(Succeed())
	return c.waitForPods(name, replicas)
}

// waitForPods waits until a Deployment made by deploy has just so many pods, all ready.
func (c *cluster) waitForPods(name string, count int32) []corev1.Pod {
	c.t.Helper()
	var pods corev1.PodList
	NewWithT(c.t).Eventually(func(g Gomega) {
		g.Expect(env.Workload.List(c.t.Context(), &pods, client.InNamespace(c.name), client.MatchingLabels{"app": name})).To(Succeed())
		g.Expect(pods.Items).To(HaveLen(int(count)))
		for _, pod := range pods.Items {
			g.Expect(isReady(pod)).To(BeTrue(), "%s: %+v", pod.Name, pod.Status)
		}
	}).Should(Succeed())
	return pods.Items
}

// protect gives a Deployment made by deploy a disruption budget.
func (c *cluster) protect(name string, minAvailable int) *policyv1.PodDisruptionBudget {
	c.t.Helper()
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: name},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt(minAvailable)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
		},
	}
	NewWithT(c.t).Expect(env.Workload.Create(c.t.Context(), budget)).To(Succeed())
	return budget
}

func (c *cluster) systemPods(g Gomega, name string) []corev1.Pod {
	var pods corev1.PodList
	g.Expect(env.Workload.List(c.t.Context(), &pods, client.InNamespace(metav1.NamespaceSystem), client.MatchingFields{"spec.nodeName": name})).To(Succeed())
	return pods.Items
}

func (c *cluster) networkAgent(g Gomega, name string) (pod corev1.Pod) {
	g.Expect(c.systemPods(g, name)).To(ContainElement(HaveField("Labels", HaveKeyWithValue("k8s-app", "network-agent")), &pod))
	return pod
}

// addPod runs a container on a node's network, in a pod of its name that no drain evicts.
func (c *cluster) addPod(nodeName string, container corev1.Container) {
	c.t.Helper()
	container.ImagePullPolicy = corev1.PullNever
	NewWithT(c.t).Expect(env.Workload.Create(c.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: container.Name, Labels: map[string]string{clusterv1.PodDrainLabel: "skip"}},
		Spec:       corev1.PodSpec{NodeName: nodeName, HostNetwork: true, Containers: []corev1.Container{container}},
	})).To(Succeed())
}

func (c *cluster) waitForPod(name string, ready bool) (pod corev1.Pod) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		g.Expect(env.Workload.Get(c.t.Context(), c.key(name), &pod)).To(Succeed())
		g.Expect(isReady(pod)).To(Equal(ready), "%+v", pod.Status)
	}).Should(Succeed())
	return pod
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
