// Package schedule decides which nodes may start a run: policies, windows, slots, halts and
// rollouts. It does no I/O, reads no clock and changes none of its inputs.
//
// Evaluate turns a Snapshot into a Cluster. Its Candidates are the requests to check, and Assign
// turns the verdicts on them into a Decision.
package schedule

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/packages"
)

// Snapshot is one cluster at one moment. Any of it may come from a stale cache, so long as a
// Decision is stored by compare-and-swap and what Cluster.Unconfirmed names is read again first.
type Snapshot struct {
	Now    time.Time
	Paused bool
	Table  Table
	// OnHold is capkops's own pause, here as on a Node and a Group. It only keeps runs from starting, as a policy's does.
	OnHold bool
	// SlotLimit, unless it is zero, bounds the slots in use for now, so that a large rollout ramps up.
	SlotLimit int
	Nodes     []Node
	Groups    []Group
	Policies  []bootstrapv1.KopsMaintenancePolicy
	// ControlPlane matters only to enrolled nodes.
	ControlPlane ControlPlane
	// Packages is nil if the cluster has no KopsPackage.
	Packages *packages.Catalog
	// PackagesUnprotected says that a KopsPackage lacks its finalizer, so that none may be installed yet.
	PackagesUnprotected bool
	// Health holds, by name, those of an earlier evaluation's Examinations that have just been made.
	Health map[string]run.Health
	// Gates holds, by policy, the latest readings of those that GatesToRead has named.
	Gates map[string]GateReading
	// Unmet holds the automatic work that has lately had to wait at its preflight checks, and when.
	Unmet map[NodeWork]time.Time
}

// ControlPlane is what the cluster's KopsManagedControlPlane allows, and what it says kOps has applied.
type ControlPlane struct {
	Enroll controlplanev1.Enroll
	Etcd   []controlplanev1.EtcdCluster
}

// NodeWork is one kind of work on one node.
type NodeWork struct {
	Name string
	Kind bootstrapv1.MaintenanceKind
}

// Node is a node, as told by the object that holds its requests and its record.
type Node struct {
	// Name and Group are keys, as package record describes them.
	Name                 string
	Labels               map[string]string
	Group, FailureDomain string
	Created              time.Time
	Deleting, Paused     bool
	OnHold               bool
	// Unsupported is why such a node can have no run, or nothing.
	Unsupported string
	// Type is empty for a Machine.
	Type bootstrapv1.KopsNodeType
	// NotEnrolled is why a KopsNode can have none for now, or nothing.
	NotEnrolled string

	// Requests are those in the object's annotations.
	Requests []record.Request
	// Approval is its approve annotation, which counts only on a node that has no Group.
	Approval *string
	// InheritedRequests are those of them that the object's template has handed down.
	InheritedRequests []record.Request
	// UpdateInProgress says that Cluster API is updating the node in place, and InPlaceUpdate is the request for that.
	UpdateInProgress bool
	InPlaceUpdate    *record.Request

	SkipRemediation bool
	// MarkedNew says that the node has yet to get its first packages.
	MarkedNew bool
	// Configuration is the digest that the latest upgrade installed, if any.
	Configuration string
	// DriftedSince is zero unless the node has drifted.
	DriftedSince time.Time
	// The rest are a KopsNode's. DriftUnknown says that it has not been compared with a new node, and StatusPending that
	// its status has yet to follow its spec. OutdatedAtBoot says that it must not reboot, and BootUnknown that this is not known.
	DriftUnknown, StatusPending, OutdatedAtBoot, BootUnknown bool

	Record record.Record
	// Damage is why the record cannot be read. Such a node is left alone and counts as down.
	Damage error

	// NodeName is empty before the node has joined. Object is nil then, and after its Node was deleted.
	NodeName string
	Object   *corev1.Node
}

// Group is a MachineDeployment, a MachinePool or an enrolled instance group.
type Group struct {
	Name     string
	Paused   bool
	OnHold   bool
	Requests []record.Request
	// Approval is its approve annotation.
	Approval *string
	// MissingNode is a Node that may be in the group, and has no KopsNode there. No rollout completes while there is one.
	MissingNode string
	// Rollouts are empty if they were lost or damaged.
	Rollouts bootstrapv1.MaintenanceRollouts
	// Backup is the copy of them that is kept on another object.
	Backup bootstrapv1.MaintenanceRollouts
}

// occupied reports whether the node's record entitles it to a slot.
func (n *Node) occupied() bool { return n.Record.Run != nil || n.Record.Broken != "" }

func (n *Node) nodeDeleted() bool { return n.Object == nil && n.NodeName != "" }

func (n *Node) leaving() bool { return n.Deleting || n.nodeDeleted() }
