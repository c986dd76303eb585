package generate

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capkops/capkops/internal/infra"
	"github.com/capkops/capkops/internal/launch"
)

// awsTagText is what the provider's webhook admits in a tag.
var awsTagText = regexp.MustCompile(`^[a-zA-Z0-9\s_.:=+\-@/]*$`)

type aws struct {
	vars   *variables
	groups []*launch.Group
}

// clusterName keeps kOps's name if it can, because the provider makes a cluster tag from it.
func (aws) clusterName(kopsName string) string {
	if len(kopsName) <= validation.LabelValueMaxLength {
		return kopsName
	}
	return dnsName(validation.LabelValueMaxLength, kopsName)
}

func (a aws) cluster() (schema.GroupVersionKind, any) {
	first := a.groups[0]
	network := infra.AWSNetwork{VPC: infra.AWSVPC{ID: first.AWS.VPC}}
	for _, group := range a.groups {
		if group.AWS.IPv6 {
			network.VPC.IPv6 = &struct{}{}
		}
		if group.AWS.SecurityGroup == "" || network.SecurityGroupOverrides == nil {
			network.SecurityGroupOverrides = map[string]string{"node": a.securityGroup(group)}
		}
		for _, placement := range group.Placements {
			// The provider gives a public address only in a subnet that is listed here as public.
			subnet := infra.AWSSubnet{ID: a.subnet(group, placement).ID, AvailabilityZone: a.zone(group, placement), IsPublic: true}
			if group.PublicIP && !slices.Contains(network.Subnets, subnet) {
				network.Subnets = append(network.Subnets, subnet)
			}
		}
	}
	return infra.AWSCluster, infra.AWSClusterSpec{Region: first.Region, Network: network}
}

func (a aws) machine(group *launch.Group, placement launch.Placement) machine {
	spec := infra.AWSMachineSpec{
		AWSInstance: infra.AWSInstance{
			InstanceType: a.vars.or(group.MachineType, Variable{
				Name: variableName("AWS_INSTANCE_TYPE", group.Name), Meaning: "an instance type for group " + group.Name + ", which names none",
			}),
			AMI:                      infra.AWSReference{ID: a.image(group)},
			IAMInstanceProfile:       group.AWS.InstanceProfile,
			AdditionalSecurityGroups: []infra.AWSReference{{ID: a.securityGroup(group)}},
			SSHKeyName:               group.AWS.SSHKeyName,
			RootVolume:               awsVolume(group.RootVolume),
			InstanceMetadataOptions:  infra.AWSMetadataOptions{HTTPEndpoint: "enabled", HTTPTokens: group.AWS.HTTPTokens, HTTPPutResponseHopLimit: group.AWS.HopLimit},
		},
		AdditionalTags: group.Tags, Subnet: a.subnet(group, placement), PublicIP: group.PublicIP, Tenancy: group.AWS.Tenancy,
		CloudInit: infra.AWSCloudInit{InsecureSkipSecretsManager: true},
	}
	for _, id := range group.AWS.AdditionalSecurityGroups {
		spec.AdditionalSecurityGroups = append(spec.AdditionalSecurityGroups, infra.AWSReference{ID: id})
	}
	for _, volume := range group.AWS.Volumes {
		spec.NonRootVolumes = append(spec.NonRootVolumes, awsVolume(volume))
	}
	if group.AWS.IPv6 {
		spec.AssignPrimaryIPv6, spec.InstanceMetadataOptions.HTTPProtocolIPv6 = "enabled", "enabled"
	}
	if group.AWS.IPBasedNodeNames {
		spec.PrivateDNSName.HostnameType = "ip-name"
	}
	if price := group.AWS.SpotPrice; price != nil {
		spec.SpotMarketOptions = &infra.AWSSpotOptions{MaxPrice: *price}
	}
	// The provider puts the instance type's processors and memory in the template's status.
	return machine{kind: infra.AWSMachineTemplate, spec: spec, zone: a.zone(group, placement), instanceType: spec.InstanceType}
}

func awsVolume(v launch.Volume) infra.AWSVolume {
	return infra.AWSVolume{DeviceName: v.Device, Size: v.SizeGiB, Type: v.Type, IOPS: v.IOPS, Throughput: v.Throughput, Encrypted: v.Encrypted, EncryptionKey: v.Key}
}

func awsLookup(group *launch.Group, query string, words ...string) string {
	return command(slices.Concat([]string{"aws"}, words, []string{"--region", group.Region, "--query", query, "--output", "text"})...)
}

func (a aws) image(group *launch.Group) string {
	if strings.HasPrefix(group.Image, "ami-") {
		return group.Image
	}
	variable := Variable{Name: "AWS_AMI", Prefix: "ami-", Meaning: "the ID of the image " + group.Image}
	if group.Image == "" || slices.ContainsFunc(a.groups, func(other *launch.Group) bool { return other.Image != group.Image }) {
		variable.Name = variableName(variable.Name, group.Name)
	}
	switch parameter, inSSM := strings.CutPrefix(group.Image, "ssm:"); {
	case group.Image == "":
		variable.Meaning = "the ID of an image for group " + group.Name + ", which names none"
	case inSSM:
		variable.Lookup = awsLookup(group, "Parameter.Value", "ssm", "get-parameter", "--name", parameter)
	default:
		variable.Lookup = awsLookup(group, "sort_by(Images,&CreationDate)[-1].ImageId",
			"ec2", "describe-images", "--owners", group.AWS.ImageOwner, "--filters", "Name=name,Values="+group.AWS.ImageName)
	}
	return a.vars.or("", variable)
}

// securityGroup gives an ID, since the provider launches without the groups that filters name.
func (a aws) securityGroup(group *launch.Group) string {
	return a.vars.or(group.AWS.SecurityGroup, Variable{
		Name: "AWS_NODE_SECURITY_GROUP", Prefix: "sg-", Meaning: "the ID of the security group " + group.AWS.SecurityGroupName,
		Lookup: awsLookup(group, "SecurityGroups[].GroupId", "ec2", "describe-security-groups", "--filters",
			"Name=group-name,Values="+group.AWS.SecurityGroupName, "Name=tag:KubernetesCluster,Values="+group.ClusterName),
	})
}

func (a aws) subnet(group *launch.Group, placement launch.Placement) infra.AWSReference {
	name := placement.Name + "." + group.ClusterName
	if placement.Subnet == "" && !group.PublicIP {
		return infra.AWSReference{Filters: []infra.AWSFilter{
			{Name: "tag:Name", Values: []string{name}}, {Name: "tag:KubernetesCluster", Values: []string{group.ClusterName}},
		}}
	}
	return infra.AWSReference{ID: a.vars.or(placement.Subnet, Variable{
		Name: variableName("AWS_SUBNET", placement.Name), Prefix: "subnet-", Meaning: "the ID of the subnet " + name,
		Lookup: awsLookup(group, "Subnets[].SubnetId", "ec2", "describe-subnets", "--filters",
			"Name=tag:Name,Values="+name, "Name=tag:KubernetesCluster,Values="+group.ClusterName),
	})}
}

func (a aws) zone(group *launch.Group, placement launch.Placement) string {
	return a.vars.or(placement.Zone, Variable{
		Name: variableName("AWS_ZONE", placement.Name), Meaning: "the availability zone of the subnet " + placement.Subnet,
		Lookup: awsLookup(group, "Subnets[].AvailabilityZone", "ec2", "describe-subnets", "--subnet-ids", placement.Subnet),
	})
}
