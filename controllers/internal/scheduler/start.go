package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

const (
	blockMoveAnnotation = "clusterctl.cluster.x-k8s.io/block-move"
	// startRetry is how long a node waits, with the error as its message, after its run could not begin.
	startRetry = 15 * time.Second
)

type failedStart struct {
	wait  record.Wait
	until time.Time
}

// storeTable writes the slot table, and what else the control plane's annotations hold of maintenance.
func (ro *round) storeTable(ctx context.Context, rollouts capi.RolloutsBackup) error {
	base := ro.scope.ControlPlane
	updated := base.DeepCopy()
	table, err := ro.decision.Table.Encode()
	if err != nil {
		return err
	}
	nodestate.SetAnnotation(updated, schedule.TableAnnotation, table)
	// In a move the Cluster is paused, and its groups may not all be here.
	if !ro.snapshot.Paused {
		backup, err := encodeBackup(rollouts, capi.ReadRolloutsBackup(base))
		if err != nil {
			return err
		}
		nodestate.SetAnnotation(updated, capi.RolloutsBackupAnnotation, backup)
	}
	// Someone else's hold is theirs to lift.
	if holder, held := updated.Annotations[blockMoveAnnotation]; !held && ro.decision.BlocksMove() {
		nodestate.SetAnnotation(updated, blockMoveAnnotation, nodestate.FieldOwner)
	} else if holder == nodestate.FieldOwner && !ro.decision.BlocksMove() {
		delete(updated.Annotations, blockMoveAnnotation)
	}
	if maps.Equal(updated.Annotations, base.Annotations) {
		return nil
	}
	if err := ro.scope.Patch(ctx, updated, base); err != nil {
		return fmt.Errorf("recording the slots: %w", err)
	}
	ro.scope.ControlPlane = updated
	return nil
}

// begin starts a run that the stored table allows. If it is cut short, the next round frees the
// slot, and removes the body.
func (ro *round) begin(ctx context.Context, slot schedule.Start) (err error) {
	defer func() { ro.noteStart(slot.Name, err) }()
	c := ro.checked[slot.Name]
	c.work.Patch = slot.Patch
	start := run.Start{ID: slot.RunID, Request: slot.Request, Node: c.work.Node, Plan: run.KindOf(slot.Request.Kind).Plan(c.work, slot.Rules)}
	digest, err := ro.scope.CreateBody(ctx, start.ID, start.Node, start.Plan.Body)
	start.Now = ro.State.Clock.Now()
	next := run.Begin(c.Record, start, digest)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) {
		next = run.Abort(c.Record, start, err.Error())
	} else if err != nil {
		return err
	}
	ro.scope.NoteBegun(start.ID)
	_, err = ro.scope.StoreRecord(ctx, c.holder, start.Node, next)
	return err
}

func (ro *round) noteStart(name string, err error) {
	if err == nil || apierrors.IsConflict(err) {
		return
	}
	ro.mu.Lock()
	defer ro.mu.Unlock()
	maps.DeleteFunc(ro.failedStarts, func(_ string, failed failedStart) bool { return failed.until.Before(ro.snapshot.Now) })
	ro.failedStarts[name] = failedStart{wait: waitFor(err), until: ro.State.Clock.Now().Add(startRetry)}
}

func (ro *round) startBackoff(name string) record.Wait {
	ro.mu.Lock()
	defer ro.mu.Unlock()
	if failed := ro.failedStarts[name]; ro.snapshot.Now.Before(failed.until) {
		return failed.wait
	}
	return record.Wait{}
}

// removeLeftovers clears up after slots that are gone. No slot waits for that: the Node owns the
// body, and a plan expires.
func (ro *round) removeLeftovers(ctx context.Context) {
	retried := len(ro.leftovers)
	leftovers := slices.Concat(ro.leftovers, ro.decision.Leftovers)
	ro.leftovers = nil
	for i, err := range forEach(ctx, leftovers, ro.removeLeftover) {
		if err != nil && i >= retried {
			ro.scope.Event(ro.scope.ControlPlane, record.Event{Warning: true, Reason: "CleanupFailed", Message: record.Truncate(err.Error())})
		}
		if err != nil && !apierrors.IsForbidden(err) && !slices.Contains(ro.leftovers, leftovers[i]) {
			ro.leftovers = append(ro.leftovers, leftovers[i])
		}
	}
}

func (ro *round) removeLeftover(ctx context.Context, leftover schedule.Leftover) error {
	if leftover.MayHavePlan && leftover.Node != "" {
		workload, err := ro.scope.Workload(ctx)
		if err != nil {
			return err
		}
		dropPlan := client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, node.PlanAnnotation))
		if err := workload.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: leftover.Node}}, dropPlan); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing the plan of Node %s: %w", leftover.Node, nodestate.Explain(err))
		}
	}
	return ro.scope.DeleteBody(ctx, leftover.Run)
}
