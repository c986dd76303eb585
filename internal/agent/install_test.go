package agent

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

func TestInstall(t *testing.T) {
	m := newMachine(t)
	h := m.newProcess(func() {}).host()
	m.g.Expect(m.disk.Remove(host.UnitDir, m.disk.FallbackAgent(), host.Kubeconfig, m.disk.Nodeup())).To(Succeed())
	m.g.Expect(Install(t.Context(), h)).To(Succeed())
	m.g.Expect(m.history).To(Equal([]string{
		"daemon-reload",
		"enable capkops-recovery.service capkops-agent.service",
		"start --no-block capkops-recovery.service capkops-agent.service",
	}))
	m.g.Expect(strings.Split(m.read(host.UnitDir+host.RecoveryUnit), "\n")).To(ContainElements(
		"Before=kubelet.service containerd.service kops-configuration.service",
		"ExecStart=/opt/kops/bin/capkops-agent.fallback recover"))
	m.g.Expect(strings.Split(m.read(host.UnitDir+host.AgentUnit), "\n")).To(ContainElements(
		"ExecStartPre=-/opt/kops/bin/capkops-agent.fallback guard",
		"ExecStart=/opt/kops/bin/capkops-agent run", "KillMode=process"))
	m.g.Expect(strings.Split(m.read(host.UnitDir+host.BootUnit), "\n")).To(ContainElements(
		"Before=kubelet.service", "ExecStart=-/opt/kops/bin/capkops-agent.fallback boot"))
	m.g.Expect(m.read(host.UnitDir + host.RecoveryUnit)).To(ContainSubstring("\nWants=" + host.BootUnit))

	t.Log("At the first boot, nodeup is left alone")
	m.put(host.Kubeconfig, "")
	m.g.Expect(Recover(t.Context(), h)).To(Succeed())
	m.g.Expect(m.disk.Exists(holdPath)).To(BeFalse())
	m.g.Expect(m.read(m.disk.FallbackAgent())).To(Equal("capkops-agent old"))

	m.put(node.AgentSettingsPath, `{"format":2}`)
	m.g.Expect(Install(t.Context(), h)).To(MatchError(ContainSubstring("has format 2")))
}

func TestRecoverLeavesARunOfThisBootAlone(t *testing.T) {
	m := startMachine(t)
	recovered := make(chan error, 1)
	m.when("nodeup writes "+kubeletPath, func(p *process) {
		p.onChange.Store(nil)
		recovered <- Recover(t.Context(), p.host())
	})
	r := m.newRun(m.goodUpgrade())
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(recovered).To(Receive(Succeed()))
	m.g.Expect(m.read("/etc/added/new.conf")).To(Equal("added"))
}

func TestUpgradeAndRollbackFitInTheManagersDefault(t *testing.T) {
	g, timing := NewWithT(t), DefaultTiming()
	g.Expect(agentUnitText).To(And(ContainSubstring("\nTimeoutStartSec=20\n"), ContainSubstring("\nRestartSec=1\n")))
	trial := (20 + 2*1) * time.Second
	g.Expect(timing.Outage).To(BeNumerically("<", 20*time.Second), "a new agent must give up before systemd does")
	// The steps that restore the files have up to twice the time of the check that follows.
	g.Expect(timing.Upgrade + trial + 3*timing.Rollback).To(BeNumerically("<", 30*time.Minute))
	g.Expect(bootUnitText).To(ContainSubstring("\nTimeoutStartSec=150\n"))
	g.Expect(timing.Boot).To(BeNumerically("<", 150*time.Second))
}
