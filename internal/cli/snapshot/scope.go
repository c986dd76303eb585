package snapshot

import clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

// Scope is one Machine, one MachineDeployment or, if it is zero, a whole cluster.
type Scope struct{ Machine, Deployment string }

// Has reports whether a Machine of the cluster is in the Scope.
func (s Scope) Has(machine *clusterv1.Machine) bool {
	return (s.Machine == "" || machine.Name == s.Machine) && (s.Deployment == "" || machine.Labels[clusterv1.MachineDeploymentNameLabel] == s.Deployment)
}
