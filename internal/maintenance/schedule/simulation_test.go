package schedule

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// host is one simulated machine. Its API objects are replaced, never changed, so that an old
// copy can stand for a stale cache.
type host struct {
	machine Node
	record  record.Record
	node    *corev1.Node
	cached  record.Record

	plan    record.Run
	patch   node.Patch
	hasBody bool
	pods    int
	stuck   bool
	// spared has no outages.
	spared   bool
	report   node.Report
	applied  int
	downBy   string
	deadTill time.Time
}

type simulation struct {
	*WithT
	random      *rand.Rand
	now         time.Time
	kind        bootstrapv1.MaintenanceKind
	failureRate float64
	limit       int
	domainLimit int
	policies    []bootstrapv1.KopsMaintenancePolicy
	hosts       map[string]*host
	names       []string
	deployment  Group
	table       Table
	verdicts    Verdicts
	runs        int
	busiest     int
	// target is the digest of what the store gives now.
	target string
	// onStep, if set, is called before each step, onStart for each run that begins, and onApply as its host may change.
	onStep           func()
	onStart, onApply func(*host)
	// onReport, if set, completes each new report of an agent.
	onReport func(*host)
	// controlPlane, if set, is a fresh look at the hosts of that type.
	controlPlane func() run.ControlPlane
	// writesLeft is how many writes this reconcile makes before the manager is killed.
	writesLeft int
}

func newSimulation(t *testing.T, seed uint64, hosts int) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		WithT: NewWithT(t), random: random, now: epoch, hosts: map[string]*host{}, target: "first",
		kind:        []bootstrapv1.MaintenanceKind{bootstrapv1.MaintenanceUpgrade, bootstrapv1.MaintenanceReboot}[seed%2],
		failureRate: []float64{0, 0.01, 0}[seed%3], limit: 8 + random.IntN(12), domainLimit: 3 + random.IntN(5),
	}
	s.policies = []bootstrapv1.KopsMaintenancePolicy{
		newPolicy("loose", bootstrapv1.KopsMaintenancePolicySpec{MaxUnavailable: new(intstr.FromString("50%")), Settle: bootstrapv1.MaintenanceSettle{Soak: minutes(1)}}),
		newPolicy("strict", bootstrapv1.KopsMaintenancePolicySpec{
			MaxUnavailable: new(intstr.FromInt(s.limit)), MaxUnavailablePerFailureDomain: new(intstr.FromInt(s.domainLimit)),
			Windows: []bootstrapv1.MaintenanceWindow{{Start: "00:00", Duration: *minutes(120)}, {Start: "02:30", Duration: *minutes(21 * 60)}},
		}),
	}
	s.deployment = Group{Name: "d", Requests: []record.Request{{Kind: s.kind, Source: bootstrapv1.SourceMachineDeployment, ID: "one"}}}
	for range hosts {
		s.addHost("v1.33.4")
	}
	return s
}

func (s *simulation) addHost(version string) {
	m := newNode(fmt.Sprintf("m%03d", len(s.hosts)))
	m.FailureDomain, m.Object.Status.NodeInfo.KubeletVersion = fmt.Sprint(s.random.IntN(3)), version
	m.Created, m.Object.CreationTimestamp = s.now, record.Timestamp(s.now)
	s.hosts[m.Name] = &host{machine: m, node: m.Object, pods: s.random.IntN(3), stuck: s.chance(s.failureRate / 4)}
	s.names = append(s.names, m.Name)
}

func (s *simulation) chance(p float64) bool { return s.random.Float64() < p }

// check reads the node afresh, which also corrects what the manager knows of it.
func (s *simulation) check(candidate Candidate) Verdict {
	if h := s.hosts[candidate.Name]; !record.Equal(&candidate.Record, &h.record) {
		h.cached = h.record
		return Verdict{Wait: PreflightPending}
	}
	if candidate.isControlPlane() {
		return Verdict{Wait: s.controlPlane().Wait(candidate.NodeName, s.now)}
	}
	if run.KindOf(s.kind).NeedsTarget {
		return Verdict{Action: bootstrapv1.ActionFull, From: candidate.Configuration, To: s.target}
	}
	return Verdict{}
}

