//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/e2e/internal/lab"
)

const (
	// servedGroup has a file that is too large for user data, so capkops generate makes it Served.
	servedGroup, largeFilePath = "served-us-east-1c", "/etc/lab/large"
	secondGroup                = "nodes-us-east-1b"
)

var largeFile = func() string {
	noise := make([]byte, 16<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return base64.StdEncoding.EncodeToString(noise)
}()

var hostedCluster = lab.AWSCluster{Name: lab.HostedCluster, Groups: map[string]string{
	servedGroup: groupIn("us-east-1c") + fmt.Sprintf(", fileAssets: [{name: large, path: %s, content: %q}]", largeFilePath, largeFile),
}}

func TestAWSJoin(t *testing.T) {
	transcribe(t)
	c := newAWSCluster(t, prepareAWS(t, hostedCluster)[0])
	c.mustRun(strictly(c.readme.create))
	c.mustRun(c.readme.scale)
	c.scaleUp(servedGroup, secondGroup)

	c.step("pinned", testAWSPinned)
	c.step("served", testAWSServed)
	c.step("second group", func(c awsCluster) { c.expectJoin(secondGroup, "us-east-1b") })
	c.step("status", testAWSStatus)
	c.step("another role", testAnotherRole)
	c.step("terminated instance", testTerminatedInstance)
	c.step("update", testAWSUpdate)
	c.step("upgrade", testAWSUpgrade)
	c.step("failed launch", testFailedLaunch)
	c.step("deletion", testAWSDeletion)
}

// expectJoin waits for the node of a group, and checks its launch and what kOps made of it.
func (c awsCluster) expectJoin(group, zone string) clusterv1.Machine {
	c.t.Helper()
	g, machine := NewWithT(c.t), c.waitForNode(group)
	c.expectLaunchAsKops(machine, group)
	name := machine.Status.NodeRef.Name
	g.Expect(machine.Spec.ProviderID).To(Equal("aws:///" + zone + "/" + name))
	c.run(g, name, "test -e "+sentinel)
	c.waitForConfig(machine, bootstrapv1.InfrastructureValidCondition, metav1.ConditionTrue)
	g.Eventually(func(g Gomega) {
		c.run(g, name, "journalctl --unit kops-configuration | grep 'Finished kops-configuration'")
		node := c.node(g, name)
		g.Expect(node.Spec.Taints).To(BeEmpty())
		// kops-controller takes this from the instance's tags.
		g.Expect(node.Labels).To(HaveKey("node-role.kubernetes.io/node"))
	}).Should(Succeed())
	return machine
}

func (c awsCluster) bootConfig(g Gomega, machine clusterv1.Machine) string {
	return c.run(g, machine.Status.NodeRef.Name, "cat /opt/kops/conf/kube_env.yaml")
}

func testAWSPinned(c awsCluster) {
	g, machine := NewWithT(c.t), c.expectJoin(readmeGroup, "us-east-1a")
	g.Expect(c.bootConfig(g, machine)).To(And(ContainSubstring("CloudProvider: aws"), ContainSubstring("ConfigBase: file://")))
	c.deploy("pinned", 1, []clusterv1.Machine{machine})
	g.Expect(env.Workload.Delete(c.t.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: "pinned"}})).To(Succeed())
}

func testAWSServed(c awsCluster) {
	g, machine := NewWithT(c.t), c.expectJoin(servedGroup, "us-east-1c")
	g.Expect(c.bootConfig(g, machine)).To(And(ContainSubstring("ConfigServer:"), Not(ContainSubstring("ConfigBase:"))))
	g.Expect(c.run(g, machine.Status.NodeRef.Name, "cat "+largeFilePath)).To(Equal(largeFile))
}

