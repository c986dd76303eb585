package agent

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

var faultSeed = flag.Uint64("fault-seed", 1, "chooses the second fault and the length of outages")

// A fault strikes just before a change to the host.
type fault struct {
	name string
	// matters, if set, picks the changes before which the fault can make a difference.
	matters *regexp.Regexp
	strike  func(p *process, outage time.Duration)
}

var faults = []fault{
	{"kill", nil, func(p *process, _ time.Duration) { p.kill() }},
	{"power cut", nil, func(p *process, _ time.Duration) { p.cutPower() }},
	{"full disk", regexp.MustCompile(`/`), func(p *process, _ time.Duration) { p.full.Store(true) }},
	{"dead mirror", regexp.MustCompile(`\.capkops|\.staged|stop`), func(p *process, _ time.Duration) { p.mirror.dead.Store(true) }},
	{"API outage", regexp.MustCompile(`^systemctl|^nodeup|^sync|journal|manifest`), func(p *process, outage time.Duration) {
		p.cable.pull(true)
		time.AfterFunc(outage, func() {
			p.cable.pull(false)
			p.heartbeat()
		})
	}},
}

// Saving the third file is the same step as saving the second.
var laterSavedFile = regexp.MustCompile(job.SavedDir + `/([2-9]|\d\d)$`)

var ends = []node.State{node.StateSucceeded, node.StateRolledBack, node.StateFailed, node.StateCancelled, node.StateBroken}

type scenario struct {
	// arrange, if set, comes before the run, and check after its end.
	arrange, check func(*machine)
	body           func(*machine) node.Body
	faults         []fault
	// from skips the changes before the one so described, which another scenario covers.
	from string
	want node.State
}

func (s scenario) newMachine(t *testing.T) *machine {
	m := newMachineInMemory(t)
	m.put(journal.ReservePath, "") // Writing the real one hundreds of times is slow.
	if s.arrange != nil {
		s.arrange(m)
	}
	return m
}

// TestFaultAtEveryStep strikes with each fault before each change that a run makes to the host. In
// half of the cases a kill or a power cut follows, in the middle of the recovery.
func TestFaultAtEveryStep(t *testing.T) {
	for name, s := range map[string]scenario{
		"upgrade":  {body: (*machine).goodUpgrade, faults: faults, want: node.StateSucceeded},
		"rollback": {body: (*machine).badUpgrade, faults: faults[:3], from: "systemctl restart " + host.ContainerdUnit, want: node.StateRolledBack},
		"reboot":   {body: func(*machine) node.Body { return node.Body{Reboot: true} }, faults: faults, want: node.StateSucceeded},
		"live": {
			arrange: (*machine).installApp, check: (*machine).expectUndisturbed,
			body: (*machine).goodLive, faults: faults, want: node.StateSucceeded,
		},
		"live rollback": {
			arrange: (*machine).installApp, check: (*machine).expectUndisturbed,
			body: (*machine).badLive, faults: faults[:3], from: "systemctl restart " + app, want: node.StateRolledBack,
		},
	} {
		t.Run(name, func(t *testing.T) {
			changes, result := runWithoutFaults(t, s)
			// The cases mostly wait, so more run at once than -parallel would allow.
			var cases sync.WaitGroup
			slots := make(chan struct{}, 6)
			skipping := s.from != ""
			for at, what := range changes {
				if skipping = skipping && what != s.from; skipping || laterSavedFile.MatchString(what) {
					continue
				}
				for i, f := range s.faults {
					if f.matters != nil && !f.matters.MatchString(what) {
						continue
					}
					slots <- struct{}{}
					cases.Go(func() {
						defer func() { <-slots }()
						t.Run(fmt.Sprintf("%s at %d", f.name, at), func(t *testing.T) {
							t.Log("before", what)
							strike(t, s, f, at, rand.New(rand.NewPCG(*faultSeed, uint64(at*len(faults)+i))), result)
						})
					})
				}
			}
			cases.Wait()
			NewWithT(t).Expect(skipping).To(BeFalse(), "no change is %q", s.from)
		})
	}
}

