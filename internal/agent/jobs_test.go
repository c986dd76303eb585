package agent

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/journal"
)

func TestBodyWithTwoJobsIsRefused(t *testing.T) {
	m := startMachine(t)
	before, body := m.files(), m.goodUpgrade()
	body.Packages = new(installing(m.daemon("a", "1.0.0")))
	r := m.newRun(body)
	r.send(node.StepApply)
	m.g.Expect(r.await(node.StateFailed).Reason).To(ContainSubstring("cannot both upgrade the node and change its packages"))
	m.g.Expect(m.files()).To(Equal(before))
}

func TestInterruptedJobWithNoRollbackIsBroken(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	r := m.newRun(node.Body{Reboot: true})
	must(journal.Open(m.disk, func() {})).Note(func(record *journal.Record) {
		record.Follow(r.plan(node.StepApply), "", node.Body{ReportKey: r.reportKey, Reboot: true})
		record.Enter(node.StateApplying, "")
	})
	m.powerOn()
	m.g.Expect(r.await(ends...)).To(And(HaveField("State", node.StateBroken), HaveField("Reason", ContainSubstring("cannot be undone"))))
	m.g.Expect(m.takeEvents()).To(BeEmpty())
}

func TestRefusedRebootAfterPackagesIsBroken(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.refuseToRun, m.timing.Outage = "reboot", time.Second
	to := node.Packages{Install: []node.Package{m.daemon("driver", "1.0.0")}, Reboot: true}
	m.g.Expect(m.powerOn().change(to, node.StateBroken)).To(And(
		HaveField("Reason", HavePrefix("the packages have changed, and the host would not reboot")), HaveField("PackagesChanged", true)))
}
