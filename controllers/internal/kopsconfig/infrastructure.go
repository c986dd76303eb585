package kopsconfig

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/infracluster"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/problem"
)

// A launch is polled, since a watch would keep every one of the provider's machines in memory for
// the sake of the few that are starting.
const (
	firstLaunchPoll = 10 * time.Second
	lastLaunchPoll  = time.Minute
)

// checkInfrastructure holds back the first Secret from an instance that could not join, since the
// provider launches it as soon as the Secret exists. After that it only reports: on a Machine until
// it has a Node, and on a pool for life.
func (r *Reconciler) checkInfrastructure(ctx context.Context, s *scope, group string) error {
	first := s.secret == nil && s.config.Status.DataSecretName == ""
	subject, due := r.infrastructureSubject(s)
	if !due {
		return nil
	}
	view, err := r.Stores.View(s.controlPlane)
	if err != nil || view.Cluster.BareMetal {
		return err
	}
	expected, err := view.Launch(group)
	if unknown, ok := errors.AsType[*bootstrap.Error](err); ok {
		mark(s, bootstrapv1.InfrastructureValidCondition, metav1.ConditionUnknown, bootstrapv1.InfrastructureUnknownReason, unknown.Message)
		return nil
	} else if err != nil {
		return err
	}
	report, err := infracluster.Check(ctx, r.Infrastructure, subject, view.Cluster.CloudProvider, expected)
	if err != nil && first {
		return err
	} else if err != nil {
		mark(s, bootstrapv1.InfrastructureValidCondition, metav1.ConditionUnknown, bootstrapv1.InfrastructureUnknownReason, err.Error())
		return nil
	}
	markInfrastructure(s, report)
	if report.CannotJoin && first && s.config.Annotations[bootstrapv1.InfrastructureCheckAnnotation] != bootstrapv1.InfrastructureCheckWarn {
		return problem.New(bootstrapv1.InfrastructureCannotJoinReason, "%s\nTo launch it all the same, annotate the KopsConfig with %s=%s",
			report.Message, bootstrapv1.InfrastructureCheckAnnotation, bootstrapv1.InfrastructureCheckWarn)
	}
	return nil
}

// infrastructureSubject says whether a check is due, and schedules the next.
func (r *Reconciler) infrastructureSubject(s *scope) (_ infracluster.Subject, due bool) {
	subject := infracluster.Subject{Cluster: s.cluster, Served: s.config.Spec.ConfigSource == bootstrapv1.ConfigSourceServed}
	if s.pool != nil {
		subject.Machine = s.pool.Spec.Template.Spec
	} else {
		subject.Machine = s.machine.Spec
	}
	if !subject.IsChecked() {
		return subject, false
	}
	var age time.Duration
	if s.secret != nil {
		age = r.Clock.Since(s.secret.CreationTimestamp.Time)
	}
	poll := min(max(age/4, firstLaunchPoll), lastLaunchPoll)
	switch {
	case s.pool != nil:
		s.requeueIn(min(poll, r.RefreshInterval))
		return subject, true
	case s.machine.Status.NodeRef.IsDefined() || !s.machine.DeletionTimestamp.IsZero():
		// One last check takes back an error that the provider has overcome.
		return subject, conditions.GetReason(s.config, bootstrapv1.InfrastructureValidCondition) == bootstrapv1.InfrastructureLaunchFailedReason
	}
	s.requeueIn(poll)
	// The reconciles that follow the first Secret at once are caused by its own writes. They check
	// only if the status that had the first result was not stored.
	aged := age >= firstLaunchPoll/2
	subject.Launching = aged && !capi.HasBooted(s.machine)
	return subject, !s.wasReady || aged
}

func markInfrastructure(s *scope, report infracluster.Report) {
	status, reason := metav1.ConditionFalse, bootstrapv1.InfrastructureDiffersReason
	switch {
	case report.Message == "":
		status, reason = metav1.ConditionTrue, bootstrapv1.InfrastructureValidReason
	case report.CannotJoin:
		reason = bootstrapv1.InfrastructureCannotJoinReason
	case report.LaunchFailed:
		reason = bootstrapv1.InfrastructureLaunchFailedReason
	}
	mark(s, bootstrapv1.InfrastructureValidCondition, status, reason, report.Message)
}
