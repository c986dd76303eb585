package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// withoutOutdated treats a rollout as lost if its backup is ahead of it, as after kubectl replace with an old export.
func (g *Group) withoutOutdated() *Group {
	current := *g
	for _, request := range g.Requests {
		stored, backup := g.Rollouts[request.Kind], g.Backup[request.Kind]
		behind := stored.ID != backup.ID || stored.Started.Before(&backup.Started) || (backup.State == bootstrapv1.RolloutCompleted && stored.State != backup.State)
		if backup.State != "" && behind && (backup.ID == request.ID || record.CompletedEarlier(backup, stored.ID)) {
			current.Rollouts = maps.Clone(current.Rollouts)
			delete(current.Rollouts, request.Kind)
		}
	}
	return &current
}

// holdsBack reports whether an unfinished rollout comes before an automatic run of that kind, which could otherwise go around its canary or its halt.
func (g *Group) holdsBack(kind bootstrapv1.MaintenanceKind) bool {
	return g != nil && slices.ContainsFunc(g.Requests, func(request record.Request) bool {
		return (run.KindOf(request.Kind).NeedsTarget || failAlike(request.Kind, kind)) && !g.completed(request)
	})
}

func (g *Group) completed(request record.Request) bool {
	rollout := g.Rollouts[request.Kind]
	return rollout.ID == request.ID && rollout.State == bootstrapv1.RolloutCompleted
}

func (g *Group) wait(kind bootstrapv1.MaintenanceKind) record.Wait {
	switch rollout := g.Rollouts[kind]; {
	case g.Paused:
		return record.Waitf(bootstrapv1.WaitDeploymentPausedReason, "%s is paused", record.NameGroup(g.Name))
	case !run.KindOf(kind).NeedsTarget || rollout.Version != "":
		return record.Wait{}
	case rollout.Reason != "":
		return record.Wait{Reason: rollout.Reason, Message: rollout.Message}
	}
	return PreflightPending
}

// createdAtTarget reports whether the node came after the request and needs no work. A new node has its image's OS packages, however old.
func (m *member) createdAtTarget(kind bootstrapv1.MaintenanceKind, rollout bootstrapv1.MaintenanceRollout) bool {
	if m.Object == nil || !m.createdAfter(rollout.Started) || run.KindOf(kind).UpdatesOS {
		return false
	}
	return !run.KindOf(kind).NeedsTarget || (m.Object.Status.NodeInfo.KubeletVersion == rollout.Version && m.DriftedSince.IsZero() && !m.DriftUnknown)
}

// createdAfter takes the Node's age too, because a move makes every Machine new.
func (m *member) createdAfter(t metav1.Time) bool {
	return m.Created.After(t.Time) && (m.Object == nil || m.Object.CreationTimestamp.After(t.Time))
}

// Target is a rollout's version, or why that is not known.
type Target struct {
	Version string
	Wait    record.Wait
}

// NeedsTarget returns, if the group has a rollout that lacks its version, a node to resolve it by.
func (d *Decision) NeedsTarget(group string) (node string, request record.Request, needed bool) {
	g := d.cluster.groups[group]
	for _, request := range g.Requests {
		if d.cluster.snapshot.Paused || !run.KindOf(request.Kind).NeedsTarget || g.Rollouts[request.Kind].Version != "" {
			continue
		}
		for _, m := range d.cluster.membersOf(g) {
			if d.cluster.due(m, request) && haltOf(d.Table.Halts, m, request) == nil {
				return m.Name, request, true
			}
		}
	}
	return "", record.Request{}, false
}

// Rollouts returns what the group's rollouts should now say. target is the answer to NeedsTarget.
func (d *Decision) Rollouts(group string, target Target) bootstrapv1.MaintenanceRollouts {
	g := d.cluster.groups[group]
	if d.cluster.snapshot.Paused {
		return g.Rollouts
	}
	rollouts := bootstrapv1.MaintenanceRollouts{}
	maps.Copy(rollouts, g.Backup)
	maps.Copy(rollouts, g.Rollouts)
	for kind, rollout := range rollouts {
		if !slices.ContainsFunc(g.Requests, func(r record.Request) bool { return r.Kind == kind }) {
			rollouts[kind] = record.Withdraw(rollout)
		}
	}
	for _, request := range g.Requests {
		_, stored := g.Rollouts[request.Kind]
		switch rollout, known := rollouts[request.Kind]; {
		case !known || rollout.ID != request.ID:
			rollouts[request.Kind] = d.nextRollout(g, request, rollout)
		case rollout.State == bootstrapv1.RolloutWithdrawn:
			rollouts[request.Kind] = d.resumeRollout(g, request, rollout)
		case stored && record.Unfinished(rollout):
			rollouts[request.Kind] = d.progress(g, request, target)
		}
	}
	return rollouts
}

