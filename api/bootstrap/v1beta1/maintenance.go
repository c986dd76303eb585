package v1beta1

import (
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capkops/capkops/api/node"
)

// The manager keeps the state of maintenance in annotations, because clusterctl move drops status.
const (
	// MaintenanceAnnotation on a Machine or a KopsNode holds its MaintenanceRecord as JSON.
	MaintenanceAnnotation = node.Prefix + "maintenance"
	// MaintenanceCopyAnnotation on a Node holds a signed copy of that record, from which the manager recovers one that is lost or out of date.
	MaintenanceCopyAnnotation = node.Prefix + "maintenance-copy"
	// InPlaceUpdateAnnotation on a Machine holds the ID of the request that stands for
	// Cluster API's latest in-place update of it.
	InPlaceUpdateAnnotation = node.Prefix + "in-place-update"
	// RolloutsAnnotation on a MachineDeployment, a MachinePool or a KopsNodeGroup holds its MaintenanceRollouts as JSON.
	RolloutsAnnotation = node.Prefix + "rollouts"
	// RolloutVersionAnnotation on a MachineDeployment holds the version of an unfinished upgrade.
	RolloutVersionAnnotation = node.Prefix + "rollout-version"
)

// MaintenanceKind is a kind of work on a node.
type MaintenanceKind string

// The kinds of work.
const (
	MaintenanceUpgrade MaintenanceKind = "Upgrade"
	MaintenanceReboot  MaintenanceKind = "Reboot"
	MaintenancePatch   MaintenanceKind = "Patch"
)

// MaintenanceSource says where a request comes from. Each source has IDs of its own.
type MaintenanceSource string

const (
	// SourceMachine is an annotation on a Machine or a KopsNode, or on its Node.
	SourceMachine MaintenanceSource = "Machine"
	// SourceMachineDeployment is an annotation on the node's MachineDeployment, MachinePool or KopsNodeGroup.
	SourceMachineDeployment MaintenanceSource = "MachineDeployment"
	// SourceInPlaceUpdate is Cluster API's UpdateMachine hook.
	SourceInPlaceUpdate MaintenanceSource = "InPlaceUpdate"
	// SourcePolicy is a KopsMaintenancePolicy that upgrades, reboots or patches automatically.
	SourcePolicy MaintenanceSource = "Policy"
)

// MaintenanceRequest identifies a piece of work that was asked for.
type MaintenanceRequest struct {
	Kind   MaintenanceKind   `json:"kind"`
	Source MaintenanceSource `json:"source"`
	// ID is the annotation's value. One of over 128 bytes is replaced by its SHA-256.
	ID string `json:"id"`
}

// MaintenanceAction is what an upgrade does to a node.
type MaintenanceAction string

const (
	// ActionNone means that the node has the target already.
	ActionNone MaintenanceAction = "None"
	// ActionLive means that the node is changed while it is in service, and that its kubelet keeps running.
	ActionLive MaintenanceAction = "Live"
	// ActionFull means that the node is drained and runs nodeup.
	ActionFull MaintenanceAction = "Full"
)

// MaintenancePhase is how far a run has come.
type MaintenancePhase string

const (
	// PhasePreparing means that the agent downloads while the node is in service.
	PhasePreparing MaintenancePhase = "Preparing"
	// PhaseDraining means that the node is protected from replacement and cordoned, and its pods are leaving.
	PhaseDraining MaintenancePhase = "Draining"
	// PhaseApplying means that the agent may be changing the host.
	PhaseApplying MaintenancePhase = "Applying"
	// PhaseUnresponsive means that the agent's final report is overdue. The node stays cordoned.
	PhaseUnresponsive MaintenancePhase = "Unresponsive"
	// PhaseVerifying means that the Node's status must confirm the agent's report.
	PhaseVerifying MaintenancePhase = "Verifying"
	// PhaseRenewing means that the upgraded Node gets its labels and taints, and that its outdated DaemonSet pods are replaced.
	PhaseRenewing MaintenancePhase = "Renewing"
	// PhaseSettling means that the node is back in service, and holds its slot until its pods are healthy.
	PhaseSettling MaintenancePhase = "Settling"
	// PhaseCancelling means that the agent is told to drop what it prepared.
	PhaseCancelling MaintenancePhase = "Cancelling"
	// PhaseEnding means that the manager removes what it added for the run.
	PhaseEnding MaintenancePhase = "Ending"
)

// MaintenanceOutcome is how a run or a request ended.
type MaintenanceOutcome string

