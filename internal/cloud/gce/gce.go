// Package gce is what capkops knows of GCE and of Cluster API Provider GCP.
package gce

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capkops/capkops/internal/cloud"
)

// longestClusterName lets the provider's label capg-cluster-NAME fit GCE's 63 characters.
const longestClusterName = 50

var version = schema.GroupVersion{Group: cloud.InfrastructureGroup, Version: "v1beta1"}

// Cloud is GCE.
type Cloud struct{}

// Name is kOps's name for it.
func (Cloud) Name() string { return "gce" }

// Kinds are the provider's.
func (Cloud) Kinds() cloud.Kinds {
	return cloud.Kinds{Cluster: version.WithKind("GCPCluster"), Machine: version.WithKind("GCPMachine"), MachineTemplate: version.WithKind("GCPMachineTemplate")}
}

// ClusterName has no dots, because the provider uses it as a network tag.
func (Cloud) ClusterName(kopsName string) string { return cloud.DNSName(longestClusterName, kopsName) }

// MarkReady publishes the spec's zones.
func (Cloud) MarkReady(cluster *unstructured.Unstructured) error {
	spec, err := cloud.SpecOf[ClusterSpec](cluster)
	if err != nil {
		return err
	}
	return cloud.SetReady(cluster, spec.FailureDomains)
}

// PoolRevision is empty, since capkops knows no pools here.
func (Cloud) PoolRevision(*unstructured.Unstructured) string { return "" }

// JoinHints say what an instance needs.
func (Cloud) JoinHints() cloud.JoinHints {
	return cloud.JoinHints{
		Identity: "give the instance a vTPM (Shielded VM), the metadata cluster-name and kops-k8s-io-instance-group-name, and the node role's network tag, " +
			"in the cluster's project and region",
		UserData: "use an image that runs cloud-init, such as Ubuntu's: the provider passes the user data in no other way",
		Network:  "give it the network tag of kOps's workers",
	}
}
