//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/e2e/internal/lab"
)

func testAWSUpgrade(c awsCluster) {
	g := NewWithT(c.t)
	pinned, served := c.waitForAgents(c.deployment(readmeGroup))[0], c.waitForAgents(c.deployment(servedGroup))[0]
	g.Expect([]string{pinned.Spec.Version, served.Spec.Version}).To(HaveEach(lab.OldKubernetesVersion))
	c.addPolicy("all", "100%")
	c.deploy("web", 2, []clusterv1.Machine{pinned, served})
	launches := len(sent(g, lab.ByProvider, func(lab.Request) bool { return true }, "RunInstances"))

	c.editWithKops("cluster", "--set=spec.kubernetesVersion="+lab.ReleaseURL+"/"+lab.KubernetesVersion, "--set=spec.kubelet.maxPods=77")
	c.readStoreAgain()
	c.waitForDrift(pinned, "")
	c.waitForDrift(served, "")
	g.Expect(c.capkops("status")).To(MatchRegexp(`%s .* %s +Drifted`, pinned.Name, lab.OldKubernetesVersion))
	group := "md/" + c.deployment(readmeGroup)
	g.Expect(c.preview("upgrade", group, "--id=to-1.34", "--dry-run")).To(And(ContainSubstring(lab.KubernetesVersion), ContainSubstring("maxPods")))
	c.together(
		step{"pinned", func(c *cluster) { testAWSUpgradeOf(c, pinned, group) }},
		step{"served", func(c *cluster) { testAWSUpgradeOf(c, served, "machine/"+served.Name) }})

	g.Expect(c.capkops("status", group)).To(MatchRegexp(`%s .* %s +UpToDate`, pinned.Name, lab.KubernetesVersion))
	g.Expect(c.capkops("history", group)).To(MatchRegexp(`Upgrade:to-1.34 .* %s@\w+ +%s@\w+ .* Succeeded`, lab.OldKubernetesVersion, lab.KubernetesVersion))
	c.waitForPods("web", 2)
	g.Expect(sent(g, lab.ByProvider, func(lab.Request) bool { return true }, "RunInstances")).To(HaveLen(launches))
}

func testAWSUpgradeOf(c *cluster, machine clusterv1.Machine, target string) {
	g, name := NewWithT(c.t), machine.Status.NodeRef.Name
	before, certificate := c.node(g, name), c.certificate(g, name)

	g.Expect(c.capkops("upgrade", target, "--id=to-1.34", "--wait", "--timeout=5m")).Error().NotTo(HaveOccurred())
	c.expectOutcome(machine.Name, "to-1.34", bootstrapv1.OutcomeSucceeded)
	c.expectAt(machine, before.UID, lab.KubernetesVersion)
	g.Expect(c.certificate(g, name)).NotTo(Equal(certificate))

	c.rebootAndExpect(machine, before, lab.KubernetesVersion)
	g.Expect(c.boots(g, name)).To(Equal(2))
	g.Expect(c.node(g, name).Status.Capacity.Pods().Value()).To(BeEquivalentTo(77))
	c.waitForConfig(machine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
}

// TestAWSUpdateOfReleasedObjects brings objects that an earlier capkops generate made up to date.
func TestAWSUpdateOfReleasedObjects(t *testing.T) {
	transcribe(t)
	g := NewWithT(t)
	c := newAWSCluster(t, prepareAWS(t, hostedCluster)[0])
	c.mustRun(c.variables() + "clusterctl generate yaml --from /lab/src/testdata/released.yaml | kubectl create -f -")
	c.scaleUp(readmeGroup)
	c.waitForInstance(readmeGroup)

	c.mustRun(c.readme.update)
	g.Expect(c.replicas()).To(And(
		HaveKeyWithValue(c.deployment(readmeGroup), BeEquivalentTo(1)), HaveKeyWithValue(c.deployment(secondGroup), BeZero())))
	c.scaleUp(secondGroup)
	c.expectLaunchAsKops(c.waitForInstance(secondGroup), secondGroup)
}

// variables exports what a flavor or an earlier capkops generate needs to be told about readmeGroup.
func (c awsCluster) variables() string {
	template, subnet := c.kopsTemplate(readmeGroup), c.kopsSubnets(readmeGroup)[0]
	exports := ""
	for name, value := range map[string]string{
		"KOPS_CLUSTER_NAME": c.kops.Name, "KOPS_INSTANCE_GROUP": readmeGroup,
		"AWS_REGION": lab.Region, "AWS_ZONE": "us-east-1a", "AWS_SUBNET": subnet, "AWS_SUBNET_US_EAST_1A": subnet,
		"AWS_AMI": template["ImageId"], "AWS_NODE_SECURITY_GROUP": template["SecurityGroups"],
		"AWS_NODE_MACHINE_TYPE": template["InstanceType"], "AWS_INSTANCE_PROFILE": template["IamInstanceProfile.Name"],
	} {
		exports += fmt.Sprintf("export %s=%s\n", name, value)
	}
	return exports
}
