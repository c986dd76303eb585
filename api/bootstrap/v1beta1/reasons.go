package v1beta1

// Reasons why a state store cannot be used.
const (
	// InvalidSourceReason says that a store URL, a name, an address or a digest is malformed.
	InvalidSourceReason = "InvalidSource"
	// StoreUnreachableReason says that the store did not answer, or broke off its answer.
	StoreUnreachableReason = "StoreUnreachable"
	// StoreForbiddenReason says that the store refused the credentials.
	StoreForbiddenReason = "StoreForbidden"
	// StoreChangingReason says that the store changed during each attempt to read it.
	StoreChangingReason = "StoreChanging"
	// StoreObjectInvalidReason says that an object in the store is damaged or cut short.
	StoreObjectInvalidReason = "StoreObjectInvalid"
	// StoreObjectTooLargeReason says that an object in the store is over 16 MiB.
	StoreObjectTooLargeReason = "StoreObjectTooLarge"
	// KopsClusterNotFoundReason says that the store has no cluster of that name.
	KopsClusterNotFoundReason = "KopsClusterNotFound"
	// KopsClusterNotAppliedReason says that kOps created the cluster but never updated it.
	KopsClusterNotAppliedReason = "KopsClusterNotApplied"
	// KeysetInvalidReason says that a CA keyset is missing, empty, damaged or distrusted.
	KeysetInvalidReason = "KeysetInvalid"
	// KopsVersionUnsupportedReason says that the store's kOps is too far from the linked one.
	KopsVersionUnsupportedReason = "KopsVersionUnsupported"
)

// Reasons why a node cannot be rendered.
const (
	// InstanceGroupNotFoundReason says that the cluster has no such instance group.
	InstanceGroupNotFoundReason = "InstanceGroupNotFound"
	// InstanceGroupAmbiguousReason says that no group was named and the cluster has several.
	InstanceGroupAmbiguousReason = "InstanceGroupAmbiguous"
	// InstanceGroupNotWorkerReason says that the group's role is not Node.
	InstanceGroupNotWorkerReason = "InstanceGroupNotWorker"
	// InstanceGroupNotAppliedReason says that kOps created the group but never applied it.
	InstanceGroupNotAppliedReason = "InstanceGroupNotApplied"
	// KubernetesVersionInvalidReason says that a version is malformed, or one that kOps cannot run.
	KubernetesVersionInvalidReason = "KubernetesVersionInvalid"
	// VersionSkewReason says that a worker is newer than the control plane, or too far behind it.
	VersionSkewReason = "VersionSkew"
	// DigestUnavailableReason says that the digest of nodeup or of a Kubernetes file could not be fetched.
	DigestUnavailableReason = "DigestUnavailable"
	// InvalidConfigReason says that a KopsConfig is malformed.
	InvalidConfigReason = "InvalidConfig"
	// ServedConflictReason says that a Served node asks for what only a Pinned one can have.
	ServedConflictReason = "ServedConflict"
	// DockerConfigUndecidedReason says that pinning would drop the store's dockerconfig secret.
	DockerConfigUndecidedReason = "DockerConfigUndecided"
	// UserDataTooLargeReason says that the user data is over the cloud's limit.
	UserDataTooLargeReason = "UserDataTooLarge"
)

// Reasons of warnings, which come with a result.
const (
	// APIAddressUnknownReason says that nodes need the API server's IP address and the store has none.
	APIAddressUnknownReason = "APIAddressUnknown"
	// KopsVersionNewerReason says that the store's kOps is one minor newer than the linked one.
	KopsVersionNewerReason = "KopsVersionNewer"
)
