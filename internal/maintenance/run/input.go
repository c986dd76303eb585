package run

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// Input is all that one step of a run depends on. It is only read.
type Input struct {
	Now time.Time
	// Name and Type are those of the object that holds the Record. A Machine has no Type.
	Name   string
	Type   bootstrapv1.KopsNodeType
	Record record.Record
	// Node is nil if the run's Node is gone, or if it could not be read.
	Node *corev1.Node
	// Deleting and SkipRemediation are said of the object that holds the record.
	Deleting, SkipRemediation bool
	// Requested is all that is asked of the node, done or not.
	Requested []record.Request
	Rules     Rules
	Clearance
	Observation
}

// Rules are the strictest of what a node's policies say about a run.
type Rules struct {
	Drain             bootstrapv1.DrainMode
	LoadBalancerDelay time.Duration
	DrainTimeout      time.Duration
	// RejoinDelay is what load balancers need to take a node back.
	RejoinDelay time.Duration
	// ApplyTimeout is zero if it is left to the agent.
	ApplyTimeout          time.Duration
	DaemonSets, Workloads bool
	Soak, SettleTimeout   time.Duration
	Gates                 Gates
}

// Clearance is what the rest of the cluster means for a run.
type Clearance struct {
	Withdrawn bool
	// Postponed says why the host may not begin to change now, or nothing.
	Postponed string
	// NoRoom says which limit the node would exceed by leaving service. It is needed only if NeedsRoom.
	NoRoom string
	// HaltPending says that the run's failure has yet to reach the slot table.
	HaltPending bool
}

// Observation is what was seen of a run in the workload cluster, beside its Node.
type Observation struct {
	// ReadError is why the Node, or what the phase depends on, could not be read.
	ReadError string
	// Report is the agent's authenticated account of this run, or zero.
	Report node.Report
	// BodyDeleted says that the run's Secret and its permissions are known to be gone.
	BodyDeleted bool
	// CannotSign is why no plan can be signed, or nothing.
	CannotSign string
	// OthersCordon says that someone else has cordoned the Node since the manager did.
	OthersCordon bool
	// Pods are the unfinished ones on the node. They are read while draining, before a live change, if NeedsBlockingPods and if NeedsPods.
	Pods []corev1.Pod
	// DaemonSets are read if NeedsDaemonSets.
	DaemonSets drift.DaemonSets
	// LoadBalanced is as in the run. It is read if NeedsRoom.
	LoadBalanced bool
	// Alerts is why a gate for alerts blocks. It is read if NeedsRoom.
	Alerts record.Wait
	// Remaining, while draining, counts the pods that have yet to leave.
	Remaining int
	// Workloads, while draining, are those that have or had pods on the node. Before a live change they are its DaemonSets.
	Workloads []bootstrapv1.MaintenanceWorkload
	// Unhealthy, while settling, names the workloads that have not recovered.
	Unhealthy []string
	// UnreadyDaemonPods names the node's own, if NeedsDaemonPods.
	UnreadyDaemonPods []string
}

// NeedsRoom reports whether the next step may take the node out of service.
func (in *Input) NeedsRoom() bool {
	return in.Record.Run.Phase == bootstrapv1.PhasePreparing && in.Report.State == node.StatePrepared
}

// NeedsPods reports whether a run that has changed the host must see the node's pods.
func (in *Input) NeedsPods() bool {
	run := in.Record.Run
	return len(run.StaticPods)+len(in.Record.BrokenPods.StaticPods) > 0 || in.NeedsDaemonSets() || in.NeedsDaemonPods()
}

// NeedsDaemonPods reports whether its DaemonSet pods must be ready. After a change that cannot be undone, the node stays cordoned until they are.
func (in *Input) NeedsDaemonPods() bool {
	run := in.Record.Run
	return in.Rules.DaemonSets && (run.Phase == bootstrapv1.PhaseSettling || (run.Phase == bootstrapv1.PhaseVerifying && kindOfRun(run).UpdatesOS))
}

// NeedsDaemonSets reports whether it must see the DaemonSets too.
func (in *Input) NeedsDaemonSets() bool {
	return (in.Record.Run.Phase == bootstrapv1.PhaseRenewing && kindOfRun(in.Record.Run).renews) || len(in.Record.BrokenPods.DaemonSets) > 0
}

// Soak returns how long the node must be healthy before the next may leave service.
func Soak(run *record.Run, rules Rules) time.Duration {
	if run.LoadBalanced {
		return max(rules.Soak, rules.RejoinDelay)
	}
	return rules.Soak
}

// EvictionsBegin returns when load balancers have had their time to drop the node, or zero if it is not excluded yet.
func EvictionsBegin(run *record.Run, rules Rules) time.Time {
	if run.ExcludedSince.IsZero() {
		return time.Time{}
	}
	return run.ExcludedSince.Add(rules.LoadBalancerDelay)
}

// MayEvict reports whether that time has come.
func MayEvict(run *record.Run, rules Rules, now time.Time) bool {
	begin := EvictionsBegin(run, rules)
	return run.Phase == bootstrapv1.PhaseDraining && !begin.IsZero() && !now.Before(begin)
}

// drainTime is how long after its phase began a drain times out.
func drainTime(run *record.Run, rules Rules) time.Duration {
	if begin := EvictionsBegin(run, rules); !begin.IsZero() {
		return begin.Sub(run.Since.Time) + rules.DrainTimeout
	}
	return rules.DrainTimeout
}

// Forcing reports whether the pods that are left on a draining node are to be deleted.
func (in *Input) Forcing() bool {
	run := in.Record.Run
	return in.Rules.Drain == bootstrapv1.DrainForce && !run.ExcludedSince.IsZero() && !in.Now.Before(run.Since.Add(drainTime(run, in.Rules)))
}
