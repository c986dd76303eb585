package agent

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/protocol"
)

func TestRejectedPlansDisturbNothing(t *testing.T) {
	m := startMachine(t)
	ended := m.newRun(node.Body{Reboot: true})
	replayed := must(protocol.Sign(ended.plan(node.StepApply), clusterKey))
	ended.send(node.StepCancel)
	ended.await(node.StateCancelled)
	r, other := m.newRun(node.Body{Reboot: true}), m.newRun(node.Body{Reboot: true})
	accepted := r.send(node.StepPrepare)
	report := r.await(node.StatePrepared)
	m.process.Load().kill() // What it has seen must be on disk.

	signed := func(r *testRun, change func(*node.Plan)) string {
		p := r.plan(node.StepApply)
		change(&p)
		return must(protocol.Sign(p, clusterKey))
	}
	payload, _, _ := strings.Cut(signed(r, func(*node.Plan) {}), ".")
	_, signature, _ := strings.Cut(accepted, ".")
	for _, c := range []struct{ reason, sealed string }{
		{"not signed", payload},
		{"was altered", payload + "." + signature},
		{"does not trust", must(protocol.Sign(r.plan(node.StepApply), otherKey))},
		{"replayed", replayed},
		{"replayed", signed(r, func(p *node.Plan) { p.Sequence = report.Sequence })},
		{"another node, elsewhere", signed(r, func(p *node.Plan) { p.NodeName = "elsewhere" })},
		{"another node of this name", signed(r, func(p *node.Plan) { p.NodeUID = "earlier" })},
		{"does not know the step", signed(r, func(p *node.Plan) { p.Step = "Explode" })},
		{"has format 2", signed(r, func(p *node.Plan) { p.Format = 2 })},
		{"another body", signed(r, func(p *node.Plan) { p.Body = other.body })},
		{other.id + ", was altered", signed(other, func(p *node.Plan) { p.Body.SHA256 = r.body.SHA256 })},
		{"has ended", signed(ended, func(*node.Plan) {})},
	} {
		m.annotate(node.PlanAnnotation, &c.sealed)
		m.g.Eventually(m.reason).Should(And(HavePrefix("a plan was rejected"), ContainSubstring(c.reason)))
		m.g.Expect(r.report()).To(Equal(report), c.reason)

		m.annotate(node.PlanAnnotation, &accepted)
		m.g.Eventually(m.reason).Should(BeEmpty(), "the accepted plan, seen again, is no replay")
	}
	m.g.Expect(m.count("reboot")).To(BeZero())
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
}

func TestUpgradeChangesTheTrustedKeys(t *testing.T) {
	m := startMachine(t)
	body := m.goodUpgrade()
	body.Configuration.TrustedKeys = public(otherKey)
	r := m.newRun(body)
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.reason()).To(BeEmpty())

	r = m.newRun(node.Body{Reboot: true})
	r.send(node.StepPrepare)
	m.g.Eventually(m.reason).Should(ContainSubstring("does not trust"))
	r.key = otherKey
	r.send(node.StepPrepare)
	r.await(node.StatePrepared)
}

func TestRunsThatNeverBegin(t *testing.T) {
	m := startMachine(t)
	before := m.files()

	unseen := m.newRun(m.goodUpgrade())
	unseen.send(node.StepCancel)
	unseen.await(node.StateCancelled)
	unseen.send(node.StepApply)
	unseen.await(node.StateCancelled)

	superseded, withdrawn := m.newRun(m.goodUpgrade()), m.newRun(m.goodUpgrade())
	superseded.send(node.StepPrepare)
	superseded.await(node.StatePrepared)
	withdrawn.send(node.StepPrepare)
	withdrawn.await(node.StatePrepared)
	apply, cancel := withdrawn.plan(node.StepApply), withdrawn.plan(node.StepCancel)
	m.when(job.SavedDir+"/manifest.json", func(*process) { withdrawn.post(cancel) })
	withdrawn.post(apply)
	withdrawn.await(node.StateCancelled)

	late := m.newRun(m.goodUpgrade())
	p := late.plan(node.StepApply)
	p.StartBy = time.Now().Add(2 * time.Second)
	m.when(job.SavedDir+"/manifest.json", func(*process) { time.Sleep(time.Until(p.StartBy)) })
	late.post(p)
	m.g.Expect(late.await(node.StateCancelled).Reason).To(ContainSubstring("expired"))

	removed := m.newRun(m.goodUpgrade())
	m.when(job.SavedDir+"/manifest.json", func(*process) { m.annotate(node.PlanAnnotation, nil) })
	removed.send(node.StepApply)
	removed.await(node.StateCancelled)

	empty := m.newRun(node.Body{})
	empty.send(node.StepApply)
	m.g.Expect(empty.await(node.StateFailed).Reason).To(ContainSubstring("nothing that this agent knows"))

	m.g.Expect(m.count(stopKubelet)).To(BeZero())
	m.g.Expect(m.files()).To(Equal(before))
}

func TestBodyThatIsBrieflyUnreadable(t *testing.T) {
	m := startMachine(t)
	r := m.newUnreadableRun(node.Body{Reboot: true})
	r.send(node.StepPrepare)
	m.g.Eventually(m.reason).Should(And(HavePrefix("a plan is waiting"), ContainSubstring("forbidden")))
	r.grant()
	r.await(node.StatePrepared)
}

func TestBodyThatStaysUnreadable(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.timing.Body = 100 * time.Millisecond
	m.powerOn().newUnreadableRun(node.Body{Reboot: true}).send(node.StepApply)
	m.g.Eventually(m.reason).Should(And(HavePrefix("a plan was rejected"), ContainSubstring("forbidden")))
	m.g.Expect(m.annotation(node.StateAnnotation)).To(Equal("Idle"))
}

func TestNodeThatRegistersAgain(t *testing.T) {
	m := startMachine(t)
	r := m.newRun(node.Body{Reboot: true})
	m.sequence = 7
	r.send(node.StepPrepare)
	r.await(node.StatePrepared)

	m.g.Expect(admin.CoreV1().Nodes().Delete(t.Context(), m.name, metav1.DeleteOptions{})).To(Succeed())
	m.uid = must(admin.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.name}}, metav1.CreateOptions{})).UID
	m.sequence = 0
	r = m.newRun(node.Body{Reboot: true})
	r.send(node.StepPrepare)
	r.await(node.StatePrepared)
}

func TestRunThatFailedOnAFullDiskIsNotRetried(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.put(journal.ReservePath, "")
	m.full.Store(true)
	r := m.powerOn().newRun(node.Body{Reboot: true})
	r.send(node.StepApply)
	m.g.Expect(r.await(node.StateFailed).Reason).To(ContainSubstring("no space left"))
	m.process.Load().kill()
	m.full.Store(false)
	r.send(node.StepApply)
	r.await(node.StateFailed)
	m.g.Expect(m.count("reboot")).To(BeZero())
}
