//go:build e2e

package e2e

import (
	"path"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/e2e/internal/lab"
)

const (
	armGroup, spotGroup, volumeGroup = "arm-us-east-1a", "spot-us-east-1b", "volume-us-east-1c"
	// mixedGroup has two subnets, and a MachineDeployment for each.
	mixedGroup, mixedInFirstZone = "mixed", "mixed-us-east-1a"
)

var privateCluster = lab.AWSCluster{Name: "private.example.com", Flags: []string{"--topology=private"}, Groups: map[string]string{
	armGroup:    "subnets: [us-east-1a], machineType: m7g.large, image: " + arm64Image,
	spotGroup:   groupIn("us-east-1b") + `, maxPrice: "0.05"`,
	volumeGroup: groupIn("us-east-1c") + ", volumes: [{device: /dev/xvdd, size: 4, type: gp3}]",
	mixedGroup: groupIn("us-east-1a, us-east-1b") + `, mixedInstancesPolicy: {instances: [m5.large, m5a.large, m6i.large],
		onDemandBase: 0, onDemandAboveBase: 0, spotAllocationStrategy: price-capacity-optimized}`,
}}

// TestAWSLaunch has the provider launch instances that get no hosts.
func TestAWSLaunch(t *testing.T) {
	transcribe(t)
	clusters := prepareAWS(t, privateCluster,
		lab.AWSCluster{Name: "ipv6.example.com", Flags: []string{"--ipv6"}},
		lab.AWSCluster{Name: "ipv6-public.example.com", Flags: []string{"--ipv6", "--topology=public"}})
	t.Run("private", func(t *testing.T) { testPrivateLaunches(newAWSCluster(t, clusters[0])) })
	t.Run("pool", func(t *testing.T) { testPool(newAWSCluster(t, clusters[0])) })
	t.Run("ipv6", func(t *testing.T) { testIPv6Launch(newAWSCluster(t, clusters[1]), "false") })
	t.Run("ipv6 public", func(t *testing.T) { testIPv6Launch(newAWSCluster(t, clusters[2]), "true") })
}

// expectLaunch waits for the instance of a MachineDeployment, and compares its launch with that of kOps's group.
func (c awsCluster) expectLaunch(deployment, group string, further ...difference) (launch, ec2types.Instance) {
	c.t.Helper()
	g, machine := NewWithT(c.t), c.waitForInstance(deployment)
	fields := c.expectLaunchAsKops(machine, group, further...)
	c.waitForConfig(machine, bootstrapv1.InfrastructureValidCondition, metav1.ConditionTrue)
	instances, err := lab.Instances(c.t.Context(), lab.Filter("instance-id", path.Base(machine.Spec.ProviderID)))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(instances).To(HaveLen(1))
	return fields, instances[0]
}

func testPrivateLaunches(c awsCluster) {
	c.step("flavors", testAWSFlavors)
	c.mustRun(strictly(c.readme.create))
	c.scaleUp(readmeGroup, armGroup, spotGroup, volumeGroup, mixedInFirstZone)

	c.step("no public address", func(c awsCluster) {
		_, instance := c.expectLaunch(readmeGroup, readmeGroup)
		NewWithT(c.t).Expect(instance.PublicIpAddress).To(BeNil())
	})
	c.step("arm64", func(c awsCluster) {
		_, instance := c.expectLaunch(armGroup, armGroup)
		NewWithT(c.t).Expect(instance.Architecture).To(Equal(ec2types.ArchitectureValuesArm64))
	})
	c.step("spot", func(c awsCluster) {
		fields, _ := c.expectLaunch(spotGroup, spotGroup)
		NewWithT(c.t).Expect(fields).To(And(
			HaveKeyWithValue("InstanceMarketOptions.MarketType", "spot"), HaveKeyWithValue("InstanceMarketOptions.SpotOptions.MaxPrice", "0.05")))
	})
	c.step("all-spot mix", func(c awsCluster) {
		fields, _ := c.expectLaunch(mixedInFirstZone, mixedGroup, spotOfAMix)
		NewWithT(c.t).Expect(fields).To(HaveKeyWithValue("InstanceMarketOptions.MarketType", "spot"))
	})
	c.step("small volume", func(c awsCluster) {
		fields, _ := c.expectLaunch(volumeGroup, volumeGroup, smallVolume)
		NewWithT(c.t).Expect(fields).To(HaveKey("Device[/dev/xvdd].Ebs.VolumeSize"))
	})
}

// testAWSFlavors gives the release's templates to the provider's webhooks, which must not even warn.
func testAWSFlavors(c awsCluster) {
	for flavor, kind := range map[string]string{"aws": "awsmachinetemplate", "aws-machinepool": "awsmachinepool"} {
		created := c.mustRun(strictly(c.variables() + "clusterctl generate cluster flavor --from /lab/repository/" + lab.Version +
			"/cluster-template-" + flavor + ".yaml | kubectl create --dry-run=server -f -"))
		NewWithT(c.t).Expect(created).To(And(ContainSubstring("awscluster."), ContainSubstring(kind+".")))
	}
}

func testIPv6Launch(c awsCluster, publicAddress string) {
	c.mustRun(strictly(c.readme.create))
	c.scaleUp(readmeGroup)
	fields, _ := c.expectLaunch(readmeGroup, readmeGroup, primaryIPv6)
	NewWithT(c.t).Expect(fields).To(And(
		HaveKeyWithValue("NetworkInterface.1.Ipv6AddressCount", "1"), HaveKeyWithValue("MetadataOptions.HttpProtocolIpv6", "enabled"),
		HaveKeyWithValue("NetworkInterface.1.AssociatePublicIpAddress", publicAddress)))
}
