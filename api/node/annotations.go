// Package node holds what people, the manager and the agent say to each other about a node:
// annotations, the signed plan, and the agent's settings on the host.
package node

// Prefix begins every capkops annotation.
const Prefix = "kops.cluster.x-k8s.io/"

// Annotations that people write.
const (
	// UpgradeAnnotation asks for an in-place upgrade: on a Node, Machine or KopsNode, or on a MachineDeployment, MachinePool or KopsNodeGroup.
	// Its value is any ID; each is carried out once, and removing it withdraws the request.
	UpgradeAnnotation = Prefix + "upgrade"
	// RebootAnnotation asks for a reboot in the same way.
	RebootAnnotation = Prefix + "reboot"
	// PatchAnnotation asks for updates of the operating system in the same way.
	PatchAnnotation = Prefix + "patch"
	// ApproveAnnotation on a MachineDeployment holds the ID of the request that may go past its canary.
	ApproveAnnotation = Prefix + "approve"
	// PausedAnnotation on a Machine, a MachineDeployment or a KopsManagedControlPlane starts no run on its nodes, whatever its value.
	// Unlike Cluster API's own pause, it stops neither scale-up nor remediation.
	PausedAnnotation = Prefix + "paused"
	// VersionAnnotation on a MachineDeployment whose template has no version gives its Machines one.
	VersionAnnotation = Prefix + "version"
)

// Annotations that the manager writes.
const (
	// PlanAnnotation on a Node holds the signed Plan.
	PlanAnnotation = Prefix + "plan"
	// ConfigurationAnnotation holds a Configuration's digest: on a bootstrap Secret the one in
	// its data, and on a Machine the one that its last upgrade installed.
	ConfigurationAnnotation = Prefix + "configuration"
)

// ChecksLabel on a Node asks for a policy's external checks. Its value is "before-" or "after-" and the run's ID.
// A check passes when its annotation on the Node has that same value. The label goes when the run ends.
const ChecksLabel = Prefix + "checks"

// Annotations that the agent writes on its Node.
const (
	// StateAnnotation holds the State, for people.
	StateAnnotation = Prefix + "state"
	// ReasonAnnotation explains the State, for people.
	ReasonAnnotation = Prefix + "reason"
	// AppliedAnnotation holds the authenticated Report, for the manager.
	AppliedAnnotation = Prefix + "applied"
	// ComponentAnnotationPrefix and a component's name hold its version, as found on the host.
	ComponentAnnotationPrefix = Prefix + "component-"
	// CertificatesExpireAnnotation holds when the first of the node's certificates expires, in RFC 3339.
	CertificatesExpireAnnotation = Prefix + "certificates-expire"
)
