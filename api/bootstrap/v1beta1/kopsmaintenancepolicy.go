package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// KopsMaintenancePolicySpec says how the Machines that it selects are upgraded, rebooted and patched.
// Where several policies select one Machine, the stricter holds.
type KopsMaintenancePolicySpec struct {
	// clusterName is the Cluster, in this namespace, whose Machines are selected.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="clusterName cannot be changed: make another policy for another Cluster"
	ClusterName string `json:"clusterName"`

	// selector picks Machines by label. If it is empty it picks all of the Cluster's. It picks KopsNodes
	// only if it requires a label that they alone have, or with includeKopsNodes.
	// +optional
	Selector metav1.LabelSelector `json:"selector,omitempty,omitzero"`

	// includeKopsNodes lets any selector pick KopsNodes too.
	// +optional
	IncludeKopsNodes bool `json:"includeKopsNodes,omitempty"`

	// maxUnavailable is how many of the Machines may be under maintenance or down for any reason: a number,
	// or a percentage that is rounded down but not below 1. The default is 1.
	// +optional
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",message="must be at least 1, or from 1% to 100%: to stop maintenance set paused"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`

	// maxUnavailablePerFailureDomain is a further limit of the same form for each failure domain.
	// +optional
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",message="must be at least 1, or from 1% to 100%: to stop maintenance set paused"
	MaxUnavailablePerFailureDomain *intstr.IntOrString `json:"maxUnavailablePerFailureDomain,omitempty"`

	// windows are when a node may be drained and taken down. Without any it may be at any time.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Windows []MaintenanceWindow `json:"windows,omitempty"`

	// drain says how pods leave a node.
	// +optional
	Drain MaintenanceDrain `json:"drain,omitempty,omitzero"`

	// applyTimeout is how long the agent may take to change a host, and again to roll it back. Raise it where
	// nodeup installs large packages, such as a GPU driver. A package manager that is at work is never killed.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('30s') && duration(self) <= duration('24h')",message="must be from 30s to 24h"
	ApplyTimeout *metav1.Duration `json:"applyTimeout,omitempty"`

	// settle says what must hold before the next node starts, beside this one being Ready at the target.
	// +optional
	Settle MaintenanceSettle `json:"settle,omitempty,omitzero"`

	// automatic says what starts a run without a request. By default nothing does.
	// +optional
	Automatic MaintenanceAutomatic `json:"automatic,omitempty,omitzero"`

	// disruption is Full by default: every upgrade drains the node and runs nodeup. With Minimal an upgrade does only what the difference needs.
	// +optional
	Disruption UpgradeDisruption `json:"disruption,omitempty"`

	// canary has a few nodes of each MachineDeployment go first, and the rest wait for them.
	// +optional
	Canary MaintenanceCanary `json:"canary,omitempty,omitzero"`

	// patch says which updates of the operating system a patch installs.
	// +optional
	Patch MaintenancePatchSettings `json:"patch,omitempty,omitzero"`

	// gates say what else must hold before a node has a run of any kind. One that cannot be evaluated blocks.
	// +optional
	Gates MaintenanceGates `json:"gates,omitempty,omitzero"`

	// paused starts no new node. Those under maintenance finish.
	// +optional
	Paused bool `json:"paused,omitempty"`
}

// UpgradeDisruption says how much an upgrade may disturb a node.
// +kubebuilder:validation:Enum=Full;Minimal
type UpgradeDisruption string

const (
	// UpgradeFull drains the node and runs nodeup, whatever has changed.
	UpgradeFull UpgradeDisruption = "Full"
	// UpgradeMinimal does only what the difference needs.
	UpgradeMinimal UpgradeDisruption = "Minimal"
)

// MaintenanceCanary says which nodes try a change before the rest get it.
type MaintenanceCanary struct {
	// nodes is how many go first.
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=20
	Nodes int32 `json:"nodes"`

	// soak is how long they must all stay healthy afterward. The default is 10m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	Soak *metav1.Duration `json:"soak,omitempty"`

	// requireApproval has the rest wait for capkops approve, or for its annotation.
	// +optional
	RequireApproval bool `json:"requireApproval,omitempty"`
}

// Weekday is a day of the week.
// +kubebuilder:validation:Enum=Monday;Tuesday;Wednesday;Thursday;Friday;Saturday;Sunday
type Weekday string

// MaintenanceWindow is a span of time that comes round again.
type MaintenanceWindow struct {
	// days on which the window opens. The default is every day.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=7
	Days []Weekday `json:"days,omitempty"`

	// start is the time on the clock, as 22:30.
	// +required
	// +kubebuilder:validation:Pattern=`^([01][0-9]|2[0-3]):[0-5][0-9]$`
	Start string `json:"start"`

	// duration is elapsed time, as 4h30m.
	// +required
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1m') && duration(self) <= duration('168h')",message="must be from 1m to 168h"
	Duration metav1.Duration `json:"duration"`

	// timeZone is an IANA name, such as Europe/Berlin. The default is UTC.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
}

// DrainMode says how pods leave a node.
// +kubebuilder:validation:Enum=Evict;Force;Skip
type DrainMode string

const (
	// DrainEvict honors PodDisruptionBudgets, and gives up at the timeout.
	DrainEvict DrainMode = "Evict"
	// DrainForce evicts until the timeout, and then deletes the pods that are left.
	DrainForce DrainMode = "Force"
	// DrainSkip cordons the node and leaves its pods on it.
	DrainSkip DrainMode = "Skip"
)

