package capi

import (
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// IsKopsCluster reports whether capkops manages the Cluster.
func IsKopsCluster(cluster *clusterv1.Cluster) bool {
	_, ours := ControlPlaneKey(cluster)
	return ours
}

// KopsConfigName is the name of a Holder's or a MachinePool's KopsConfig, or nothing if it is bootstrapped otherwise.
func KopsConfigName(object client.Object) string {
	var ref clusterv1.ContractVersionedObjectReference
	switch typed := object.(type) {
	case *bootstrapv1.KopsNode:
		return typed.Spec.KopsConfigName
	case *clusterv1.Machine:
		ref = typed.Spec.Bootstrap.ConfigRef
	case *clusterv1.MachinePool:
		ref = typed.Spec.Template.Spec.Bootstrap.ConfigRef
	}
	if ref.APIGroup == bootstrapv1.GroupVersion.Group && ref.Kind == "KopsConfig" {
		return ref.Name
	}
	return ""
}
