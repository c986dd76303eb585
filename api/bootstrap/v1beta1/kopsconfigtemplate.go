package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// KopsConfigTemplateSpec holds the template.
type KopsConfigTemplateSpec struct {
	// template is copied into a KopsConfig for each Machine.
	// +optional
	// +kubebuilder:default={spec: {}}
	Template KopsConfigTemplateResource `json:"template"`
}

// KopsConfigTemplateResource is the KopsConfig to make.
type KopsConfigTemplateResource struct {
	// metadata holds labels and annotations for the KopsConfig.
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitempty,omitzero"`

	// spec describes the node.
	// +optional
	Spec KopsConfigSpec `json:"spec"`
}

// KopsConfigTemplate describes the nodes of a MachineDeployment.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopsconfigtemplates,scope=Namespaced,categories=cluster-api
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1beta1"
// +kubebuilder:printcolumn:name="Group",type=string,JSONPath=`.spec.template.spec.instanceGroup`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KopsConfigTemplate struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Cluster API cannot clone a template without spec.template, hence the defaults.

	// spec holds the template.
	// +optional
	// +kubebuilder:default={template: {spec: {}}}
	Spec KopsConfigTemplateSpec `json:"spec"`
}

// KopsConfigTemplateList is a list of KopsConfigTemplates.
// +kubebuilder:object:root=true
type KopsConfigTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsConfigTemplate `json:"items"`
}