const (
	// OutcomeSucceeded means that the work is done and checked.
	OutcomeSucceeded MaintenanceOutcome = "Succeeded"
	// OutcomeRefused means that the request cannot be met. Nothing was touched.
	OutcomeRefused MaintenanceOutcome = "Refused"
	// OutcomeFailed means that the run failed before the host changed.
	OutcomeFailed MaintenanceOutcome = "Failed"
	// OutcomeRolledBack means that the run failed and the node is in service as it was before.
	OutcomeRolledBack MaintenanceOutcome = "RolledBack"
	// OutcomeUnsettled means that the work is done, but the node or its pods did not stay healthy.
	OutcomeUnsettled MaintenanceOutcome = "Unsettled"
	// OutcomeBroken means that the node is unhealthy and stays cordoned.
	OutcomeBroken MaintenanceOutcome = "Broken"
	// OutcomeAbandoned means that the Machine or the Node was deleted in mid-run.
	OutcomeAbandoned MaintenanceOutcome = "Abandoned"
	// OutcomeWithdrawn means that the request was removed in time. Its ID may be used again.
	OutcomeWithdrawn MaintenanceOutcome = "Withdrawn"
	// OutcomePostponed means that the run was undone and the request waits for another turn.
	OutcomePostponed MaintenanceOutcome = "Postponed"
)

// MaintenanceRecord is a Machine's maintenance: what waits, what runs and what has ended.
type MaintenanceRecord struct {
	// Format is the version of the record's layout. A record without one has format 1.
	Format int `json:"format,omitempty"`
	// Waiting is a request for this Machine alone that cannot start yet.
	Waiting *MaintenanceWait `json:"waiting,omitempty"`
	// Run is the work in progress.
	Run *MaintenanceRun `json:"run,omitempty"`
	// LastRunID is the ID of the latest run that has ended and left nothing in the workload cluster.
	LastRunID string `json:"lastRunID,omitempty"`
	// UpgradedNodeUID is that of the Node which the latest upgrade changed.
	UpgradedNodeUID types.UID `json:"upgradedNodeUID,omitempty"`
	// Broken says why the node is kept out of service after a run.
	Broken string `json:"broken,omitempty"`
	// BrokenPods are what must be healthy before a later run returns that node to service.
	BrokenPods MaintenancePods `json:"brokenPods,omitzero"`
	// Cleaned says that an upgrade has removed what those of the first release left on the host.
	Cleaned bool `json:"cleaned,omitempty"`
	// Results are those of the latest requests, oldest first.
	Results []MaintenanceResult `json:"results,omitempty"`
	// Sequence is that of the latest plan.
	Sequence uint64 `json:"sequence,omitempty"`
	// CopyNumber rises with each change that the record's copy on the Node must have.
	CopyNumber uint64 `json:"copyNumber,omitempty"`
	// ManagedVersion is what the latest upgrade set the Machine's spec.version to, if it did.
	ManagedVersion string `json:"managedVersion,omitempty"`
	// Owns lists what the manager set and must therefore remove.
	Owns MaintenanceMarks `json:"owns,omitzero"`
	// Packages are those on the node.
	Packages PackageRecord `json:"packages,omitzero"`
	// Patch is the latest patch that has installed anything.
	Patch *PatchRecord `json:"patch,omitempty"`
	// Rebooted is the latest reboot that the operating system had asked for. It goes once that has stopped asking.
	Rebooted RequiredReboot `json:"rebooted,omitzero"`
}

// MaintenancePods are some of a node's own pods.
type MaintenancePods struct {
	StaticPods []MaintenanceStaticPod `json:"staticPods,omitempty"`
	DaemonSets []MaintenanceWorkload  `json:"daemonSets,omitempty"`
}

// MaintenanceMarks are what keeps pods and other controllers off a node.
type MaintenanceMarks struct {
	Cordon            bool `json:"cordon,omitempty"`
	ScaleDownDisabled bool `json:"scaleDownDisabled,omitempty"`
	SkipRemediation   bool `json:"skipRemediation,omitempty"`
	// DoNotDisrupt is Karpenter's annotation.
	DoNotDisrupt bool `json:"doNotDisrupt,omitempty"`
}

// MaintenanceWait is a request and what it waits for.
type MaintenanceWait struct {
	Request MaintenanceRequest `json:"request"`
	// Reason is a code for what the Message says.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message"`
}