// newRollout has no target. That is resolved in a later round, once the last one is no longer held.
func (d *Decision) newRollout(request record.Request, last bootstrapv1.MaintenanceRollout) bootstrapv1.MaintenanceRollout {
	return bootstrapv1.MaintenanceRollout{
		ID: request.ID, State: bootstrapv1.RolloutRunning, Started: record.Timestamp(d.cluster.snapshot.Now), Earlier: record.EarlierAfter(last),
	}
}

// resumeRollout is for an ID that was withdrawn and is set again. It starts after the failures so far, so that those halt it no longer.
func (d *Decision) resumeRollout(g *Group, request record.Request, last bootstrapv1.MaintenanceRollout) bootstrapv1.MaintenanceRollout {
	rollout := d.newRollout(request, last)
	for _, m := range d.cluster.members {
		if m.Group == g.Name && m.failedSince(request, rollout.Started) {
			rollout.Started.Time = m.Record.Result(request).Time.Add(time.Second)
		}
	}
	return rollout
}

// nextRollout is for an ID other than that of the last rollout, if there is any. It may be no new request: a revert brings an earlier
// ID back, and a restore an earlier rollout. If nodes have carried it out, it began no later than their first result, and is over if no node is left.
func (d *Decision) nextRollout(g *Group, request record.Request, last bootstrapv1.MaintenanceRollout) bootstrapv1.MaintenanceRollout {
	rollout, members, seen := d.newRollout(request, last), d.cluster.membersOf(g), false
	for _, m := range members {
		if record.CarriedOut(&m.Record, request) {
			seen, rollout.Started.Time = true, earliest(rollout.Started.Time, m.Record.Result(request).Time.Time)
		}
	}
	if record.CompletedEarlier(last, request.ID) {
		return completedAgain(rollout, request, members)
	}
	// If every trace of the group's rollouts is lost, newer nodes are taken to have come after the end, unless they would then stay unpatched.
	sparesNewer := last.ID == "" && !run.KindOf(request.Kind).UpdatesOS
	left := func(m *member) bool {
		// A restored Machine is new and has no Node yet, however old its node is.
		spared := sparesNewer && m.Object != nil && m.createdAfter(rollout.Started) && !record.LeftUndone(&m.Record, request)
		return !spared && !record.Satisfied(&m.Record, request)
	}
	if seen && g.MissingNode == "" && !slices.ContainsFunc(members, left) {
		rollout.State, rollout.Done, rollout.Total = bootstrapv1.RolloutCompleted, int32(len(members)), int32(len(members))
	}
	return rollout
}

// completedAgain gives no node a run, so it counts only those that have had the request or a later one of its kind.
func completedAgain(rollout bootstrapv1.MaintenanceRollout, request record.Request, members []*member) bootstrapv1.MaintenanceRollout {
	rollout.State, rollout.Total = bootstrapv1.RolloutCompleted, int32(len(members))
	for _, m := range members {
		// A node that has no result for it joined since, or has forgotten it for later ones.
		rollout.Done += count(!record.LeftUndone(&m.Record, request) && slices.ContainsFunc(m.Record.Results, func(r record.Result) bool {
			return r.Request.Kind == request.Kind && r.Outcome == bootstrapv1.OutcomeSucceeded
		}))
	}
	if rollout.Done < rollout.Total {
		rollout.Message = fmt.Sprintf("this ID had completed earlier and is not carried out again, which leaves out %d of the %d nodes: ask with a new ID to reach them",
			rollout.Total-rollout.Done, rollout.Total)
	}
	return rollout
}

func (c *Cluster) membersOf(g *Group) (members []*member) {
	for _, m := range c.members {
		if m.Group == g.Name && !m.leaving() {
			members = append(members, m)
		}
	}
	return members
}

