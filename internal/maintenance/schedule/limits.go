package schedule

import (
	"k8s.io/apimachinery/pkg/util/intstr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// maxFirstPackages bounds the slot table in a large scale-up.
const maxFirstPackages = 100

// usage counts a cluster's nodes against its policies' limits, as slots are handed out.
type usage struct {
	tallies          map[tallyKey]*tally
	taken            map[*member]bool
	slots, slotLimit int
	runs             runs
}

// tallyKey stands for all of a policy's nodes, or for those in one failure domain.
type tallyKey struct {
	policy   *policy
	byDomain bool
	domain   string
}

type tally struct {
	total, holding int
	// unavailable includes those that hold a slot.
	unavailable int
}

func (c *Cluster) newUsage() *usage {
	u := &usage{tallies: map[tallyKey]*tally{}, taken: map[*member]bool{}, slots: len(c.table.Slots), slotLimit: c.snapshot.SlotLimit}
	for _, m := range c.members {
		u.count(m, 1)
	}
	return u
}

func (u *usage) of(key tallyKey) *tally {
	t := u.tallies[key]
	if t == nil {
		t = &tally{}
		u.tallies[key] = t
	}
	return t
}

func (u *usage) holds(m *member) bool { return m.holdsSlot || u.taken[m] }

// unavailable says how the node counts. Without a policy, one that is down for some other reason stops nobody.
func (u *usage) unavailable(p *policy, m *member) bool {
	return (u.holds(m) && !m.firstPackages()) || (m.down != "" && !p.isDefault())
}

func (u *usage) count(m *member, n int) {
	add := func(key tallyKey) {
		t := u.of(key)
		if !m.nodeDeleted() {
			t.total += n
		}
		if u.holds(m) && !m.firstPackages() {
			t.holding += n
		}
		if u.unavailable(key.policy, m) {
			t.unavailable += n
		}
	}
	u.countRun(m, n)
	for _, p := range m.policies {
		if add(tallyKey{policy: p}); p.Spec.MaxUnavailablePerFailureDomain != nil {
			add(tallyKey{p, true, m.FailureDomain})
		}
	}
}

func (u *usage) take(m *member) {
	u.count(m, -1)
	u.taken[m], u.slots = true, u.slots+1
	u.count(m, 1)
}

func (t *tally) limit(value *intstr.IntOrString) int {
	scaled, _ := intstr.GetScaledValueFromIntOrPercent(value, t.total, false) // Unset or malformed gives 0.
	return max(scaled, 1)
}

// fits reports whether m may hold a slot. A node that is down already may be worked on however
// many others are down, since that may be the fix and takes nothing more out of service.
func (u *usage) fits(key tallyKey, value *intstr.IntOrString, m *member) bool {
	t := u.of(key)
	if m.down != "" {
		return u.holds(m) || t.holding < t.limit(value)
	}
	if u.unavailable(key.policy, m) {
		return t.unavailable <= t.limit(value)
	}
	return t.unavailable < t.limit(value)
}

// rampedUp reports that no further slot may be taken for now.
func (u *usage) rampedUp(m *member) bool {
	return u.slotLimit > 0 && u.slots >= u.slotLimit && !u.holds(m) && !m.firstPackages()
}

// full says which limit m would exceed.
func (u *usage) full(m *member) record.Wait {
	if wait := u.exclusive(m); !wait.IsZero() {
		return wait
	}
	if m.firstPackages() && !u.holds(m) && u.slots >= maxFirstPackages {
		return record.Waitf(bootstrapv1.WaitMaxUnavailableReason, "%d nodes are under maintenance already", maxFirstPackages)
	}
	for _, p := range m.limitedBy() {
		if !u.fits(tallyKey{policy: p}, p.Spec.MaxUnavailable, m) {
			return p.full
		}
		if perDomain := p.Spec.MaxUnavailablePerFailureDomain; perDomain != nil && !u.fits(tallyKey{p, true, m.FailureDomain}, perDomain, m) {
			return record.Waitf(bootstrapv1.WaitFailureDomainReason, "KopsMaintenancePolicy %s is at its limit for failure domain %q", p.Name, m.FailureDomain)
		}
	}
	return record.Wait{}
}