// MaintenanceDrain says how pods leave a node.
type MaintenanceDrain struct {
	// mode is Evict by default. Force deletes the pods that are left at the timeout,
	// despite their PodDisruptionBudgets. Skip leaves the pods on the node.
	// +optional
	Mode DrainMode `json:"mode,omitempty"`

	// loadBalancerDelay is how long the node is excluded from load balancers before its first pod is evicted. The default is 5s.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	LoadBalancerDelay *metav1.Duration `json:"loadBalancerDelay,omitempty"`

	// timeout counts from the end of that delay, and is 15m by default.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be at least 1s"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// MaintenanceSettle says what must hold before a node gives up its slot.
type MaintenanceSettle struct {
	// daemonSets waits for the node's DaemonSet pods to be ready. The default is true.
	// +optional
	DaemonSets *bool `json:"daemonSets,omitempty"`

	// workloads waits for the evicted workloads to be as ready as they were. The default is true.
	// +optional
	Workloads *bool `json:"workloads,omitempty"`

	// loadBalancerDelay is the time that load balancers need to take the node back. It is the least soak after a drain,
	// if the cluster has a Service of type LoadBalancer or NodePort. The default is 5m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	LoadBalancerDelay *metav1.Duration `json:"loadBalancerDelay,omitempty"`

	// soak is how long all this must hold without a break. The default is 0s.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	Soak *metav1.Duration `json:"soak,omitempty"`

	// timeout is how long it may take to become true, and how long renewed DaemonSet pods may take before that. The default is 10m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be at least 1s"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// MaintenanceAutomatic says what starts a run without a request.
type MaintenanceAutomatic struct {
	// drift upgrades a node that differs from what a new Machine would be created with.
	// +optional
	Drift bool `json:"drift,omitempty"`

	// certificatesExpiryDays upgrades a node whose certificates expire within so many days.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=365
	CertificatesExpiryDays int32 `json:"certificatesExpiryDays,omitempty"`

	// rebootRequired reboots a node whose operating system asks for that, once for each cause.
	// +optional
	RebootRequired bool `json:"rebootRequired,omitempty"`

	// patch patches each node once in each window. One that has no windows is patched once a day.
	// +optional
	Patch bool `json:"patch,omitempty"`
}

// KopsMaintenancePolicyStatus is where the selected Machines stand.
type KopsMaintenancePolicyStatus struct {
	// conditions are Valid and Maintaining.
	// Reconciling and Stalled sum them up for kstatus.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// machines is how many Machines the policy selects.
	// +optional
	Machines int32 `json:"machines"`

	// pending is how many of them wait for their turn.
	// +optional
	Pending int32 `json:"pending"`

	// waitingReason is the code for what the first of them waits for.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	WaitingReason string `json:"waitingReason,omitempty"`

	// inProgress is how many are under maintenance.
	// +optional
	InProgress int32 `json:"inProgress"`

	// failed is how many are broken, or failed in a request that is still pending.
	// +optional
	Failed int32 `json:"failed"`

	// unavailable is how many count against maxUnavailable.
	// +optional
	Unavailable int32 `json:"unavailable"`

	// maxUnavailable is the limit as a number.
	// +optional
	MaxUnavailable int32 `json:"maxUnavailable"`

	// nodes are those that count against the limit, those under maintenance first. At most 50 are listed.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=50
	Nodes []MaintenanceNodeStatus `json:"nodes,omitempty"`

	// observedGeneration is the generation that this status is about. It is -1 at first.
	// +optional
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// MaintenanceNodeStatus is one node that counts against a limit.
type MaintenanceNodeStatus struct {
	// machine is the Machine's name.
	// +required
	Machine string `json:"machine"`

	// node is the Node's name.
	// +optional
	Node string `json:"node,omitempty"`

	// state is the phase of its run, Broken or Down.
	// +required
	State string `json:"state"`

	// message says what it waits for.
	// +optional
	Message string `json:"message,omitempty"`
}

// The Valid condition of a KopsMaintenancePolicy. Its Maintaining condition is as on the control plane.
const (
	// PolicyValidCondition is false if the selector or a time zone cannot be understood.
	PolicyValidCondition = "Valid"
	// PolicyValidReason goes with a true PolicyValidCondition.
	PolicyValidReason = "Valid"
	// PolicyInvalidReason says that the policy holds its Machines until it is fixed.
	PolicyInvalidReason = "Invalid"
)

// KopsMaintenancePolicy says how many nodes are upgraded, rebooted or patched at once, when, and with what care.
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kopsmaintenancepolicies,shortName=kmp,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Valid",type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.conditions[?(@.type=="Maintaining")].reason`
// +kubebuilder:printcolumn:name="Machines",type=integer,JSONPath=`.status.machines`
// +kubebuilder:printcolumn:name="Pending",type=integer,JSONPath=`.status.pending`
// +kubebuilder:printcolumn:name="In progress",type=integer,JSONPath=`.status.inProgress`
// +kubebuilder:printcolumn:name="Failed",type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name="Unavailable",type=integer,JSONPath=`.status.unavailable`
// +kubebuilder:printcolumn:name="Max",type=integer,JSONPath=`.status.maxUnavailable`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Maintaining")].message`
type KopsMaintenancePolicy struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec holds the rules.
	// +required
	Spec KopsMaintenancePolicySpec `json:"spec"`

	// status is where the selected Machines stand.
	// +optional
	// +kubebuilder:default={}
	Status KopsMaintenancePolicyStatus `json:"status,omitempty,omitzero"`
}

// KopsMaintenancePolicyList is a list of KopsMaintenancePolicies.
// +kubebuilder:object:root=true
type KopsMaintenancePolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KopsMaintenancePolicy `json:"items"`
}
