//go:build e2e

package e2e

import "slices"

// docs/development/lab.md lists these too.

const (
	anyTag = `Tag\[(instance|volume|network-interface)\]\.`

	kopsDefault     = "kOps spells out EC2's default."
	providerDefault = "The provider spells out EC2's default."
)

var commonDifferences = []difference{
	{"UserData", set, set, "It is what capkops renders."},
	{anyTag + "Name", set, set, "The provider names an instance after its own object."},
	{anyTag + `sigs\.k8s\.io/cluster-api-provider-aws/.+`, unset, set, "The provider marks what it owns."},
	{"DisableApiTermination|Monitoring.Enabled", "false", unset, kopsDefault},
	{"NetworkInterface.1.DeleteOnTermination", "true", unset, kopsDefault},
	{"NetworkInterface.1.Ipv6AddressCount", "0", unset, "The subnet has no IPv6 range."},
	{"MetadataOptions.HttpEndpoint", unset, "enabled", providerDefault},
	{"MetadataOptions.InstanceMetadataTags", unset, "disabled", providerDefault},
}

var machineDifferences = slices.Concat(commonDifferences, []difference{
	{"Action|Version|ClientToken", unset, set, "They belong to the request."},
	{"MinCount|MaxCount", unset, "1", "A request is for one instance."},
	{"NetworkInterface.1.SubnetId", unset, set, "kOps gives it in the Auto Scaling group, with which it is compared."},
	{anyTag + "MachineName", unset, set, "The provider names the Machine."},
	{"InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", unset, "terminate", providerDefault},
	{"InstanceMarketOptions.SpotOptions.SpotInstanceType", unset, "one-time", providerDefault},
})

// Each of these is for one group.
var (
	spotOfAMix  = difference{"InstanceMarketOptions.MarketType", unset, "spot", "kOps asks for spot in the Auto Scaling group."}
	smallVolume = difference{`Device\[/dev/xvdd\]\.Ebs\.VolumeSize`, "4", "8", "The provider refuses a volume under 8 GiB."}
	primaryIPv6 = difference{"NetworkInterface.1.PrimaryIpv6", unset, "true", "The provider asks for an IPv6 address only as the primary one."}
)

var poolDifferences = slices.Concat(commonDifferences, []difference{
	{"MetadataOptions.HttpProtocolIpv6", "disabled", unset, kopsDefault},
	{"NetworkInterface.1.DeviceIndex", "0", unset, "A pool's template describes no network interface."},
	{"NetworkInterface.1.AssociatePublicIpAddress", "false", unset, "In a pool the subnet decides."},
	{`Tag\[network-interface\]\..+`, ".*", unset, "The provider tags only a pool's instances and volumes."},
})

// mixDifferences are those of a pool's mixed instances policy.
var mixDifferences = []difference{
	{"LaunchTemplate.LaunchTemplateSpecification.LaunchTemplate(Id|Name)", ".*", ".*", "Each has its own launch template."},
	{"InstancesDistribution.SpotMaxPrice", "", unset, kopsDefault},
	{"InstancesDistribution.OnDemandAllocationStrategy", unset, "prioritized", providerDefault},
}
