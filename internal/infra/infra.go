// Package infra holds the fields of the AWS and GCP providers' kinds that capkops writes or reads.
// The providers' own packages would bring their clouds' SDKs, and tie us to their Cluster API.
package infra

import "k8s.io/apimachinery/pkg/runtime/schema"

const group = "infrastructure.cluster.x-k8s.io"

// The providers' kinds, at the versions that these types follow.
var (
	AWSCluster         = schema.GroupVersionKind{Group: group, Version: "v1beta2", Kind: "AWSCluster"}
	AWSMachine         = AWSCluster.GroupVersion().WithKind("AWSMachine")
	AWSMachineTemplate = AWSCluster.GroupVersion().WithKind("AWSMachineTemplate")
	AWSMachinePool     = AWSCluster.GroupVersion().WithKind("AWSMachinePool")

	GCPCluster         = schema.GroupVersionKind{Group: group, Version: "v1beta1", Kind: "GCPCluster"}
	GCPMachine         = GCPCluster.GroupVersion().WithKind("GCPMachine")
	GCPMachineTemplate = GCPCluster.GroupVersion().WithKind("GCPMachineTemplate")
)
