package v1beta1

// ReadyCondition is true once a KopsConfig's bootstrap data exists. Cluster API folds it into the
// Machine's readiness for life, so nothing that happens to the store makes it false again.
// While false, it also takes the reasons why a store cannot be used or a node cannot be rendered.
const (
	ReadyCondition = "Ready"

	DataSecretCreatedReason        = "DataSecretCreated"
	WaitingForInfrastructureReason = "WaitingForInfrastructure"
	WaitingForControlPlaneReason   = "WaitingForControlPlane"
	ControlPlaneUnsupportedReason  = "ControlPlaneUnsupported"
	OwnerUnsupportedReason         = "OwnerUnsupported"
	SecretConflictReason           = "SecretConflict"
	FileSecretInvalidReason        = "FileSecretInvalid"
	HostNotRegisteredReason        = "HostNotRegistered"
	HostNotRemovedReason           = "HostNotRemoved"
)

// UpToDateCondition is true while the node has what a new one would be created with. It is unknown,
// with the reason, while that cannot be worked out.
const (
	UpToDateCondition = "UpToDate"

	UpToDateReason             = "UpToDate"
	DriftedReason              = "Drifted"
	ConfigurationUnknownReason = "ConfigurationUnknown"
	// TemplateChangedReason says that the node has what its KopsConfig asks for, and a new one would get another KopsConfig.
	TemplateChangedReason = "TemplateChanged"
	// NodeFailedReason says that the node has its configuration, but that its first boot or a run has failed.
	NodeFailedReason = "NodeFailed"
	// NodeUnknownReason says that the Node or its DaemonSet pods cannot be read.
	NodeUnknownReason = "NodeUnknown"
	// WaitingForLaunchTemplateReason says that a pool would still launch instances with earlier data.
	WaitingForLaunchTemplateReason = "WaitingForLaunchTemplate"
)

// AgentConfiguredCondition is true if the node's configuration includes capkops-agent.
const (
	AgentConfiguredCondition = "AgentConfigured"

	AgentConfiguredReason = "Configured"
	AgentSkippedReason    = "Skipped"
	NoAgentSourceReason   = "NoAgentSource"
)

// CertificatesValidCondition turns false 30 days before the node's certificates expire.
// It is absent until the node's agent has said when that is.
const (
	CertificatesValidCondition = "CertificatesValid"

	CertificatesValidReason    = "Valid"
	CertificatesExpiringReason = "CertificatesExpiring"
	CertificatesExpiredReason  = "CertificatesExpired"
)

// RebootRequiredCondition is true while the node's operating system asks for a reboot. Its message also gives
// the running kernel and the pending security updates. It is absent until the node's agent has spoken of those.
const (
	RebootRequiredCondition = "RebootRequired"

	RebootRequiredReason = "Required"
	// RebootStillRequiredReason says that the node was rebooted for the same cause, and is not again without a request.
	RebootStillRequiredReason = "StillRequired"
	RebootNotRequiredReason   = "NotRequired"
	RebootCheckFailedReason   = "CheckFailed"
)

// MaintainingCondition is true while the manager works on the Machine's node. Its reason is the code
// of what a request or a run waits for, or else the run's phase, the request's outcome, Waiting or Idle.
const MaintainingCondition = "Maintaining"

// EnrolledCondition is true while one of kOps's own nodes has the agent. A KopsNode of a MachinePool has none.
const (
	EnrolledCondition = "Enrolled"

	EnrolledReason    = "Enrolled"
	EnrollingReason   = "Enrolling"
	UnenrollingReason = "Unenrolling"
	// EnrollmentFailedReason says that the agent could not be installed or removed. The manager tries again.
	EnrollmentFailedReason = "EnrollmentFailed"
	// NodeUnsupportedReason says that the agent cannot run on such a node.
	NodeUnsupportedReason = "NodeUnsupported"
	// UnenrollmentBlockedReason says that the node keeps the agent until its run has ended and its packages are removed.
	UnenrollmentBlockedReason = "UnenrollmentBlocked"
)

// These two sum up the other conditions for kstatus, and repeat the reason of one. Each is present only while it is true.
const (
	// ReconcilingCondition says that the object waits for something that may pass.
	ReconcilingCondition = "Reconciling"
	// StalledCondition says that it will not get further until someone changes something.
	StalledCondition = "Stalled"
)

// HostFinalizer holds a bare-metal KopsConfig until its Host has left the workload cluster.
const HostFinalizer = "kops.cluster.x-k8s.io/host"
