package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// KopsManagedControlPlaneTemplateSpec holds the template.
type KopsManagedControlPlaneTemplateSpec struct {
	// template is copied into a KopsManagedControlPlane for each Cluster of the ClusterClass.
	// +optional
	// +kubebuilder:default={spec: {}}
	Template KopsManagedControlPlaneTemplateResource `json:"template"`
}

// KopsManagedControlPlaneTemplateResource is the KopsManagedControlPlane to make.
type KopsManagedControlPlaneTemplateResource struct {
	// metadata holds labels and annotations for the KopsManagedControlPlane.
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitempty,omitzero"`

	// spec holds the settings that the Clusters share.
	// +optional
	// +kubebuilder:default={}
	Spec KopsManagedControlPlaneTemplateResourceSpec `json:"spec"`
}

// KopsManagedControlPlaneTemplateResourceSpec is KopsManagedControlPlaneSpec without the fields that belong to
// one cluster. Cluster API sets version, and a ClusterClass sets the others with patches.
// +kubebuilder:validation:XValidation:rule="has(self.nodeup) == has(self.nodeupVersion)",message="nodeup and nodeupVersion go together: say which kOps version those binaries are of"
type KopsManagedControlPlaneTemplateResourceSpec struct {
	// stateStore is the kOps state store that holds the clusters. Without it, a patch of the ClusterClass must set one.
	// +optional
	StateStore StateStore `json:"stateStore,omitempty,omitzero"`

	// startupTaints are the keys of taints that a node registers with and that a controller removes once the node is ready. A
	// node that lacks such a taint has not drifted, and an upgrade does not add it again. You need not list keys that end in
	// not-ready, such as Cilium's.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=317
	StartupTaints []string `json:"startupTaints,omitempty"`

	// nodeup says where nodes download nodeup. By default they get the kOps release that the state store's kops-version.txt
	// names, from the cluster's file repository if it has one.
	// +optional
	// +listType=map
	// +listMapKey=architecture
	Nodeup []Binary `json:"nodeup,omitempty"`

	// nodeupVersion is the kOps version of the binaries in nodeup, such as 1.37.0. No bootstrap data is written for an
	// instance group that was applied with a different version of kOps.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	NodeupVersion string `json:"nodeupVersion,omitempty"`

	// agent says where nodes download capkops-agent. By default they get the agent of the manager's own release.
	// +optional
	// +listType=map
	// +listMapKey=architecture
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:XValidation:rule="self.all(b, has(b.urls))",message="each agent binary needs urls"
	Agent []Binary `json:"agent,omitempty"`

	// kubernetesReleaseURL is the base URL from which Kubernetes binaries are downloaded, as in
	// <url>/v1.34.3/bin/linux/amd64/kubelet. It is used for Machines whose Kubernetes version differs from the state store's.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^https?://[^\s]+$`
	KubernetesReleaseURL string `json:"kubernetesReleaseURL,omitempty"`

	// packageBundleName names the KopsPackageBundle, in this namespace, from which the cluster's packages are installed. The
	// manager never changes it.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	PackageBundleName string `json:"packageBundleName,omitempty"`

	// repeatableHooks names the kOps hooks that an upgrade may run on a node that is already in use.
	// An upgrade that would run any other hook is refused. The suffix .service may be left out.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=200
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=255
	RepeatableHooks []string `json:"repeatableHooks,omitempty"`

	// enroll installs the agent on nodes that kOps launched, so that they can be maintained in place. By default no node is
	// enrolled.
	// +optional
	Enroll Enroll `json:"enroll,omitempty,omitzero"`
}

// KopsManagedControlPlaneTemplate describes the KopsManagedControlPlanes of a ClusterClass.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopsmanagedcontrolplanetemplates,scope=Namespaced,categories=cluster-api
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1beta1"
type KopsManagedControlPlaneTemplate struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// A patch of a ClusterClass cannot add a field to a spec.template.spec that is missing, hence the defaults.

	// spec holds the template.
	// +optional
	// +kubebuilder:default={template: {spec: {}}}
	Spec KopsManagedControlPlaneTemplateSpec `json:"spec"`
}

// KopsManagedControlPlaneTemplateList is a list of KopsManagedControlPlaneTemplates.
// +kubebuilder:object:root=true
type KopsManagedControlPlaneTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsManagedControlPlaneTemplate `json:"items"`
}