// MaintenanceResult is how a request ended.
type MaintenanceResult struct {
	Request MaintenanceRequest `json:"request"`
	Outcome MaintenanceOutcome `json:"outcome"`
	Message string             `json:"message,omitempty"`
	Time    metav1.Time        `json:"time"`
	// Dismissed says that the request failed and has been removed since.
	Dismissed bool `json:"dismissed,omitempty"`
	// Started is when its run began. A request that needed none has no such time, nor has one of the first release.
	Started metav1.Time `json:"started,omitzero"`
	// Action, From and To are an upgrade's. To is what it was to install, whatever the Outcome.
	Action MaintenanceAction   `json:"action,omitempty"`
	From   MaintenanceRevision `json:"from,omitzero"`
	To     MaintenanceRevision `json:"to,omitzero"`
}

// MaintenanceRevision is one side of an upgrade.
type MaintenanceRevision struct {
	Version string `json:"version,omitempty"`
	// Configuration is the start of the configuration's digest.
	Configuration string `json:"configuration,omitempty"`
}

// MaintenanceRun is one attempt at a request.
type MaintenanceRun struct {
	ID      string             `json:"id"`
	Request MaintenanceRequest `json:"request"`
	Phase   MaintenancePhase   `json:"phase"`
	// Started is when the run began, and Since when the phase did.
	Started metav1.Time `json:"started,omitzero"`
	Since   metav1.Time `json:"since"`
	// Reason is a code for what the run waits for.
	Reason string `json:"reason,omitempty"`
	// Error is why the latest attempt to advance the run failed. The manager keeps trying.
	Error string `json:"error,omitempty"`
	// FailingSince is since when every attempt has failed.
	FailingSince metav1.Time `json:"failingSince,omitzero"`
	// Message says what the run waits for or, once it has an Outcome, why.
	Message string             `json:"message,omitempty"`
	Outcome MaintenanceOutcome `json:"outcome,omitempty"`

	NodeName string    `json:"nodeName"`
	NodeUID  types.UID `json:"nodeUID"`
	// Target is set for an upgrade.
	Target MaintenanceTarget `json:"target,omitzero"`
	// Action, From and Renewal are set for an upgrade too. One without an Action is Full.
	Action  MaintenanceAction   `json:"action,omitempty"`
	From    MaintenanceRevision `json:"from,omitzero"`
	Renewal MaintenanceRenewal  `json:"renewal,omitzero"`
	// Reboots says that an upgrade ends with a reboot.
	Reboots bool `json:"reboots,omitempty"`
	// Packages is set for a change of packages.
	Packages *PackageRun `json:"packages,omitempty"`
	// Patch is set for a patch.
	Patch *PatchRun `json:"patch,omitempty"`
	// Checks is set once the policy's external checks have been asked for.
	Checks RunChecks `json:"checks,omitzero"`
	// Step, StartBy and BodySHA256 are those of the latest plan.
	Step       node.Step   `json:"step"`
	StartBy    metav1.Time `json:"startBy,omitzero"`
	BodySHA256 string      `json:"bodySHA256"`
	// ApplyTimeoutSeconds is how long the agent may take to change the host. Without it, 30 minutes.
	ApplyTimeoutSeconds int64 `json:"applyTimeoutSeconds,omitempty"`

	// BootID, Heartbeat and KubeletVersion are the Node's from before the host changed.
	BootID         string      `json:"bootID,omitempty"`
	Heartbeat      metav1.Time `json:"heartbeat,omitzero"`
	KubeletVersion string      `json:"kubeletVersion,omitempty"`
	// RebootCause is why its operating system asked for a reboot, if it did.
	RebootCause string `json:"rebootCause,omitempty"`
	// ModifiedFiles names, for a message, the managed files that had been changed on the host by then.
	ModifiedFiles string `json:"modifiedFiles,omitempty"`
	// ExcludedSince is since when the Node has been excluded from load balancers.
	ExcludedSince metav1.Time `json:"excludedSince,omitzero"`
	// LoadBalanced says that the cluster has Services for which a load balancer may send traffic to the node.
	LoadBalanced bool `json:"loadBalanced,omitempty"`
	// StaticPods are those that were healthy. RemovesStaticPods says that the run may take some away.
	StaticPods        []MaintenanceStaticPod `json:"staticPods,omitempty"`
	RemovesStaticPods bool                   `json:"removesStaticPods,omitempty"`
	// Workloads are those that had pods on the node.
	Workloads []MaintenanceWorkload `json:"workloads,omitempty"`
	// SoakingSince is since when the node and its pods have been healthy.
	SoakingSince metav1.Time `json:"soakingSince,omitzero"`
}

