package kopsconfig

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
)

func reportMaintenance(s *scope) {
	if s.machine == nil {
		return
	}
	condition, results := nodestatus.Maintenance(s.machine)
	conditions.Set(s.config, condition)
	s.config.Status.MaintenanceResults = results
}

// upgradeAdvice says how the node can get what a new one has.
func upgradeAdvice(s *scope) string {
	upgrade := nodestatus.Upgrade{
		Holder: s.machine, ControlPlane: s.controlPlane, Node: s.node, Refusal: s.refusal,
		HasAgent: s.config.Spec.Agent != bootstrapv1.AgentSkip, Kubelet: s.machine.Spec.Version,
	}
	if configured := conditions.Get(s.config, bootstrapv1.AgentConfiguredCondition); configured != nil {
		upgrade.HasAgent = configured.Status == metav1.ConditionTrue
	}
	if s.version != nil {
		upgrade.Version = s.version.value
	}
	return upgrade.Advice()
}
