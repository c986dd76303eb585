package kopsnode

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/protocol"
)

func (s *scope) set(condition metav1.Condition) {
	conditions.Set(s.kopsNode, nodestatus.Advised(s.kopsNode, condition))
}

func markDrifted(s *scope, message string) {
	s.set(metav1.Condition{Type: bootstrapv1.UpToDateCondition, Status: metav1.ConditionFalse, Reason: bootstrapv1.DriftedReason, Message: message})
}

func markUnknown(s *scope, conditionType string, p *problem.Problem) {
	s.set(metav1.Condition{Type: conditionType, Status: metav1.ConditionUnknown, Reason: p.Reason, Message: p.Message})
}

// reportProblem makes UpToDate unknown, but keeps what it last said while an answer is on its way. It returns any other error as it is.
func reportProblem(s *scope, err error) error {
	p := problem.From(err)
	if p == nil {
		return err
	}
	if p.Waiting && conditions.Has(s.kopsNode, bootstrapv1.UpToDateCondition) {
		return nil
	}
	markUnknown(s, bootstrapv1.UpToDateCondition, p)
	if s.target == nil {
		s.kopsNode.Status.TargetConfiguration = ""
	}
	return nil
}

func reportMaintenance(s *scope) {
	condition, results := nodestatus.Maintenance(s.kopsNode)
	s.set(condition)
	s.kopsNode.Status.MaintenanceResults = results
}

// reportNode says what needs no state store, so that it stays current while that is down.
func reportNode(s *scope, now time.Time) {
	n, status := s.kopsNode, &s.kopsNode.Status
	if s.node != nil {
		status.Version = record.TruncateTo(s.node.Status.NodeInfo.KubeletVersion, 64)
		expiry, _ := protocol.CertificatesExpiry(s.node.Annotations)
		status.CertificatesExpire = metav1.NewTime(expiry).Rfc3339Copy()
		nodestatus.ReportReboot(n, n, s.node)
	} else if !s.nodeProblem.Waiting && conditions.Has(n, bootstrapv1.RebootRequiredCondition) {
		markUnknown(s, bootstrapv1.RebootRequiredCondition, s.nodeProblem)
	}
	if status.CertificatesExpire.IsZero() {
		conditions.Delete(n, bootstrapv1.CertificatesValidCondition)
		return
	}
	condition, changesIn := nodestatus.Certificates(n, status.CertificatesExpire.Time, now, upgradeAdvice(s))
	s.set(condition)
	s.requeueIn(changesIn)
}

// upgradeAdvice says how the node can get what a new one has.
func upgradeAdvice(s *scope) string {
	upgrade := nodestatus.Upgrade{
		Holder: s.kopsNode, ControlPlane: s.controlPlane, Node: s.node, HasAgent: true, Kubelet: s.kopsNode.Status.Version,
		Refusal: s.judgment.Refusal, NeedsUpdate: s.judgment.NeedsUpdate,
	}
	if s.target != nil {
		upgrade.Version = s.target.Configuration.KubernetesVersion
	} else if s.kopsNode.Spec.Type == bootstrapv1.NodeTypeWorker {
		return preflight.RollingUpdateAdvice
	}
	return upgrade.Advice()
}