// CheckStage says which of a policy's external checks are meant.
type CheckStage string

// The stages, as they begin the value of the checks label.
const (
	ChecksBefore CheckStage = "before"
	ChecksAfter  CheckStage = "after"
)

// RunChecks are the external checks that a run has last asked for.
type RunChecks struct {
	Stage CheckStage  `json:"stage"`
	Since metav1.Time `json:"since"`
}

// MaintenanceTarget is what an upgrade installs.
type MaintenanceTarget struct {
	Version string `json:"version"`
	// Digest is the configuration's.
	Digest string `json:"digest"`
	// Managed says that the manager owns Machine.spec.version.
	Managed bool `json:"managed,omitempty"`
	// NeedsUpdate says that kOps will go on listing the node as such.
	NeedsUpdate bool `json:"needsUpdate,omitempty"`
}

// MaintenanceRenewal is what a new node would have got by registering, and an upgraded one gets from the manager.
type MaintenanceRenewal struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
	// DroppedTaints are those that only the earlier configuration had.
	DroppedTaints []Taint `json:"droppedTaints,omitempty"`
	// Cleans says that the agent removes the hooks and files that have been dropped.
	Cleans bool `json:"cleans,omitempty"`
	// DaemonSets are those whose pods on the node are deleted.
	DaemonSets []MaintenanceWorkload `json:"daemonSets,omitempty"`
}

// MaintenanceStaticPod is a pod that the kubelet runs from a manifest on the host.
type MaintenanceStaticPod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Started is when the latest of its containers did.
	Started metav1.Time `json:"started,omitzero"`
}

// MaintenanceWorkload is a controller of pods.
type MaintenanceWorkload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Ready is how many of its pods were ready before the drain: for a DaemonSet, on this node.
	Ready int32 `json:"ready,omitempty"`
}

// Result returns how a request ended, or nil if it has not.
func (r *MaintenanceRecord) Result(request MaintenanceRequest) *MaintenanceResult {
	i := slices.IndexFunc(r.Results, func(result MaintenanceResult) bool { return result.Request == request })
	if i < 0 {
		return nil
	}
	return &r.Results[i]
}

// RolloutState is where a rollout stands.
type RolloutState string

// The states of a rollout.
const (
	RolloutRunning   RolloutState = "Running"
	RolloutHalted    RolloutState = "Halted"
	RolloutCompleted RolloutState = "Completed"
	RolloutWithdrawn RolloutState = "Withdrawn"
)

// MaintenanceRollouts holds a MachineDeployment's latest rollout of each kind.
type MaintenanceRollouts map[MaintenanceKind]MaintenanceRollout

// MaintenanceRollout is one request's way through a MachineDeployment.
type MaintenanceRollout struct {
	// Format is the version of the rollout's layout. A rollout without one has format 1.
	Format int `json:"format,omitempty"`

	ID      string       `json:"id"`
	State   RolloutState `json:"state"`
	Started metav1.Time  `json:"started"`
	// Version is an upgrade's target.
	Version string `json:"version,omitempty"`
	// Done counts the Machines on which it has succeeded or was not needed, out of Total.
	Done  int32 `json:"done"`
	Total int32 `json:"total"`
	// Reason is a code for what the Message says.
	Reason string `json:"reason,omitempty"`
	// Message says why the rollout waits or has halted.
	Message string `json:"message,omitempty"`
	// HaltedAt is the node whose failure has halted it.
	HaltedAt string `json:"haltedAt,omitempty"`
	// Earlier holds short digests of the IDs that were completed before this one, oldest first and separated by spaces.
	Earlier string `json:"earlier,omitempty"`
}

// MaintenanceOf reads a Machine's record. It is empty if the Machine never had a request.
func MaintenanceOf(machine metav1.Object) (MaintenanceRecord, error) {
	return decodeAnnotation[MaintenanceRecord](machine, MaintenanceAnnotation)
}

// RolloutsOf reads a MachineDeployment's rollouts.
func RolloutsOf(deployment metav1.Object) (MaintenanceRollouts, error) {
	return decodeAnnotation[MaintenanceRollouts](deployment, RolloutsAnnotation)
}

func decodeAnnotation[T any](object metav1.Object, key string) (T, error) {
	var none T
	text, ok := object.GetAnnotations()[key]
	if !ok {
		return none, nil
	}
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return none, fmt.Errorf("annotation %s of %s is damaged (%w): restore or remove it", key, object.GetName(), err)
	}
	return value, nil
}
