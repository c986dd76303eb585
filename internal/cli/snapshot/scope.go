package snapshot

import (
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Scope is one Machine, one MachineDeployment or, if it is zero, a whole cluster.
type Scope struct{ Machine, Deployment string }

// IsCluster reports whether nothing is left out.
func (s Scope) IsCluster() bool { return s == Scope{} }

// Has reports whether a Machine of the cluster is in the Scope.
func (s Scope) Has(machine *clusterv1.Machine) bool {
	return (s.Machine == "" || machine.Name == s.Machine) && (s.Deployment == "" || machine.Labels[clusterv1.MachineDeploymentNameLabel] == s.Deployment)
}

// Within returns the Snapshot with only the scope's Machines, and their MachineDeployments.
func (s *Snapshot) Within(scope Scope) *Snapshot {
	part := *s
	part.scope = scope
	part.Workers = slices.DeleteFunc(slices.Clone(s.Workers), func(w Worker) bool { return !scope.Has(w.Machine) })
	part.Deployments = slices.DeleteFunc(slices.Clone(s.Deployments), func(d clusterv1.MachineDeployment) bool { return !part.hasGroup(d.Name) })
	return &part
}

// hasGroup takes an empty name for the Machines that have no MachineDeployment.
func (s *Snapshot) hasGroup(name string) bool {
	return s.scope.IsCluster() || (name != "" && name == s.scope.Deployment) ||
		slices.ContainsFunc(s.Workers, func(w Worker) bool { return w.Labels[clusterv1.MachineDeploymentNameLabel] == name })
}
