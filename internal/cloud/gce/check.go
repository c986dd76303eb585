package gce

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

type checker struct {
	cloud.Subject
	cloud.Findings
}

// Check compares a GCPMachine with what kOps launches.
func (Cloud) Check(subject cloud.Subject) (cloud.Findings, error) {
	spec, machineErr := cloud.SpecOf[MachineSpec](subject.InfraMachine)
	clusterSpec, clusterErr := cloud.SpecOf[ClusterSpec](subject.InfraCluster)
	if err := cmp.Or(machineErr, clusterErr); err != nil {
		return nil, err
	}
	c := &checker{Subject: subject}
	c.cluster(clusterSpec)
	c.identity(spec)
	c.network(spec)
	c.image(spec)
	c.instance(spec)
	return c.Findings, nil
}

func (c *checker) image(spec MachineSpec) {
	ownScript := slices.ContainsFunc(spec.AdditionalMetadata, func(item MetadataItem) bool { return strings.HasPrefix(item.Key, "startup-script") })
	switch image := cmp.Or(spec.Image, spec.ImageFamily); {
	case image == "":
		c.Warn("the provider would pick an image made for kubeadm", cloud.Put("spec", "image: %s", cmp.Or(c.Group.Image, "<an image that kOps supports>")))
	case c.Unfilled(image) || ownScript:
	case withoutCloudInit.MatchString(image):
		c.Fatal(noCloudInit, useCloudInit)
	case c.Group.GCE.StartupScript && !withCloudInit.MatchString(image):
		c.Warn(maybeCloudInit, useCloudInit)
	}
}

func (c *checker) instance(spec MachineSpec) {
	// The provider sets it by itself for attached GPUs.
	if builtInGPUs.MatchString(spec.InstanceType) && spec.OnHostMaintenance != terminate && len(spec.GuestAccelerators) == 0 {
		c.Fatal("GCE cannot migrate an instance with GPUs, and refuses one that asks for it", cloud.Put("spec", "onHostMaintenance: %s", terminate))
	}
	for _, key := range slices.Sorted(maps.Keys(spec.AdditionalLabels)) {
		if !validLabel(key, spec.AdditionalLabels[key]) {
			c.Fatal(fmt.Sprintf("GCE refuses the label %q", key), "remove it from spec.additionalLabels, or "+labelRule)
		}
	}
}

func (c *checker) cluster(spec ClusterSpec) {
	want := c.Group.GCE
	if strings.Contains(c.Cluster.Name, ".") {
		c.Fatal("the provider uses the Cluster's name as a network tag, where GCE refuses dots", "name the Cluster "+strings.ReplaceAll(c.Cluster.Name, ".", "-"))
	}
	if spec.Project != want.Project {
		c.Fatal("kops-controller admits only its own project", cloud.Put("the GCPCluster's spec", "project: %s", want.Project))
	}
	if spec.Region != c.Group.Region {
		c.Fatal("kops-controller admits only its own region", cloud.Put("the GCPCluster's spec", "region: %s", c.Group.Region))
	}
	if spec.Network.Name != want.Network {
		c.Warn("the control plane is on another network", cloud.Put("the GCPCluster's spec.network", "name: %s", want.Network))
	}
	if c.FailureDomain == "" && len(spec.FailureDomains) == 0 && len(c.Cluster.Status.FailureDomains) == 0 {
		c.Fatal("the instance has no zone", cloud.Put("the Machine's spec", "failureDomain: %s", c.Group.Placements[0].Zone))
	}
}

func (c *checker) identity(spec MachineSpec) {
	want := c.Group.GCE
	metadata := map[string]string{}
	for _, item := range spec.AdditionalMetadata {
		metadata[item.Key] = item.Value
	}
	need := func(key string, fatal bool, cause string) {
		if metadata[key] != want.Metadata[key] {
			c.Add(fatal, cause, cloud.Put("spec.additionalMetadata", "- {key: %s, value: %q}", key, want.Metadata[key]))
		}
	}
	need(launch.GCEClusterMetadata, true, "kops-controller knows an instance's cluster by its metadata")
	// A pinned node must name some group, but gets nothing from it.
	need(launch.GCEGroupMetadata, c.Served || metadata[launch.GCEGroupMetadata] == "", "kops-controller knows an instance's group by its metadata")
	if spec.ShieldedInstanceConfig.VTPM == "Disabled" {
		c.Fatal("the instance signs in with its vTPM", cloud.Put("spec.shieldedInstanceConfig", "virtualizedTrustedPlatformModule: Enabled"))
	}
	if cmp.Or(spec.ServiceAccount.Email, "default") != want.ServiceAccount {
		c.Warn("the instance would run as another service account",
			cloud.Put("spec", "serviceAccounts: {email: %s, scopes: [https://www.googleapis.com/auth/cloud-platform]}", want.ServiceAccount))
	}
}

func (c *checker) network(spec MachineSpec) {
	want := c.Group.GCE
	if !slices.Contains(spec.AdditionalNetworkTags, want.NetworkTag) {
		c.Fatal("kOps's firewall rules admit nodes by a network tag", cloud.Put("spec.additionalNetworkTags", "- %s", want.NetworkTag))
	}
	if want.IPv6 {
		c.Fatal(noIPv6, "leave this cluster's workers with kOps")
	}
	if spec.Subnet == "" {
		c.Warn("kOps's network has no default subnet", cloud.Put("spec", "subnet: %s", c.Group.Placements[0].Subnet))
	}
	hasRange := slices.ContainsFunc(spec.AliasIPRanges, func(alias AliasRange) bool { return alias.SubnetworkRangeName == want.AliasRange })
	switch {
	case want.AliasRange != "" && !hasRange:
		c.Warn("pods would get no addresses", cloud.Put("spec.aliasIPRanges", "- {subnetworkRangeName: %s, ipCidrRange: %s}", want.AliasRange, want.AliasSize))
	case want.AliasRange == "" && spec.IPForwarding == "Disabled":
		c.Warn("GCE would drop pods' packets", cloud.Put("spec", "ipForwarding: Enabled"))
	}
}
