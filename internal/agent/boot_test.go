package agent

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const nodeupAtBoot = "nodeup ran at boot"

func (m *machine) rebootUnasked() {
	m.g.Eventually(m.annotation).WithArguments(node.StateAnnotation).ShouldNot(BeEmpty())
	m.shutDown.Store(true)
	m.process.Load().kill()
	m.g.Eventually(m.node).Should(And(HaveField("Status.NodeInfo.BootID", "boot-1"), Satisfy(isReady)))
}

func TestNodeupRunsAtABootThatNobodyRequested(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.conflicts = 1
	m.powerOn().rebootUnasked()
	m.g.Expect(m.count(nodeupAtBoot)).To(Equal(1))
	m.g.Expect(m.count(stopKubelet)).To(BeZero())
	m.g.Expect(m.disk.Exists(holdPath)).To(BeFalse())
}

func TestKubeletStartsThoughNodeupDoesNotFinish(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.nodeupError, m.timing.Boot = "connection refused", time.Second
	m.powerOn().rebootUnasked()
	m.g.Eventually(m.hostStatus).Should(HaveField("NodeupUnfinished", true))

	t.Log("An upgrade makes up for it, unless it holds hooks")
	body := m.goodUpgrade()
	body.Upgrade.HoldHooks = []string{"hook-once.service"}
	m.finish(body, node.StateSucceeded)
	m.g.Expect(m.hostStatus().NodeupUnfinished).To(BeTrue())
	m.finish(m.goodUpgrade(), node.StateSucceeded)
	m.g.Expect(m.hostStatus().NodeupUnfinished).To(BeFalse())
}

func TestRebootTriesNodeupAgain(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.conflicts = nodeupStarts
	m.powerOn().finish(node.Body{Reboot: true}, node.StateSucceeded)
	m.g.Expect([]int{m.count(nodeupAtBoot), m.count("reboot")}).To(HaveEach(1))
	m.g.Expect(m.hostStatus().NodeupUnfinished).To(BeFalse())
	m.g.Expect(m.count("await package managers in " + host.NodeupUnit)).To(Equal(1))
}

func TestRebootsThatAreNoSuccess(t *testing.T) {
	for reason, arrange := range map[string]func(m *machine){
		"nodeup has not run to its end, so hooks and volumes may be missing: it stops early": func(m *machine) { m.conflicts = 100 },
		"serves another configuration": func(m *machine) { m.nodeupError = "nodeup config hash mismatch" },
		"its kubelet changed from v1.33.4 to v1.32.0": func(m *machine) {
			m.when("systemctl reboot", func(*process) {
				m.put(kubeletPath, "Kubernetes v1.32.0")
				m.put("/etc/sysconfig/kubelet", "v1.32.0")
			})
		},
		`its configuration changed from "second" to "first"`: func(m *machine) {
			m.configured("second").when("systemctl reboot", func(*process) { m.configured("first") })
		},
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			arrange(m)
			m.g.Expect(m.powerOn().finish(node.Body{Reboot: true}, node.StateBroken).Reason).To(ContainSubstring(reason))
			m.g.Expect(m.node()).To(Satisfy(isReady))
		})
	}
}

func TestBootLeavesANodeInServiceAlone(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	h := m.newProcess(nil).host()
	m.g.Expect(m.disk.Remove(host.RunDir)).To(Succeed()) // The released agent was installed in this boot.
	m.g.Expect(Recover(t.Context(), h)).To(Succeed())
	m.g.Expect(Boot(t.Context(), h, m.timing)).To(Succeed())
	m.g.Expect(m.node()).To(Satisfy(isReady))
	m.g.Expect(m.disk.Glob(host.RunDir + "/*")).To(ConsistOf(bootedPath))
}

func TestRefusalAfterAFailedTryIsNoEnd(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	h := m.newProcess(nil).host()
	m.g.Expect(h.ExpectNodeup()).To(Succeed())
	m.put(host.Kubeconfig, "renewed")
	m.nodeupError = "a task failed\nkops-controller returned status code 409"
	m.g.Expect(h.NodeupPending(t.Context())).To(BeTrue())
	m.nodeupError = ""
	m.g.Expect(h.NodeupPending(t.Context())).To(BeFalse())
}

func TestWarmPoolsLifecycleHookDoesNotFailAReboot(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.nodeupError = "failed to complete lifecylce action: no active lifecycle action found"
	m.powerOn().finish(node.Body{Reboot: true}, node.StateSucceeded)
	m.g.Expect(m.count("stop " + host.NodeupUnit)).To(Equal(1))
}
