package schedule

import (
	"slices"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// smallestSafeControlPlane keeps etcd's quorum while one node is down.
const smallestSafeControlPlane = 3

func (n *Node) isControlPlane() bool { return n.Type == bootstrapv1.NodeTypeControlPlane }

func (n *Node) takes(kind bootstrapv1.MaintenanceKind) bool {
	return run.TypeRefusal(n.Type, kind) == ""
}

func (n *Node) advise(wait record.Wait) record.Wait {
	return record.Wait{Reason: wait.Reason, Message: record.Advise(n.Name, wait.Message)}
}

// linkDuplicates finds the Nodes that have both a Machine and a KopsNode. A MachinePool may keep Machines, and
// a new Machine's Node may pass for one of kOps's own until Cluster API has found it.
func linkDuplicates(members []member) {
	kopsNodes := map[string]*member{}
	for i := range members {
		if m := &members[i]; m.Type != "" {
			kopsNodes[m.NodeName] = m
		}
	}
	for i := range members {
		switch m, kopsNode := &members[i], kopsNodes[members[i].NodeName]; {
		case m.Type != "" || kopsNode == nil:
		case m.Unsupported != "":
			m.duplicateOf = kopsNode
		default:
			kopsNode.duplicateOf = m
		}
	}
}

// enrollmentFitness judges a request by what kOps and Karpenter have to do with the node.
func (c *Cluster) enrollmentFitness(m *member, request record.Request) Verdict {
	switch {
	case m.NotEnrolled != "":
		return Verdict{Wait: record.Waitf(bootstrapv1.WaitForEnrollmentReason, "%s", m.NotEnrolled)}
	case run.IsEnrolled(m.Type) && !run.HasAgent(m.Object):
		return Verdict{Wait: record.Waitf(bootstrapv1.WaitForAgentReason, "its agent has not announced itself: if that lasts, read journalctl -u capkops-agent on the host")}
	case run.ScheduledReplacement(m.Object) != "":
		return Verdict{Wait: record.Waitf(bootstrapv1.WaitReplacementScheduledReason, "%s", run.ScheduledReplacement(m.Object))}
	case c.awaitsDriftStatus(m, request):
		return Verdict{Wait: record.Waitf(bootstrapv1.WaitForDriftStatusReason, "what the node has is not known yet: if that lasts, see its UpToDate condition")}
	case !m.isControlPlane():
		return Verdict{}
	case len(c.snapshot.ControlPlane.Etcd) == 0:
		return Verdict{Wait: record.Waitf(controlplanev1.WaitingForStoreReason, "the size of the control plane is not known: see the KopsManagedControlPlane's StoreReadable condition")}
	case c.snapshot.ControlPlane.needsOptIn():
		return RefuseFor(request, bootstrapv1.WaitOptInRequiredReason, "the control plane has fewer than three nodes, so the cluster would have no API server "+
			"while this one is down: to accept that, set the KopsManagedControlPlane's spec.enroll.allowControlPlaneDowntime")
	}
	return Verdict{}
}

// awaitsDriftStatus keeps an upgrade from being refused for what is about to be known. A node that joins a rollout may need none.
func (c *Cluster) awaitsDriftStatus(m *member, request record.Request) bool {
	if request.Kind != bootstrapv1.MaintenanceUpgrade {
		return false
	}
	joined := request.Source == bootstrapv1.SourceMachineDeployment && m.DriftUnknown && m.createdAfter(c.groups[m.Group].Rollouts[request.Kind].Started)
	return joined || m.StatusPending
}

func (c ControlPlane) needsOptIn() bool {
	return !c.Enroll.AllowControlPlaneDowntime &&
		slices.ContainsFunc(c.Etcd, func(cluster controlplanev1.EtcdCluster) bool { return cluster.Members < smallestSafeControlPlane })
}

// runs counts the nodes that have one, whatever their policies.
type runs struct {
	all, controlPlane int
	// unresponsive are those of the control plane's that wait for a person.
	unresponsive int
}

// hasRun leaves out a node that keeps its slot only because it is broken.
func (u *usage) hasRun(m *member) bool {
	return u.taken[m] || (m.holdsSlot && (m.Record.Run != nil || m.Record.Broken == ""))
}

func (u *usage) countRun(m *member, n int) {
	if !u.hasRun(m) {
		return
	}
	if u.runs.all += n; m.isControlPlane() {
		u.runs.controlPlane += n
		if m.Record.Run != nil && m.Record.Run.Phase == bootstrapv1.PhaseUnresponsive {
			u.runs.unresponsive += n
		}
	}
}

// exclusive keeps a control-plane node's run apart from every other, which its API server's absence could disturb.
func (u *usage) exclusive(m *member) record.Wait {
	switch others := u.runs.all - int(count(u.hasRun(m))); {
	case m.isControlPlane() && others > 0:
		return record.Waitf(bootstrapv1.WaitControlPlaneExclusiveReason, "a control-plane node goes alone, and another node is under maintenance")
	case m.isControlPlane() || u.runs.controlPlane == 0:
	// A new node is of no use without its packages, and must not wait for a person too.
	case !m.firstPackages() || u.runs.controlPlane > u.runs.unresponsive:
		return record.Waitf(bootstrapv1.WaitControlPlaneExclusiveReason, "a control-plane node is under maintenance, and goes alone")
	}
	return record.Wait{}
}