func testAWSStatus(c awsCluster) {
	g, machine := NewWithT(c.t), c.waitForAgents(c.deployment(readmeGroup))[0]
	c.waitForConfig(machine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	g.Expect(c.mustRun("kubectl get kopsmanagedcontrolplanes,kopsconfigs,machines")).To(MatchRegexp(`%s .* Running `, machine.Name))
	g.Expect(c.capkops("status")).To(MatchRegexp(`%s +%s +Ready +%s +UpToDate`, machine.Name, machine.Status.NodeRef.Name, machine.Spec.Version))
	g.Expect(c.capkops("doctor", "machine/"+machine.Name)).To(MatchRegexp(`ok +Join `))
}

// testAnotherRole repeats a launch that joined, with only the instance profile changed.
func testAnotherRole(c awsCluster) {
	g, ctx := NewWithT(c.t), c.t.Context()
	role := "masters." + c.kops.Name
	request := maps.Clone(c.runRequest(c.waitForNode(readmeGroup)).Parameters)
	request.Set("IamInstanceProfile.Name", role)
	answer, err := lab.CallAWS(ctx, "ec2", "RunInstances", request)
	g.Expect(err).NotTo(HaveOccurred())
	id := regexp.MustCompile(`<instanceId>(.+?)<`).FindStringSubmatch(answer)[1]
	defer c.terminate(id)

	g.Eventually(func() (string, error) { return lab.Run(ctx, "sh", "-c", "docker logs kops-controller 2>&1 | grep "+id) }).
		Should(MatchRegexp(`assumed-role/%s/%s\W+does not contain acceptable node role`, role, id))
	g.Eventually(func(g Gomega) string { return c.run(g, id, "journalctl --unit kops-configuration") }).
		Should(ContainSubstring("failed to verify token"))
	c.run(g, id, "test ! -e /var/lib/kubelet/kubeconfig && test ! -e "+sentinel)
	g.Expect(env.Workload.Get(ctx, client.ObjectKey{Name: id}, &corev1.Node{})).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

func (c awsCluster) terminate(id string) {
	_, err := lab.EC2.TerminateInstances(c.t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{id}})
	NewWithT(c.t).Expect(err).NotTo(HaveOccurred())
}

// waitForSuccessor waits until a Machine is gone, and another has joined in its place.
func (c awsCluster) waitForSuccessor(old clusterv1.Machine, group, zone string) clusterv1.Machine {
	c.t.Helper()
	NewWithT(c.t).Eventually(func() error { return env.Management.Get(c.t.Context(), c.key(old.Name), &clusterv1.Machine{}) }).
		Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
	return c.expectJoin(group, zone)
}

func testTerminatedInstance(c awsCluster) {
	old := c.waitForNode(readmeGroup)
	c.terminate(path.Base(old.Spec.ProviderID))
	NewWithT(c.t).Expect(c.waitForSuccessor(old, readmeGroup, "us-east-1a").Spec.ProviderID).NotTo(Equal(old.Spec.ProviderID))
}

// testAWSUpdate adds a subnet and a group with kops, and changes the machine type of a group in use.
func testAWSUpdate(c awsCluster) {
	const laterGroup, laterZone, newType = "later-us-east-1d", "us-east-1d", "m5.large"
	g, ctx := NewWithT(c.t), c.t.Context()
	untouched, resized, replicas := c.waitForNode(readmeGroup), c.waitForNode(secondGroup), c.replicas()

	manifest, err := c.kops.Kops(ctx, "get", "cluster", "--output=yaml")
	g.Expect(err).NotTo(HaveOccurred())
	subnet := "\n  subnets:\n  - {name: " + laterZone + ", zone: " + laterZone + ", type: Public, cidr: 172.20.192.0/18}\n"
	g.Expect(c.kops.Submit(ctx, "replace", strings.Replace(manifest, "\n  subnets:\n", subnet, 1))).To(Succeed())
	g.Expect(c.kops.AddGroup(ctx, laterGroup, groupIn(laterZone))).To(Succeed())
	c.editWithKops("instancegroup", secondGroup, "--set=spec.machineType="+newType)

	c.mustRun(c.readme.update)
	replicas[c.deployment(laterGroup)] = 0
	g.Expect(c.replicas()).To(Equal(replicas))

	c.scaleUp(laterGroup)
	c.expectJoin(laterGroup, laterZone)
	successor := c.waitForSuccessor(resized, secondGroup, "us-east-1b")
	g.Expect(launchOf(c.runRequest(successor))).To(HaveKeyWithValue("InstanceType", newType))
	g.Expect(c.waitForNode(readmeGroup).UID).To(Equal(untouched.UID))
}

func testFailedLaunch(c awsCluster) {
	const group, missingImage = "nodes-us-east-1c", "ami-0123456789abcdef0"
	g := NewWithT(c.t)
	c.mustRun(withFlags(c.readme.update, "--instance-group "+group+" --set AWS_AMI="+missingImage))
	c.scaleUp(group)

	var machine clusterv1.Machine
	var complaint string
	g.Eventually(func(g Gomega) {
		machines := c.machines(g, c.deployment(group))
		g.Expect(machines).To(HaveLen(1))
		machine = machines[0]
		var err error
		complaint, err = c.shell("kubectl get awsmachine " + machine.Spec.InfrastructureRef.Name +
			` -o jsonpath='{.status.conditions[?(@.type=="InstanceReady")].message}'`)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(complaint).To(ContainSubstring("InvalidAMIID.NotFound"))
	}).Should(Succeed())

	// What comes before EC2's error has a request ID, which changes at each attempt.
	_, detail, _ := strings.Cut(complaint, "InvalidAMIID")
	providersWords := ContainSubstring("InvalidAMIID" + detail)
	g.Eventually(func(g Gomega) {
		config := get[bootstrapv1.KopsConfig](g, c.cluster, machine.Spec.Bootstrap.ConfigRef.Name)
		g.Expect(expectCondition(g, config.Status.Conditions, bootstrapv1.InfrastructureValidCondition, metav1.ConditionFalse).Message).To(providersWords)
	}, "1m").Should(Succeed())
	report, err := c.shell("capkops doctor")
	g.Expect(err).To(exitedWith2)
	g.Expect(strings.Join(strings.Fields(report), " ")).To(providersWords)
}
