package instances

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model/awsmodel"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/utils/ptr"

	"github.com/capkops/capkops/internal/launch"
)

func (d *describer) aws() (err error) {
	spec, cluster, g := d.ig.Spec, d.Cluster.Spec, d.group
	if cluster.CloudProvider.AWS == nil {
		return errors.New("the cluster has no AWS settings")
	}
	if g.Region, err = awsup.FindRegion(d.Cluster); err != nil {
		return err
	}
	profile, err := d.LinkToIAMInstanceProfile(d.ig)
	if err != nil {
		return err
	}
	metadata := ptr.Deref(spec.InstanceMetadata, kops.InstanceMetadataOptions{})
	g.AWS = &launch.AWS{
		VPC:               cluster.Networking.NetworkID,
		InstanceProfile:   *profile.Name,
		StockRole:         (spec.IAM == nil || spec.IAM.Profile == nil) && cluster.AdditionalPolicies["node"] == "" && len(cluster.ExternalPolicies["node"]) == 0,
		SecurityGroup:     ptr.Deref(spec.SecurityGroupOverride, ""),
		SecurityGroupName: d.SecurityGroupName(spec.Role), AdditionalSecurityGroups: spec.AdditionalSecurityGroups,
		HTTPTokens: ptr.Deref(metadata.HTTPTokens, "required"), HopLimit: ptr.Deref(metadata.HTTPPutResponseHopLimit, 1),
		IPBasedNodeNames:  ptr.Deref(cluster.CloudProvider.AWS.UseIPBasedNodeNames, false),
		Tenancy:           spec.Tenancy,
		LaunchTemplate:    d.AutoscalingGroupName(d.ig),
		CapacityRebalance: ptr.Deref(spec.CapacityRebalance, false), SuspendProcesses: spec.SuspendProcesses,
	}
	if cluster.CloudProvider.AWS.NodeTerminationHandler.IsQueueMode() && !cluster.Karpenter.IsEnabled() {
		g.AWS.TerminationHook = g.Name + "-NTHLifecycleHook"
	}
	g.RollingUpdate = d.rollingUpdate(1)
	if d.UseSSHKey() {
		if g.AWS.SSHKeyName, err = d.SSHKeyName(); err != nil {
			return errors.New("the cluster's SSH public key cannot be read")
		}
	}
	// The provider names each instance after its machine, and finds it again by that name.
	delete(g.Tags, "Name")
	g.PublicIP = d.inPublicSubnet() && ptr.Deref(spec.AssociatePublicIP, true)
	for _, subnet := range d.subnets {
		g.Placements = append(g.Placements, launch.Placement{Name: subnet.Name, Zone: subnet.Zone, Subnet: subnet.ID, IPv6: subnet.IPv6CIDR != ""})
		g.AWS.IPv6 = g.AWS.IPv6 || subnet.IPv6CIDR != ""
	}
	d.awsMachine()
	d.awsVolumes()
	d.awsDropped()
	return nil
}

func (d *describer) awsMachine() {
	spec, g := d.ig.Spec, d.group
	g.MachineType, _, _ = strings.Cut(spec.MachineType, ",")
	if mixed := spec.MixedInstancesPolicy; mixed != nil {
		g.AWS.Mix = &launch.Mix{
			InstanceTypes: mixed.Instances, MaxPrice: ptr.Deref(spec.MaxPrice, ""),
			OnDemandBase: ptr.Deref(mixed.OnDemandBase, 0), OnDemandPercent: ptr.Deref(mixed.OnDemandAboveBase, 100),
			OnDemandStrategy: ptr.Deref(mixed.OnDemandAllocationStrategy, ""), SpotStrategy: ptr.Deref(mixed.SpotAllocationStrategy, ""),
		}
		if len(mixed.Instances) > 0 && !slices.Contains(mixed.Instances, g.MachineType) {
			g.MachineType = mixed.Instances[0]
		}
		if g.AWS.Mix.AllSpot() {
			g.AWS.SpotPrice = &g.AWS.Mix.MaxPrice
		}
	} else if ptr.Deref(spec.MaxPrice, "") != "" {
		g.AWS.SpotPrice = spec.MaxPrice
	}
	g.Image = spec.Image
	if g.Image == "" || strings.HasPrefix(g.Image, "ami-") || strings.HasPrefix(g.Image, "ssm:") {
		return
	}
	g.AWS.ImageOwner, g.AWS.ImageName = "self", g.Image
	if owner, name, found := strings.Cut(g.Image, "/"); found {
		g.AWS.ImageOwner, g.AWS.ImageName = awsup.ResolveImageOwnerAlias(owner), name
	}
}

