package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/selection"
)

const (
	defaultLoadBalancerDelay = 5 * time.Second
	// An AWS Network Load Balancer takes minutes to register a target.
	defaultRejoinDelay   = 5 * time.Minute
	defaultDrainTimeout  = 15 * time.Minute
	defaultSettleTimeout = 10 * time.Minute
	defaultCanarySoak    = 10 * time.Minute
)

// policy is a KopsMaintenancePolicy, parsed at one moment.
type policy struct {
	*bootstrapv1.KopsMaintenancePolicy
	selector labels.Selector
	// invalid is why the policy cannot be understood. It then holds every node that it may mean.
	invalid error
	// held is why it lets nothing start, and closed why it does not now.
	held, closed record.Wait
	// opens is zero while a window is open. opened and opensNext are the latest and the next opening, whether one is or not.
	opens, opened, opensNext time.Time
	gates                    run.Gates
	// invalidGates is invalid, if the fault is in the gates.
	invalidGates error
	// full is the wait of a node that would exceed its maxUnavailable.
	full record.Wait
}

func parsePolicy(object *bootstrapv1.KopsMaintenancePolicy, now time.Time) *policy {
	p := &policy{KopsMaintenancePolicy: object}
	var parsed windows
	var err error
	parsed, p.invalid = parseWindows(object.Spec.Windows)
	if p.selector, err = selection.OfPolicy(&object.Spec); err != nil {
		p.invalid = fmt.Errorf("spec.selector must be fixed: %w", err)
	}
	p.gates, p.invalidGates = parseGates(object)
	if p.invalid = cmp.Or(p.invalid, p.invalidGates); p.invalid != nil {
		p.held = record.Waitf(bootstrapv1.WaitPolicyInvalidReason, "KopsMaintenancePolicy %s is invalid: %v", p.Name, p.invalid)
	} else if p.Spec.Paused {
		p.held = record.Waitf(bootstrapv1.WaitPolicyPausedReason, "KopsMaintenancePolicy %s is paused", p.Name)
	}
	p.opened, p.opensNext = parsed.openings(now)
	if open, opens := parsed.at(now); !open {
		p.opens, p.closed = opens, record.Waitf(bootstrapv1.WaitWindowClosedReason, "the next window of KopsMaintenancePolicy %s opens at %s", p.Name, opens.Format(time.RFC3339))
	}
	p.full = record.Waitf(bootstrapv1.WaitMaxUnavailableReason, "KopsMaintenancePolicy %s is at its maxUnavailable; its status names the nodes", p.Name)
	return p
}

// defaultPolicy governs the nodes that no policy selects.
func defaultPolicy() *policy {
	return &policy{KopsMaintenancePolicy: &bootstrapv1.KopsMaintenancePolicy{}, full: record.Wait{
		Reason:  bootstrapv1.WaitMaxUnavailableReason,
		Message: "another node of the cluster is under maintenance or broken, and no KopsMaintenancePolicy allows more than one",
	}}
}

func (p *policy) isDefault() bool { return p.Name == "" }

func (p *policy) selects(m *member) bool { return p.selector.Matches(labels.Set(m.Labels)) }

// limitedBy returns the policies that may keep the node's run from starting.
func (m *member) limitedBy() []*policy {
	if m.firstPackages() {
		return nil
	}
	return m.policies
}

// closed says which policy has no window open.
func (m *member) closed() (wait record.Wait) {
	for _, p := range m.limitedBy() {
		wait = cmp.Or(wait, p.closed)
	}
	return wait
}

// held says which pause or policy lets nothing start. None keeps a new node from its first packages.
func (m *member) held() (wait record.Wait) {
	if !m.firstPackages() {
		wait = m.hold
	}
	for _, p := range m.limitedBy() {
		wait = cmp.Or(wait, p.held)
	}
	return wait
}

func (m *member) minimal() bool {
	return !slices.ContainsFunc(m.policies, func(p *policy) bool { return p.Spec.Disruption != bootstrapv1.UpgradeMinimal })
}

// CanaryRules are the strictest of what a group's policies say about its canary. Without one, Nodes is zero.
type CanaryRules struct {
	Nodes    int
	Soak     time.Duration
	Approval bool
}

func canaryRulesOf(members ...*member) (rules CanaryRules) {
	for _, m := range members {
		for _, p := range m.policies {
			if canary := p.Spec.Canary; canary.Nodes > 0 {
				rules.Nodes = min(cmp.Or(rules.Nodes, int(canary.Nodes)), int(canary.Nodes))
				rules.Soak, rules.Approval = max(rules.Soak, durationOr(canary.Soak, defaultCanarySoak)), rules.Approval || canary.RequireApproval
			}
		}
	}
	return rules
}

var drainModesByStrictness = []bootstrapv1.DrainMode{bootstrapv1.DrainSkip, bootstrapv1.DrainForce, bootstrapv1.DrainEvict}

// rules merges the node's policies.
func (m *member) rules() run.Rules {
	var rules run.Rules
	var drainTimeouts, settleTimeouts []time.Duration
	strictest := 0
	for _, p := range m.policies {
		mode := cmp.Or(p.Spec.Drain.Mode, bootstrapv1.DrainEvict)
		strictest = max(strictest, slices.Index(drainModesByStrictness, mode))
		if mode != bootstrapv1.DrainSkip {
			drainTimeouts = append(drainTimeouts, durationOr(p.Spec.Drain.Timeout, defaultDrainTimeout))
		}
		rules.LoadBalancerDelay = max(rules.LoadBalancerDelay, durationOr(p.Spec.Drain.LoadBalancerDelay, defaultLoadBalancerDelay))
		if limit := p.Spec.ApplyTimeout; limit != nil {
			rules.ApplyTimeout = min(cmp.Or(rules.ApplyTimeout, limit.Duration), limit.Duration)
		}
		settle := p.Spec.Settle
		rules.DaemonSets = rules.DaemonSets || ptr.Deref(settle.DaemonSets, true)
		rules.Workloads = rules.Workloads || ptr.Deref(settle.Workloads, true)
		rules.RejoinDelay = max(rules.RejoinDelay, durationOr(settle.LoadBalancerDelay, defaultRejoinDelay))
		rules.Soak = max(rules.Soak, durationOr(settle.Soak, 0))
		settleTimeouts = append(settleTimeouts, durationOr(settle.Timeout, defaultSettleTimeout))
	}
	rules.SettleTimeout, rules.Gates = slices.Min(settleTimeouts), m.gates()
	if m.firstPackages() {
		rules.DaemonSets, rules.Workloads, rules.Soak = false, false, 0
	}
	if current := m.Record.Run; current != nil && !run.NotesPods(current) {
		rules.DaemonSets = false
	}
	// To give up sooner is stricter, and so is to force later.
	switch rules.Drain = drainModesByStrictness[strictest]; rules.Drain {
	case bootstrapv1.DrainEvict:
		rules.DrainTimeout = slices.Min(drainTimeouts)
	case bootstrapv1.DrainForce:
		rules.DrainTimeout = slices.Max(drainTimeouts)
	}
	return rules
}

func durationOr(value *metav1.Duration, fallback time.Duration) time.Duration {
	if value == nil {
		return fallback
	}
	return value.Duration
}
