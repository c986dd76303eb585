package node

// HostAnnotation on a Node holds the agent's HostStatus as JSON. Older agents do not write it.
const HostAnnotation = Prefix + "host"

// HostStatus is what an agent says of itself and its host. Anyone who may patch the Node can write
// it, so it may show that a node has drifted, and never that it is up to date.
type HostStatus struct {
	// Agent is the version of the agent that wrote it. An older agent that takes over leaves the annotation behind.
	Agent string `json:"agent"`
	// Understands names the fields of a Body that the agent acts on, as they are named in JSON.
	Understands []string `json:"understands"`
	// Configuration is the digest of the one that the host has, if the agent knows it.
	Configuration string `json:"configuration,omitempty"`
	// Modified are the first few of the managed files that have changed or gone since they were installed.
	Modified []string `json:"modified,omitempty"`
	// MoreModified counts the rest of them.
	MoreModified int `json:"moreModified,omitempty"`
	// Customized are the first few of the managed files that a hook or a command changed after they were written. An upgrade would undo that.
	Customized []string `json:"customized,omitempty"`
	// NodeupUnfinished says that nodeup has not run to its end since the host booted, so that hooks may not have run and volumes may not be mounted.
	NodeupUnfinished bool `json:"nodeupUnfinished,omitempty"`
	// Enrolled is as in the AgentSettings.
	Enrolled bool `json:"enrolled,omitempty"`
	// OS is zero if the agent does not look at the operating system.
	OS OSStatus `json:"os,omitzero"`
}