func (s *simulation) newRunID() string { s.runs++; return fmt.Sprint(s.runs) }

func (s *simulation) alive() bool { s.writesLeft--; return s.writesLeft >= 0 }

func (s *simulation) mayDie(writes int) {
	if s.writesLeft = 1000; s.chance(0.15) {
		s.writesLeft = s.random.IntN(writes)
	}
}

// snapshot has the nodes named, from the cache unless they are fresh.
func (s *simulation) snapshot(names, fresh []string) *Snapshot {
	snapshot := &Snapshot{Now: s.now, Table: s.table, Groups: []Group{s.deployment}, Policies: s.policies, ControlPlane: ControlPlane{Etcd: threeMembers}}
	for _, name := range names {
		h := s.hosts[name]
		n := h.machine
		if n.Object, n.Record = h.node, h.cached; slices.Contains(fresh, name) {
			n.Record = h.record
		}
		snapshot.Nodes = append(snapshot.Nodes, n)
	}
	return snapshot
}

// schedule does what the scheduler does, and may be killed before any write.
func (s *simulation) schedule() {
	s.mayDie(12)
	health := map[string]run.Health{}
	evaluate := func(fresh []string) *Cluster {
		snapshot := s.snapshot(s.names, fresh)
		snapshot.Health = health
		return Evaluate(snapshot)
	}
	c := evaluate(nil)
	for _, e := range c.Examinations() {
		if s.chance(0.9) {
			health[e.Machine] = run.Health{Node: s.hosts[e.Machine].node}
		}
	}
	if len(health) > 0 {
		c = evaluate(nil)
	}
	if unconfirmed := c.Unconfirmed(); len(unconfirmed) > 0 {
		c = evaluate(unconfirmed)
	}
	d := round(c, s.verdicts, s.check, s.newRunID)
	if s.verdicts = nil; !s.alive() {
		return
	}
	s.table, s.verdicts = d.Table, d.Verdicts
	for _, slot := range d.Starts {
		s.Expect(s.table.Halts).To(BeEmpty(), "a node started after a halt")
		h, work := s.hosts[slot.Name], run.Work{Configuration: &node.Configuration{KubernetesVersion: record.HeldVersion(s.deployment.Rollouts), Digest: s.target}}
		work.Node, work.Patch = h.node, slot.Patch
		start := run.Start{Now: s.now, ID: slot.RunID, Request: slot.Request, Node: h.node, Plan: run.KindOf(s.kind).Plan(work, slot.Rules)}
		if s.store(h, run.Begin(h.record, start, "")) {
			if h.hasBody, h.patch = true, slot.Patch; s.onStart != nil {
				s.onStart(h)
			}
		}
	}
	if rollouts := d.Rollouts("d", Target{Version: "v1.34.3"}); s.alive() {
		s.deployment.Rollouts = rollouts
	}
}

// reconcile gives the scheduler and the runs their turns in any order. Some miss theirs, and the cache lags.
func (s *simulation) reconcile() {
	schedulerAt := s.random.IntN(len(s.names) * 5 / 4)
	for i, name := range s.names {
		h := s.hosts[name]
		if s.chance(0.2) {
			h.cached = h.record
		}
		if i == schedulerAt {
			s.schedule()
		}
		if h.record.Run != nil && s.chance(0.9) {
			s.advance(h)
		}
	}
}

func (s *simulation) store(h *host, next record.Record) bool {
	if record.Equal(&h.record, &next) {
		return true
	}
	if !s.alive() {
		return false
	}
	if ours, wanted := run.SkipRemediation(&h.record, &next); ours {
		h.machine.SkipRemediation = wanted
	}
	if target, installed := run.Installed(&h.record, &next); installed {
		h.machine.Configuration = target.Digest
	}
	h.record = next
	return true
}

