package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConfigSource says where nodeup reads a node's configuration from.
// +kubebuilder:validation:Enum=Pinned;Served
type ConfigSource string

const (
	// ConfigSourcePinned puts the configuration in the user data.
	ConfigSourcePinned ConfigSource = "Pinned"
	// ConfigSourceServed has nodeup ask kops-controller, as kOps's own nodes do.
	ConfigSourceServed ConfigSource = "Served"
)

// DockerConfigPolicy says what a pinned node does about the store's dockerconfig secret.
// +kubebuilder:validation:Enum=Embed;Omit
type DockerConfigPolicy string

const (
	// DockerConfigEmbed puts the registry credentials in the user data.
	DockerConfigEmbed DockerConfigPolicy = "Embed"
	// DockerConfigOmit boots the node without them.
	DockerConfigOmit DockerConfigPolicy = "Omit"
)

// AgentPolicy says whether a node gets capkops-agent.
// +kubebuilder:validation:Enum=Install;Skip
type AgentPolicy string

const (
	// AgentInstall installs the agent if a source for it is known.
	AgentInstall AgentPolicy = "Install"
	// AgentSkip boots the node without the agent, so it can change only by replacement.
	AgentSkip AgentPolicy = "Skip"
)

// KopsConfigSpec describes a node: a kOps instance group, and what to add to it.
// +kubebuilder:validation:XValidation:rule="!has(self.configSource) || self.configSource != 'Served' || (!has(self.taints) && !has(self.kubelet))",message="taints and kubelet cannot take effect with configSource Served: use Pinned, or set them on the kOps instance group"
type KopsConfigSpec struct {
	// instanceGroup names the kOps worker group whose configuration the node gets.
	// It may be left out if the cluster has only one.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	InstanceGroup string `json:"instanceGroup,omitempty"`

	// configSource says where nodeup reads the node's configuration: from the user data with Pinned, or from kops-controller
	// with Served. The default is Pinned.
	// +optional
	ConfigSource ConfigSource `json:"configSource,omitempty"`

	// taints are registered with the Node, in addition to those of the instance group.
	// +optional
	// +listType=map
	// +listMapKey=key
	// +listMapKey=effect
	// +kubebuilder:validation:MaxItems=64
	Taints []Taint `json:"taints,omitempty"`

	// kubelet overrides the group's kubelet settings.
	// +optional
	Kubelet *KubeletSettings `json:"kubelet,omitempty"`

	// files are written to the node before preNodeupCommands and nodeup run.
	// +optional
	// +listType=map
	// +listMapKey=path
	// +kubebuilder:validation:MaxItems=200
	Files []File `json:"files,omitempty"`

	// preNodeupCommands run in order before nodeup, each in its own bash shell. If one fails, the bootstrap stops.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=200
	PreNodeupCommands []string `json:"preNodeupCommands,omitempty"`

	// postNodeupCommands run in order once the kubelet has registered the Node, each in its own bash shell. If one fails, the
	// bootstrap stops.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=200
	PostNodeupCommands []string `json:"postNodeupCommands,omitempty"`

	// dockerConfig says whether a Pinned node gets the registry credentials in the state store's dockerconfig secret, and must
	// be set if that secret exists. Embed puts them in the user data, where anyone who can read that can see them. Omit leaves
	// them out.
	// +optional
	DockerConfig DockerConfigPolicy `json:"dockerConfig,omitempty"`

	// agent says whether the node gets capkops-agent, without which it cannot be maintained in place. The default is Install.
	// +optional
	Agent AgentPolicy `json:"agent,omitempty"`

	// maxUserDataBytes replaces the cloud's limit on the size of user data.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxUserDataBytes int32 `json:"maxUserDataBytes,omitempty"`
}

// Taint is a taint that the kubelet registers its Node with.
type Taint struct {
	// key is the key of the taint.
	// +required
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	Key string `json:"key"`

	// value is the value of the taint.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`
	Value string `json:"value,omitempty"`

	// effect is the effect of the taint on pods that do not tolerate it.
	// +required
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect string `json:"effect"`
}

// File is a file to write on the node. With neither content nor contentFrom it is empty.
// +kubebuilder:validation:XValidation:rule="!(has(self.content) && has(self.contentFrom))",message="set content or contentFrom, not both"
type File struct {
	// path is the absolute path of the file on the node. Missing directories are created.
	// +required
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^/.*[^/]$`
	Path string `json:"path"`

	// owner is the file's owner, as user or user:group, by name or number. The default is root:root.
	// +optional
	// +kubebuilder:validation:MaxLength=65
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_][-A-Za-z0-9_.]*(:[A-Za-z0-9_][-A-Za-z0-9_.]*)?$`
	Owner string `json:"owner,omitempty"`

	// mode is the file's permissions, in octal. The default is "0644", or "0600" with contentFrom.
	// +optional
	// +kubebuilder:validation:Pattern=`^[0-7]{3,4}$`
	Mode string `json:"mode,omitempty"`

	// content is the content of the file, which is written exactly as given.
	// +optional
	Content string `json:"content,omitempty"`

	// contentFrom takes the content from a Secret.
	// +optional
	ContentFrom *FileSource `json:"contentFrom,omitempty"`

	// onChange says what a running node must do for a change of this file to take effect. If it is set, a policy with
	// disruption Minimal changes the file without a drain. Editing onChange itself changes no node.
	// +optional
	OnChange FileOnChange `json:"onChange,omitempty,omitzero"`
}

