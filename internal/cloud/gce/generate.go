package gce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

// taintLabelPrefix begins what kOps makes of a taint for AWS's autoscaler, on every cloud.
const taintLabelPrefix = "k8s.io/cluster-autoscaler/node-template/taint/"

// effects say what users lose with each of the fields that a machine cannot hold.
var effects = map[string]string{
	"rootVolumeIops":       "the boot disk gets the IOPS that are the default for its type and size",
	"rootVolumeThroughput": "the boot disk gets the throughput that is the default for its type and size",
}

// generator asks the cloud nothing: here the store names all that an instance needs.
type generator struct{ cloud.Input }

// NewGenerator returns a generator.
func (Cloud) NewGenerator(_ context.Context, input cloud.Input) cloud.Generator {
	return generator{input}
}

func (g generator) Cluster(_ context.Context, existing *unstructured.Unstructured) (cloud.Spec, error) {
	before, err := cloud.SpecOf[ClusterSpec](existing)
	// Applying replaces the whole list, and Machines may still use these.
	zones := before.FailureDomains
	for _, group := range g.All {
		for _, placement := range group.Placements {
			zones = append(zones, placement.Zone)
		}
	}
	slices.Sort(zones)
	first := g.All[0]
	return ClusterSpec{
		Project: first.GCE.Project, Region: first.Region, FailureDomains: slices.Compact(zones),
		Network: Network{Name: first.GCE.Network, HostProject: first.GCE.HostProject},
	}, err
}

func (generator) WantsPool(*launch.Group) bool { return false }

func (generator) Pool(context.Context, *launch.Group, *unstructured.Unstructured) (cloud.Workers, error) {
	return cloud.Workers{}, errors.New("on GCE only MachineDeployments can be generated: leave the group out with --instance-group")
}

func (g generator) Machine(_ context.Context, group *launch.Group, placement launch.Placement) (cloud.Workers, error) {
	spec := MachineSpec{
		InstanceType: group.MachineType, Image: g.image(group),
		RootDeviceSize: group.RootVolume.SizeGiB, RootDeviceType: group.RootVolume.Type,
		Subnet: placement.Subnet, PublicIP: group.PublicIP, IPForwarding: "Enabled",
		AdditionalNetworkTags: []string{group.GCE.NetworkTag}, AdditionalLabels: g.labels(group),
		ServiceAccount:         ServiceAccount{Email: group.GCE.ServiceAccount, Scopes: group.GCE.Scopes},
		ShieldedInstanceConfig: Shielding{VTPM: "Enabled"},
	}
	for _, key := range slices.Sorted(maps.Keys(group.GCE.Metadata)) {
		spec.AdditionalMetadata = append(spec.AdditionalMetadata, MetadataItem{Key: key, Value: group.GCE.Metadata[key]})
	}
	if group.GCE.AliasRange != "" {
		spec.IPForwarding = "Disabled"
		spec.AliasIPRanges = []AliasRange{{IPCidrRange: group.GCE.AliasSize, SubnetworkRangeName: group.GCE.AliasRange}}
	}
	if group.GCE.Spot {
		spec.ProvisioningModel = "Spot"
	}
	if group.GCE.Spot || builtInGPUs.MatchString(group.MachineType) {
		spec.OnHostMaintenance = terminate
	}
	for _, gpu := range group.GCE.Accelerators {
		// An instance, unlike kOps's instance template, needs the type's full name.
		fullName := path.Join("projects", group.GCE.Project, "zones", placement.Zone, "acceleratorTypes", gpu.Type)
		spec.GuestAccelerators = append(spec.GuestAccelerators, Accelerator{Type: fullName, Count: gpu.Count})
	}
	for _, field := range group.Dropped {
		g.Lose(group, field, effects[field])
	}
	return cloud.Workers{Spec: spec, Zone: placement.Zone, Spot: group.GCE.Spot, Node: g.node(group, placement.Zone)}, g.check(group, spec.Image)
}

func (g generator) check(group *launch.Group, image string) error {
	switch {
	case group.GCE.IPv6:
		return errors.New(noIPv6 + ": leave this cluster's workers with kOps")
	case withoutCloudInit.MatchString(image):
		return errors.New(noCloudInit + ": " + useCloudInit)
	case group.GCE.StartupScript && !withCloudInit.MatchString(image):
		g.Warn("%s, so the nodes of group %s do nothing unless their image has it", maybeCloudInit, group.Name)
	}
	return nil
}

func (g generator) image(group *launch.Group) string {
	if group.Image != "" {
		return group.Image
	}
	return g.Variables.Value(cloud.Variable{
		Name: cloud.VariableName("GCE_IMAGE", group.Name), Meaning: "an image for group " + group.Name + ", which names none, as projects/PROJECT/global/images/NAME",
	})
}

// labels are those of the group's that GCE accepts.
func (g generator) labels(group *launch.Group) map[string]string {
	labels := maps.Clone(group.Tags)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if validLabel(key, labels[key]) {
			continue
		}
		delete(labels, key)
		if !strings.HasPrefix(key, taintLabelPrefix) {
			g.Warn("GCE refuses the label %q of group %s, so its instances lack it: a label must %s", key, group.Name, labelRule)
		}
	}
	return labels
}

// node has the capacity too, because the provider does not report it.
func (g generator) node(group *launch.Group, zone string) cloud.Node {
	node := cloud.Node{Labels: map[string]string{
		corev1.LabelInstanceTypeStable: group.MachineType, corev1.LabelArchStable: "amd64", "topology.gke.io/zone": zone,
	}}
	if armType.MatchString(group.MachineType) {
		node.Labels[corev1.LabelArchStable] = "arm64"
	}
	var attached int64
	for _, gpu := range group.GCE.Accelerators {
		attached += gpu.Count
	}
	if gpus := max(attached, gpusOf(group.MachineType)); gpus > 0 {
		node.GPUType, node.GPUCount = cloud.NvidiaGPU, fmt.Sprint(gpus)
	}
	if cpus, memoryMiB := shape(group.MachineType); cpus > 0 {
		node.CPU, node.Memory = fmt.Sprint(cpus), fmt.Sprintf("%dMi", memoryMiB)
		return node
	}
	ask := func(name, meaning, field string) string {
		return g.Variables.Value(cloud.Variable{
			Name: cloud.VariableName(name, group.MachineType), Meaning: meaning + group.MachineType,
			Lookup: cloud.Command("gcloud", "compute", "machine-types", "describe", group.MachineType,
				"--project", group.GCE.Project, "--zone", zone, "--format", "value("+field+")"),
		})
	}
	node.CPU, node.Memory = ask("GCE_CPUS", "the number of vCPUs of ", "guestCpus"), ask("GCE_MEMORY_MIB", "the MiB of memory of ", "memoryMb")+"Mi"
	return node
}
