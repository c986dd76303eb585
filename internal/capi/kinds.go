package capi

import (
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// IsKopsCluster reports whether capkops manages the Cluster.
func IsKopsCluster(cluster *clusterv1.Cluster) bool {
	_, ours := ControlPlaneKey(cluster)
	return ours
}

// KopsConfigName is the name of the Machine's KopsConfig, or nothing if it is bootstrapped otherwise.
func KopsConfigName(machine *clusterv1.Machine) string {
	if ref := machine.Spec.Bootstrap.ConfigRef; ref.APIGroup == bootstrapv1.GroupVersion.Group && ref.Kind == "KopsConfig" {
		return ref.Name
	}
	return ""
}
