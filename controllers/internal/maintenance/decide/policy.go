package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

const (
	defaultDrainTimeout  = 15 * time.Minute
	defaultSettleTimeout = 10 * time.Minute
)

// Policy is a KopsMaintenancePolicy, parsed, with the Machines that it selects.
type Policy struct {
	*bootstrapv1.KopsMaintenancePolicy
	// Invalid is why the policy cannot be understood. It then holds every Machine that it may mean.
	Invalid error

	selector labels.Selector
	windows  windows
	open     bool
	opens    time.Time

	members []*Machine
	all     tally
	domains map[string]*tally
}

// NewPolicy parses a policy for use in one World.
func NewPolicy(policy *bootstrapv1.KopsMaintenancePolicy) *Policy {
	p := &Policy{KopsMaintenancePolicy: policy}
	p.windows, p.Invalid = parseWindows(policy.Spec.Windows)
	var err error
	if p.selector, err = metav1.LabelSelectorAsSelector(&policy.Spec.Selector); err != nil {
		p.selector, p.Invalid = labels.Everything(), fmt.Errorf("spec.selector must be mended: %w", err)
	}
	return p
}

// fallbackPolicy governs the Machines that no policy selects.
func fallbackPolicy() *Policy {
	return &Policy{KopsMaintenancePolicy: &bootstrapv1.KopsMaintenancePolicy{}, open: true}
}

func (p *Policy) isFallback() bool { return p.Name == "" }

func (p *Policy) selects(m *Machine) bool { return p.selector.Matches(labels.Set(m.Labels)) }

// tally counts one group of Machines against one limit.
type tally struct {
	total, holding int
	// unavailable includes those that hold a slot.
	unavailable int
}

// counts reports whether the Machine is unavailable. Without a policy, a node that is down for
// some other reason stops nobody.
func (p *Policy) counts(m *Machine) bool {
	return (m.holds && !m.birth()) || (m.down != "" && !p.isFallback())
}

func (p *Policy) recount() {
	p.all, p.domains = tally{}, map[string]*tally{}
	for _, m := range p.members {
		p.add(m, 1)
	}
}

func (p *Policy) add(m *Machine, n int) {
	domain := p.domains[m.Spec.FailureDomain]
	if domain == nil {
		domain = &tally{}
		p.domains[m.Spec.FailureDomain] = domain
	}
	for _, t := range []*tally{&p.all, domain} {
		if !m.nodeDeleted() {
			t.total += n
		}
		if m.holds && !m.birth() {
			t.holding += n
		}
		if p.counts(m) {
			t.unavailable += n
		}
	}
}

func (t tally) limit(value *intstr.IntOrString) int {
	scaled, _ := intstr.GetScaledValueFromIntOrPercent(value, t.total, false) // Unset or malformed gives 0.
	return max(scaled, 1)
}

// fits reports whether m may hold a slot. A node that is down already may be worked on however
// many others are down, since that may be the mend and takes nothing more out of service.
func (p *Policy) fits(t tally, value *intstr.IntOrString, m *Machine) bool {
	holding, unavailable := t.holding, t.unavailable
	if !m.holds {
		holding++
	}
	if !p.counts(m) {
		unavailable++
	}
	if m.down != "" {
		return m.holds || holding <= t.limit(value)
	}
	return unavailable <= t.limit(value)
}

// gates are the policies that may keep the Machine's run from starting.
func (m *Machine) gates() []*Policy {
	if m.birth() {
		return nil
	}
	return m.policies
}

// full says which limit m would exceed, or nothing.
func (m *Machine) full() string {
	for _, p := range m.gates() {
		perDomain := p.Spec.MaxUnavailablePerFailureDomain
		switch fits := p.fits(p.all, p.Spec.MaxUnavailable, m); {
		case !fits && p.isFallback():
			return "another node of the cluster is in hand or broken, and no KopsMaintenancePolicy allows more than one"
		case !fits:
			return fmt.Sprintf("KopsMaintenancePolicy %s is at its maxUnavailable; its status names the nodes", p.Name)
		case perDomain != nil && !p.fits(*p.domains[m.Spec.FailureDomain], perDomain, m):
			return fmt.Sprintf("KopsMaintenancePolicy %s is at its limit for failure domain %q", p.Name, m.Spec.FailureDomain)
		}
	}
	return ""
}

// closed says which policy has no window open, or nothing.
func (m *Machine) closed() string {
	for _, p := range m.gates() {
		if !p.open {
			return fmt.Sprintf("the next window of KopsMaintenancePolicy %s opens at %s", p.Name, p.opens.Format(time.RFC3339))
		}
	}
	return ""
}

// held says which policy lets nothing start, or nothing.
func (m *Machine) held() string {
	for _, p := range m.gates() {
		if p.Invalid != nil {
			return fmt.Sprintf("KopsMaintenancePolicy %s is invalid: %v", p.Name, p.Invalid)
		}
		if p.Spec.Paused {
			return fmt.Sprintf("KopsMaintenancePolicy %s is paused", p.Name)
		}
	}
	return ""
}

// Rules are the strictest of what a Machine's policies say about a run.
type Rules struct {
	Drain                 bootstrapv1.DrainMode
	DrainTimeout          time.Duration
	DaemonSets, Workloads bool
	Soak, SettleTimeout   time.Duration
}

var drainModesByStrictness = []bootstrapv1.DrainMode{bootstrapv1.DrainSkip, bootstrapv1.DrainForce, bootstrapv1.DrainEvict}

// Rules merges the Machine's policies.
func (m *Machine) Rules() Rules {
	var rules Rules
	var drainTimeouts, settleTimeouts []time.Duration
	strictest := 0
	for _, p := range m.policies {
		mode := cmp.Or(p.Spec.Drain.Mode, bootstrapv1.DrainEvict)
		strictest = max(strictest, slices.Index(drainModesByStrictness, mode))
		if mode != bootstrapv1.DrainSkip {
			drainTimeouts = append(drainTimeouts, durationOr(p.Spec.Drain.Timeout, defaultDrainTimeout))
		}
		settle := p.Spec.Settle
		rules.DaemonSets = rules.DaemonSets || ptr.Deref(settle.DaemonSets, true)
		rules.Workloads = rules.Workloads || ptr.Deref(settle.Workloads, true)
		rules.Soak = max(rules.Soak, durationOr(settle.Soak, 0))
		settleTimeouts = append(settleTimeouts, durationOr(settle.Timeout, defaultSettleTimeout))
	}
	rules.SettleTimeout = slices.Min(settleTimeouts)
	if m.birth() {
		rules.DaemonSets, rules.Workloads, rules.Soak = false, false, 0
	}
	// Only a drain notes which pods were ready before.
	if run := m.Record.Run; run != nil && inService(run) {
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
