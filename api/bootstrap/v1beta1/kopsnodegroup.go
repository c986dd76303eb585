package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KopsNodeGroupSpec says which instance group this is. The manager writes it.
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the spec cannot be changed"
type KopsNodeGroupSpec struct {
	// clusterName is the name of the Cluster, in this namespace, that the instance group belongs to.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	ClusterName string `json:"clusterName"`

	// instanceGroup is the group's name in kOps.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	InstanceGroup string `json:"instanceGroup"`
}

// KopsNodeGroup represents an enrolled instance group. It takes the same annotations as a MachineDeployment, which request
// a rollout over the group's KopsNodes. The manager creates it.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopsnodegroups,scope=Namespaced,categories=cluster-api
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Instance group",type=string,JSONPath=`.spec.instanceGroup`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KopsNodeGroup struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which instance group this is.
	// +required
	Spec KopsNodeGroupSpec `json:"spec"`
}

// KopsNodeGroupList is a list of KopsNodeGroups.
// +kubebuilder:object:root=true
type KopsNodeGroupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsNodeGroup `json:"items"`
}
