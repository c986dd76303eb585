//go:build e2e

package e2e

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/e2e/internal/lab"
)

// readmeGroup is the group that the README's commands scale.
const readmeGroup = "nodes-us-east-1a"

// readme holds the README's commands, a line each.
type readme struct{ export, install, create, scale, update string }

func readReadme(g Gomega) readme {
	page, err := lab.Readme()
	g.Expect(err).NotTo(HaveOccurred())
	var lines []string
	for _, block := range page.Blocks("sh") {
		if strings.Contains(block, "capkops generate") {
			lines = append(lines, strings.Split(strings.TrimSpace(block), "\n")...)
		}
	}
	g.Expect(lines).To(HaveExactElements(HavePrefix("export "), HavePrefix("clusterctl init "),
		HavePrefix("capkops generate "), HavePrefix("kubectl scale "), ContainSubstring("--update")), "the README's commands")
	return readme{lines[0], lines[1], lines[2], lines[3], lines[4]}
}

// awsCluster is one test's namespace for a kOps cluster on the lab's AWS.
type awsCluster struct {
	*cluster
	kops   lab.KopsCluster
	readme readme
}

// prepareAWS installs the providers as the README says while kops creates the clusters, unless this run has done so.
func prepareAWS(t *testing.T, specs ...lab.AWSCluster) []lab.KopsCluster {
	t.Helper()
	g, ctx := NewWithT(t), t.Context()
	commands := readReadme(g)
	g.Expect(env.StartAWS(ctx)).To(Succeed())
	var group errgroup.Group
	group.Go(func() error { return env.InstallOnAWS(ctx, commands.export+"\n"+commands.install) })
	clusters := make([]lab.KopsCluster, len(specs))
	for i, spec := range specs {
		group.Go(func() (err error) {
			clusters[i], err = env.CreateOnAWS(ctx, spec)
			return err
		})
	}
	g.Expect(group.Wait()).To(Succeed())
	return clusters
}

// newAWSCluster runs a kOps cluster's control plane, and gives the test an empty namespace.
func newAWSCluster(t *testing.T, kops lab.KopsCluster) awsCluster {
	t.Helper()
	g, ctx := NewWithT(t), t.Context()
	g.Expect(env.Use(ctx, kops)).To(Succeed())
	c := awsCluster{cluster: &cluster{t: t, name: namespaceOf(t)}, kops: kops, readme: readReadme(g)}
	c.removeAtEnd()
	g.Expect(env.Management.Create(ctx, lab.Namespace(c.name))).To(Succeed())
	g.Expect(env.Workload.Create(ctx, lab.Namespace(c.name))).To(Succeed())
	return c
}

// step runs a subtest, and ends the test if it fails.
func (c awsCluster) step(name string, run func(awsCluster)) {
	parent := c.t
	passed := parent.Run(name, func(t *testing.T) {
		c.cluster = c.in(t)
		run(c)
	})
	if !passed {
		parent.FailNow()
	}
}

// shell runs a command after the README's export, for this cluster in place of the README's.
func (c awsCluster) shell(command string) (string, error) {
	return lab.Shell(c.t.Context(), c.name, c.readme.export+"\n"+strings.ReplaceAll(command, lab.HostedCluster, c.kops.Name))
}

func (c awsCluster) mustRun(command string) string {
	c.t.Helper()
	out, err := c.shell(command)
	NewWithT(c.t).Expect(err).NotTo(HaveOccurred())
	return out
}

// strictly makes the kubectl in a command fail on a warning.
func strictly(command string) string {
	return `kubectl() { command kubectl --warnings-as-errors "$@"; }; ` + command
}

// withFlags adds flags to the capkops generate in one of the README's commands.
func withFlags(command, flags string) string {
	return strings.Replace(command, "capkops generate", "capkops generate "+flags, 1)
}

// deployment names the MachineDeployment of a group whose name ends in that of its subnet, or any group's MachinePool.
func (c awsCluster) deployment(group string) string {
	return strings.ReplaceAll(c.kops.Name, ".", "-") + "-" + group
}

// scaleUp runs the README's kubectl scale for each group.
func (c awsCluster) scaleUp(groups ...string) {
	c.t.Helper()
	documented := strings.ReplaceAll(lab.HostedCluster, ".", "-") + "-" + readmeGroup
	for _, group := range groups {
		c.mustRun(strings.Replace(c.readme.scale, documented, c.deployment(group), 1))
	}
}

// replicas holds the replica count of each MachineDeployment.
func (c awsCluster) replicas() map[string]int32 {
	c.t.Helper()
	var deployments clusterv1.MachineDeploymentList
	NewWithT(c.t).Expect(env.Management.List(c.t.Context(), &deployments, client.InNamespace(c.name))).To(Succeed())
	replicas := map[string]int32{}
	for _, deployment := range deployments.Items {
		replicas[deployment.Name] = *deployment.Spec.Replicas
	}
	return replicas
}

// waitForNode waits until the one Machine of a group has a Ready Node.
func (c awsCluster) waitForNode(group string) clusterv1.Machine {
	c.t.Helper()
	machines := c.waitForWorkers(c.deployment(group))
	NewWithT(c.t).Expect(machines).To(HaveLen(1))
	return machines[0]
}

// waitForInstance waits until the one Machine of a group has an instance.
func (c awsCluster) waitForInstance(group string) (machine clusterv1.Machine) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		machines := c.machines(g, c.deployment(group))
		g.Expect(machines).To(HaveLen(1))
		machine = machines[0]
		g.Expect(machine.Spec.ProviderID).To(HavePrefix("aws:///"), "%v", machine.Status.Conditions)
	}).Should(Succeed())
	return machine
}

// editWithKops runs kops edit, and applies the change.
func (c awsCluster) editWithKops(args ...string) {
	c.t.Helper()
	g, ctx := NewWithT(c.t), c.t.Context()
	_, err := c.kops.Kops(ctx, append([]string{"edit"}, args...)...)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(c.kops.Update(ctx)).To(Succeed())
}

// The images that kOps's stable channel names.
const (
	amd64Image = "099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20260714"
	arm64Image = "099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-20260714"
)

// groupIn begins the spec of an amd64 group in the subnets that kops named after some zones.
func groupIn(zones string) string {
	return "subnets: [" + zones + "], machineType: m5.large, image: " + amd64Image
}
