// Package capi reads the Cluster API objects of an adopted cluster in one way for every controller.
package capi

import (
	"context"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// ControlPlaneKey names the Cluster's KopsManagedControlPlane. It reports false for another kind.
func ControlPlaneKey(cluster *clusterv1.Cluster) (client.ObjectKey, bool) {
	ref := cluster.Spec.ControlPlaneRef
	return client.ObjectKey{Namespace: cluster.Namespace, Name: ref.Name},
		ref.APIGroup == controlplanev1.GroupVersion.Group && ref.Kind == "KopsManagedControlPlane"
}

// ControlPlane returns the Cluster's KopsManagedControlPlane, or nil if it refers to another kind.
func ControlPlane(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) (*controlplanev1.KopsManagedControlPlane, error) {
	key, ours := ControlPlaneKey(cluster)
	if !ours {
		return nil, nil
	}
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	if err := reader.Get(ctx, key, controlPlane); err != nil {
		return nil, err
	}
	return controlPlane, nil
}

// ClusterKey names the Cluster that owns the control plane. It reports false until there is one.
func ClusterKey(controlPlane client.Object) (client.ObjectKey, bool) {
	for _, owner := range controlPlane.GetOwnerReferences() {
		if owner.Kind == clusterv1.ClusterKind && strings.HasPrefix(owner.APIVersion, clusterv1.GroupVersion.Group+"/") {
			return client.ObjectKey{Namespace: controlPlane.GetNamespace(), Name: owner.Name}, true
		}
	}
	return client.ObjectKey{}, false
}
