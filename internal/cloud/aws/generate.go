package aws

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

const (
	noLoadBalancer = "disabled"
	// smallestVolume is the provider's minimum, in GiB. EBS's is lower.
	smallestVolume = 8
)

type generator struct {
	cloud.Input
	account *account
}

// NewGenerator connects to the cluster's region, if it may.
func (Cloud) NewGenerator(ctx context.Context, input cloud.Input) cloud.Generator {
	g := &generator{Input: input, account: &account{unavailable: errNoLookUp}}
	if input.LookUp {
		g.account = connect(ctx, input.All[0].Region, input.All[0].ClusterName)
	}
	return g
}

func (g *generator) Cluster(ctx context.Context, existing *unstructured.Unstructured) (cloud.Spec, error) {
	before, err := cloud.SpecOf[ClusterSpec](existing)
	if err != nil {
		return nil, err
	}
	first := g.All[0]
	spec := ClusterSpec{Region: first.Region, Network: Network{
		VPC: VPC{ID: first.AWS.VPC}, SecurityGroupOverrides: map[string]string{nodeRole: g.nodeSecurityGroup(ctx)},
	}}
	// Without this the provider warns of a load balancer that it never makes. It cannot be set later.
	if existing == nil || before.ControlPlaneLoadBalancer.Type == noLoadBalancer {
		spec.ControlPlaneLoadBalancer.Type = noLoadBalancer
	}
	list := func(subnet Subnet) {
		if !slices.ContainsFunc(spec.Network.Subnets, func(listed Subnet) bool { return listed.ID == subnet.ID }) {
			spec.Network.Subnets = append(spec.Network.Subnets, subnet)
		}
	}
	for _, group := range g.All {
		if group.AWS.IPv6 {
			spec.Network.VPC.IPv6 = &struct{}{}
		}
		// The provider gives a public address only in a subnet that is listed as public.
		for _, placement := range group.Placements {
			if zone := g.zone(ctx, group, placement); group.PublicIP {
				list(Subnet{ID: g.subnet(ctx, group, placement).ID, AvailabilityZone: zone, IsPublic: true, IsIPv6: placement.IPv6})
			}
		}
	}
	// Applying replaces the whole list, and Machines may still use these.
	for _, subnet := range before.Network.Subnets {
		if !cloud.IsPlaceholder(subnet.ID) {
			list(subnet)
		}
	}
	return spec, nil
}

// nodeSecurityGroup is the one that the provider gives every pool: kOps's own, if any group has it.
func (g *generator) nodeSecurityGroup(ctx context.Context) string {
	stock := slices.IndexFunc(g.All, func(group *launch.Group) bool { return group.AWS.SecurityGroup == "" })
	return g.securityGroup(ctx, g.All[max(stock, 0)])
}

func (g *generator) Machine(ctx context.Context, group *launch.Group, placement launch.Placement) (cloud.Workers, error) {
	instance := g.instance(ctx, group)
	instance.AdditionalSecurityGroups = slices.Insert(instance.AdditionalSecurityGroups, 0, Reference{ID: g.securityGroup(ctx, group)})
	spec := MachineSpec{
		Instance: instance, Subnet: g.subnet(ctx, group, placement), PublicIP: group.PublicIP, Tenancy: group.AWS.Tenancy,
		CloudInit: CloudInit{InsecureSkipSecretsManager: true},
	}
	if group.AWS.IPv6 {
		spec.AssignPrimaryIPv6, spec.InstanceMetadataOptions.HTTPProtocolIPv6 = enabled, enabled
	}
	workers, err := g.workers(ctx, group, instance, g.zone(ctx, group, placement))
	if err != nil {
		return workers, err
	}
	if spec.AdditionalTags, err = g.tags(group, machineTags); err != nil {
		return workers, err
	}
	g.warnOfMachineLosses(group, instance.InstanceType)
	workers.Spec = spec
	return workers, nil
}

// instance is what a machine and a pool share, but for the nodes' own security group.
func (g *generator) instance(ctx context.Context, group *launch.Group) Instance {
	instance := Instance{
		InstanceType:            g.instanceType(ctx, group),
		AMI:                     Reference{ID: g.image(ctx, group)},
		IAMInstanceProfile:      group.AWS.InstanceProfile,
		SSHKeyName:              group.AWS.SSHKeyName,
		RootVolume:              g.volume(group, group.RootVolume),
		InstanceMetadataOptions: MetadataOptions{HTTPEndpoint: enabled, HTTPTokens: group.AWS.HTTPTokens, HTTPPutResponseHopLimit: group.AWS.HopLimit},
	}
	for _, id := range group.AWS.AdditionalSecurityGroups {
		instance.AdditionalSecurityGroups = append(instance.AdditionalSecurityGroups, Reference{ID: id})
	}
	for _, volume := range group.AWS.Volumes {
		instance.NonRootVolumes = append(instance.NonRootVolumes, g.volume(group, volume))
	}
	if group.AWS.IPBasedNodeNames {
		instance.PrivateDNSName.HostnameType = "ip-name"
	}
	if price := group.AWS.SpotPrice; price != nil {
		instance.SpotMarketOptions = &SpotOptions{MaxPrice: *price}
	}
	return instance
}

func (g *generator) volume(group *launch.Group, v launch.Volume) Volume {
	if v.SizeGiB < smallestVolume {
		g.Warn("group %s has a volume of %d GiB, which becomes %d GiB: the AWS provider makes none smaller", group.Name, v.SizeGiB, smallestVolume)
	}
	return Volume{
		DeviceName: v.Device, Size: max(v.SizeGiB, smallestVolume), Type: v.Type, IOPS: v.IOPS, Throughput: v.Throughput,
		Encrypted: v.Encrypted, EncryptionKey: v.Key,
	}
}

// workers describes the instances, and refuses those that EC2 would.
func (g *generator) workers(ctx context.Context, group *launch.Group, instance Instance, zone string) (cloud.Workers, error) {
	hardware := g.hardware(ctx, group, instance.InstanceType)
	if err := g.checkImage(ctx, instance, hardware); err != nil {
		return cloud.Workers{}, err
	}
	if hardware.instanceStore != "" {
		g.Lose(group, "kOps's mappings of the instance store of "+instance.InstanceType, hardware.instanceStore)
	}
	node := hardware.Node
	if zone != "" {
		node.Labels["topology.ebs.csi.aws.com/zone"] = zone
	}
	g.addAutoscalerHints(group, &node)
	suspended := func(process string) bool { return slices.Contains(group.AWS.SuspendProcesses, process) }
	return cloud.Workers{
		Zone: zone, Spot: instance.SpotMarketOptions != nil, Node: node,
		KeepUnhealthy: suspended("HealthCheck") || suspended("ReplaceUnhealthy") || suspended("Terminate"),
	}, nil
}
