package schedule

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

const simulatedSoak = 10 * time.Minute

// canarySimulation judges a canary by the hosts alone, and not by what the table says of it.
type canarySimulation struct {
	*simulation
	nodes int
	// passed says that more hosts than those have been given the change.
	passed bool
}

func newCanarySimulation(t *testing.T, seed uint64) *canarySimulation {
	s := &canarySimulation{simulation: newSimulation(t, seed, 40)}
	s.failureRate, s.nodes = 0, 1+s.random.IntN(3)
	for _, h := range s.hosts {
		h.stuck = false
	}
	s.policies[0].Spec.Canary = bootstrapv1.MaintenanceCanary{Nodes: 5, RequireApproval: true, Soak: minutes(1)}
	s.policies[1].Spec.Canary = bootstrapv1.MaintenanceCanary{Nodes: int32(s.nodes)}
	s.onStart = s.checkStart
	return s
}

// changed returns the hosts that are in the cluster and have the change, or are getting it.
func (s *canarySimulation) changed() (hosts []*host) {
	for _, name := range s.names {
		if h := s.hosts[name]; h.node != nil && (h.applied > 0 || h.record.Run != nil) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (s *canarySimulation) checkStart(started *host) {
	if s.kind == bootstrapv1.MaintenanceUpgrade {
		for _, h := range s.hosts {
			s.Expect(h.machine.Configuration).To(BeElementOf("", started.record.Run.Target.Digest), "one rollout has given out two targets")
		}
	}
	if s.passed || len(s.changed()) <= s.nodes {
		return
	}
	s.passed = true
	s.Expect(s.deployment.Approval).To(HaveValue(Equal("one")), "a node went past the canary without approval")
	soaked := slices.DeleteFunc(s.changed(), func(h *host) bool {
		result := h.record.Result(s.deployment.Requests[0])
		return result == nil || s.now.Sub(result.Time.Time) < simulatedSoak
	})
	s.Expect(soaked).To(HaveLen(s.nodes), "a node went past a canary that had not soaked")
}

func (s *canarySimulation) rollout() bootstrapv1.MaintenanceRollout {
	return s.deployment.Rollouts[s.kind]
}

func (s *canarySimulation) approveInTime() {
	if s.rollout().Reason == bootstrapv1.WaitForApprovalReason && s.chance(0.1) {
		s.deployment.Approval = new("one")
	}
}

func TestSimulatedCanaries(t *testing.T) {
	for name, c := range map[string]struct {
		step func(*canarySimulation)
		// Random outages halt some rollouts. Most must end with this reason and message.
		reason, message string
		mustHalt        bool
		onlyCanary      bool
	}{
		"a good change waits for approval": {step: (*canarySimulation).approveInTime},
		"a bad change fails in its soak, although it was approved early": {
			reason: bootstrapv1.WaitRolloutHaltedReason, message: "the canary turned unhealthy: its Node was not Ready", mustHalt: true, onlyCanary: true,
			step: func(s *canarySimulation) {
				s.deployment.Approval = new("one")
				for _, h := range s.changed() {
					if result := h.record.Result(s.deployment.Requests[0]); result != nil && s.now.Sub(result.Time.Time) == 5*time.Minute {
						// It is soon over, so the scheduler may never see it.
						s.setDown(h, "outage")
						s.setDown(h, "")
					}
				}
			},
		},
		"the store changes in mid-rollout": {
			reason: bootstrapv1.WaitTargetChangedReason, mustHalt: true,
			step: func(s *canarySimulation) {
				s.kind, s.deployment.Requests[0].Kind = bootstrapv1.MaintenanceUpgrade, bootstrapv1.MaintenanceUpgrade
				if s.approveInTime(); s.passed || (len(s.changed()) > 0 && s.chance(0.02)) {
					s.target = "second"
				}
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			const seeds = 12
			asExpected := 0
			for seed := range uint64(seeds) {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					s := newCanarySimulation(t, seed)
					s.onStep = func() { c.step(s) }
					rollout := s.rollOut()
					s.Expect(s.passed && c.onlyCanary).To(BeFalse())
					if rollout.Reason != c.reason || !strings.Contains(rollout.Message, c.message) {
						s.Expect(rollout.Message).To(MatchRegexp(`halted at Machine m\d+ \(.*(not Ready|was deleted)`))
						return
					}
					asExpected++
					s.Expect(rollout.State == bootstrapv1.RolloutHalted).To(Equal(c.mustHalt))
					if !c.mustHalt {
						s.Expect(rollout.State).To(Equal(bootstrapv1.RolloutCompleted))
						s.Expect(s.passed).To(BeTrue())
					}
				})
			}
			NewWithT(t).Expect(asExpected).To(BeNumerically(">=", seeds/2))
		})
	}
}
