package instances

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/kops/pkg/model/gcemodel"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"
	"k8s.io/kops/upup/pkg/fi/cloudup/gcetasks"
	"k8s.io/utils/ptr"

	"github.com/capkops/capkops/internal/launch"
)

const (
	gceDefaultMachineType = "e2-medium"
	gceDefaultPodMask     = 24
	gceScope              = "https://www.googleapis.com/auth/"
	// gceLongestSubnet is the longest name to which kOps can add the cluster's.
	gceLongestSubnet = 52
)

// checkGCE refuses, among other things, what would make kOps's functions end the process.
func (d *describer) checkGCE() error {
	switch {
	case d.Cluster.Spec.CloudProvider.GCE == nil:
		return errors.New("the cluster has no GCE settings")
	case len(d.subnets) != 1:
		return errors.New("it has several subnets")
	case d.subnets[0].ID == "" && len(d.subnets[0].Name) > gceLongestSubnet:
		return errors.New("its subnet's name is too long")
	case strings.Count(d.ig.Spec.Image, "/") > 1:
		return errors.New("its image is not PROJECT/NAME")
	}
	return nil
}

func (d *describer) gce() error {
	if err := d.checkGCE(); err != nil {
		return err
	}
	spec, cluster, g, subnet := d.ig.Spec, d.Cluster.Spec, d.group, d.subnets[0]
	names := &gcemodel.GCEModelContext{ProjectID: cluster.CloudProvider.GCE.Project, KopsModelContext: d.KopsModelContext}
	network, err := names.LinkToNetwork()
	if err != nil {
		return err
	}
	zones, err := d.FindZonesForInstanceGroup(d.ig)
	if err != nil {
		return err
	}
	if len(zones) == 0 {
		return errors.New("it has no zones")
	}
	for _, zone := range zones {
		g.Placements = append(g.Placements, launch.Placement{Name: zone, Zone: zone, Subnet: *names.LinkToSubnet(subnet).Name})
	}
	g.Region, g.MachineType = subnet.Region, cmp.Or(spec.MachineType, gceDefaultMachineType)
	if spec.Image != "" {
		g.Image = gcetasks.BuildImageURL(names.ProjectID, spec.Image)
	}
	g.PublicIP = ptr.Deref(spec.AssociatePublicIP, d.inPublicSubnet())
	g.RootVolume.Type = cmp.Or(g.RootVolume.Type, gcemodel.DefaultVolumeType)
	g.GCE = &launch.GCE{
		Project: names.ProjectID, Network: *network.Name, HostProject: ptr.Deref(network.Project, ""),
		NetworkTag: names.GCETagForRole(spec.Role), ServiceAccount: cluster.CloudProvider.GCE.ServiceAccount,
		Scopes:   []string{gceScope + "compute", gceScope + "monitoring", gceScope + "logging.write", gceScope + "cloud-platform", gceScope + "devstorage.read_only"},
		Metadata: d.gceMetadata(),
		Spot:     ptr.Deref(spec.GCPProvisioningModel, "") == "SPOT",
		IPv6:     d.IsIPv6Only(), StartupScript: ptr.Deref(cluster.CloudProvider.GCE.UseStartupScript, false),
	}
	if g.GCE.ServiceAccount == "" {
		// kOps would give the shared account too, but logs a warning each time.
		g.GCE.ServiceAccount = *names.LinkToServiceAccount(d.ig).Email
	}
	if gce.UsesIPAliases(d.Cluster) {
		mask := int32(gceDefaultPodMask)
		if manager := cluster.KubeControllerManager; manager != nil {
			mask = ptr.Deref(manager.NodeCIDRMaskSize, mask)
		}
		g.GCE.AliasRange, g.GCE.AliasSize = names.NameForIPAliasRange("pods"), fmt.Sprintf("/%d", mask)
	}
	for _, gpu := range spec.GuestAccelerators {
		g.GCE.Accelerators = append(g.GCE.Accelerators, launch.Accelerator{Type: gpu.AcceleratorType, Count: gpu.AcceleratorCount})
	}
	g.RollingUpdate = d.rollingUpdate(0)
	d.gceDropped()
	return nil
}

func (d *describer) gceDropped() {
	spec := d.ig.Spec
	d.group.Dropped = setFields(map[string]bool{"rootVolumeIops": d.root.IOPS != nil, "rootVolumeThroughput": d.root.Throughput != nil})
	d.group.Ignored = setFields(map[string]bool{
		"additionalSecurityGroups":     len(spec.AdditionalSecurityGroups) > 0,
		"capacityRebalance":            spec.CapacityRebalance != nil,
		"cpuCredits":                   spec.CPUCredits != nil,
		"detailedInstanceMonitoring":   spec.DetailedInstanceMonitoring != nil,
		"externalLoadBalancers":        len(spec.ExternalLoadBalancers) > 0,
		"iam":                          spec.IAM != nil,
		"instanceInterruptionBehavior": spec.InstanceInterruptionBehavior != nil,
		"instanceMetadata":             spec.InstanceMetadata != nil,
		"instanceProtection":           spec.InstanceProtection != nil,
		"maxInstanceLifetime":          spec.MaxInstanceLifetime != nil,
		"maxPrice":                     spec.MaxPrice != nil,
		"mixedInstancesPolicy":         spec.MixedInstancesPolicy != nil,
		"rootVolumeEncryption":         d.root.Encryption != nil,
		"rootVolumeEncryptionKey":      d.root.EncryptionKey != nil,
		"rootVolumeOptimization":       d.root.Optimization != nil,
		"securityGroupOverride":        spec.SecurityGroupOverride != nil,
		"spotDurationInMinutes":        spec.SpotDurationInMinutes != nil,
		"suspendProcesses":             len(spec.SuspendProcesses) > 0,
		"tenancy":                      spec.Tenancy != "",
		"volumes":                      len(spec.Volumes) > 0,
		"warmPool":                     spec.WarmPool != nil,
	})
}

func (d *describer) gceMetadata() map[string]string {
	metadata := map[string]string{launch.GCEClusterMetadata: d.ClusterName(), launch.GCEGroupMetadata: d.ig.Name}
	var keys []string
	for _, key := range d.SSHPublicKeys {
		keys = append(keys, fmt.Sprintf("%s: %s", gce.SSHUsernameForImage(d.ig.Spec.Image), key))
	}
	if len(keys) > 0 {
		metadata["ssh-keys"] = strings.Join(keys, "\n")
	}
	return metadata
}
