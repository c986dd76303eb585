package v1beta1

// InfrastructureValidCondition says whether an AWSMachine, AWSMachinePool or GCPMachine has what
// kOps expects of its instances. It is absent for other kinds, and is not part of Ready.
const (
	InfrastructureValidCondition = "InfrastructureValid"

	InfrastructureValidReason = "Valid"
	// InfrastructureCannotJoinReason withholds the first bootstrap data, and is then Ready's reason too.
	InfrastructureCannotJoinReason = "InfrastructureCannotJoin"
	// InfrastructureDiffersReason says that the instance may join, but is not as kOps would launch it.
	InfrastructureDiffersReason = "InfrastructureDiffers"
	// InfrastructureLaunchFailedReason says that the provider reports an error. The message quotes it.
	InfrastructureLaunchFailedReason = "InfrastructureLaunchFailed"
	// InfrastructureUnknownReason says that the store does not tell what kOps would launch.
	InfrastructureUnknownReason = "InfrastructureUnknown"
)

// InfrastructureCheckAnnotation on a KopsConfig, with the value InfrastructureCheckWarn, has the
// bootstrap data written whatever the check finds.
const (
	InfrastructureCheckAnnotation = "kops.cluster.x-k8s.io/infrastructure-check"
	InfrastructureCheckWarn       = "warn"
)

// ManagedBy, as the cluster.x-k8s.io/managed-by annotation of an AWSCluster or GCPCluster, has the
// manager mark it ready.
const ManagedBy = "capkops"
