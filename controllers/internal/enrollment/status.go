package enrollment

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// setCondition removes the condition if it is nil, and reports whether anything has changed.
func setCondition(conditions *[]metav1.Condition, conditionType string, condition *metav1.Condition, generation int64) bool {
	if condition == nil {
		return meta.RemoveStatusCondition(conditions, conditionType)
	}
	condition.ObservedGeneration = generation
	return meta.SetStatusCondition(conditions, *condition)
}

func (ro *round) setEnrolled(ctx context.Context, object *bootstrapv1.KopsNode, condition *metav1.Condition) error {
	updated := object.DeepCopy()
	if !setCondition(&updated.Status.Conditions, bootstrapv1.EnrolledCondition, condition, object.Generation) {
		return nil
	}
	if ro.statusWrites++; ro.statusWrites > maxChanges {
		return errStale
	}
	if err := ro.Client.Status().Patch(ctx, updated, nodestate.LockedPatch(object)); err != nil {
		return fmt.Errorf("updating the KopsNode's status: %w", err)
	}
	return nil
}

// report sets NodesEnrolled from what reconcileNodes returned, and returns the errors that are worth a retry.
func (s *scope) report(ctx context.Context, tally *enroll.Tally, cause error) error {
	condition := &metav1.Condition{Type: controlplanev1.NodesEnrolledCondition, Status: metav1.ConditionFalse, Reason: controlplanev1.EnrollmentIncompleteReason}
	old := meta.FindStatusCondition(s.controlPlane.Status.Conditions, condition.Type)
	switch {
	case tally != nil:
		condition = tally.Condition(s.settings, s.storeGroups())
	case errors.Is(cause, nodestate.ErrUnreachable):
		// The connection wakes this controller. Until then what was last seen stands, so that a restart changes no status.
		if cause = nil; old != nil && old.ObservedGeneration == s.controlPlane.Generation {
			return nil
		}
		condition.Status, condition.Reason = metav1.ConditionUnknown, controlplanev1.EnrollmentInProgressReason
		condition.Message = "waiting for a connection to the workload cluster: see the Available condition"
	default:
		condition.Message = record.Truncate(cause.Error())
	}
	updated := s.controlPlane.DeepCopy()
	if !s.enrolls() || !setCondition(&updated.Status.Conditions, controlplanev1.NodesEnrolledCondition, condition, updated.Generation) {
		return cause
	}
	if err := s.Client.Status().Patch(ctx, updated, nodestate.LockedPatch(s.controlPlane)); s.retryIfStale(err) != nil {
		return errors.Join(cause, fmt.Errorf("updating the control plane's status: %w", err))
	}
	return cause
}
