package testenv

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The methods here leave objects as Cluster API's core would, for bursts in which core's own work
// would drown the provider's.

// CreateProvisioned creates a Cluster that is ready for workers, and what it owns.
func (s *APIServer) CreateProvisioned(ctx context.Context, cluster *clusterv1.Cluster, owned ...client.Object) error {
	if err := s.Create(ctx, cluster); err != nil {
		return err
	}
	cluster.Status.Initialization = clusterv1.ClusterInitializationStatus{InfrastructureProvisioned: new(true), ControlPlaneInitialized: new(true)}
	cluster.Status.Conditions = []metav1.Condition{{
		Type: clusterv1.ClusterControlPlaneInitializedCondition, Status: metav1.ConditionTrue, Reason: "Initialized", LastTransitionTime: metav1.Now(),
	}}
	if err := s.Client.Status().Update(ctx, cluster); err != nil {
		return err
	}
	return s.createOwned(ctx, cluster, clusterv1.ClusterKind, cluster.Name, owned...)
}

// CreateMachine creates a Machine and the bootstrap config that it owns, which takes its name.
func (s *APIServer) CreateMachine(ctx context.Context, cluster *clusterv1.Cluster, name, version, configKind string, config client.Object) (*clusterv1.Machine, error) {
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name}},
		Spec:       MachineSpec(cluster, configKind, PlaceholderMachine, name),
	}
	machine.Spec.Version = version
	if err := s.Create(ctx, machine); err != nil {
		return nil, err
	}
	config.SetName(name)
	return machine, s.createOwned(ctx, machine, "Machine", cluster.Name, config)
}

func (s *APIServer) createOwned(ctx context.Context, owner client.Object, kind, clusterName string, owned ...client.Object) error {
	for _, object := range owned {
		object.SetNamespace(owner.GetNamespace())
		object.SetLabels(map[string]string{clusterv1.ClusterNameLabel: clusterName})
		object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, clusterv1.GroupVersion.WithKind(kind))})
	}
	return s.Create(ctx, owned...)
}
