package scheduler

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/problem"
)

// machineSetFieldOwner is the name under which Cluster API copies a template's annotations to its Machines.
const machineSetFieldOwner = "capi-machineset"

// checked is a candidate with what its preflight checks have found.
type checked struct {
	schedule.Candidate
	holder capi.Holder
	// fresh says that holder and work.Node were read afresh.
	fresh   bool
	work    run.Work
	verdict schedule.Verdict
}

// preflight checks the candidates side by side, and returns their verdicts with the earlier ones.
func (ro *round) preflight(ctx context.Context, candidates []schedule.Candidate, earlier schedule.Verdicts) schedule.Verdicts {
	if len(candidates) == 0 {
		return earlier
	}
	all := make([]*checked, len(candidates))
	for i, c := range candidates {
		all[i] = &checked{Candidate: c, holder: ro.scope.Holders[c.Name], work: run.Work{
			Node: c.Object, Packages: c.Packages, NewNode: c.NewNode, StartupTaints: ro.scope.ControlPlane.Spec.StartupTaints,
		}}
	}
	forEach(ctx, all, func(ctx context.Context, c *checked) error {
		c.verdict = c.Conclude(ro.check(ctx, c, c.HasSlot || c.Unfit != ""))
		if c.verdict.Final() && !c.fresh {
			c.verdict = c.Conclude(ro.check(ctx, c, true))
		}
		c.verdict.Round = ro.rounds
		return nil
	})
	latest := make(schedule.Verdicts, len(all))
	ro.checked = map[string]*checked{}
	for _, c := range all {
		latest[c.Name], ro.checked[c.Name] = c.verdict, c
	}
	return earlier.With(latest)
}

// reviewUnmet notes the automatic work that has had to wait, so that a node's other automatic work can go first.
func (ro *round) reviewUnmet() {
	const triedAgainAfter = 10 * time.Minute
	for name, c := range ro.checked {
		work := schedule.NodeWork{Name: name, Kind: c.Request.Kind}
		switch _, known := ro.unmet[work]; {
		case c.Request.Source != bootstrapv1.SourcePolicy || c.verdict.Wait == schedule.PreflightPending:
		case c.verdict.Wait.IsZero():
			delete(ro.unmet, work)
		default:
			if ro.unmet[work] = ro.snapshot.Now; !known {
				ro.wakeIn(Soon)
			}
		}
	}
	maps.DeleteFunc(ro.unmet, func(_ schedule.NodeWork, at time.Time) bool { return ro.snapshot.Now.Sub(at) >= triedAgainAfter })
	if len(ro.unmet) > 0 {
		ro.wakeIn(triedAgainAfter)
	}
}

func (ro *round) check(ctx context.Context, c *checked, fresh bool) schedule.Verdict {
	if wait := ro.startBackoff(c.Name); !wait.IsZero() {
		return schedule.Verdict{Wait: wait}
	}
	if fresh {
		if verdict := ro.checkAfresh(ctx, c); !verdict.Passed() {
			return verdict
		}
	}
	var verdict schedule.Verdict
	if run.KindOf(c.Request.Kind).NeedsTarget {
		if verdict = ro.checkTarget(ctx, c); !verdict.Passed() {
			return verdict
		}
	}
	if run.KindOf(c.Request.Kind).Reboots(c.work) {
		if verdict := ro.checkReboot(ctx, c); !verdict.Passed() {
			return verdict
		}
	}
	if c.Type == bootstrapv1.NodeTypeControlPlane {
		if wait, err := ro.scope.ControlPlaneWait(ctx, c.NodeName); err != nil || !wait.IsZero() {
			return schedule.Verdict{Wait: cmp.Or(wait, waitFor(err))}
		}
	}
	if _, err := ro.scope.SigningKey(ctx); err != nil {
		return schedule.Verdict{Wait: waitFor(err)}
	}
	return verdict
}

func (ro *round) checkReboot(ctx context.Context, c *checked) schedule.Verdict {
	subject := preflight.Subject{ControlPlane: ro.scope.ControlPlane, Holder: c.holder, Node: c.work.Node}
	if capi.IsEnrolled(c.holder) {
		var wait record.Wait
		if subject.Applied, wait = ro.applied(c); !wait.IsZero() {
			return schedule.Verdict{Wait: wait}
		}
	}
	var why string
	config, err := capi.ReadConfig(ctx, ro.readerFor(c), c.holder)
	if err == nil {
		why, err = ro.Targets.Judge.RebootRefusal(ctx, subject, config)
	}
	if why != "" {
		return schedule.Refuse(c.Request, why)
	}
	return schedule.Verdict{Wait: waitFor(err)}
}

