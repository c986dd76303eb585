package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/kstatus"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// With this many runs, some count or message changes all the time. Such progress is then written
// only so often. A change of state is always written at once.
const (
	manyRuns         = 5
	progressInterval = 10 * time.Second
)

func (ro *round) nextRollouts(ctx context.Context) capi.RolloutsBackup {
	all := capi.RolloutsBackup{}
	for name, group := range ro.scope.Groups {
		all[name] = ro.decision.Rollouts(name, ro.rolloutTarget(ctx, group))
	}
	return all
}

// report writes where things stand to the control plane, the policies and the groups.
func (ro *round) report(ctx context.Context, rollouts capi.RolloutsBackup) (errs []error) {
	due := ro.progressAt.Add(progressInterval)
	withProgress := len(ro.decision.Table.Slots) < manyRuns || !ro.snapshot.Now.Before(due)
	if withProgress {
		ro.progressAt = ro.snapshot.Now
	} else {
		ro.wakeIn(due.Sub(ro.snapshot.Now))
	}
	if summary := ro.decision.Summary(); !summary.Provisional() && (withProgress || changesState(ro.scope.ControlPlane.Status.Conditions, summary.Condition)) {
		errs = append(errs, ro.setCondition(ctx, summary.Condition))
	}
	for i := range ro.scope.Policies {
		errs = append(errs, ro.reportPolicy(ctx, &ro.scope.Policies[i], withProgress))
	}
	for _, g := range ro.snapshot.Groups {
		if withProgress || !equality.Semantic.DeepEqual(schedule.Backup(g.Rollouts), schedule.Backup(rollouts[g.Name])) {
			errs = append(errs, ro.storeRollouts(ctx, ro.scope.Groups[g.Name], g.Rollouts, rollouts[g.Name]))
		}
	}
	return errs
}

func changesState(conditions []metav1.Condition, next metav1.Condition) bool {
	was := meta.FindStatusCondition(conditions, next.Type)
	return was == nil || was.Status != next.Status || was.Reason != next.Reason
}

func (ro *round) setCondition(ctx context.Context, condition metav1.Condition) error {
	updated := ro.scope.ControlPlane.DeepCopy()
	condition.ObservedGeneration = updated.Generation
	if !meta.SetStatusCondition(&updated.Status.Conditions, condition) {
		return nil
	}
	if err := ro.scope.PatchStatus(ctx, updated, ro.scope.ControlPlane); err != nil {
		return fmt.Errorf("setting the %s condition: %w", condition.Type, err)
	}
	ro.scope.ControlPlane = updated
	return nil
}

func (ro *round) reportPolicy(ctx context.Context, policy *bootstrapv1.KopsMaintenancePolicy, withProgress bool) error {
	if adopted := policy.DeepCopy(); ro.scope.Adopt(adopted) {
		if err := ro.scope.Patch(ctx, adopted, policy); err != nil {
			return fmt.Errorf("adopting KopsMaintenancePolicy %s: %w", policy.Name, err)
		}
		policy = adopted
	}
	status, summary := ro.decision.PolicyStatus(policy.Name)
	if policy.Status.ObservedGeneration == policy.Generation && (summary.Provisional() || (!withProgress && !changesState(policy.Status.Conditions, summary.Condition))) {
		return nil
	}
	return ro.writePolicyStatus(ctx, policy, status)
}

func (ro *round) writePolicyStatus(ctx context.Context, policy *bootstrapv1.KopsMaintenancePolicy, status bootstrapv1.KopsMaintenancePolicyStatus) error {
	updated := policy.DeepCopy()
	conditions := updated.Status.Conditions
	for _, condition := range status.Conditions {
		condition.ObservedGeneration = policy.Generation
		meta.SetStatusCondition(&conditions, condition)
	}
	status.Conditions = conditions
	if kstatus.SetForPolicy(&status, policy.Generation); equality.Semantic.DeepEqual(status, policy.Status) {
		return nil
	}
	updated.Status = status
	if err := ro.scope.UpdateStatus(ctx, updated); err != nil {
		return fmt.Errorf("writing the status of KopsMaintenancePolicy %s: %w", policy.Name, err)
	}
	return nil
}

func (ro *round) storeRollouts(ctx context.Context, group capi.Group, before, rollouts bootstrapv1.MaintenanceRollouts) error {
	held, spent := record.HeldVersion(rollouts), ro.decision.ApprovalSpent(capi.Key(group), rollouts)
	if ro.snapshot.Paused || (equality.Semantic.DeepEqual(rollouts, before) && held == group.GetAnnotations()[bootstrapv1.RolloutVersionAnnotation] && !spent) {
		return nil
	}
	text, err := record.EncodeRollouts(rollouts)
	if err != nil {
		return err
	}
	updated := group.DeepCopyObject().(capi.Group)
	nodestate.SetAnnotation(updated, bootstrapv1.RolloutsAnnotation, text)
	nodestate.SetAnnotation(updated, bootstrapv1.RolloutVersionAnnotation, held)
	if spent {
		nodestate.SetAnnotation(updated, node.ApproveAnnotation, "")
	}
	if err := ro.scope.Patch(ctx, updated, group); err != nil {
		return fmt.Errorf("recording the rollout of %s: %w", record.NameGroup(capi.Key(group)), err)
	}
	for _, kind := range record.Kinds {
		if was, is := before[kind], rollouts[kind]; is.ID != was.ID || is.State != was.State {
			ro.scope.Event(updated, record.EventForRollout(kind, is))
			ro.wakeIn(Soon)
		}
	}
	return nil
}

// damaged is stored state that only a person can fix.
type damaged struct{ error }

// stall says why nothing can be decided, if there is anything to do.
func (ro *round) stall(ctx context.Context, cause error) (ctrl.Result, error) {
	_, isDamaged := errors.AsType[damaged](cause)
	err := ro.reportStalled(ctx, cause, isDamaged)
	// A watch tells when those two are over.
	if !isDamaged && !errors.Is(cause, nodestate.ErrUnreachable) {
		err = errors.Join(cause, err)
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: ro.next}, nil
}

func (ro *round) reportStalled(ctx context.Context, cause error, isDamaged bool) error {
	snapshot, err := ro.scope.Snapshot(ctx)
	if err != nil {
		return err
	}
	was := meta.FindStatusCondition(ro.scope.ControlPlane.Status.Conditions, controlplanev1.MaintainingCondition)
	if !isDamaged && !schedule.HasWork(&snapshot.Snapshot) && (was == nil || was.Reason == controlplanev1.MaintenanceIdleReason) {
		return nil
	}
	stalled := metav1.Condition{
		Type: controlplanev1.MaintainingCondition, Status: metav1.ConditionUnknown, Reason: controlplanev1.MaintenanceStalledReason, Message: record.Truncate(cause.Error()),
	}
	errs := []error{ro.retryConflict(ro.setCondition(ctx, stalled))}
	for i := range ro.scope.Policies {
		status := ro.scope.Policies[i].Status
		status.Conditions = []metav1.Condition{stalled}
		errs = append(errs, ro.retryConflict(ro.writePolicyStatus(ctx, &ro.scope.Policies[i], status)))
	}
	return errors.Join(errs...)
}
