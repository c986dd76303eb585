package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// KopsManagedControlPlaneSpec says which kOps cluster a Cluster is.
// +kubebuilder:validation:XValidation:rule="has(self.nodeup) == has(self.nodeupVersion)",message="nodeup and nodeupVersion go together: say which kOps version those binaries are of"
type KopsManagedControlPlaneSpec struct {
	// stateStore is the kOps state store that holds the cluster.
	// +required
	StateStore StateStore `json:"stateStore"`

	// clusterName is the cluster's name in kOps. It cannot be changed.
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="clusterName cannot be changed: make another Cluster for another kOps cluster"
	ClusterName string `json:"clusterName"`

	// version is the Kubernetes version to wait for, such as v1.34.3. It upgrades nothing, because kOps upgrades the control plane.
	// Cluster API sets it for a Cluster that has a ClusterClass, and upgrades the workers once the control plane has reached it.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:Pattern=`^v(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){2}(-[0-9A-Za-z.-]+)?$`
	Version string `json:"version,omitempty"`

	// controlPlaneEndpoint is where the management cluster reaches the API server.
	// If it is empty the manager fills it in from the store.
	// +optional
	ControlPlaneEndpoint clusterv1.APIEndpoint `json:"controlPlaneEndpoint,omitempty,omitzero"`

	// apiAddresses are the IP addresses at which nodes reach the API server and kops-controller. They override the addresses
	// in the state store, and are used only if nodes do not find the control plane through DNS.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="self.all(a, isIP(a))",message="apiAddresses must be IP addresses, without port or prefix length"
	APIAddresses []string `json:"apiAddresses,omitempty"`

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

// StateStore locates a kOps state store.
type StateStore struct {
	// url is the location of the state store, as in KOPS_STATE_STORE, such as s3://bucket/prefix.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	URL string `json:"url"`

	// credentialsSecretName names a Secret in this namespace with the keys accessKeyID and secretAccessKey, and optionally
	// sessionToken, region and endpoint. It works only with s3:// stores. Without it the manager uses its own credentials, for
	// the stores that it is allowed to open.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	CredentialsSecretName string `json:"credentialsSecretName,omitempty"`
}

// Binary is an executable for one processor architecture.
type Binary struct {
	// architecture is the processor architecture that the binary runs on.
	// +required
	// +kubebuilder:validation:Enum=amd64;arm64
	Architecture string `json:"architecture"`

	// urls are mirrors of the binary, which are tried in order. For nodeup you may leave them out, to set only the digest and
	// keep the default URLs.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=1024
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]+://[^\s]+$`
	URLs []string `json:"urls,omitempty"`

	// sha256 is the digest, in hex, of the file as it is downloaded.
	// +required
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	SHA256 string `json:"sha256"`
}

// KopsManagedControlPlaneStatus is what the manager last saw of the kOps cluster.
type KopsManagedControlPlaneStatus struct {
	// conditions describe the state of the kOps cluster. Their types are Available, StoreReadable, KubeconfigReady,
	// SigningKeyReady, CARotationSafe, Maintaining, NodesEnrolled, PackageBundleUpToDate, VersionReached and Paused.
	// Reconciling and Stalled summarize them for tools that use kstatus, such as Flux.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// initialization tells Cluster API that the cluster has been adopted.
	// +optional
	Initialization KopsManagedControlPlaneInitialization `json:"initialization,omitempty,omitzero"`

	// externalManagedControlPlane is always true, because the control plane has no Machines. Without it, Cluster API would
	// delete workers without draining them.
	// +optional
	ExternalManagedControlPlane *bool `json:"externalManagedControlPlane,omitempty"`

	// version is the lowest Kubernetes version among the API server and the control-plane Nodes, as of the last time that the
	// API server answered.
	// +optional
	Version string `json:"version,omitempty"`

	// versions lists the Kubernetes versions of the API server and the control-plane Nodes, lowest first.
	// +optional
	// +listType=map
	// +listMapKey=version
	Versions []clusterv1.StatusVersion `json:"versions,omitempty"`

	// storeVersion is the Kubernetes version that kOps last applied.
	// +optional
	StoreVersion string `json:"storeVersion,omitempty"`

	// kopsVersion is the version of kOps that last applied the cluster.
	// +optional
	KopsVersion string `json:"kopsVersion,omitempty"`

	// managerVersion is the version of capkops's manager.
	// +optional
	ManagerVersion string `json:"managerVersion,omitempty"`

	// cloudProvider is kOps's name for the cluster's cloud, such as aws.
	// +optional
	CloudProvider string `json:"cloudProvider,omitempty"`

	// etcdClusters lists the control plane's etcd clusters, as kOps last applied them.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	EtcdClusters []EtcdCluster `json:"etcdClusters,omitempty"`

	// servingKeypairID is the ID of the CA keypair that issued the API server's certificate, which is also the one that
	// kops-controller signs with. It is empty if no trusted keypair issued that certificate.
	// +optional
	ServingKeypairID string `json:"servingKeypairID,omitempty"`

	// newerPackageBundleName names the newest KopsPackageBundle in the active bundle's series. It is empty if there is no
	// newer bundle than the active one.
	// +optional
	NewerPackageBundleName string `json:"newerPackageBundleName,omitempty"`

	// observedGeneration is the latest generation that was reconciled without error. It is -1 until then.
	// +optional
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// KopsManagedControlPlaneInitialization is the part of the status that Cluster API waits on.
type KopsManagedControlPlaneInitialization struct {
	// controlPlaneInitialized is true once the cluster has an endpoint and a kubeconfig.
	// +optional
	ControlPlaneInitialized *bool `json:"controlPlaneInitialized,omitempty"`

	// provisioned is true once a Cluster owns this object, since kOps has already made the infrastructure.
	// It lets a Cluster with no infrastructure object of its own name this one in spec.infrastructureRef.
	// +optional
	Provisioned *bool `json:"provisioned,omitempty"`
}

// KopsManagedControlPlane ties a Cluster to a control plane that kOps runs.
// It changes neither that control plane nor the state store.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopsmanagedcontrolplanes,shortName=kmcp,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1beta1"
// +kubebuilder:printcolumn:name="kOps cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Available",type=string,JSONPath=`.status.conditions[?(@.type=="Available")].status`
// +kubebuilder:printcolumn:name="Store",type=string,JSONPath=`.status.conditions[?(@.type=="StoreReadable")].reason`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="kOps",type=string,JSONPath=`.status.kopsVersion`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KopsManagedControlPlane struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which kOps cluster this is.
	// +required
	Spec KopsManagedControlPlaneSpec `json:"spec"`

	// status is the observed state of the kOps cluster.
	// +optional
	// +kubebuilder:default={}
	Status KopsManagedControlPlaneStatus `json:"status,omitempty,omitzero"`
}

// GetConditions returns the conditions.
func (c *KopsManagedControlPlane) GetConditions() []metav1.Condition { return c.Status.Conditions }

// SetConditions replaces the conditions.
func (c *KopsManagedControlPlane) SetConditions(conditions []metav1.Condition) {
	c.Status.Conditions = conditions
}

// KopsManagedControlPlaneList is a list of KopsManagedControlPlanes.
// +kubebuilder:object:root=true
type KopsManagedControlPlaneList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsManagedControlPlane `json:"items"`
}