// advance does what a run's reconcile does, and may be killed before any write.
func (s *simulation) advance(h *host) {
	s.mayDie(2)
	self := []string{h.machine.Name}
	in, seen := RunInput(s.snapshot(self, self), h.machine.Name), run.Observation{BodyDeleted: !h.hasBody, Remaining: h.pods}
	if h.report.Run == h.record.Run.ID {
		seen.Report = h.report
	}
	if in.Observation = seen; in.NeedsRoom() {
		s.Expect(RoomOf(s.snapshot(s.names, self)).AddTo(&in)).To(BeTrue())
	}
	if in.NeedsControlPlane() {
		in.Postponed = cmp.Or(in.Postponed, s.controlPlane().Wait(h.machine.NodeName, s.now).Message)
	}
	before := *h.record.Run
	if !s.store(h, run.Advance(in)) {
		return
	}
	if h.record.Run == nil {
		s.Expect(!run.Halts(&before) || len(s.table.Halts) > 0).To(BeTrue(), "a failed run gave its slot up before the rollout had halted")
		return
	}
	current := h.record.Run
	if current.Phase == bootstrapv1.PhaseDraining && before.Phase != current.Phase {
		s.checkRoomFor(h)
	}
	if current.Phase == bootstrapv1.PhaseApplying && before.Phase != current.Phase {
		s.Expect(s.now.Sub(epoch)%day).NotTo(And(BeNumerically(">=", 2*time.Hour), BeNumerically("<", 150*time.Minute)), "outside the windows")
		if s.onApply != nil {
			s.onApply(h)
		}
	}
	if h.node == nil || !s.alive() {
		return
	}
	h.node = h.node.DeepCopy()
	run.MarkNode(h.node, &h.record)
	h.plan, h.hasBody = *current, h.hasBody && current.Phase != bootstrapv1.PhaseEnding
	if current.Phase == bootstrapv1.PhaseDraining && h.pods > 0 && !h.stuck {
		h.pods--
	}
}

func (h *host) isToBeCordoned() bool {
	n, claimed := &corev1.Node{}, h.record
	claimed.Owns.Cordon = true
	run.MarkNode(n, &claimed)
	return n.Spec.Unschedulable
}

// unavailable counts from the hosts themselves, in all and in one failure domain.
func (s *simulation) unavailable(domain string, counts func(*host) bool) (all, inDomain int) {
	for _, name := range s.names {
		if h := s.hosts[name]; h.node != nil && counts(h) {
			if all++; h.machine.FailureDomain == domain {
				inDomain++
			}
		}
	}
	return all, inDomain
}

// checkRoomFor holds the drain of a node in service against all that are down, for whatever reason.
func (s *simulation) checkRoomFor(next *host) {
	if run.Ready(next.node) {
		all, inDomain := s.unavailable(next.machine.FailureDomain, func(h *host) bool {
			return !run.Ready(h.node) || h.node.Spec.Unschedulable || h.isToBeCordoned()
		})
		s.Expect(all).To(BeNumerically("<=", s.limit))
		s.Expect(inDomain).To(BeNumerically("<=", s.domainLimit))
	}
}

func (s *simulation) checkLimits() {
	for _, domain := range []string{"0", "1", "2"} {
		all, inDomain := s.unavailable(domain, func(h *host) bool {
			return h.record.Run != nil || h.node.Spec.Unschedulable || h.downBy == "agent"
		})
		s.busiest = max(s.busiest, all)
		s.Expect(all).To(BeNumerically("<=", s.limit))
		s.Expect(inDomain).To(BeNumerically("<=", s.domainLimit))
	}
}

func (s *simulation) setDown(h *host, by string) {
	h.node, h.downBy = h.node.DeepCopy(), by
	h.node.Status.Conditions[0].LastTransitionTime = record.Timestamp(s.now)
	if h.node.Status.Conditions[0].Status = corev1.ConditionFalse; by == "" {
		h.node.Status.Conditions[0].Status, h.node.Status.Conditions[0].LastHeartbeatTime = corev1.ConditionTrue, record.Timestamp(s.now)
	}
}

