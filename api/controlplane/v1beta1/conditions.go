package v1beta1

// AvailableCondition is true while the cluster's API server answers the manager.
const (
	AvailableCondition = "Available"

	AvailableReason            = "Available"
	APIServerUnreachableReason = "APIServerUnreachable"
	WaitingForAPIServerReason  = "WaitingForAPIServer"
	WaitingForKubeconfigReason = "WaitingForKubeconfig"
	WaitingForClusterReason    = "WaitingForCluster"
)

// StoreReadableCondition is true if the latest read of the state store gave a usable cluster.
// It also takes the reasons that rendering gives, which are listed with KopsConfig.
const (
	StoreReadableCondition = "StoreReadable"

	StoreReadReason          = "Read"
	WaitingForStoreReason    = "WaitingForStore"
	StoreNotAllowedReason    = "StoreNotAllowed"
	CredentialsInvalidReason = "CredentialsInvalid"
)

// NodeupVersionMismatchReason, on a KopsConfig, says that spec.nodeup is not of the store's kOps.
const NodeupVersionMismatchReason = "NodeupVersionMismatch"

// KubeconfigReadyCondition is true if Cluster API has a kubeconfig for the cluster.
const (
	KubeconfigReadyCondition = "KubeconfigReady"

	KubeconfigGeneratedReason = "Generated"
	KubeconfigSuppliedReason  = "Supplied"
	KubeconfigInvalidReason   = "KubeconfigInvalid"
	EndpointUnknownReason     = "EndpointUnknown"
)

// SigningKeyReadyCondition is true if the manager can sign plans for the cluster's agents.
const (
	SigningKeyReadyCondition = "SigningKeyReady"

	SigningKeyPresentReason = "Present"
	SigningKeyMissingReason = "SigningKeyMissing"
	SigningKeyInvalidReason = "SigningKeyInvalid"
)

// VersionReachedCondition is true once all of the control plane runs spec.version or a later version.
// It is absent while spec.version is empty.
const (
	VersionReachedCondition = "VersionReached"

	VersionReachedReason = "Reached"
	// ControlPlaneAheadReason says that kOps has upgraded the control plane beyond spec.version.
	ControlPlaneAheadReason = "ControlPlaneAhead"
	// WaitingForKopsReason says that kOps has yet to upgrade the control plane, or a part of it.
	WaitingForKopsReason = "WaitingForKops"
)

// TrustedKeysAnnotation on a KopsManagedControlPlane lists, in base64, the public keys that
// agents are told to trust. The manager copies them from the signing key's Secret, so that
// nodes can still be created while that Secret is lost.
const TrustedKeysAnnotation = "kops.cluster.x-k8s.io/trusted-keys"

// TrustedKeysNew, as the value of TrustedKeysAnnotation, has the manager replace a lost key.
const TrustedKeysNew = "new"

// CARotationSafeCondition is true while no Machine would be cut off by the next stage of a CA
// rotation. Its reason is the stage that the store is at.
const (
	CARotationSafeCondition = "CARotationSafe"

	CASteadyReason     = "Steady"
	CAStagedReason     = "Staged"
	CAPromotedReason   = "Promoted"
	CADistrustedReason = "Distrusted"
	// WaitingForSignerReason says that an upgrade waits until kops-controller signs with the applied CA.
	WaitingForSignerReason = "WaitingForSigner"
	// CAUnknownReason says that the store or the Nodes cannot be read.
	CAUnknownReason = "StageUnknown"
)
