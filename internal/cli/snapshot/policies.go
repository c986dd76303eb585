package snapshot

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// Policy is a KopsMaintenancePolicy with its selector.
type Policy struct {
	*bootstrapv1.KopsMaintenancePolicy
	selector labels.Selector
}

func policiesOf(cluster string, objects []bootstrapv1.KopsMaintenancePolicy) (own, others []Policy) {
	for i := range objects {
		if p := (Policy{&objects[i], schedule.SelectorOf(&objects[i])}); p.Spec.ClusterName == cluster {
			own = append(own, p)
		} else {
			others = append(others, p)
		}
	}
	return own, others
}

func (p Policy) selects(w Worker) bool { return p.selector.Matches(w.Labels()) }

// HasGates reports whether the policy has a gate of any kind.
func (p Policy) HasGates() bool {
	gates := p.Spec.Gates
	return len(gates.Pods)+len(gates.Alerts)+len(gates.Checks.Before)+len(gates.Checks.After) > 0
}

// PoliciesOf returns those that select any of the workers.
func (s *Snapshot) PoliciesOf(workers ...Worker) []Policy {
	return slices.DeleteFunc(slices.Clone(s.Policies), func(p Policy) bool { return !slices.ContainsFunc(workers, p.selects) })
}

// GateWait is something that waits at a policy's gate.
type GateWait struct {
	// Who is a node, a group or a policy, with its kind.
	Who string
	record.Wait
	// OfPolicy says that no node or rollout tells of this wait, as with automatic maintenance.
	OfPolicy bool
}

var gateReasons = []string{
	bootstrapv1.WaitBlockingPodsReason, bootstrapv1.WaitAlertsFiringReason, bootstrapv1.WaitGateUnreadableReason, bootstrapv1.WaitForChecksReason,
}

// GateWaits returns what the manager has found to be blocked by a gate.
func (s *Snapshot) GateWaits() (waits []GateWait) {
	add := func(wait GateWait) {
		repeats := func(told GateWait) bool {
			return wait.OfPolicy && told.Reason == wait.Reason && strings.Contains(wait.Message, told.Message)
		}
		if slices.Contains(gateReasons, wait.Reason) && !slices.ContainsFunc(waits, repeats) {
			waits = append(waits, wait)
		}
	}
	for _, w := range s.Workers {
		status := record.StatusOf(w.Holder)
		add(GateWait{Who: w.Title(), Wait: record.Wait{Reason: status.Reason, Message: status.Message}})
	}
	for _, group := range s.Groups {
		rollouts, _ := record.ReadRollouts(group) // Damage is reported with the rollouts.
		for _, kind := range slices.Sorted(maps.Keys(rollouts)) {
			if rollout := rollouts[kind]; rollout.State == bootstrapv1.RolloutRunning {
				add(GateWait{Who: record.NameGroup(capi.Key(group)), Wait: record.Wait{Reason: rollout.Reason, Message: rollout.Message}})
			}
		}
	}
	for _, p := range s.PoliciesOf(s.Workers...) {
		// While a node is under maintenance, the condition speaks of that one.
		wait := record.Wait{Reason: p.Status.WaitingReason, Message: "its next node waits at a gate"}
		if c := meta.FindStatusCondition(p.Status.Conditions, controlplanev1.MaintainingCondition); c != nil && c.Reason == controlplanev1.MaintenanceWaitingReason {
			wait.Message = c.Message
		}
		add(GateWait{Who: "KopsMaintenancePolicy " + p.Name, Wait: wait, OfPolicy: true})
	}
	return waits
}

func (w GateWait) String() string { return w.Who + " waits (" + w.Reason + "): " + w.Message }
