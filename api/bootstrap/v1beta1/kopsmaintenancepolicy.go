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

	// selector selects the Cluster's Machines by label. An empty selector selects all of them. It selects KopsNodes only if
	// includeKopsNodes is true, or if it requires one of the labels node-type, instance-group or machine-pool, with the prefix
	// kops.cluster.x-k8s.io/.
	// +optional
	Selector metav1.LabelSelector `json:"selector,omitempty,omitzero"`

	// includeKopsNodes makes the selector apply to KopsNodes as well as Machines.
	// +optional
	IncludeKopsNodes bool `json:"includeKopsNodes,omitempty"`

	// maxUnavailable is how many of the selected nodes may be under maintenance or down for any reason. It is a number, or a
	// percentage that is rounded down but not below 1. The default is 1.
	// +optional
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",message="must be at least 1, or from 1% to 100%: to stop maintenance set paused"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`

	// maxUnavailablePerFailureDomain is an additional limit for each failure domain. Like maxUnavailable, it is a number or a
	// percentage.
	// +optional
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",message="must be at least 1, or from 1% to 100%: to stop maintenance set paused"
	MaxUnavailablePerFailureDomain *intstr.IntOrString `json:"maxUnavailablePerFailureDomain,omitempty"`

	// windows are the times at which a node may be drained and taken down. If there are none, that may happen at any time.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Windows []MaintenanceWindow `json:"windows,omitempty"`

	// drain says how pods leave a node.
	// +optional
	Drain MaintenanceDrain `json:"drain,omitempty,omitzero"`

	// applyTimeout is how long the agent may take to change a host. It does not affect the time limits of a rollback. Raise it
	// if nodeup installs large packages, such as a GPU driver. The agent never kills a running package manager.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('30s') && duration(self) <= duration('24h')",message="must be from 30s to 24h"
	ApplyTimeout *metav1.Duration `json:"applyTimeout,omitempty"`

	// settle says what must be healthy after a node's maintenance before the next node starts. The node itself must always be
	// Ready.
	// +optional
	Settle MaintenanceSettle `json:"settle,omitempty,omitzero"`

	// automatic says which maintenance starts without a request. By default none does.
	// +optional
	Automatic MaintenanceAutomatic `json:"automatic,omitempty,omitzero"`

	// disruption says how much an upgrade may disturb a node. With Full, the default, every upgrade drains the node and runs
	// nodeup. With Minimal, a change that needs no drain is made while the node stays in service.
	// +optional
	Disruption UpgradeDisruption `json:"disruption,omitempty"`

	// canary makes a few nodes of each MachineDeployment, MachinePool or enrolled instance group get a change first, while the
	// rest wait.
	// +optional
	Canary MaintenanceCanary `json:"canary,omitempty,omitzero"`

	// patch says which updates of the operating system a patch installs.
	// +optional
	Patch MaintenancePatchSettings `json:"patch,omitempty,omitzero"`

	// gates make a node's maintenance wait for pods, alerts or your own checks. A gate that cannot be evaluated blocks
	// maintenance.
	// +optional
	Gates MaintenanceGates `json:"gates,omitempty,omitzero"`

	// paused keeps maintenance from starting on any more of the selected nodes. Nodes that are already under maintenance
	// finish.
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
	// nodes is how many nodes of each group get the change first.
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=20
	Nodes int32 `json:"nodes"`

	// soak is how long the canary nodes must stay healthy after the change before the other nodes get it. The default is 10m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	Soak *metav1.Duration `json:"soak,omitempty"`

	// requireApproval makes the other nodes wait until you run capkops approve, or set the annotation
	// kops.cluster.x-k8s.io/approve on their group.
	// +optional
	RequireApproval bool `json:"requireApproval,omitempty"`
}

// Weekday is a day of the week.
// +kubebuilder:validation:Enum=Monday;Tuesday;Wednesday;Thursday;Friday;Saturday;Sunday
type Weekday string

