// Package aws is what capkops knows of AWS and of Cluster API Provider AWS.
package aws

import (
	"cmp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capkops/capkops/internal/cloud"
)

const (
	enabled = "enabled"
	// nodeRole is the provider's name for the workers' security group.
	nodeRole = "node"
)

var (
	version = schema.GroupVersion{Group: cloud.InfrastructureGroup, Version: "v1beta2"}
	kinds   = cloud.Kinds{
		Cluster: version.WithKind("AWSCluster"), Machine: version.WithKind("AWSMachine"),
		MachineTemplate: version.WithKind("AWSMachineTemplate"), Pool: version.WithKind("AWSMachinePool"),
	}
)

// Cloud is AWS.
type Cloud struct{}

// Name is kOps's name for it.
func (Cloud) Name() string { return "aws" }

// Kinds are the provider's.
func (Cloud) Kinds() cloud.Kinds { return kinds }

// ClusterName keeps kOps's name if it can, because the provider makes a cluster tag from it.
func (Cloud) ClusterName(kopsName string) string {
	if len(kopsName) <= validation.LabelValueMaxLength {
		return kopsName
	}
	return cloud.DNSName(validation.LabelValueMaxLength, kopsName)
}

// MarkReady also gives a pool the security groups node and lb, without which the provider launches
// nothing. kOps has no group for lb, so the nodes' own is used.
func (Cloud) MarkReady(cluster *unstructured.Unstructured) error {
	spec, err := cloud.SpecOf[ClusterSpec](cluster)
	if err != nil {
		return err
	}
	var zones []string
	for _, subnet := range spec.Network.Subnets {
		zones = append(zones, subnet.AvailabilityZone)
	}
	groups, overrides := map[string]any{}, spec.Network.SecurityGroupOverrides
	for _, role := range []string{nodeRole, "lb"} {
		if id := cmp.Or(overrides[role], overrides[nodeRole]); id != "" {
			groups[role] = map[string]any{"id": id, "name": id}
		}
	}
	return cmp.Or(cloud.SetStatusMap(cluster, groups, "networkStatus", "securityGroups"), cloud.SetReady(cluster, zones))
}

// PoolRevision is the version of the pool's launch template.
func (Cloud) PoolRevision(pool *unstructured.Unstructured) string {
	revision, _, _ := unstructured.NestedString(pool.Object, "status", "launchTemplateVersion")
	return revision
}

// JoinHints say what an instance needs.
func (Cloud) JoinHints() cloud.JoinHints {
	return cloud.JoinHints{
		Identity: "give the instance the instance profile of a kOps worker group, the tag kops.k8s.io/instancegroup and access to its metadata service, " +
			"in the cluster's account and region",
		UserData: "set cloudInit.insecureSkipSecretsManager, so that the user data reaches the instance as it is, and use an image that runs cloud-init",
		Network:  "give it the security group of kOps's workers, and a public address if its subnet is public",
	}
}
