package run

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// Input is all that one step of a run depends on. It is only read.
type Input struct {
	Now    time.Time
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
	Drain                 bootstrapv1.DrainMode
	DrainTimeout          time.Duration
	DaemonSets, Workloads bool
	Soak, SettleTimeout   time.Duration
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
	// Remaining, while draining, counts the pods that have yet to leave.
	Remaining int
	// Workloads, while draining, are those that have or had pods on the node.
	Workloads []bootstrapv1.MaintenanceWorkload
	// Unhealthy, while settling, names the workloads and pods that have not recovered.
	Unhealthy []string
}

// NeedsRoom reports whether the next step may take the node out of service.
func (in *Input) NeedsRoom() bool {
	return in.Record.Run.Phase == bootstrapv1.PhasePreparing && in.Report.State == node.StatePrepared
}

// Forcing reports whether the pods that are left on a draining node are to be deleted.
func (in *Input) Forcing() bool {
	return in.Rules.Drain == bootstrapv1.DrainForce && !in.Now.Before(in.Record.Run.Since.Add(in.Rules.DrainTimeout))
}
