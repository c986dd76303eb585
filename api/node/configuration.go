package node

import (
	"crypto/ed25519"
)

// Configuration is what a node should be. A new Machine's user data and an upgrade's Body
// are both made from it.
type Configuration struct {
	// Digest identifies the configuration. Machines that are configured alike share it.
	Digest string `json:"digest"`
	// KubernetesVersion is what the kubelet reports, such as v1.34.3.
	KubernetesVersion string `json:"kubernetesVersion"`
	// KopsVersion is nodeup's version.
	KopsVersion string `json:"kopsVersion"`
	// BootConfig is nodeup's conf/kube_env.yaml.
	BootConfig []byte `json:"bootConfig"`
	// Environment is what kOps's script exports before it runs nodeup, the egress proxy included.
	Environment []Variable `json:"environment,omitempty"`
	// Files are the KopsConfig's, and those that nodeup reads on a Pinned node.
	Files []File `json:"files,omitempty"`
	// NodeupPaths are what nodeup writes for the group's file assets and hooks.
	NodeupPaths []string `json:"nodeupPaths,omitempty"`
	// Nodeup has one entry for each architecture.
	Nodeup []Artifact `json:"nodeup"`
	// Assets are all that nodeup would download, forevery architecture.
	Assets []Artifact `json:"assets,omitempty"`
	// Signer lets the agent see, before the node is drained, whether it would get its certificates.
	Signer Signer `json:"signer,omitzero"`
	// Agent has one entry for each architecture, or none if the node has no agent.
	Agent []Artifact `json:"agent,omitempty"`
	// TrustedKeys are the keys whose plans the agent accepts.
	TrustedKeys []ed25519.PublicKey `json:"trustedKeys,omitempty"`
}

// Variable is an environment variable.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// File is a file on the host.
type File struct {
	Path string `json:"path"`
	// Owner is user or user:group, as chown takes it.
	Owner string `json:"owner"`
	// Mode holds the Unix permission bits.
	Mode    uint32 `json:"mode"`
	Content []byte `json:"content"`
}

// Artifact is a file to download.
type Artifact struct {
	// Architecture is amd64 or arm64.
	Architecture string `json:"architecture"`
	// URLs are mirrors, tried in order.
	URLs []string `json:"urls"`
	// SHA256 is the digest, in hex, of the file as it is downloaded.
	SHA256 string `json:"sha256"`
	// XZ says that the download must be decompressed.
	XZ bool `json:"xz,omitempty"`
}

// AgentSettingsPath is where user data, and later the agent itself, keeps the AgentSettings as JSON.
const AgentSettingsPath = "/etc/capkops/agent.json"

// AgentSettings is what the agent knows of the Configuration that its host has.
type AgentSettings struct {
	Format      int                 `json:"format"`
	TrustedKeys []ed25519.PublicKey `json:"trustedKeys"`
	KopsVersion string              `json:"kopsVersion"`
	// Proxy holds the egress proxy's variables.
	Proxy []Variable `json:"proxy,omitempty"`
	// Files are the paths of the Configuration's Files, so that an upgrade can remove those it drops.
	Files []string `json:"files,omitempty"`
	// Configuration is its Digest, and NodeupPaths are as in it. The first release wrote neither.
	Configuration string   `json:"configuration,omitempty"`
	NodeupPaths   []string `json:"nodeupPaths,omitempty"`
	// Enrolled says that a pod installed the agent on one of kOps's own nodes. No upgrade changes this, or that node's TrustedKeys.
	Enrolled bool `json:"enrolled,omitempty"`
}
