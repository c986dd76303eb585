package v1beta1

// AllInstanceGroups, as a name in spec.enroll.instanceGroups, stands for every group, present and future.
const AllInstanceGroups = "*"

// Enroll says which of kOps's own nodes get the agent, and what may be done to them.
type Enroll struct {
	// instanceGroups names the kOps groups whose nodes get the agent, or is ["*"] for all of them, the control plane's included.
	// Removing a group removes the agent from its nodes.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^(\*|[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)$`
	InstanceGroups []string `json:"instanceGroups,omitempty"`

	// image is the container image that installs the agent. It runs once on each node, with full privileges. The default is
	// the agent image of the manager's own release.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^[^\s]+$`
	Image string `json:"image,omitempty"`

	// allowWorkerUpgrades lets an upgrade bring one of kOps's own workers to a new configuration. kOps still lists
	// such a node as NeedsUpdate, and its next rolling update replaces it.
	// +optional
	AllowWorkerUpgrades bool `json:"allowWorkerUpgrades,omitempty"`

	// allowControlPlaneDowntime lets a control plane of fewer than three nodes be rebooted and patched.
	// The cluster then has no API server while a node is down.
	// +optional
	AllowControlPlaneDowntime bool `json:"allowControlPlaneDowntime,omitempty"`
}

// EtcdCluster is one of the control plane's etcd clusters, as kOps last applied it.
type EtcdCluster struct {
	// name is the name of the etcd cluster, such as main or events.
	// +required
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// members is how many members the etcd cluster should have.
	// +required
	Members int32 `json:"members"`
}

// NodesEnrolledCondition is true while the nodes that have the agent by enrollment are those that spec.enroll names.
// It is absent while there are none of either.
const (
	NodesEnrolledCondition = "NodesEnrolled"

	NodesEnrolledReason        = "Enrolled"
	EnrollmentInProgressReason = "InProgress"
	// EnrollmentIncompleteReason says that a node cannot be enrolled or unenrolled, or that a named group does not exist.
	EnrollmentIncompleteReason = "Incomplete"
)
