package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

// suspendable has the provider's field for each process of an Auto Scaling group.
var suspendable = map[string]string{
	"Launch": "launch", "Terminate": "terminate", "AddToLoadBalancer": "addToLoadBalancer", "AlarmNotification": "alarmNotification",
	"AZRebalance": "azRebalance", "HealthCheck": "healthCheck", "InstanceRefresh": "instanceRefresh",
	"ReplaceUnhealthy": "replaceUnhealthy", "ScheduledActions": "scheduledActions",
}

func (*generator) WantsPool(group *launch.Group) bool { return group.AWS.Mix != nil }

func (g *generator) Pool(ctx context.Context, group *launch.Group, existing *unstructured.Unstructured) (cloud.Workers, error) {
	before, err := cloud.SpecOf[MachinePoolSpec](existing)
	if err != nil {
		return cloud.Workers{}, err
	}
	instance := g.instance(ctx, group)
	// The minimum is left to the autoscaler, and limits never shrink: EC2 would launch or terminate instances to meet them.
	spec := MachinePoolSpec{
		MinSize: before.MinSize, MaxSize: max(group.MaxSize, before.MaxSize, 1), CapacityRebalance: group.AWS.CapacityRebalance,
		SuspendProcesses: g.suspendProcesses(group),
	}
	var zones []string
	for _, placement := range group.Placements {
		spec.Subnets, zones = addSubnet(spec.Subnets, g.subnet(ctx, group, placement)), append(zones, g.zone(ctx, group, placement))
	}
	zone := zones[0]
	if len(slices.Compact(zones)) > 1 {
		zone = ""
	}
	if err := g.checkPool(ctx, group, spec.Subnets); err != nil {
		return cloud.Workers{}, err
	}
	workers, err := g.workers(ctx, group, instance, zone)
	if err != nil {
		return workers, err
	}
	if spec.AdditionalTags, err = g.tags(group, poolTags); err != nil {
		return workers, err
	}
	if own := g.securityGroup(ctx, group); own != g.nodeSecurityGroup(ctx) {
		instance.AdditionalSecurityGroups = append(instance.AdditionalSecurityGroups, Reference{ID: own})
		g.Warn("the pool of group %s has the other workers' security group beside its securityGroupOverride: the AWS provider gives that to every pool", group.Name)
	}
	if group.AWS.Mix != nil {
		spec.MixedInstancesPolicy, instance.SpotMarketOptions = g.mix(group, instance.InstanceType), nil
	}
	spec.LaunchTemplate, spec.RefreshPreferences = instance, refreshPreferences(group.RollingUpdate, spec.MaxSize)
	g.drainOnTermination(group, &spec)
	g.warnOfDropped(group)
	if existing != nil {
		g.warnOfChange(existing.GetName(), before, spec)
	}
	workers.Spec = spec
	return workers, nil
}

// warnOfChange says what the provider will make of a pool's new spec. It does not compare volumes.
func (g *generator) warnOfChange(name string, before, after MachinePoolSpec) {
	if len(before.ProviderIDs) > 0 && !equality.Semantic.DeepEqual(before.Subnets, after.Subnets) {
		g.Warn("the subnets of AWSMachinePool %s change, so EC2 may replace instances to move them", name)
	}
	// These two are filled in after the pool is created.
	before.LaunchTemplate.RootVolume.DeviceName, before.LaunchTemplate.InstanceMetadataOptions.HTTPProtocolIPv6 = "", ""
	same := func() bool {
		return equality.Semantic.DeepEqual(before.LaunchTemplate, after.LaunchTemplate) && maps.Equal(before.AdditionalTags, after.AdditionalTags)
	}
	if same() {
		return
	}
	before.LaunchTemplate.RootVolume, before.LaunchTemplate.NonRootVolumes = after.LaunchTemplate.RootVolume, after.LaunchTemplate.NonRootVolumes
	if same() {
		g.Warn("only the volumes of AWSMachinePool %s change, and the AWS provider passes those on only with the next other change to its launch template", name)
	} else if !after.RefreshPreferences.Disable {
		g.Warn("the launch template of AWSMachinePool %s changes, so EC2 replaces its instances (%d)", name, len(before.ProviderIDs))
	}
}

// addSubnet folds names into one filter, since the provider wants a subnet to match all the filters of a pool.
func addSubnet(subnets []Reference, subnet Reference) []Reference {
	byName := slices.IndexFunc(subnets, func(other Reference) bool { return other.ID == "" })
	if subnet.ID != "" || byName < 0 {
		return append(subnets, subnet)
	}
	names := &subnets[byName].Filters[0]
	names.Values = append(names.Values, subnet.Filters[0].Values...)
	return subnets
}