func (d *Decision) progress(g *Group, request record.Request, target Target) bootstrapv1.MaintenanceRollout {
	before := g.Rollouts[request.Kind]
	rollout := bootstrapv1.MaintenanceRollout{ID: before.ID, State: bootstrapv1.RolloutRunning, Started: before.Started, Version: before.Version, Earlier: before.Earlier}
	var next *member
	moving := d.cluster.runsOnLeavingNode(g, request)
	for _, m := range d.cluster.membersOf(g) {
		rollout.Total++
		if !d.cluster.due(m, request) {
			rollout.Done += count(!record.CarriedOut(&m.Record, request) || record.Satisfied(&m.Record, request))
			continue
		}
		_, waits := d.waits[m]
		moving, next = moving || (d.usage.holds(m) && !waits), d.moreTelling(next, m)
	}
	wait := d.halted(g, request)
	if next == nil && wait.IsZero() {
		wait = d.cluster.passedOver(g, request)
	}
	switch {
	case !wait.IsZero():
		rollout.State, rollout.HaltedAt = bootstrapv1.RolloutHalted, cmp.Or(haltOfRollout(d.Table.Halts, g, request), &Halt{}).Machine
	case next != nil && run.KindOf(request.Kind).NeedsTarget && rollout.Version == "":
		rollout.Version, wait = target.Version, target.Wait
	case moving:
	case next == nil && g.MissingNode != "":
		wait = record.Waitf(bootstrapv1.WaitForEnrollmentReason,
			"Node %s may be in the group, and has no KopsNode there yet: if that lasts, see that it has the label kops.k8s.io/instancegroup "+
				"and is enrolled, or that its MachinePool has a KopsConfig", g.MissingNode)
	case next == nil:
		rollout.State = bootstrapv1.RolloutCompleted
	default:
		wait = d.account(next)
	}
	if rollout.Reason, rollout.Message = wait.Reason, wait.Message; wait.Reason == PreflightPending.Reason {
		rollout.Reason, rollout.Message = before.Reason, before.Message
	}
	return rollout
}

func (d *Decision) halted(g *Group, request record.Request) record.Wait {
	if halt := haltOfRollout(d.Table.Halts, g, request); halt != nil {
		return record.Wait{Reason: bootstrapv1.WaitRolloutHaltedReason, Message: halt.Message}
	}
	// One that is set again must get its version before its target can be compared.
	if g.Rollouts[request.Kind].Version == "" {
		return record.Wait{}
	}
	return d.canaries.changed(g.Name, request)
}

// passedOver keeps a pool's rollout from completing without a node that got its KopsNode too late to take the request up.
func (c *Cluster) passedOver(g *Group, request record.Request) record.Wait {
	for _, m := range c.membersOf(g) {
		if m.Type == bootstrapv1.NodeTypeMachinePool && record.CarriedOut(&m.Record, request) && !record.Satisfied(&m.Record, request) {
			if result := m.Record.Result(request); result.Outcome == bootstrapv1.OutcomeAbandoned && result.Started.IsZero() {
				return record.Waitf(bootstrapv1.WaitRolloutHaltedReason, "%s: %s", record.NameNode(m.Name), result.Message)
			}
		}
	}
	return record.Wait{}
}

// runsOnLeavingNode keeps a rollout open while the deletion of a Node may still halt it.
func (c *Cluster) runsOnLeavingNode(g *Group, request record.Request) bool {
	return slices.ContainsFunc(c.members, func(m *member) bool {
		return m.Group == g.Name && m.leaving() && m.Record.Run != nil && m.Record.Run.Request == request
	})
}

// Backup returns what is kept of rollouts against the loss of their annotation. It leaves out the
// progress of a running one, so that it seldom changes.
func Backup(rollouts bootstrapv1.MaintenanceRollouts) bootstrapv1.MaintenanceRollouts {
	backup := bootstrapv1.MaintenanceRollouts{}
	for kind, rollout := range rollouts {
		if rollout.State != bootstrapv1.RolloutCompleted {
			rollout.Reason, rollout.Message = "", ""
		}
		if rollout.State == bootstrapv1.RolloutRunning {
			rollout.Done, rollout.Total = 0, 0
		}
		backup[kind] = rollout
	}
	return backup
}
