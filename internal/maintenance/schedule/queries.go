package schedule

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// SelectorOf returns what picks a policy's Machines and KopsNodes.
func SelectorOf(policy *bootstrapv1.KopsMaintenancePolicy) labels.Selector {
	return parsePolicy(policy, time.Time{}).selector
}

// LiftedByPausing reports whether the halt ends once the manager has seen that policy paused.
func (h Halt) LiftedByPausing(policy string) bool {
	return h.Policy == policy || (h.Request.Source == bootstrapv1.SourcePolicy && h.Owner == policy)
}

// Underway reports whether the canary is being tried, or awaits approval.
func (k *Canary) Underway() bool {
	return k.State == CanaryRunning || k.State == CanarySoaking || k.State == CanaryAwaitingApproval
}

// ApprovedOn names the object that takes the canary's approval, as capkops approve does.
func (k *Canary) ApprovedOn() string {
	if k.Group == "" && len(k.Nodes) > 0 {
		return k.Nodes[0].Machine
	}
	return record.GroupArgument(k.Group)
}
