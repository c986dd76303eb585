package aws

import (
	"context"
	"errors"
	"slices"
	"strings"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

const (
	ssmPrefix   = "ssm:"
	imagePrefix = "ami-"
	commonImage = "AWS_AMI"
)

// resolve returns the value that the user gave, else the one that the cloud has, else a placeholder.
func (g *generator) resolve(variable cloud.Variable, lookUp func() (*string, error)) string {
	value := g.Variables.Value(variable)
	if !cloud.IsPlaceholder(value) {
		return value
	}
	found, err := lookUp()
	if err != nil || awssdk.ToString(found) == "" {
		g.lookUpFailed(variable.Meaning, err)
		return value
	}
	return *found
}

func (g *generator) lookUpFailed(what string, err error) {
	if _, unavailable := errors.AsType[*unavailableError](err); unavailable {
		g.Warn("nothing can be looked up, because %v", err)
	} else if err != nil && !errors.Is(err, errNoLookUp) {
		g.Warn("cannot look up %s: %v", what, err)
	}
}

func lookupCommand(group *launch.Group, query string, words ...string) string {
	return cloud.Command(slices.Concat([]string{"aws"}, words, []string{"--region", group.Region, "--query", query, "--output", "text"})...)
}

// image gives the groups that share an image one variable. A group's own variable wins over that.
func (g *generator) image(ctx context.Context, group *launch.Group) string {
	if strings.HasPrefix(group.Image, imagePrefix) {
		return group.Image
	}
	variable := imageVariable(group)
	own := g.Variables.Value(variable)
	if group.Image != "" && group.Image == mostUsedImage(g.Chosen) {
		variable.Name = commonImage
	} else if group.Image != "" {
		variable = imageVariable(g.Chosen[slices.IndexFunc(g.Chosen, func(other *launch.Group) bool { return other.Image == group.Image })])
	}
	// The shared variable may be given too, although this group does not use it.
	if g.Variables.Value(variable); !cloud.IsPlaceholder(own) {
		return own
	}
	return g.resolve(variable, func() (*string, error) { return g.account.imageID(ctx, group) })
}

func imageVariable(group *launch.Group) cloud.Variable {
	variable := cloud.Variable{Name: cloud.VariableName(commonImage, group.Name), Prefix: imagePrefix, Meaning: "the ID of the image " + group.Image}
	switch parameter, inSSM := strings.CutPrefix(group.Image, ssmPrefix); {
	case group.Image == "":
		variable.Meaning = "the ID of an image for group " + group.Name + ", which names none"
	case inSSM:
		variable.Lookup = lookupCommand(group, "Parameter.Value", "ssm", "get-parameter", "--name", parameter)
	default:
		variable.Lookup = lookupCommand(group, "sort_by(Images,&CreationDate)[-1].ImageId",
			"ec2", "describe-images", "--owners", group.AWS.ImageOwner, "--filters", "Name=name,Values="+group.AWS.ImageName)
	}
	return variable
}

// mostUsedImage is, of the images that need looking up, the first that no other has more groups than.
func mostUsedImage(groups []*launch.Group) (most string) {
	users := map[string]int{}
	for _, group := range groups {
		if group.Image != "" && !strings.HasPrefix(group.Image, imagePrefix) {
			users[group.Image]++
		}
	}
	for _, group := range groups {
		if users[group.Image] > users[most] {
			most = group.Image
		}
	}
	return most
}

func (g *generator) instanceType(ctx context.Context, group *launch.Group) string {
	if group.MachineType != "" {
		return group.MachineType
	}
	return g.resolve(cloud.Variable{
		Name: cloud.VariableName("AWS_INSTANCE_TYPE", group.Name), Meaning: "an instance type for group " + group.Name + ", which names none",
	}, func() (*string, error) {
		template, err := g.account.launchTemplate(ctx, group)
		return new(string(template.InstanceType)), err
	})
}

// securityGroup gives an ID, since the provider launches without the groups that filters name.
func (g *generator) securityGroup(ctx context.Context, group *launch.Group) string {
	if group.AWS.SecurityGroup != "" {
		return group.AWS.SecurityGroup
	}
	name := group.AWS.SecurityGroupName
	return g.resolve(cloud.Variable{
		Name: "AWS_NODE_SECURITY_GROUP", Prefix: "sg-", Meaning: "the ID of the security group " + name,
		Lookup: lookupCommand(group, "SecurityGroups[].GroupId", "ec2", "describe-security-groups", "--filters",
			"Name=group-name,Values="+name, "Name=tag:"+clusterTag+",Values="+group.ClusterName),
	}, func() (*string, error) {
		found, err := g.account.securityGroupNamed(ctx, name)
		return found.GroupId, err
	})
}

// subnet gives an ID where the provider needs one, and else lets the provider find the subnet by its tags.
func (g *generator) subnet(ctx context.Context, group *launch.Group, placement launch.Placement) Reference {
	if placement.Subnet != "" {
		return Reference{ID: placement.Subnet}
	}
	name := placement.Name + "." + group.ClusterName
	if !group.PublicIP {
		_, err := g.account.subnetNamed(ctx, name)
		g.lookUpFailed("the subnet "+name, err)
		return Reference{Filters: []Filter{{Name: "tag:Name", Values: []string{name}}, {Name: "tag:" + clusterTag, Values: []string{group.ClusterName}}}}
	}
	return Reference{ID: g.resolve(cloud.Variable{
		Name: cloud.VariableName("AWS_SUBNET", placement.Name), Prefix: "subnet-", Meaning: "the ID of the subnet " + name,
		Lookup: lookupCommand(group, "Subnets[].SubnetId", "ec2", "describe-subnets", "--filters",
			"Name=tag:Name,Values="+name, "Name=tag:"+clusterTag+",Values="+group.ClusterName),
	}, func() (*string, error) {
		found, err := g.account.subnetNamed(ctx, name)
		return found.SubnetId, err
	})}
}

func (g *generator) zone(ctx context.Context, group *launch.Group, placement launch.Placement) string {
	if placement.Zone != "" {
		return placement.Zone
	}
	return g.resolve(cloud.Variable{
		Name: cloud.VariableName("AWS_ZONE", placement.Name), Meaning: "the availability zone of the subnet " + placement.Subnet,
		Lookup: lookupCommand(group, "Subnets[].AvailabilityZone", "ec2", "describe-subnets", "--subnet-ids", placement.Subnet),
	}, func() (*string, error) {
		found, err := g.account.subnet(ctx, placement.Subnet)
		return found.AvailabilityZone, err
	})
}
