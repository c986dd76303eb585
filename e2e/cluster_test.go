//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// cluster is one test's Cluster for the lab's kOps cluster. Its name is also that of its
// KopsManagedControlPlane, and of a namespace in each of the two clusters.
type cluster struct {
	t        *testing.T
	name     string
	template *lab.Template
	// shared leaves it to the next test, if this one passes.
	shared bool
}

// newCluster installs capkops if need be, and creates a Cluster from the released template.
// When the test ends its objects and hosts are removed.
func newCluster(t *testing.T, changes ...func(*controlplanev1.KopsManagedControlPlane)) *cluster {
	t.Helper()
	NewWithT(t).Expect(env.EnsureInstalled(t.Context())).To(Succeed())
	return declareCluster(t, changes...)
}

// declareCluster is newCluster for a test that installs capkops itself.
func declareCluster(t *testing.T, changes ...func(*controlplanev1.KopsManagedControlPlane)) *cluster {
	t.Helper()
	return declareClusterOf(t, lab.Version, changes...)
}

func declareClusterOf(t *testing.T, version string, changes ...func(*controlplanev1.KopsManagedControlPlane)) *cluster {
	t.Helper()
	g, ctx := NewWithT(t), t.Context()
	name := namespaceOf(t)
	removeSpare(t)
	g.Expect(env.UseMetal(ctx)).To(Succeed())
	template, err := lab.GenerateTemplate(ctx, name, version)
	g.Expect(err).NotTo(HaveOccurred())
	for _, change := range changes {
		change(template.ControlPlane)
	}

	c := &cluster{t: t, name: name, template: template}
	c.removeAtEnd()
	g.Expect(env.Create(ctx, template)).To(Succeed())
	return c
}

func namespaceOf(t *testing.T) string {
	return strings.ToLower(strings.NewReplacer("/", "-", "_", "-").Replace(strings.TrimPrefix(t.Name(), "Test")))
}

func (c *cluster) removeAtEnd() {
	g := NewWithT(c.t)
	c.t.Cleanup(func() {
		if c.t.Failed() {
			g.Expect(lab.SaveLogs(context.Background(), c.name)).To(Succeed())
		}
		switch {
		case c.shared && !c.t.Failed():
			spare = c
		case !c.t.Failed() || !env.Keep:
			g.Expect(env.Remove(context.Background(), c.name)).To(Succeed())
		}
	})
}

// enableInPlaceUpdates turns on Cluster API's gates and capkops's hooks until the test ends. It comes before newCluster.
func enableInPlaceUpdates(t *testing.T) {
	t.Helper()
	g := NewWithT(t)
	t.Cleanup(func() {
		if t.Failed() {
			g.Expect(lab.SaveLogs(context.Background(), "in-place-updates")).To(Succeed())
		}
		if !t.Failed() || !env.Keep {
			g.Expect(env.Uninstall(context.Background())).To(Succeed())
			g.Expect(env.SetInPlaceUpdates(context.Background(), false)).To(Succeed())
		}
	})
	g.Expect(env.SetInPlaceUpdates(t.Context(), true)).To(Succeed())
	g.Expect(env.InstallRuntimeExtension(t.Context())).To(Succeed())
}

// withCredentialsSecret opens the store with a Secret rather than with the manager's own credentials.
func withCredentialsSecret(controlPlane *controlplanev1.KopsManagedControlPlane) {
	controlPlane.Spec.StateStore.CredentialsSecretName = lab.CredentialsSecret
}

// in is the same cluster, for a subtest.
func (c *cluster) in(t *testing.T) *cluster {
	return &cluster{t: t, name: c.name, template: c.template}
}

// step is a subtest that shares its test's hosts.
type step struct {
	name string
	run  func(*cluster)
}

// steps runs subtests in turn, and ends the test at the first that fails.
func (c *cluster) steps(steps ...step) {
	for _, s := range steps {
		c.together(s)
	}
}

// together runs subtests at once, which must each have their own hosts, and ends the test if one fails.
func (c *cluster) together(steps ...step) {
	var running sync.WaitGroup
	for _, s := range steps {
		running.Go(func() { c.t.Run(s.name, func(t *testing.T) { s.run(c.in(t)) }) })
	}
	running.Wait()
	if c.t.Failed() {
		c.t.FailNow()
	}
}

func (c *cluster) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: c.name, Name: name}
}

// get reads an object of the test's namespace in the management cluster.
func get[T any, P interface {
	*T
	client.Object
}](g Gomega, c *cluster, name string) P {
	object := P(new(T))
	g.Expect(env.Management.Get(c.t.Context(), c.key(name), object)).To(Succeed())
	return object
}

func (c *cluster) node(g Gomega, name string) *corev1.Node {
	node := &corev1.Node{}
	g.Expect(env.Workload.Get(c.t.Context(), client.ObjectKey{Name: name}, node)).To(Succeed())
	return node
}

// run runs a script on a Node's host, and returns its standard output.
func (c *cluster) run(g Gomega, node, script string) string {
	out, err := lab.Host(node).Run(c.t.Context(), script)
	g.Expect(err).NotTo(HaveOccurred())
	return out
}

// kubectl runs it on the workload cluster, and returns its standard output.
func (c *cluster) kubectl(g Gomega, args ...string) string {
	out, err := lab.RunAsUser(c.t.Context(), append([]string{"kubectl", "--kubeconfig=" + lab.WorkloadKubeconfig}, args...)...)
	g.Expect(err).NotTo(HaveOccurred())
	return out
}

var exitedWith2 = MatchError(ContainSubstring("exit status 2"))

