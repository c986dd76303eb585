package capi

import (
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// HasBooted reports that an instance has taken the Machine's bootstrap data. It looks at the spec
// too, because a move drops the status.
func HasBooted(machine *clusterv1.Machine) bool {
	return machine.Spec.Bootstrap.DataSecretName != nil && (machine.Spec.ProviderID != "" ||
		machine.Status.NodeRef.IsDefined() || ptr.Deref(machine.Status.Initialization.InfrastructureProvisioned, false))
}