func (d *describer) awsVolumes() {
	root := d.group.RootVolume
	root.IOPS, root.Throughput = int64(ptr.Deref(d.root.IOPS, 0)), int64(ptr.Deref(d.root.Throughput, 0))
	root.Encrypted = ptr.Deref(d.root.Encryption, awsmodel.DefaultVolumeEncryption)
	if ptr.Deref(d.root.Encryption, false) {
		root.Key = ptr.Deref(d.root.EncryptionKey, "")
	}
	d.group.RootVolume = withEBSDefaults(root)
	for _, volume := range d.ig.Spec.Volumes {
		d.group.AWS.Volumes = append(d.group.AWS.Volumes, withEBSDefaults(launch.Volume{
			Device: volume.Device, Type: volume.Type, SizeGiB: volume.Size,
			IOPS: ptr.Deref(volume.IOPS, 0), Throughput: ptr.Deref(volume.Throughput, 0),
			Encrypted: ptr.Deref(volume.Encrypted, awsmodel.DefaultVolumeEncryption), Key: ptr.Deref(volume.Key, ""),
		}))
	}
}

func withEBSDefaults(volume launch.Volume) launch.Volume {
	volume.Type = cmp.Or(volume.Type, string(awsmodel.DefaultVolumeType))
	switch volume.Type {
	case "gp3":
		volume.IOPS, volume.Throughput = max(volume.IOPS, awsmodel.DefaultVolumeGp3Iops), max(volume.Throughput, awsmodel.DefaultVolumeGp3Throughput)
	case "io1", "io2":
		volume.IOPS, volume.Throughput = max(volume.IOPS, awsmodel.DefaultVolumeIonIops), 0
	default:
		volume.IOPS, volume.Throughput = 0, 0
	}
	return volume
}

func (d *describer) awsDropped() {
	spec, mixed := d.ig.Spec, ptr.Deref(d.ig.Spec.MixedInstancesPolicy, kops.MixedInstancesPolicySpec{})
	d.group.Ignored = setFields(map[string]bool{
		"gcpProvisioningModel": spec.GCPProvisioningModel != nil,
		"guestAccelerators":    len(spec.GuestAccelerators) > 0,
		"zones":                len(spec.Zones) > 0,
		// kOps uses the key only if it is told to encrypt, although it encrypts by default.
		"rootVolumeEncryptionKey": d.root.EncryptionKey != nil && d.group.RootVolume.Key == "",
	})
	d.group.Dropped = setFields(map[string]bool{
		"cpuCredits":                                ptr.Deref(spec.CPUCredits, "") != "",
		"detailedInstanceMonitoring":                ptr.Deref(spec.DetailedInstanceMonitoring, false),
		"externalLoadBalancers":                     len(spec.ExternalLoadBalancers) > 0,
		"instanceInterruptionBehavior":              spec.InstanceInterruptionBehavior != nil,
		"instanceProtection":                        ptr.Deref(spec.InstanceProtection, false),
		"maxInstanceLifetime":                       spec.MaxInstanceLifetime != nil,
		"mixedInstancesPolicy.instanceRequirements": mixed.InstanceRequirements != nil,
		"mixedInstancesPolicy.spotInstancePools":    mixed.SpotInstancePools != nil,
		"rootVolumeOptimization":                    ptr.Deref(d.root.Optimization, false),
		"spotDurationInMinutes":                     spec.SpotDurationInMinutes != nil,
		"warmPool":                                  d.Cluster.Spec.CloudProvider.AWS.WarmPool.ResolveDefaults(d.ig).IsEnabled(),
		"volumes.deleteOnTermination": slices.ContainsFunc(spec.Volumes, func(volume kops.VolumeSpec) bool {
			return !ptr.Deref(volume.DeleteOnTermination, true)
		}),
	})
}