// runWithoutFaults returns a scenario's changes and the files that it leaves.
func runWithoutFaults(t *testing.T, s scenario) (changes []string, result map[string]string) {
	m := s.newMachine(t)
	var seen []string
	hook := func(_ *process, what string) { m.locked(func() { seen = append(seen, what) }) }
	m.onChange.Store(&hook)
	r := m.newRun(s.body(m))
	r.send(node.StepApply)
	m.powerOn()
	r.await(s.want)
	m.g.Eventually(func() bool { return m.disk.Exists(job.SavedDir) }).Should(BeFalse())
	m.locked(func() { changes = append(changes, seen...) })
	return changes, m.files()
}

func strike(t *testing.T, s scenario, f fault, at int, random *rand.Rand, result map[string]string) {
	m := s.newMachine(t)
	m.timing.Outage = 150 * time.Millisecond
	old, oldCertificate := m.files(), must(m.certificate())
	outage := time.Duration(random.IntN(300)) * time.Millisecond
	second, secondAt := faults[random.IntN(2)], at+1+random.IntN(25)
	if random.IntN(2) == 0 {
		secondAt = -1
	}
	var count atomic.Int64
	hook := func(p *process, _ string) {
		switch int(count.Add(1)) - 1 {
		case at:
			f.strike(p, outage)
		case secondAt:
			second.strike(p, 0)
		}
	}
	m.onChange.Store(&hook)
	body := s.body(m)
	r := m.newRun(body)
	r.send(node.StepApply)
	m.powerOn()

	// The disk stays full until the run has ended.
	state := r.await(ends...).State
	m.g.Expect(state).NotTo(Equal(node.StateBroken), m.reason)
	want := old
	if state == node.StateSucceeded {
		m.g.Expect(s.want).To(Equal(node.StateSucceeded))
		want = result
	}
	m.g.Eventually(m.files).Should(Equal(want), "the run ended as %s", state)
	m.g.Eventually(m.node).Should(Satisfy(isReady))
	m.g.Eventually(m.certificate).Should(Satisfy(func(certificate string) bool {
		return (certificate != oldCertificate) == (state == node.StateSucceeded && body.Configuration != nil || m.count("nodeup ran at boot") > 0)
	}))
	m.locked(func() {
		for _, files := range m.afterBoot {
			m.g.Expect(maps.Equal(files, old) || maps.Equal(files, result)).To(BeTrue(), "the kubelet started on mixed files: %v", files)
		}
	})
	m.g.Expect(m.count("reboot")).To(BeNumerically("<=", 1))
	if state == node.StateSucceeded && body.Reboot {
		m.g.Expect(m.read(bootIDPath)).NotTo(HavePrefix("boot-0"))
		m.g.Expect(m.count("nodeup ran at boot")).NotTo(BeZero())
	}

	// The agent is still there, on the certificate now in place, and keeps its result.
	m.onChange.Store(nil)
	m.full.Store(false)
	r.send(node.StepApply)
	r.await(state)
	m.g.Eventually(func() []string { return m.disk.Glob(job.SavedDir, host.StagingDir, holdPath) }).Should(BeEmpty())
	m.g.Expect(m.files()).To(Equal(want))
	if s.check != nil {
		s.check(m)
	}
}

func TestNodeupWaitsAfterAPowerCut(t *testing.T) {
	m := startMachine(t)
	m.when("nodeup writes "+kubeletPath, (*process).cutPower)
	r := m.newRun(m.goodUpgrade())
	r.send(node.StepApply)
	m.g.Expect(r.await(node.StateRolledBack).Reason).To(ContainSubstring("the host went down"))
	m.g.Expect(m.count("nodeup held")).To(Equal(1))
	m.g.Eventually(m.count).WithArguments("start --no-block " + host.NodeupUnit).Should(Equal(1))
}
