package generate

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capkops/capkops/internal/infra"
	"github.com/capkops/capkops/internal/launch"
)

// longestGCECluster lets the provider's label capg-cluster-NAME fit GCE's 63 characters.
const longestGCECluster = 50

type gce struct {
	vars   *variables
	groups []*launch.Group
}

// clusterName has no dots, because the provider uses it as a network tag.
func (gce) clusterName(kopsName string) string { return dnsName(longestGCECluster, kopsName) }

func (g gce) cluster() (schema.GroupVersionKind, any) {
	var zones []string
	for _, group := range g.groups {
		for _, placement := range group.Placements {
			zones = append(zones, placement.Zone)
		}
	}
	slices.Sort(zones)
	first := g.groups[0]
	return infra.GCPCluster, infra.GCPClusterSpec{
		Project: first.GCE.Project, Region: first.Region, FailureDomains: slices.Compact(zones),
		Network: infra.GCPNetwork{Name: first.GCE.Network, HostProject: first.GCE.HostProject},
	}
}

func (g gce) machine(group *launch.Group, placement launch.Placement) machine {
	spec := infra.GCPMachineSpec{
		InstanceType: group.MachineType,
		Image: g.vars.or(group.Image, Variable{
			Name: variableName("GCE_IMAGE", group.Name), Meaning: "an image for group " + group.Name + ", which names none, as projects/PROJECT/global/images/NAME",
		}),
		RootDeviceSize: group.RootVolume.SizeGiB, RootDeviceType: group.RootVolume.Type,
		Subnet: placement.Subnet, PublicIP: group.PublicIP, IPForwarding: "Enabled",
		AdditionalNetworkTags: []string{group.GCE.NetworkTag}, AdditionalLabels: group.Tags,
		ServiceAccount:         infra.GCPServiceAccount{Email: group.GCE.ServiceAccount, Scopes: group.GCE.Scopes},
		ShieldedInstanceConfig: infra.GCPShielding{VTPM: "Enabled"},
	}
	for _, key := range slices.Sorted(maps.Keys(group.GCE.Metadata)) {
		spec.AdditionalMetadata = append(spec.AdditionalMetadata, infra.GCPMetadataItem{Key: key, Value: group.GCE.Metadata[key]})
	}
	if group.GCE.AliasRange != "" {
		spec.IPForwarding = "Disabled"
		spec.AliasIPRanges = []infra.GCPAliasRange{{IPCidrRange: group.GCE.AliasSize, SubnetworkRangeName: group.GCE.AliasRange}}
	}
	if group.GCE.Spot {
		spec.ProvisioningModel, spec.OnHostMaintenance = "Spot", "Terminate"
	}
	capacity := g.capacity(group, placement.Zone)
	var gpus int64
	for _, gpu := range group.GCE.Accelerators {
		// An instance, unlike kOps's instance template, needs the type's full name.
		fullName := path.Join("projects", group.GCE.Project, "zones", placement.Zone, "acceleratorTypes", gpu.Type)
		spec.GuestAccelerators = append(spec.GuestAccelerators, infra.GCPAccelerator{Type: fullName, Count: gpu.Count})
		gpus += gpu.Count
		capacity["gpu-type"], capacity["gpu-count"] = "nvidia.com/gpu", fmt.Sprint(gpus)
	}
	architecture := "amd64"
	if gceArm.MatchString(group.MachineType) {
		architecture = "arm64"
	}
	return machine{
		kind: infra.GCPMachineTemplate, spec: spec, zone: placement.Zone, instanceType: group.MachineType,
		capacity: capacity, labels: map[string]string{"kubernetes.io/arch": architecture},
	}
}

// capacity is needed to scale from zero, because the provider does not report it.
func (g gce) capacity(group *launch.Group, zone string) map[string]string {
	if cpus, memoryMiB := gceShape(group.MachineType); cpus > 0 {
		return map[string]string{"cpu": fmt.Sprint(cpus), "memory": fmt.Sprintf("%dMi", memoryMiB)}
	}
	// A variable stands for one machine type, whichever zone was the first to need it.
	ask := func(name, meaning, field string) string {
		variable, asked := g.vars.used[variableName(name, group.MachineType)]
		if !asked {
			variable = Variable{
				Name: variableName(name, group.MachineType), Meaning: meaning + group.MachineType,
				Lookup: command("gcloud", "compute", "machine-types", "describe", group.MachineType,
					"--project", group.GCE.Project, "--zone", zone, "--format", "value("+field+")"),
			}
		}
		return g.vars.or("", variable)
	}
	return map[string]string{
		"cpu":    ask("GCE_CPUS", "the number of vCPUs of ", "guestCpus"),
		"memory": ask("GCE_MEMORY_MIB", "the MiB of memory of ", "memoryMb") + "Mi",
	}
}

var (
	gceArm    = regexp.MustCompile(`^(t2a|c4a|n4a|a4x)-`)
	gceCustom = regexp.MustCompile(`^(?:\w+-)?custom-(\d{1,4})-(\d{1,8})(?:-ext)?$`)
	gceSized  = regexp.MustCompile(`^(\w+-\w+)-(\d{1,4})$`)

	// gceMiBPerCPU has the families whose memory is in proportion at every size.
	gceMiBPerCPU = map[string]int{
		"e2-standard": 4096, "e2-highmem": 8192, "e2-highcpu": 1024,
		"n1-standard": 3840, "n1-highmem": 6656,
		"n2-standard": 4096, "n2-highcpu": 1024,
		"n2d-standard": 4096, "n2d-highmem": 8192, "n2d-highcpu": 1024,
		"n4-standard": 4096, "n4-highmem": 8192, "n4-highcpu": 2048,
		"c2-standard": 4096, "c2d-standard": 4096, "c3-standard": 4096, "c3d-standard": 4096, "c4a-standard": 4096,
		"t2a-standard": 4096, "t2d-standard": 4096,
	}
	gceSharedCoreMiB = map[string]int{"e2-micro": 1024, "e2-small": 2048, "e2-medium": 4096}
)

// gceShape reads a machine type's size from its name. It returns zeros if the name does not tell.
func gceShape(machineType string) (cpus, memoryMiB int) {
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits)
		return n
	}
	if memory, found := gceSharedCoreMiB[machineType]; found {
		return 2, memory
	}
	if match := gceCustom.FindStringSubmatch(machineType); match != nil {
		return number(match[1]), number(match[2])
	}
	if match := gceSized.FindStringSubmatch(strings.TrimSuffix(machineType, "-lssd")); match != nil && gceMiBPerCPU[match[1]] > 0 {
		return number(match[2]), number(match[2]) * gceMiBPerCPU[match[1]]
	}
	return 0, 0
}
