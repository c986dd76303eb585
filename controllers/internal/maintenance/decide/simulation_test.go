package decide

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// host is one simulated machine. Its API objects are replaced, never changed, so that an old
// copy can stand for a stale cache.
type host struct {
	machine *clusterv1.Machine
	record  Record
	node    *corev1.Node
	cached  Record

	plan     Run
	hasBody  bool
	pods     int
	stuck    bool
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
	policies    []*bootstrapv1.KopsMaintenancePolicy
	hosts       map[string]*host
	names       []string
	deployment  *Deployment
	ledger      Ledger
	runs        int
	busiest     int
	// writesLeft is how many writes this pass makes before the manager is killed.
	writesLeft int
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		WithT: NewWithT(t), random: random, now: epoch, hosts: map[string]*host{},
		kind: Kinds[seed%2], failureRate: []float64{0, 0.01, 0}[seed%3], limit: 8 + random.IntN(12), domainLimit: 3 + random.IntN(5),
	}
	s.policies = []*bootstrapv1.KopsMaintenancePolicy{
		policy("loose", bootstrapv1.KopsMaintenancePolicySpec{MaxUnavailable: new(intstr.FromString("50%")), Settle: bootstrapv1.MaintenanceSettle{Soak: minutes(1)}}),
		policy("strict", bootstrapv1.KopsMaintenancePolicySpec{
			MaxUnavailable: new(intstr.FromInt(s.limit)), MaxUnavailablePerFailureDomain: new(intstr.FromInt(s.domainLimit)),
			Windows: []bootstrapv1.MaintenanceWindow{{Start: "00:00", Duration: *minutes(120)}, {Start: "02:30", Duration: *minutes(21 * 60)}},
		}),
	}
	s.deployment = NewDeployment(&clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Name: "d", Annotations: map[string]string{Annotations[s.kind]: "one"}}})
	for range 200 {
		s.addHost("v1.33.4")
	}
	return s
}

func (s *simulation) addHost(version string) {
	m := machine(fmt.Sprintf("m%03d", len(s.hosts)))
	m.Spec.FailureDomain, m.Node.Status.NodeInfo.KubeletVersion = fmt.Sprint(s.random.IntN(3)), version
	m.CreationTimestamp, m.Node.CreationTimestamp = stamp(s.now), stamp(s.now)
	s.hosts[m.Name] = &host{machine: m.Machine, node: m.Node, pods: s.random.IntN(3), stuck: s.chance(s.failureRate / 4)}
	s.names = append(s.names, m.Name)
}

func (s *simulation) chance(p float64) bool { return s.random.Float64() < p }

func (s *simulation) Vet(m *Machine, _ Request) Verdict {
	if !Unchanged(&m.Record, &s.hosts[m.Name].record) {
		return Verdict{Waits: "stale"}
	}
	return Verdict{}
}

func (s *simulation) RunID() string { s.runs++; return fmt.Sprint(s.runs) }

func (s *simulation) alive() bool { s.writesLeft--; return s.writesLeft >= 0 }

func (s *simulation) gather() *World {
	w := &World{Now: s.now, Ledger: s.ledger, Deployments: map[string]*Deployment{"d": s.deployment}}
	for _, p := range s.policies {
		w.Policies = append(w.Policies, NewPolicy(p))
	}
	fresh := s.ledger.Names()
	for _, name := range s.names {
		h := s.hosts[name]
		if s.chance(0.2) {
			h.cached = h.record
		}
		m := &Machine{Machine: h.machine, Node: h.node, Record: h.cached}
		if m.Busy() || slices.Contains(fresh, name) {
			m.Record = h.record
		}
		w.Machines = append(w.Machines, m)
	}
	w.Index()
	return w
}

// pass does what the reconciler does, and may be killed before any write.
func (s *simulation) pass() {
	if s.writesLeft = 1000; s.chance(0.15) {
		s.writesLeft = s.random.IntN(12)
	}
	w := s.gather()
	schedule := w.Schedule(s)
	if !s.alive() {
		return
	}
	s.ledger = w.Ledger
	for _, start := range schedule.Starts {
		s.Expect(s.ledger.Halts).To(BeEmpty(), "a node started after a halt")
		target := bootstrapv1.MaintenanceTarget{Version: w.HeldVersion(start.Machine)}
		if h := s.hosts[start.Machine.Name]; s.store(start.Machine, w.Begin(start, target, "")) {
			h.hasBody = true
		}
	}
	if rollouts := w.Rollouts(s.deployment, func(*Machine) (string, string) { return "v1.34.3", "" }); s.alive() {
		s.deployment.Rollouts = rollouts
	}
	for _, m := range w.Machines {
		if m.Record.Run != nil {
			s.advance(w, m)
		}
	}
}