// checkAfresh makes sure that the candidate was chosen by what its Holder and its Node really are.
func (ro *round) checkAfresh(ctx context.Context, c *checked) schedule.Verdict {
	holder, err := ro.scope.ReadHolder(ctx, c.Name, true)
	var n *corev1.Node
	if holder != nil && c.NodeName != "" {
		n, err = ro.scope.ReadNode(ctx, c.NodeName, true)
	}
	if err != nil {
		return schedule.Verdict{Wait: waitFor(err)}
	}
	if holder == nil || holderDiffers(c.holder, holder) || nodeDiffers(c.Object, n) {
		return schedule.Verdict{Wait: schedule.PreflightPending}
	}
	c.holder, c.work.Node, c.fresh = holder, n, true
	if slices.Contains(c.Requests, c.Request) && setByMachineSet(holder, run.KindOf(c.Request.Kind).Annotation) {
		return schedule.Verdict{Refused: schedule.InheritedRefusal}
	}
	return schedule.Verdict{Refused: c.Unfit}
}

// setByMachineSet catches a request that its template no longer has.
func setByMachineSet(holder capi.Holder, annotation string) bool {
	return slices.ContainsFunc(holder.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == machineSetFieldOwner && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+annotation+`"`))
	})
}

func holderDiffers(a, b capi.Holder) bool {
	return a.GetUID() != b.GetUID() || a.GetDeletionTimestamp().IsZero() != b.GetDeletionTimestamp().IsZero() ||
		capi.NodeName(a, &record.Record{}) != capi.NodeName(b, &record.Record{}) || kopsNodeDiffers(a, b) ||
		!maps.Equal(a.GetLabels(), b.GetLabels()) || nodestate.RequestsDiffer(a, b) ||
		nodestate.AnnotationsDiffer(a, b, bootstrapv1.MaintenanceAnnotation, bootstrapv1.InPlaceUpdateAnnotation, clusterv1.UpdateInProgressAnnotation, clusterv1.PausedAnnotation, node.PausedAnnotation)
}

// kopsNodeDiffers looks at what the rules take from a KopsNode's spec and status.
func kopsNodeDiffers(a, b capi.Holder) bool {
	before, ok := a.(*bootstrapv1.KopsNode)
	if !ok {
		return false
	}
	after := b.(*bootstrapv1.KopsNode)
	return before.Generation != after.Generation || before.Status.ObservedGeneration != after.Status.ObservedGeneration ||
		conditions.GetReason(before, bootstrapv1.UpToDateCondition) != conditions.GetReason(after, bootstrapv1.UpToDateCondition) ||
		conditions.GetReason(before, bootstrapv1.EnrolledCondition) != conditions.GetReason(after, bootstrapv1.EnrolledCondition)
}

func nodeDiffers(a, b *corev1.Node) bool {
	if a == nil || b == nil {
		return a != b
	}
	return a.UID != b.UID || run.ReadyCondition(a).Status != run.ReadyCondition(b).Status || a.Spec.Unschedulable != b.Spec.Unschedulable ||
		a.Status.NodeInfo.OperatingSystem != b.Status.NodeInfo.OperatingSystem || a.Status.NodeInfo.KubeletVersion != b.Status.NodeInfo.KubeletVersion ||
		run.ScheduledReplacement(a) != run.ScheduledReplacement(b) || a.DeletionTimestamp.IsZero() != b.DeletionTimestamp.IsZero() ||
		run.AwaitsPackages(a) != run.AwaitsPackages(b) || nodestate.RequestsDiffer(a, b) || nodestate.AnnotationsDiffer(a, b, run.AgentAnnotation)
}

// waitFor gives every error a reason code.
func waitFor(err error) record.Wait {
	if err == nil {
		return record.Wait{}
	}
	known := cmp.Or(problem.From(err), &problem.Problem{Reason: bootstrapv1.WaitAPIErrorReason})
	return record.Waitf(known.Reason, "%v", err)
}