// MaintenanceWindow is a span of time that comes round again.
type MaintenanceWindow struct {
	// days are the days of the week on which the window opens. The default is every day.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=7
	Days []Weekday `json:"days,omitempty"`

	// start is the time of day at which the window opens, in timeZone, such as 22:30.
	// +required
	// +kubebuilder:validation:Pattern=`^([01][0-9]|2[0-3]):[0-5][0-9]$`
	Start string `json:"start"`

	// duration is how long the window stays open, such as 4h30m. It is elapsed time, so a change of the clocks does not affect
	// it.
	// +required
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1m') && duration(self) <= duration('168h')",message="must be from 1m to 168h"
	Duration metav1.Duration `json:"duration"`

	// timeZone is the IANA name of the window's time zone, such as Europe/Berlin. The default is UTC.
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
	// mode says how pods are removed. Evict, the default, honors PodDisruptionBudgets and fails at the timeout. Force deletes
	// the pods that are left at the timeout, despite their PodDisruptionBudgets. Skip leaves the pods on the node.
	// +optional
	Mode DrainMode `json:"mode,omitempty"`

	// loadBalancerDelay is how long the node is excluded from load balancers before its first pod is evicted. The default is 5s.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	LoadBalancerDelay *metav1.Duration `json:"loadBalancerDelay,omitempty"`

	// timeout is how long the drain may take, counted from the end of loadBalancerDelay. The default is 15m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be at least 1s"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// MaintenanceSettle says what must hold before a node gives up its slot.
type MaintenanceSettle struct {
	// daemonSets makes the run wait until the node's DaemonSet pods are ready again. The default is true.
	// +optional
	DaemonSets *bool `json:"daemonSets,omitempty"`

	// workloads makes the run wait until the workloads whose pods were evicted have as many ready pods as before. The default
	// is true.
	// +optional
	Workloads *bool `json:"workloads,omitempty"`

	// loadBalancerDelay is the time that load balancers need to register the node again. If the cluster has a Service of type
	// LoadBalancer or NodePort, a drained node soaks for at least this long. The default is 5m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=18
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	LoadBalancerDelay *metav1.Duration `json:"loadBalancerDelay,omitempty"`

	// soak is how long the node, and the pods that the run waits for, must stay healthy without interruption. The default is
	// 0s.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}[hms]){1,3}$`
	Soak *metav1.Duration `json:"soak,omitempty"`

	// timeout is how long the node and the pods may take to become healthy, not counting the soak. It also limits the earlier
	// step in which an upgrade replaces the node's DaemonSet pods. The default is 10m.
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

	// certificatesExpiryDays upgrades a node whose certificates expire within this number of days, which renews them.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=365
	CertificatesExpiryDays int32 `json:"certificatesExpiryDays,omitempty"`

	// rebootRequired reboots a node whose operating system reports that it needs a reboot. It does so once for each cause.
	// +optional
	RebootRequired bool `json:"rebootRequired,omitempty"`

	// patch patches each node once in each maintenance window. A node that has no windows is patched once a day.
	// +optional
	Patch bool `json:"patch,omitempty"`
}

// KopsMaintenancePolicyStatus is where the selected Machines stand.
type KopsMaintenancePolicyStatus struct {
	// conditions describe the state of the policy. Their types are Valid and Maintaining. Reconciling and Stalled summarize
	// them for tools that use kstatus, such as Flux.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// machines is how many Machines and KopsNodes the policy selects.
	// +optional
	Machines int32 `json:"machines"`

	// pending is how many of the selected nodes are waiting for their maintenance to start.
	// +optional
	Pending int32 `json:"pending"`

	// waitingReason is the reason why the first of the pending nodes is waiting, such as WindowClosed.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	WaitingReason string `json:"waitingReason,omitempty"`

	// inProgress is how many of the selected nodes are under maintenance.
	// +optional
	InProgress int32 `json:"inProgress"`

	// failed is how many of the selected nodes are broken, or have failed a request that is still set.
	// +optional
	Failed int32 `json:"failed"`

	// unavailable is how many of the selected nodes count against maxUnavailable.
	// +optional
	Unavailable int32 `json:"unavailable"`

	// maxUnavailable is spec.maxUnavailable as a number of nodes.
	// +optional
	MaxUnavailable int32 `json:"maxUnavailable"`

	// nodes lists up to 50 of the nodes that count against maxUnavailable, starting with those under maintenance.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=50
	Nodes []MaintenanceNodeStatus `json:"nodes,omitempty"`

	// observedGeneration is the generation that this status describes. It is -1 until the manager has reconciled the policy.
	// +optional
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
}

// MaintenanceNodeStatus is one node that counts against a limit.
type MaintenanceNodeStatus struct {
	// machine is the name of the Machine, or kopsnode/NAME for a KopsNode.
	// +required
	Machine string `json:"machine"`

	// node is the Node's name.
	// +optional
	Node string `json:"node,omitempty"`

	// state is the phase of the node's run. For a node that has no run, it is Broken or Down.
	// +required
	State string `json:"state"`

	// message says what the node is waiting for, or why it is unavailable.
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

// KopsMaintenancePolicy controls when and how nodes are upgraded, rebooted or patched, and how many at once.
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

	// spec selects nodes and says how they are maintained.
	// +required
	Spec KopsMaintenancePolicySpec `json:"spec"`

	// status is the state of maintenance on the selected nodes.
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
