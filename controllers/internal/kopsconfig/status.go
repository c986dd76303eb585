package kopsconfig

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/protocol"
)

func mark(s *scope, conditionType string, status metav1.ConditionStatus, reason, message string) {
	conditions.Set(s.config, metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message})
}

func markReady(s *scope, secretName string) {
	status := &s.config.Status
	status.DataSecretName, status.Ready, status.Initialization.DataSecretCreated = secretName, true, new(true)
	mark(s, bootstrapv1.ReadyCondition, metav1.ConditionTrue, bootstrapv1.DataSecretCreatedReason, "")
}

func markUpToDate(s *scope, current *bootstrap.Node) {
	s.current = current
	mark(s, bootstrapv1.UpToDateCondition, metav1.ConditionTrue, bootstrapv1.UpToDateReason, "")
}

// reportProblem is the one place where a Problem becomes a condition: Ready while there is no
// data, and UpToDate afterwards. It returns any other error as it is.
func reportProblem(s *scope, err error) error {
	p := problem.From(err)
	if p == nil {
		return err
	}
	if !p.Waiting {
		s.requeueIn(problemRetry)
	}
	hasData := s.secret != nil || s.machine != nil && capi.HasBooted(s.machine) || s.config.Status.DataSecretName != "" && s.config.Status.DataSecretName != s.config.Name
	switch {
	case !hasData:
		s.waiting = p.Waiting
		mark(s, bootstrapv1.ReadyCondition, metav1.ConditionFalse, p.Reason, p.Message)
		conditions.Delete(s.config, bootstrapv1.UpToDateCondition)
		s.config.Status.TargetConfiguration = ""
	case !p.Waiting || !conditions.Has(s.config, bootstrapv1.UpToDateCondition):
		mark(s, bootstrapv1.UpToDateCondition, metav1.ConditionUnknown, p.Reason, p.Message)
		s.config.Status.TargetConfiguration = ""
	}
	return nil
}

func reportPause(s *scope) bool {
	var message string
	switch {
	case s.cluster != nil && ptr.Deref(s.cluster.Spec.Paused, false):
		message = "the Cluster's spec.paused is true"
	case annotations.HasPaused(s.config):
		message = "the KopsConfig has the annotation " + clusterv1.PausedAnnotation
	default:
		mark(s, clusterv1.PausedCondition, metav1.ConditionFalse, clusterv1.NotPausedReason, "")
		return false
	}
	mark(s, clusterv1.PausedCondition, metav1.ConditionTrue, clusterv1.PausedReason, message)
	return true
}

func reportAgent(s *scope, hasAgent bool) {
	switch {
	case hasAgent:
		mark(s, bootstrapv1.AgentConfiguredCondition, metav1.ConditionTrue, bootstrapv1.AgentConfiguredReason, "")
	case s.config.Spec.Agent == bootstrapv1.AgentSkip:
		mark(s, bootstrapv1.AgentConfiguredCondition, metav1.ConditionFalse, bootstrapv1.AgentSkippedReason,
			"spec.agent is Skip, so the node can change only by replacement")
	default:
		mark(s, bootstrapv1.AgentConfiguredCondition, metav1.ConditionFalse, bootstrapv1.NoAgentSourceReason,
			"this build of the manager knows no agent, so the node can change only by replacement: set spec.agent on the KopsManagedControlPlane")
	}
}

func reportCertificates(s *scope, expiry, now time.Time) {
	date := expiry.UTC().Format(time.RFC3339)
	switch left := expiry.Sub(now); protocol.CertificateStateAt(expiry, now) {
	case protocol.CertificatesExpired:
		mark(s, bootstrapv1.CertificatesValidCondition, metav1.ConditionFalse, bootstrapv1.CertificatesExpiredReason,
			"the node's certificates expired at "+date+": replace the Machine, since its agent can no longer be reached")
	case protocol.CertificatesExpiring:
		mark(s, bootstrapv1.CertificatesValidCondition, metav1.ConditionFalse, bootstrapv1.CertificatesExpiringReason,
			"the node's certificates expire at "+date+" and kOps never renews them: "+upgradeAdvice(s))
		s.requeueIn(left)
	default:
		mark(s, bootstrapv1.CertificatesValidCondition, metav1.ConditionTrue, bootstrapv1.CertificatesValidReason,
			"the node's certificates expire at "+date)
		s.requeueIn(left - protocol.ExpiryWarning)
	}
}

// warnOfChanges records an event for each condition that has turned bad since before.
func (r *Reconciler) warnOfChanges(config *bootstrapv1.KopsConfig, before []metav1.Condition) {
	for _, now := range config.Status.Conditions {
		was := meta.FindStatusCondition(before, now.Type)
		if needsAttention(now) && (was == nil || was.Reason != now.Reason) {
			note := (&problem.Problem{Message: now.Message}).Note()
			r.Recorder.Eventf(config, nil, corev1.EventTypeWarning, now.Reason, "Render", "%s", note)
		}
	}
}

func needsAttention(condition metav1.Condition) bool {
	switch condition.Type {
	case bootstrapv1.ReadyCondition, bootstrapv1.CertificatesValidCondition:
		return condition.Status == metav1.ConditionFalse && !strings.HasPrefix(condition.Reason, "WaitingFor")
	case bootstrapv1.InfrastructureValidCondition:
		return condition.Status == metav1.ConditionFalse
	case bootstrapv1.UpToDateCondition:
		// A store that is down is told once, on the control plane, and not on each of its Machines.
		return slices.Contains([]string{bootstrapv1.DriftedReason, bootstrapv1.TemplateChangedReason, bootstrapv1.SecretConflictReason}, condition.Reason)
	}
	return false
}