func (s *simulation) store(m *Machine, record Record) bool {
	if Unchanged(&m.Record, &record) {
		return true
	}
	if !s.alive() {
		return false
	}
	h := s.hosts[m.Name]
	h.machine = h.machine.DeepCopy()
	MarkMachine(h.machine, &m.Record, &record)
	h.record, m.Record = record, record
	return true
}

func (s *simulation) advance(w *World, m *Machine) {
	h := s.hosts[m.Name]
	seen := Observation{HasBody: h.hasBody, Remaining: h.pods}
	if h.report.Run == m.Record.Run.ID {
		seen.Report = h.report
	}
	before := m.Record.Run.Phase
	if !s.store(m, w.Advance(m, seen)) || m.Record.Run == nil {
		return
	}
	run := m.Record.Run
	if run.Phase == bootstrapv1.PhaseDraining && before != run.Phase {
		s.checkRoomFor(h)
	}
	if run.Phase == bootstrapv1.PhaseApplying && before != run.Phase {
		s.Expect(s.now.Sub(epoch)%day).NotTo(And(BeNumerically(">=", 2*time.Hour), BeNumerically("<", 150*time.Minute)), "outside the windows")
	}
	if !s.alive() {
		return
	}
	h.node = h.node.DeepCopy()
	MarkNode(h.node, &m.Record)
	h.plan, h.hasBody = *run, h.hasBody && run.Phase != bootstrapv1.PhaseEnding
	if run.Phase == bootstrapv1.PhaseDraining && h.pods > 0 && !h.stuck {
		h.pods--
	}
}

// unavailable counts from the hosts themselves, in all and in one failure domain.
func (s *simulation) unavailable(domain string, counts func(*host) bool) (all, inDomain int) {
	for _, name := range s.names {
		if h := s.hosts[name]; h.node != nil && counts(h) {
			if all++; h.machine.Spec.FailureDomain == domain {
				inDomain++
			}
		}
	}
	return all, inDomain
}

// checkRoomFor holds a serving node's drain against all that are down, for whatever reason.
func (s *simulation) checkRoomFor(next *host) {
	if Ready(next.node) {
		all, inDomain := s.unavailable(next.machine.Spec.FailureDomain, func(h *host) bool {
			return !Ready(h.node) || h.node.Spec.Unschedulable || wanted(&h.record).Cordon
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
	if h.node.Status.Conditions[0].Status = corev1.ConditionFalse; by == "" {
		h.node.Status.Conditions[0].Status, h.node.Status.Conditions[0].LastHeartbeatTime = corev1.ConditionTrue, stamp(s.now)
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

func (s *simulation) mischief() {
	i := s.random.IntN(len(s.names))
	if slots := s.ledger.Slots; len(slots) > 0 && s.chance(0.3) {
		i = max(0, slices.Index(s.names, slots[s.random.IntN(len(slots))].Machine))
	}
	switch h := s.hosts[s.names[i]]; {
	case s.chance(0.01):
		s.names = slices.Delete(s.names, i, i+1)
		s.addHost([]string{"v1.33.4", "v1.34.3"}[s.random.IntN(2)])
	case s.chance(0.005):
		h.node = nil
	case s.chance(0.2) && h.node != nil && h.downBy == "":
		s.setDown(h, "outage")
	}
	for _, name := range s.names {
		if h := s.hosts[name]; h.node != nil && h.downBy == "outage" && s.chance(0.1) {
			s.setDown(h, "")
		}
	}
}

func (s *simulation) run() bootstrapv1.MaintenanceRollout {
	for range 5000 {
		s.now = s.now.Add(15 * time.Second)
		s.mischief()
		s.pass()
		for _, name := range s.names {
			s.agent(s.hosts[name])
		}
		s.checkLimits()
		rollout := s.deployment.Rollouts[s.kind]
		if w := s.gather(); rollout.State != "" && rollout.State != bootstrapv1.RolloutRunning && !w.HoldsMove(Schedule{}) {
			break
		}
	}
	return s.deployment.Rollouts[s.kind]
}

func TestSimulatedRollouts(t *testing.T) {
	endings := map[bootstrapv1.RolloutState]int{}
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			rollout := s.run()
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
