package config

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/infrastructure"
	"github.com/capkops/capkops/controllers/internal/problem"
)

// checkInfrastructure holds back the first Secret from an instance that could not join, since the
// provider launches it as soon as the Secret exists. A pool is checked for life, but data that it
// has is never held back: it would go stale.
func (r *Reconciler) checkInfrastructure(ctx context.Context, s *scope, group string) error {
	subject := infrastructure.Subject{Cluster: s.cluster, Served: s.config.Spec.ConfigSource == bootstrapv1.ConfigSourceServed}
	if s.machine != nil {
		subject.Machine = s.machine.Spec
	} else {
		subject.Machine = s.pool.Spec.Template.Spec
	}
	first := s.secret == nil && s.config.Status.DataSecretName == ""
	if !subject.IsChecked() || s.machine != nil && !first {
		return nil
	}
	view, err := r.Stores.View(s.controlPlane)
	if err != nil || view.Cluster.BareMetal {
		return err
	}
	if s.pool != nil {
		s.lookAgainIn(r.RefreshInterval)
	}

	expected, err := view.Snapshot.Launch(group, nil)
	if unknown, ok := errors.AsType[*bootstrap.Error](err); ok {
		mark(s, bootstrapv1.InfrastructureValidCondition, metav1.ConditionUnknown, bootstrapv1.InfrastructureUnknownReason, unknown.Message)
		return nil
	} else if err != nil {
		return err
	}
	report, err := infrastructure.Check(ctx, r.Live, subject, expected)
	if err != nil && first {
		return err
	} else if err != nil {
		mark(s, bootstrapv1.InfrastructureValidCondition, metav1.ConditionUnknown, bootstrapv1.InfrastructureUnknownReason, err.Error())
		return nil
	}

	switch {
	case report.Message == "":
		mark(s, bootstrapv1.InfrastructureValidCondition, metav1.ConditionTrue, bootstrapv1.InfrastructureValidReason, "")
	case !report.CannotJoin:
		mark(s, bootstrapv1.InfrastructureValidCondition, metav1.ConditionFalse, bootstrapv1.InfrastructureDiffersReason, report.Message)
	default:
		mark(s, bootstrapv1.InfrastructureValidCondition, metav1.ConditionFalse, bootstrapv1.InfrastructureCannotJoinReason, report.Message)
		if first && s.config.Annotations[bootstrapv1.InfrastructureCheckAnnotation] != bootstrapv1.InfrastructureCheckWarn {
			return problem.New(bootstrapv1.InfrastructureCannotJoinReason, "%s\nTo launch it all the same, annotate the KopsConfig with %s=%s",
				report.Message, bootstrapv1.InfrastructureCheckAnnotation, bootstrapv1.InfrastructureCheckWarn)
		}
	}
	return nil
}
