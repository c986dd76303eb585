package lab

import (
	"context"
	"fmt"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	groupTag = "aws:autoscaling:groupName"
	// hostTag asks for a host for an instance of an Auto Scaling group, which otherwise has none.
	hostTag = "lab.host"
)

// BootOwnWorker has kOps's Auto Scaling group of one instance launch it again, from the latest
// launch template, and gives the new instance a host.
func (k KopsCluster) BootOwnWorker(ctx context.Context, group string) (Host, error) {
	if err := k.ReplaceOwnWorker(ctx, group); err != nil {
		return "", err
	}
	id, err := k.onlyInstance(ctx, group)
	if err != nil {
		return "", err
	}
	_, err = EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: []ec2types.Tag{{Key: new(hostTag), Value: new("")}}})
	return Host(id), err
}

// ReplaceOwnWorker terminates the one instance of kOps's Auto Scaling group. Its successor has no host.
func (k KopsCluster) ReplaceOwnWorker(ctx context.Context, group string) error {
	id, err := k.onlyInstance(ctx, group)
	if err != nil {
		return err
	}
	_, err = CallAWS(ctx, "autoscaling", "TerminateInstanceInAutoScalingGroup", url.Values{"InstanceId": {id}, "ShouldDecrementDesiredCapacity": {"false"}})
	return err
}

func (k KopsCluster) onlyInstance(ctx context.Context, group string) (string, error) {
	instances, err := Instances(ctx, Filter("tag:"+groupTag, group+"."+k.Name))
	if err != nil {
		return "", err
	}
	if len(instances) != 1 {
		return "", fmt.Errorf("the Auto Scaling group of %s has %d instances", group, len(instances))
	}
	return *instances[0].InstanceId, nil
}