// checkPool refuses a group that needs what the provider cannot put in a launch template.
func (g *generator) checkPool(ctx context.Context, group *launch.Group, subnets []Reference) error {
	const fix = "generate it without --pools"
	switch {
	case group.AWS.IPv6:
		return errors.New("the AWS provider cannot set up IPv6 for a pool: " + fix)
	case group.AWS.Tenancy != "" && group.AWS.Tenancy != "default":
		return errors.New("the AWS provider cannot give a pool a tenancy: " + fix)
	case !group.PublicIP:
		return nil
	}
	for _, reference := range subnets {
		assign := cloud.Command("aws", "ec2", "modify-subnet-attribute", "--region", group.Region, "--subnet-id", reference.ID, "--map-public-ip-on-launch")
		subnet, err := g.account.subnet(ctx, reference.ID)
		if err != nil {
			g.Warn("the pool of group %s cannot ask for public addresses, and its nodes can download nothing unless their subnet assigns them: %s", group.Name, assign)
		} else if !awssdk.ToBool(subnet.MapPublicIpOnLaunch) {
			return fmt.Errorf("a pool cannot ask for public addresses, and its subnet %s assigns none, so its nodes could download nothing: %s, or run %s", reference.ID, fix, assign)
		}
	}
	return nil
}

func (g *generator) mix(group *launch.Group, ownType string) *MixedInstancesPolicy {
	mix := group.AWS.Mix
	policy := &MixedInstancesPolicy{Distribution: Distribution{
		OnDemandStrategy: mix.OnDemandStrategy, SpotStrategy: mix.SpotStrategy, OnDemandBase: mix.OnDemandBase, OnDemandPercent: mix.OnDemandPercent,
	}}
	for _, instanceType := range mix.InstanceTypes {
		policy.Overrides = append(policy.Overrides, Override{instanceType})
	}
	if len(policy.Overrides) == 0 {
		policy.Overrides = []Override{{ownType}}
	}
	if mix.SpotStrategy == "diversified" {
		policy.Distribution.SpotStrategy = "price-capacity-optimized"
		g.Lose(group, "mixedInstancesPolicy.spotAllocationStrategy", "the AWS provider refuses diversified, so the pool has "+policy.Distribution.SpotStrategy)
	}
	if mix.MaxPrice != "" {
		g.Lose(group, "maxPrice", "a spot instance of a pool may cost as much as an on-demand one")
	}
	return policy
}

func (g *generator) suspendProcesses(group *launch.Group) (suspend SuspendProcesses) {
	for _, process := range group.AWS.SuspendProcesses {
		field, known := suspendable[process]
		if !known {
			g.Lose(group, "suspendProcesses ("+process+")", "the AWS provider does not know that process, and leaves it running")
			continue
		}
		if suspend.Processes == nil {
			suspend.Processes = map[string]bool{}
		}
		suspend.Processes[field] = true
	}
	return suspend
}

// refreshPreferences turns counts into percentages of the largest size. Where both come to
// nothing, EC2 replaces one instance at a time and launches its successor first, as kOps does.
func refreshPreferences(update *launch.RollingUpdate, maxSize int32) RefreshPreferences {
	if update == nil {
		return RefreshPreferences{MinHealthyPercentage: 100, MaxHealthyPercentage: 100}
	}
	percent := func(limit intstr.IntOrString) int {
		n, _ := intstr.GetScaledValueFromIntOrPercent(&limit, 100, false)
		if limit.Type == intstr.Int {
			// A small maximum may be raised later, and a count must not then have become the whole pool.
			n = n * 100 / max(int(maxSize), 10)
		}
		return min(max(n, 0), 100)
	}
	unavailable := percent(update.MaxUnavailable)
	return RefreshPreferences{
		Disable:              update.Manual,
		MinHealthyPercentage: 100 - unavailable, MaxHealthyPercentage: 100 + min(percent(update.MaxSurge), 100-unavailable),
	}
}

// drainOnTermination sets kOps's hook. EC2 ends a pool's instances, so Cluster API never drains them.
func (g *generator) drainOnTermination(group *launch.Group, spec *MachinePoolSpec) {
	if group.AWS.TerminationHook == "" {
		spec.RefreshPreferences.Disable = true
		g.Warn("nothing drains the nodes of the pool of group %s, so it replaces none by itself, and scaling it down ends their pods at once: "+
			"turn on the cluster's nodeTerminationHandler in queue mode", group.Name)
		return
	}
	spec.LifecycleHooks = []LifecycleHook{{
		Name: group.AWS.TerminationHook, Transition: "autoscaling:EC2_INSTANCE_TERMINATING", HeartbeatTimeout: "5m0s", DefaultResult: "CONTINUE",
	}}
}