func (s *simulation) agent(h *host) {
	switch state := h.report.State; {
	case h.node == nil || s.now.Before(h.deadTill) || s.chance(0.3):
	case state == node.StateApplying:
		s.finish(h)
	case h.plan.ID != h.report.Run:
		h.report = node.Report{Run: h.plan.ID, State: node.StatePrepared}
	case state == node.StatePrepared && h.plan.Step == node.StepCancel:
		h.report.State = node.StateCancelled
	case state == node.StatePrepared && h.plan.Step == node.StepApply:
		s.Expect(h.node.Spec.Unschedulable && h.pods == 0).To(BeTrue(), "applied without a drain")
		h.report.State, h.applied = node.StateApplying, h.applied+1
		if s.setDown(h, "agent"); s.chance(s.failureRate / 4) {
			h.deadTill = s.now.Add(1000 * time.Hour)
		}
	}
}

func (s *simulation) finish(h *host) {
	if h.report.State = node.StateSucceeded; s.chance(s.failureRate) {
		h.report.State = []node.State{node.StateRolledBack, node.StateBroken}[s.random.IntN(2)]
	}
	if h.report.State != node.StateBroken {
		s.setDown(h, "")
	}
	if h.report.State == node.StateSucceeded {
		h.node.Status.NodeInfo.BootID = h.plan.ID
		if h.plan.Target.Version != "" {
			h.node.Status.NodeInfo.KubeletVersion = h.plan.Target.Version
		}
	}
}

func (s *simulation) disturb() {
	i := s.random.IntN(len(s.names))
	if slots := s.table.Slots; len(slots) > 0 && s.chance(0.3) {
		i = max(0, slices.Index(s.names, slots[s.random.IntN(len(slots))].Machine))
	}
	switch h := s.hosts[s.names[i]]; {
	case s.chance(0.01):
		s.names = slices.Delete(s.names, i, i+1)
		s.addHost([]string{"v1.33.4", "v1.34.3"}[s.random.IntN(2)])
	case s.chance(0.005):
		// The deletion of a Node in mid-run halts the rollout, so it counts as a failure.
		if h.record.Run == nil || s.failureRate > 0 {
			h.node = nil
		}
	case s.chance(0.2) && h.node != nil && h.downBy == "" && !h.spared:
		s.setDown(h, "outage")
	}
	for _, name := range s.names {
		if h := s.hosts[name]; h.node != nil && h.downBy == "outage" && s.chance(0.1) {
			s.setDown(h, "")
		}
	}
}

func (s *simulation) rollOut() bootstrapv1.MaintenanceRollout {
	for range 5000 {
		s.now = s.now.Add(15 * time.Second)
		if s.disturb(); s.onStep != nil {
			s.onStep()
		}
		s.reconcile()
		for _, name := range s.names {
			h := s.hosts[name]
			before := h.report
			if s.agent(h); h.report != before && s.onReport != nil {
				s.onReport(h)
			}
		}
		s.checkLimits()
		rollout := s.deployment.Rollouts[s.kind]
		if rollout.State != "" && rollout.State != bootstrapv1.RolloutRunning && !Evaluate(s.snapshot(s.names, s.names)).Assign(nil, nil).BlocksMove() {
			break
		}
	}
	return s.deployment.Rollouts[s.kind]
}

func TestSimulatedRollouts(t *testing.T) {
	endings := map[bootstrapv1.RolloutState]int{}
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSimulation(t, seed, 200)
			rollout := s.rollOut()
			endings[rollout.State]++
			s.Expect(s.busiest).To(BeNumerically(">=", s.domainLimit))
			s.Expect(rollout).To(Or(
				HaveField("State", bootstrapv1.RolloutCompleted),
				And(HaveField("State", bootstrapv1.RolloutHalted), HaveField("Message", MatchRegexp(`halted at Machine m\d+ \(.+\)`)))))
			for _, name := range s.names {
				h := s.hosts[name]
				s.Expect(h.applied).To(BeNumerically("<=", 1))
				if h.node == nil {
					continue
				}
				s.Expect(h.node.Spec.Unschedulable).To(Equal(h.record.Broken != "" || h.record.Run != nil), name)
				if rollout.State == bootstrapv1.RolloutCompleted && name < "m200" {
					s.Expect(h.applied).To(Equal(1), name)
				}
			}
		})
	}
	NewWithT(t).Expect(endings).To(And(HaveKey(bootstrapv1.RolloutCompleted), HaveKey(bootstrapv1.RolloutHalted)))
}