// FileAction is what makes a changed file take effect.
// +kubebuilder:validation:Enum=None;Reload;Restart
type FileAction string

// The actions after a change of a file.
const (
	FileActionNone    FileAction = "None"
	FileActionReload  FileAction = "Reload"
	FileActionRestart FileAction = "Restart"
)

// FileOnChange says what to do when an upgrade changes a file.
// +kubebuilder:validation:XValidation:rule="has(self.unit) == (self.action != 'None')",message="Reload and Restart need a unit, and None takes none"
type FileOnChange struct {
	// action says whether to reload or restart the unit after the file has changed. Use None for a file that is read each time
	// it is needed.
	// +required
	Action FileAction `json:"action"`

	// unit is the systemd unit to reload or restart, such as chrony.service.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_][-A-Za-z0-9_.:@]*\.(service|socket|timer|path)$`
	Unit string `json:"unit,omitempty"`
}

// FileSource says where a file's content is kept.
type FileSource struct {
	// secret names the Secret, in the KopsConfig's namespace, and the key that holds the file's content.
	// +required
	Secret SecretKey `json:"secret"`
}

// SecretKey names one value in a Secret.
type SecretKey struct {
	// name is the name of the Secret.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// key is the key in the Secret's data.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Key string `json:"key"`
}

// KopsConfigStatus is what the manager last saw of a KopsConfig.
type KopsConfigStatus struct {
	// conditions describe the state of the KopsConfig and its node. Their types are Ready, UpToDate, AgentConfigured,
	// CertificatesValid, InfrastructureValid, Maintaining, RebootRequired and Paused. Reconciling and Stalled summarize them
	// for tools that use kstatus, such as Flux.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// initialization tells Cluster API that the bootstrap data exists.
	// +optional
	Initialization KopsConfigInitialization `json:"initialization,omitempty,omitzero"`

	// dataSecretName names the Secret that holds the bootstrap data.
	// +optional
	DataSecretName string `json:"dataSecretName,omitempty"`

	// targetConfiguration is the digest of the configuration that an upgrade of the Machine, or of
	// a node of the MachinePool, would install now. It is empty while that is not known.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	TargetConfiguration string `json:"targetConfiguration,omitempty"`

	// maintenanceResults say how the latest upgrades and reboots that were requested by annotation ended, oldest first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	MaintenanceResults []KopsConfigMaintenanceResult `json:"maintenanceResults,omitempty"`

	// ready has the same value as initialization.dataSecretCreated, for clients that were written for kOps's own KopsConfig.
	// +optional
	Ready bool `json:"ready,omitempty"`

	// observedGeneration is the latest generation that was reconciled without error. It is -1 until then.
	// +optional
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// KopsConfigMaintenanceResult is how one request ended on the Machine.
type KopsConfigMaintenanceResult struct {
	// request identifies the request by its source, kind and ID, such as Machine/Upgrade/june or MachineDeployment/Reboot/7.
	// +required
	Request string `json:"request"`

	// outcome is Succeeded, or says how the request failed.
	// +required
	Outcome MaintenanceOutcome `json:"outcome"`
}

// KopsConfigInitialization is the part of the status that Cluster API waits on.
type KopsConfigInitialization struct {
	// dataSecretCreated is true once the Secret with the bootstrap data exists.
	// +optional
	DataSecretCreated *bool `json:"dataSecretCreated,omitempty"`
}

// KopsConfig asks for the bootstrap data of one Machine or MachinePool.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopsconfigs,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1beta1"
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.metadata.labels['cluster\.x-k8s\.io/cluster-name']`
// +kubebuilder:printcolumn:name="Group",type=string,JSONPath=`.spec.instanceGroup`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Up-to-date",type=string,JSONPath=`.status.conditions[?(@.type=="UpToDate")].status`
// +kubebuilder:printcolumn:name="Maintenance",type=string,JSONPath=`.status.conditions[?(@.type=="Maintaining")].reason`
// +kubebuilder:printcolumn:name="Maintenance message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Maintaining")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KopsConfig struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec describes the node.
	// +optional
	Spec KopsConfigSpec `json:"spec,omitempty,omitzero"`

	// status is the observed state of the KopsConfig and its node.
	// +optional
	// +kubebuilder:default={}
	Status KopsConfigStatus `json:"status,omitempty,omitzero"`
}

// GetConditions returns the conditions.
func (c *KopsConfig) GetConditions() []metav1.Condition { return c.Status.Conditions }

// SetConditions replaces the conditions.
func (c *KopsConfig) SetConditions(conditions []metav1.Condition) { c.Status.Conditions = conditions }

// KopsConfigList is a list of KopsConfigs.
// +kubebuilder:object:root=true
type KopsConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsConfig `json:"items"`
}
