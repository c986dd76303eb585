package kopsconfig

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/problem"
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
	condition, changesIn := nodestatus.Certificates(s.machine, expiry, now, upgradeAdvice(s))
	conditions.Set(s.config, condition)
	if changesIn > 0 {
		s.requeueIn(changesIn)
	}
}
