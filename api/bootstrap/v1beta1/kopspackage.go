package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PackageFinalizer holds a KopsPackage until its package has left the nodes.
const PackageFinalizer = "kops.cluster.x-k8s.io/package"

// LatestVersion asks for the highest stable version that suits each node.
const LatestVersion = "latest"

// KopsPackageSpec asks for one package of the active bundle.
type KopsPackageSpec struct {
	// clusterName is the Cluster, in this namespace, whose Machines are selected.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="clusterName cannot be changed: make another KopsPackage for another Cluster"
	ClusterName string `json:"clusterName"`

	// packageName is the package's name in the bundle.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="packageName cannot be changed: delete this KopsPackage and make another"
	PackageName PackageName `json:"packageName"`

	// version is the version to install, which must be in the active bundle. If it is empty or latest, each node gets the
	// highest stable version that supports it, and is never downgraded.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^(latest|[0-9]+[.][0-9]+[.][0-9]+(-[-.0-9A-Za-z]+)?)?$')",message="must be latest or a whole version without a leading v, such as 1.10.0"
	Version string `json:"version,omitempty"`

	// selector selects the Cluster's Machines by label. An empty selector selects all of them. It selects KopsNodes only if
	// includeKopsNodes is true, or if it requires one of the labels node-type, instance-group or machine-pool, with the prefix
	// kops.cluster.x-k8s.io/.
	// +optional
	Selector metav1.LabelSelector `json:"selector,omitempty,omitzero"`

	// includeKopsNodes makes the selector apply to KopsNodes as well as Machines, except for control-plane nodes.
	// +optional
	IncludeKopsNodes bool `json:"includeKopsNodes,omitempty"`

	// values fill the placeholders in the package's templates. Do not put secrets in them.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	Values map[string]PackageText `json:"values,omitempty"`
}

// PackageState is the state of a KopsPackage.
type PackageState string

const (
	// PackageInstalled means that every selected node has the package, and no other does.
	PackageInstalled PackageState = "Installed"
	// PackageProgressing means that nodes are under maintenance or wait for their turn.
	PackageProgressing PackageState = "Progressing"
	// PackageUninstalling means the same of a KopsPackage that is being deleted.
	PackageUninstalling PackageState = "Uninstalling"
	// PackageBlocked means that what is asked cannot be done until someone fixes it.
	PackageBlocked PackageState = "Blocked"
	// PackageFailed means that a run failed, and the package goes to no other running node.
	PackageFailed PackageState = "Failed"
)

// Reasons of a KopsPackage's Ready condition, beside its states.
const (
	PackageClusterNotFoundReason    = "ClusterNotFound"
	PackageClusterUnreachableReason = "ClusterUnreachable"
	PackageSelectorInvalidReason    = "SelectorInvalid"
	PackageNoActiveBundleReason     = "NoActiveBundle"
	PackageNotInBundleReason        = "PackageNotInBundle"
	PackageVersionNotInBundleReason = "VersionNotInBundle"
	PackageVersionUnsuitableReason  = "VersionUnsuitable"
	PackageValuesInvalidReason      = "ValuesInvalid"
	PackageInvalidReason            = "PackageInvalid"
	PackageRequestsConflictReason   = "RequestsConflict"
	PackageDependencyMissingReason  = "DependencyMissing"
	PackageDependencyCycleReason    = "DependencyCycle"
	PackagePathConflictReason       = "PathConflict"
	PackageStillNeededReason        = "StillNeeded"
	PackageNodeUnsupportedReason    = "NodeUnsupported"
)

// KopsPackageStatus is the state of the package on the nodes.
type KopsPackageStatus struct {
	// conditions describe the state of the package. Ready is true if the state is Installed. Reconciling and Stalled summarize
	// it for tools that use kstatus, such as Flux.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// state is Installed, Progressing, Uninstalling, Blocked or Failed.
	// +optional
	State PackageState `json:"state,omitempty"`

	// targetVersion is the version that the nodes should have, such as "1.10.0 (latest)". If that differs between nodes, it
	// lists each version.
	// +optional
	TargetVersion string `json:"targetVersion,omitempty"`

	// currentVersion is the version that the nodes have. If that differs between nodes, it lists each version.
	// +optional
	CurrentVersion string `json:"currentVersion,omitempty"`

	// selectedNodes is how many Machines and KopsNodes are selected.
	// +optional
	SelectedNodes int32 `json:"selectedNodes"`

	// doneNodes is how many of the selected nodes already have the package as requested, or no longer have it if the
	// KopsPackage is being deleted.
	// +optional
	DoneNodes int32 `json:"doneNodes"`

	// detail names the cause of the state, and the fix.
	// +optional
	Detail string `json:"detail,omitempty"`

	// observedGeneration is the generation that this status describes. It is -1 until the manager has reconciled the
	// KopsPackage.
	// +optional
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// KopsPackage asks for one package on the Machines that it selects.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopspackages,shortName=kpkg,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Package",type=string,JSONPath=`.spec.packageName`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.status.targetVersion`
// +kubebuilder:printcolumn:name="Current",type=string,JSONPath=`.status.currentVersion`
// +kubebuilder:printcolumn:name="Done",type=integer,JSONPath=`.status.doneNodes`
// +kubebuilder:printcolumn:name="Selected",type=integer,JSONPath=`.status.selectedNodes`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Detail",type=string,priority=1,JSONPath=`.status.detail`
type KopsPackage struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which package to install, and on which nodes.
	// +required
	Spec KopsPackageSpec `json:"spec"`

	// status is the observed state of the package on the nodes.
	// +optional
	// +kubebuilder:default={}
	Status KopsPackageStatus `json:"status,omitempty,omitzero"`
}

// KopsPackageList is a list of KopsPackages.
// +kubebuilder:object:root=true
type KopsPackageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsPackage `json:"items"`
}
