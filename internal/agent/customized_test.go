package agent

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/host"
)

// newMachineInFirstBoot has registered, and is running its postNodeupCommands.
func newMachineInFirstBoot(t *testing.T) *machine {
	t.Parallel()
	m := newMachine(t).configured("first")
	m.timing.Outage = 100 * time.Millisecond
	*m.unit(host.FinishUnit) = unit{active: true, daemon: true}
	time.Sleep(20 * time.Millisecond) // A tick of the file system's clock.
	return m
}

func (m *machine) expectRefusal(reason string) {
	m.t.Helper()
	before, r := m.files(), m.newRun(m.goodUpgrade())
	r.send(node.StepPrepare)
	report := r.await(node.StatePrepared, node.StateFailed)
	m.g.Expect(report).To(And(HaveField("State", node.StateFailed), HaveField("Reason", ContainSubstring(reason))))
	m.g.Expect(m.files()).To(Equal(before))
}

func TestEditOfAFirstBootIsNotUndone(t *testing.T) {
	m := newMachineInFirstBoot(t).powerOn()
	m.expectRefusal("commands are still running")
	m.put(containerdConfig, "with a GPU runtime")
	m.locked(func() { m.unit(host.FinishUnit).active = false })
	m.g.Eventually(m.hostStatus).Should(And(HaveField("Customized", ConsistOf(containerdConfig)), HaveField("Modified", BeEmpty())))
	m.expectRefusal(containerdConfig + ": replace the Machine")
}

func TestEditOfAFirstBootThatFailedIsNotUndone(t *testing.T) {
	m := newMachineInFirstBoot(t)
	m.put(containerdConfig, "with a GPU runtime")
	*m.unit(host.FinishUnit) = unit{failed: true}
	m.powerOn().g.Consistently(m.disk.Exists, "100ms").WithArguments(baseline.Path).Should(BeFalse())
	m.expectRefusal(containerdConfig)
}

func TestEditOfAHookThatAnUpgradeRanIsNotUndone(t *testing.T) {
	m := newMachineWithHooks(t, "").configured("first").powerOn().awaitBaseline()
	const startHooks = "systemctl start hook-changed.service"
	edit := func(*process) { m.put(containerdConfig, "with a GPU runtime") }

	t.Log("A rollback takes back the edit, and the note of it")
	m.when(startHooks, edit)
	body := changingHooks(m.goodUpgrade(), newHooks)
	body.Configuration.Agent = m.mirror.publish("capkops-agent", []byte("capkops-agent that crashes"))
	m.finish(body, node.StateRolledBack)
	m.g.Expect(m.hostStatus().Customized).To(BeEmpty())

	t.Log("What nodeup changes does not count, and the note outlasts the change of agent")
	m.when(startHooks, edit)
	m.finish(changingHooks(m.goodUpgrade(), newHooks), node.StateSucceeded)
	m.g.Expect(m.hostStatus()).To(And(HaveField("Customized", ConsistOf(containerdConfig)), HaveField("Modified", BeEmpty())))
	m.expectRefusal(containerdConfig)
}
