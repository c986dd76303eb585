package schedule

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/run"
)

var threeMembers = []controlplanev1.EtcdCluster{{Name: "main", Members: 3}}

// enrolledSimulation reboots kOps's own nodes, under policies that would take many at once. Their cloud groups
// remove instances in mid-run, kops rolling-update marks some, and etcd's members fail.
type enrolledSimulation struct {
	*simulation
	etcdDown map[*host]bool

	controlPlaneReboots, removedInMidRun int
}

func newEnrolledSimulation(t *testing.T, seed uint64) *enrolledSimulation {
	s := &enrolledSimulation{simulation: newSimulation(t, seed, 30), etcdDown: map[*host]bool{}}
	s.kind, s.failureRate = bootstrapv1.MaintenanceReboot, 0
	s.deployment.Requests[0].Kind = s.kind
	for i, name := range s.names {
		if s.hosts[name].stuck = false; i%10 == 3 {
			s.enroll(s.hosts[name], bootstrapv1.NodeTypeControlPlane)
		}
	}
	s.controlPlane, s.onStep, s.onStart, s.onApply = s.readControlPlane, s.step, s.checkStart, s.checkReboot
	return s
}

func (s *enrolledSimulation) enroll(h *host, nodeType bootstrapv1.KopsNodeType) {
	if h.machine.Type = nodeType; nodeType == bootstrapv1.NodeTypeControlPlane {
		h.node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	}
}

func (s *enrolledSimulation) where(is func(*host) bool) (hosts []*host) {
	for _, name := range s.names {
		if h := s.hosts[name]; h.node != nil && is(h) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (s *enrolledSimulation) controlPlaneHosts() []*host {
	return s.where(func(h *host) bool { return h.machine.isControlPlane() })
}

func (s *enrolledSimulation) readControlPlane() run.ControlPlane {
	seen := run.ControlPlane{Etcd: threeMembers, Pods: map[string][]corev1.Pod{}}
	for _, h := range s.controlPlaneHosts() {
		seen.Nodes = append(seen.Nodes, h.node)
		for _, component := range run.Components(threeMembers) {
			pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{
				Labels: map[string]string{run.ComponentLabel: component}, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"},
			}}
			if !s.etcdDown[h] {
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			}
			seen.Pods[h.node.Name] = append(seen.Pods[h.node.Name], pod)
		}
	}
	return seen
}

func (s *enrolledSimulation) step() {
	if len(s.controlPlaneHosts()) < 3 && s.chance(0.05) {
		s.addHost("v1.33.4")
		s.enroll(s.hosts[s.names[len(s.names)-1]], bootstrapv1.NodeTypeControlPlane)
	}
	for _, h := range s.where(func(*host) bool { return true }) {
		if h.machine.Type == "" {
			s.enroll(h, bootstrapv1.NodeTypeWorker)
		}
		// A long outage in a run would rightly halt the rollout.
		h.spared = h.record.Run != nil
		s.etcdDown[h] = s.chance(0.01) || (s.etcdDown[h] && s.chance(0.8))
		switch marked := run.ScheduledReplacement(h.node) != ""; {
		case h.report.State == node.StateApplying && s.chance(0.1):
			h.node, s.removedInMidRun = nil, s.removedInMidRun+1
		case marked && s.chance(0.05):
			h.node = nil
		case !marked && h.applied == 0 && s.chance(0.001):
			h.node = h.node.DeepCopy()
			h.node.Spec.Taints = []corev1.Taint{{Key: run.RollingUpdateTaint, Effect: corev1.TaintEffectPreferNoSchedule}}
		}
	}
}

func (s *enrolledSimulation) checkStart(started *host) {
	s.Expect(run.ScheduledReplacement(started.node)).To(BeEmpty())
	running := s.where(func(h *host) bool { return h.record.Run != nil })
	if slices.ContainsFunc(running, func(h *host) bool { return h.machine.isControlPlane() }) {
		s.Expect(running).To(HaveLen(1), "a control-plane node did not go alone")
	}
}

// checkReboot is called as a host is told to reboot.
func (s *enrolledSimulation) checkReboot(h *host) {
	s.Expect(run.ScheduledReplacement(h.node)).To(BeEmpty())
	if h.machine.isControlPlane() {
		s.controlPlaneReboots++
		healthy := s.where(func(other *host) bool {
			return other != h && other.machine.isControlPlane() && run.Ready(other.node) && !s.etcdDown[other]
		})
		s.Expect(healthy).To(HaveLen(2), "a reboot would have cost etcd its quorum")
	}
}

func TestSimulatedControlPlane(t *testing.T) {
	reboots, removed := 0, 0
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newEnrolledSimulation(t, seed)
			rollout := s.rollOut()
			s.Expect(rollout.State).To(Equal(bootstrapv1.RolloutCompleted), rollout.Message)
			s.Expect(s.busiest).To(BeNumerically(">", 1))
			for _, h := range s.where(func(h *host) bool { return h.machine.Name < "m030" }) {
				s.Expect(h.applied).To(Equal(1), h.machine.Name)
				s.Expect(h.node.Spec.Unschedulable).To(BeFalse())
			}
			reboots, removed = reboots+s.controlPlaneReboots, removed+s.removedInMidRun
		})
	}
	NewWithT(t).Expect(reboots).To(BeNumerically(">", 40))
	NewWithT(t).Expect(removed).To(BeNumerically(">", 20))
}
