package node

import (
	"crypto/ed25519"
)

// EnrollVariable holds the EnrollRequest, as JSON, in the environment of capkops-agent enroll and unenroll.
const EnrollVariable = "CAPKOPS_ENROLL"

// EnrollRequest is what the manager tells the pod that installs or removes the agent.
type EnrollRequest struct {
	Format int `json:"format"`
	// TrustedKeys are the keys whose plans the agent is to accept. A removal has none.
	TrustedKeys []ed25519.PublicKey `json:"trustedKeys,omitempty"`
}

// EnrollReport is the termination message, as JSON, of a pod that has installed the agent. Unlike an
// annotation of the Node, it is out of reach of those who may only patch Nodes.
type EnrollReport struct {
	Format int `json:"format"`
	// InstanceGroup and NodeupConfigHash are those of nodeup's boot configuration.
	InstanceGroup    string `json:"instanceGroup"`
	NodeupConfigHash string `json:"nodeupConfigHash,omitempty"`
	// ControlPlane says that the host's role in it is not that of a worker.
	ControlPlane bool `json:"controlPlane,omitempty"`
	// TrustedCAs are the SHA-256 fingerprints of the CAs in it. One that reads the state store itself has none.
	TrustedCAs []string `json:"trustedCAs,omitempty"`
	// StaticPods are the SHA-256 digests of the manifests that nodeup has copied from the state store, such as etcd's.
	StaticPods []string `json:"staticPods,omitempty"`
	// KopsVersion is that of the host's nodeup.
	KopsVersion string `json:"kopsVersion"`
}
