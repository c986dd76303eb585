package infrastructure

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capkops/capkops/internal/infra"
	"github.com/capkops/capkops/internal/launch"
)

func (f *findings) compareGCE(machine, cluster *unstructured.Unstructured) error {
	spec, machineErr := specOf[infra.GCPMachineSpec](machine)
	clusterSpec, clusterErr := specOf[infra.GCPClusterSpec](cluster)
	if err := cmp.Or(machineErr, clusterErr); err != nil {
		return err
	}
	f.gceCluster(clusterSpec)
	f.gceIdentity(spec)
	f.gceNetwork(spec)
	f.unfilled(spec.Image)
	if spec.Image == "" && spec.ImageFamily == "" {
		f.warn("the provider would pick an image made for kubeadm", put("spec", "image: %s", cmp.Or(f.group.Image, "<an image that kOps supports>")))
	}
	return nil
}

func (f *findings) gceCluster(spec infra.GCPClusterSpec) {
	want := f.group.GCE
	if strings.Contains(f.Cluster.Name, ".") {
		f.fatal("the provider uses the Cluster's name as a network tag, where GCE refuses dots", "name the Cluster "+strings.ReplaceAll(f.Cluster.Name, ".", "-"))
	}
	if spec.Project != want.Project {
		f.fatal("kops-controller admits only its own project", put("the GCPCluster's spec", "project: %s", want.Project))
	}
	if spec.Region != f.group.Region {
		f.fatal("kops-controller admits only its own region", put("the GCPCluster's spec", "region: %s", f.group.Region))
	}
	if spec.Network.Name != want.Network {
		f.warn("the control plane is on another network", put("the GCPCluster's spec.network", "name: %s", want.Network))
	}
	if f.Machine.FailureDomain == "" && len(spec.FailureDomains) == 0 && len(f.Cluster.Status.FailureDomains) == 0 {
		f.fatal("the instance has no zone", put("the Machine's spec", "failureDomain: %s", f.group.Placements[0].Zone))
	}
}

func (f *findings) gceIdentity(spec infra.GCPMachineSpec) {
	want := f.group.GCE
	metadata := map[string]string{}
	for _, item := range spec.AdditionalMetadata {
		metadata[item.Key] = item.Value
	}
	need := func(key string, fatal bool, cause string) {
		if metadata[key] != want.Metadata[key] {
			f.add(fatal, cause, put("spec.additionalMetadata", "- {key: %s, value: %q}", key, want.Metadata[key]))
		}
	}
	need(launch.GCEClusterMetadata, true, "kops-controller knows an instance's cluster by its metadata")
	// A pinned node must name some group, but gets nothing from it.
	need(launch.GCEGroupMetadata, f.Served || metadata[launch.GCEGroupMetadata] == "", "kops-controller knows an instance's group by its metadata")
	if spec.ShieldedInstanceConfig.VTPM == "Disabled" {
		f.fatal("the instance signs in with its vTPM", put("spec.shieldedInstanceConfig", "virtualizedTrustedPlatformModule: Enabled"))
	}
	if cmp.Or(spec.ServiceAccount.Email, "default") != want.ServiceAccount {
		f.warn("the instance would run as another service account",
			put("spec", "serviceAccounts: {email: %s, scopes: [https://www.googleapis.com/auth/cloud-platform]}", want.ServiceAccount))
	}
}

func (f *findings) gceNetwork(spec infra.GCPMachineSpec) {
	want := f.group.GCE
	if !slices.Contains(spec.AdditionalNetworkTags, want.NetworkTag) {
		f.fatal("kOps's firewall rules admit nodes by a network tag", put("spec.additionalNetworkTags", "- %s", want.NetworkTag))
	}
	if spec.Subnet == "" {
		f.warn("kOps's network has no default subnet", put("spec", "subnet: %s", f.group.Placements[0].Subnet))
	}
	hasRange := slices.ContainsFunc(spec.AliasIPRanges, func(alias infra.GCPAliasRange) bool { return alias.SubnetworkRangeName == want.AliasRange })
	switch {
	case want.AliasRange != "" && !hasRange:
		f.warn("pods would get no addresses", put("spec.aliasIPRanges", "- {subnetworkRangeName: %s, ipCidrRange: %s}", want.AliasRange, want.AliasSize))
	case want.AliasRange == "" && spec.IPForwarding == "Disabled":
		f.warn("GCE would drop pods' packets", put("spec", "ipForwarding: Enabled"))
	}
}
