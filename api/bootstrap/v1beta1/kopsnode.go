package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capkops/capkops/api/node"
)

// Labels that the manager gives a KopsNode, beside the name of its Cluster. No Machine has them.
const (
	// NodeTypeLabel holds its KopsNodeType.
	NodeTypeLabel = node.Prefix + "node-type"
	// InstanceGroupLabel holds the instance group of an enrolled node.
	InstanceGroupLabel = node.Prefix + "instance-group"
	// MachinePoolLabel holds the name of its MachinePool.
	MachinePoolLabel = node.Prefix + "machine-pool"
)

// KopsNodeFinalizer holds a deleted KopsNode until its run has ended.
const KopsNodeFinalizer = node.Prefix + "node"

// KopsNodeType says who created a node, and so which runs it may have.
// +kubebuilder:validation:Enum=MachinePool;Worker;Karpenter;ControlPlane
type KopsNodeType string

const (
	// NodeTypeMachinePool is a node of a MachinePool that has a KopsConfig.
	NodeTypeMachinePool KopsNodeType = "MachinePool"
	// NodeTypeWorker is a worker that kOps's own cloud group launched.
	NodeTypeWorker KopsNodeType = "Worker"
	// NodeTypeKarpenter is a worker that Karpenter launched.
	NodeTypeKarpenter KopsNodeType = "Karpenter"
	// NodeTypeControlPlane is a node that runs an API server or etcd.
	NodeTypeControlPlane KopsNodeType = "ControlPlane"
)

// KopsNodeSpec says which node this is. The manager writes it. It holds what is known of the host, because clusterctl move drops status.
type KopsNodeSpec struct {
	// clusterName is the name of the Cluster, in this namespace, that the node belongs to.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="clusterName cannot be changed"
	ClusterName string `json:"clusterName"`

	// nodeName is the name of the Node.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="nodeName cannot be changed"
	NodeName string `json:"nodeName"`

	// nodeUID is the UID of the Node, which distinguishes it from a later Node of the same name.
	// +required
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="nodeUID cannot be changed"
	NodeUID types.UID `json:"nodeUID"`

	// type says what created the node, which determines the kinds of maintenance that it can have.
	// +required
	Type KopsNodeType `json:"type"`

	// instanceGroup is the kOps group of an enrolled node, if that is known.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	InstanceGroup string `json:"instanceGroup,omitempty"`

	// machinePoolName is the name of the node's MachinePool, if type is MachinePool.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	MachinePoolName string `json:"machinePoolName,omitempty"`

	// kopsConfigName is the name of the KopsConfig of the node's MachinePool, if type is MachinePool.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	KopsConfigName string `json:"kopsConfigName,omitempty"`

	// createdWith is the digest of the node's first configuration. It is empty while that is not known.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	CreatedWith string `json:"createdWith,omitempty"`

	// enrollment records the installation or removal of the agent on a node that kOps launched.
	// +optional
	Enrollment KopsNodeEnrollment `json:"enrollment,omitempty,omitzero"`
}

// EnrollmentState says whether one of kOps's own nodes has the agent.
// +kubebuilder:validation:Enum=Enrolling;Enrolled;Unenrolling;Unenrolled
type EnrollmentState string

const (
	// EnrollmentEnrolling means that the agent or its keys are being installed or replaced. No run starts.
	EnrollmentEnrolling EnrollmentState = "Enrolling"
	// EnrollmentEnrolled means that the node has the agent.
	EnrollmentEnrolled EnrollmentState = "Enrolled"
	// EnrollmentUnenrolling means that the agent is being removed. No run starts.
	EnrollmentUnenrolling EnrollmentState = "Unenrolling"
	// EnrollmentUnenrolled means that the agent has been removed. The KopsNode stays only if its Node's label would have it enrolled again.
	EnrollmentUnenrolled EnrollmentState = "Unenrolled"
)