// capkops runs the CLI in the test's namespace, and returns its standard output. The error has its exit status.
func (c *cluster) capkops(args ...string) (string, error) {
	c.t.Helper()
	out, err := lab.RunAsUser(c.t.Context(), slices.Concat([]string{"capkops"}, args, []string{"--namespace=" + c.name})...)
	c.t.Logf("$ capkops %s\n%s", strings.Join(args, " "), out)
	return out, err
}

// preview runs capkops diff, or a command with --dry-run, which must find something to do.
func (c *cluster) preview(args ...string) string {
	c.t.Helper()
	out, err := c.capkops(args...)
	NewWithT(c.t).Expect(err).To(exitedWith2)
	return out
}

// inBackground starts the CLI. The result waits for it to end.
func (c *cluster) inBackground(args ...string) (wait func() error) {
	ended := make(chan error, 1)
	go func() {
		_, err := lab.RunAsUser(c.t.Context(), slices.Concat([]string{"capkops"}, args, []string{"--namespace=" + c.name})...)
		ended <- err
	}()
	return func() error { return <-ended }
}

// workers describes a MachineDeployment and its KopsConfigTemplate, which are both called name.
type workers struct {
	name     string
	replicas int32
	// version is the template's, and may be empty.
	version     string
	annotations map[string]string
	config      bootstrapv1.KopsConfigSpec
}

func (c *cluster) addWorkers(w workers) {
	c.t.Helper()
	config, deployment := c.template.ConfigTemplate.DeepCopy(), c.template.Deployment.DeepCopy()
	config.Name, deployment.Name = w.name, w.name
	w.config.InstanceGroup = cmp.Or(w.config.InstanceGroup, config.Spec.Template.Spec.InstanceGroup)
	config.Spec.Template.Spec = w.config
	deployment.Annotations = w.annotations
	deployment.Spec.Replicas = &w.replicas
	deployment.Spec.Template.Spec.Version = w.version
	deployment.Spec.Template.Spec.Bootstrap.ConfigRef.Name = w.name

	g := NewWithT(c.t)
	g.Expect(env.Management.Create(c.t.Context(), config)).To(Succeed())
	g.Expect(env.Management.Create(c.t.Context(), deployment)).To(Succeed())
}

// patch applies a JSON merge patch to an object of the management cluster.
func (c *cluster) patch(object client.Object, patch string) {
	c.t.Helper()
	NewWithT(c.t).Expect(env.Management.Patch(c.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch)))).To(Succeed())
}

func (c *cluster) scale(deployment string, replicas int32) {
	c.t.Helper()
	g := NewWithT(c.t)
	object := get[clusterv1.MachineDeployment](g, c, deployment)
	patch := client.MergeFrom(object.DeepCopy())
	object.Spec.Replicas = &replicas
	g.Expect(env.Management.Patch(c.t.Context(), object, patch)).To(Succeed())
}

func (c *cluster) machines(g Gomega, deployment string) []clusterv1.Machine {
	var machines clusterv1.MachineList
	g.Expect(env.Management.List(c.t.Context(), &machines, client.InNamespace(c.name),
		client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: deployment})).To(Succeed())
	return machines.Items
}

// waitForWorkers waits until a MachineDeployment is Available with just the Machines that it asks
// for, each Running and Ready at its version, with its bootstrap at an end.
func (c *cluster) waitForWorkers(name string) (machines []clusterv1.Machine) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		deployment := get[clusterv1.MachineDeployment](g, c, name)
		machines = c.machines(g, name)
		g.Expect(machines).To(HaveLen(int(*deployment.Spec.Replicas)))
		for _, machine := range machines {
			expectCondition(g, machine.Status.Conditions, clusterv1.AvailableCondition, metav1.ConditionTrue)
			g.Expect(machine.Status.Phase).To(BeEquivalentTo(clusterv1.MachinePhaseRunning))
			node := c.node(g, machine.Status.NodeRef.Name)
			g.Expect(node.Status.Conditions).To(ContainElement(And(HaveField("Type", corev1.NodeReady), HaveField("Status", corev1.ConditionTrue))))
			g.Expect(node.Status.NodeInfo.KubeletVersion).To(Equal(machine.Spec.Version))
			c.run(g, node.Name, "test -e /run/cloud-init/result.json && [[ $(systemctl show -P SubState capkops-bootstrap) =~ dead|exited ]]")
			if c.template != nil {
				g.Expect(c.systemPods(g, node.Name)).To(And(HaveLen(2), HaveEach(Satisfy(isReady))), "kube-proxy and the network agent, on bare metal")
			}
		}
		expectCondition(g, deployment.Status.Conditions, clusterv1.AvailableCondition, metav1.ConditionTrue)
		g.Expect(deployment.Status.AvailableReplicas).To(Equal(deployment.Spec.Replicas))
	}).Should(Succeed())
	return machines
}

func (c *cluster) waitForControlPlane(conditionType string, status metav1.ConditionStatus) (condition metav1.Condition) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		condition = expectCondition(g, get[controlplanev1.KopsManagedControlPlane](g, c, c.name).Status.Conditions, conditionType, status)
	}).Should(Succeed())
	return condition
}

func expectCondition(g Gomega, conditions []metav1.Condition, conditionType string, status metav1.ConditionStatus) metav1.Condition {
	condition := meta.FindStatusCondition(conditions, conditionType)
	g.Expect(condition).NotTo(BeNil(), "no condition %s among %v", conditionType, conditions)
	g.Expect(condition.Status).To(Equal(status), "%s: %s: %s", conditionType, condition.Reason, condition.Message)
	return *condition
}
