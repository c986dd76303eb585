package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/capkops/capkops/internal/launch"
)

const clusterTag = "KubernetesCluster"

func filter(name, value string) types.Filter {
	return types.Filter{Name: &name, Values: []string{value}}
}

// only returns the one thing that a call found.
func only[T any](a *account, found []T, err error) (T, error) {
	switch {
	case err != nil:
	case len(found) == 0:
		err = fmt.Errorf("the account has none in %s: use the credentials of the cluster's account, or run kops update cluster --yes", a.region)
	case len(found) > 1:
		err = fmt.Errorf("the account has %d in %s: choose one with --set", len(found), a.region)
	default:
		return found[0], nil
	}
	return *new(T), err
}

func (a *account) subnets(ctx context.Context, by types.Filter) ([]types.Subnet, error) {
	return ask(ctx, a, "ec2:DescribeSubnets", by.Values[0], func(ctx context.Context) ([]types.Subnet, error) {
		out, err := a.ec2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: []types.Filter{by}})
		if err != nil {
			return nil, err
		}
		return out.Subnets, nil
	})
}

// clusterSubnets are those that kOps made.
func (a *account) clusterSubnets(ctx context.Context) ([]types.Subnet, error) {
	return a.subnets(ctx, filter("tag:"+clusterTag, a.clusterName))
}

func (a *account) subnetNamed(ctx context.Context, name string) (types.Subnet, error) {
	found, err := a.clusterSubnets(ctx)
	return only(a, slices.DeleteFunc(slices.Clone(found), func(subnet types.Subnet) bool {
		return !slices.ContainsFunc(subnet.Tags, func(tag types.Tag) bool {
			return awssdk.ToString(tag.Key) == "Name" && awssdk.ToString(tag.Value) == name
		})
	}), err)
}

func (a *account) subnet(ctx context.Context, id string) (types.Subnet, error) {
	found, err := a.subnets(ctx, filter("subnet-id", id))
	return only(a, found, err)
}

func (a *account) securityGroupNamed(ctx context.Context, name string) (types.SecurityGroup, error) {
	found, err := ask(ctx, a, "ec2:DescribeSecurityGroups", name, func(ctx context.Context) ([]types.SecurityGroup, error) {
		out, err := a.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{
			Filters: []types.Filter{filter("group-name", name), filter("tag:"+clusterTag, a.clusterName)},
		})
		if err != nil {
			return nil, err
		}
		return out.SecurityGroups, nil
	})
	return only(a, found, err)
}

// newestImage is the one that kOps would pick among those that match.
func (a *account) newestImage(ctx context.Context, subject string, input ec2.DescribeImagesInput) (types.Image, error) {
	found, err := ask(ctx, a, "ec2:DescribeImages", subject, func(ctx context.Context) (images []types.Image, _ error) {
		for pages := ec2.NewDescribeImagesPaginator(a.ec2, &input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			images = append(images, page.Images...)
		}
		return images, nil
	})
	if len(found) == 0 {
		return only(a, found, err)
	}
	return slices.MaxFunc(found, func(x, y types.Image) int {
		return strings.Compare(awssdk.ToString(x.CreationDate), awssdk.ToString(y.CreationDate))
	}), nil
}

func (a *account) image(ctx context.Context, id string) (types.Image, error) {
	return a.newestImage(ctx, id, ec2.DescribeImagesInput{ImageIds: []string{id}})
}

// imageID resolves a group's image. For a group that names none, kOps's launch template has its choice.
func (a *account) imageID(ctx context.Context, group *launch.Group) (*string, error) {
	if group.Image == "" {
		template, err := a.launchTemplate(ctx, group)
		return template.ImageId, err
	}
	if parameter, inSSM := strings.CutPrefix(group.Image, ssmPrefix); inSSM {
		return ask(ctx, a, "ssm:GetParameter", parameter, func(ctx context.Context) (*string, error) {
			out, err := a.ssm.GetParameter(ctx, &ssm.GetParameterInput{Name: &parameter})
			if err != nil || out.Parameter == nil {
				return nil, err
			}
			return out.Parameter.Value, nil
		})
	}
	image, err := a.newestImage(ctx, group.Image, ec2.DescribeImagesInput{
		Owners: []string{group.AWS.ImageOwner}, Filters: []types.Filter{filter("name", group.AWS.ImageName)},
	})
	return image.ImageId, err
}

func (a *account) launchTemplate(ctx context.Context, group *launch.Group) (types.ResponseLaunchTemplateData, error) {
	name := group.AWS.LaunchTemplate
	found, err := ask(ctx, a, "ec2:DescribeLaunchTemplateVersions", name, func(ctx context.Context) (data []types.ResponseLaunchTemplateData, _ error) {
		out, err := a.ec2.DescribeLaunchTemplateVersions(ctx, &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateName: &name, Versions: []string{"$Latest"}})
		if err != nil {
			return nil, err
		}
		for _, version := range out.LaunchTemplateVersions {
			if version.LaunchTemplateData != nil {
				data = append(data, *version.LaunchTemplateData)
			}
		}
		return data, nil
	})
	return only(a, found, err)
}

func (a *account) instanceType(ctx context.Context, name string) (types.InstanceTypeInfo, error) {
	found, err := ask(ctx, a, "ec2:DescribeInstanceTypes", name, func(ctx context.Context) ([]types.InstanceTypeInfo, error) {
		out, err := a.ec2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{types.InstanceType(name)}})
		if err != nil {
			return nil, err
		}
		return out.InstanceTypes, nil
	})
	return only(a, found, err)
}