// KopsNodeEnrollment is what the manager has put on a host, and what it found there.
type KopsNodeEnrollment struct {
	// state says whether the node has the agent. Maintenance starts only while the state is Enrolled.
	// +required
	State EnrollmentState `json:"state"`

	// revision is a digest of the image and the trusted keys that the node was last enrolled with.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	Revision string `json:"revision,omitempty"`

	// kopsVersion is the version of the host's nodeup when the node was last enrolled.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	KopsVersion string `json:"kopsVersion,omitempty"`

	// nodeupConfigHash is the hash of the configuration that the host's nodeup accepted when the node was last enrolled. A
	// bare-metal host has none.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	NodeupConfigHash string `json:"nodeupConfigHash,omitempty"`

	// trustedCAs are the SHA-256 fingerprints of the CAs in the host's boot configuration.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=64
	TrustedCAs []string `json:"trustedCAs,omitempty"`

	// staticPods are the SHA-256 digests of the manifests that a control-plane node's nodeup had copied from the state store, such as etcd's.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=64
	StaticPods []string `json:"staticPods,omitempty"`

	// pod identifies the pod that is installing or removing the agent. The manager trusts no other pod's report.
	// +optional
	Pod KopsNodeEnrollmentPod `json:"pod,omitempty,omitzero"`
}

// KopsNodeEnrollmentPod identifies a pod that the manager has created in the workload cluster.
type KopsNodeEnrollmentPod struct {
	// uid is the UID of the pod.
	// +required
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	UID types.UID `json:"uid"`

	// revision is a digest of the settings that the pod was created with.
	// +required
	// +kubebuilder:validation:MaxLength=64
	Revision string `json:"revision"`
}

// KopsNodeStatus is what the manager last saw of the node.
type KopsNodeStatus struct {
	// conditions describe the state of the node. Their types are Enrolled, UpToDate, Maintaining, RebootRequired,
	// CertificatesValid and Paused.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// group names the node's group as the capkops command does: ig/NAME for an instance group, or mp/NAME for a MachinePool.
	// +optional
	Group string `json:"group,omitempty"`

	// version is the version of the node's kubelet.
	// +optional
	Version string `json:"version,omitempty"`

	// certificatesExpire is the time at which the first of the node's certificates expires.
	// +optional
	CertificatesExpire metav1.Time `json:"certificatesExpire,omitempty,omitzero"`

	// targetConfiguration is the digest of the configuration that an upgrade would install now. It is empty while that is not
	// known, and for a control-plane node.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	TargetConfiguration string `json:"targetConfiguration,omitempty"`

	// nodeupConfigOutdated is true if kOps has applied a newer configuration to an enrolled node's instance group, so that at
	// the next boot nodeup would fail or would install a different manifest for etcd. It is unset until that is known.
	// +optional
	NodeupConfigOutdated *bool `json:"nodeupConfigOutdated,omitempty"`

	// maintenanceResults say how the latest requests that were made by annotation ended, oldest first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	MaintenanceResults []KopsConfigMaintenanceResult `json:"maintenanceResults,omitempty"`

	// observedGeneration is the latest generation that was reconciled without error.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// KopsNode represents a node that has no KopsConfig of its own: an enrolled node, or a node of a MachinePool. It takes the
// same annotations as a Machine. The manager creates it, and deleting it never touches the Node.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopsnodes,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,priority=1,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Node",type=string,priority=1,JSONPath=`.spec.nodeName`
// +kubebuilder:printcolumn:name="Group",type=string,JSONPath=`.status.group`
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.type`
// +kubebuilder:printcolumn:name="Enrollment",type=string,JSONPath=`.status.conditions[?(@.type=="Enrolled")].reason`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Drift",type=string,JSONPath=`.status.conditions[?(@.type=="UpToDate")].reason`
// +kubebuilder:printcolumn:name="Maintenance",type=string,JSONPath=`.status.conditions[?(@.type=="Maintaining")].reason`
// +kubebuilder:printcolumn:name="Reboot",type=string,JSONPath=`.status.conditions[?(@.type=="RebootRequired")].reason`
// +kubebuilder:printcolumn:name="Certificates expire",type=string,JSONPath=`.status.certificatesExpire`
// +kubebuilder:printcolumn:name="Maintenance message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Maintaining")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KopsNode struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which node this is.
	// +required
	Spec KopsNodeSpec `json:"spec"`

	// status is the observed state of the node.
	// +optional
	Status KopsNodeStatus `json:"status,omitempty,omitzero"`
}

// GetConditions returns the conditions.
func (n *KopsNode) GetConditions() []metav1.Condition { return n.Status.Conditions }

// SetConditions replaces the conditions.
func (n *KopsNode) SetConditions(conditions []metav1.Condition) { n.Status.Conditions = conditions }

// KopsNodeList is a list of KopsNodes.
// +kubebuilder:object:root=true
type KopsNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsNode `json:"items"`
}
