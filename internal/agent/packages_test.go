package agent

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/protocol"
)

func TestPackagesComeAndGo(t *testing.T) {
	m := startMachine(t)
	pristine := m.files()
	base, top := m.daemon("base", "1.0.0"), m.daemon("top", "1.0.0")
	top.Artifacts = append(top.Artifacts, m.tarball("/usr/local", tar.Header{Name: "bin/one", Mode: 0o4755, Size: 1},
		tar.Header{Typeflag: tar.TypeLink, Name: "bin/two", Linkname: "bin/one"}, tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/three", Linkname: "one"}))
	to := installing(base, top)
	r := m.newRun(node.Body{Packages: &to})
	r.send(node.StepPrepare)
	r.await(node.StatePrepared)
	m.g.Expect(m.files()).To(Equal(pristine))
	m.mirror.dead.Store(true)
	r.send(node.StepApply)
	m.g.Expect(r.await(node.StateSucceeded).PackagesChanged).To(BeTrue())
	m.g.Expect(m.takeEvents()).To(HaveExactElements("install base 1.0.0", "restart pkg-base.service", "health base 1.0.0", "install top 1.0.0", "restart pkg-top.service", "health top 1.0.0"))
	m.g.Expect(m.files()).To(And(
		HaveKeyWithValue("/usr/local/bin/base", "-rwxr-xr-x base1.0.0"), HaveKeyWithValue("/opt/vendor/top/1.0.0/data", "-rw-r----- xxx"),
		HaveKeyWithValue("/usr/local/bin/two", "-rwxr-xr-x x"), HaveKeyWithValue("/usr/local/bin/three", "Lrwxrwxrwx x"), HaveKey(wantsDir+"pkg-top.service")))
	m.g.Expect(m.annotation(node.ComponentAnnotationPrefix + "top")).To(Equal("1.0.0"))

	t.Log("What is installed already is not touched, nor downloaded")
	m.g.Expect(m.change(to, node.StateSucceeded).PackagesChanged).To(BeTrue())
	m.g.Expect(m.takeEvents()).To(BeEmpty())

	t.Log("Nothing is removed until all is downloaded")
	before := m.files()
	report := m.change(node.Packages{Remove: []string{"top"}, Install: []node.Package{m.daemon("base", "2.0.0")}}, node.StateFailed)
	m.g.Expect(report).To(And(HaveField("Culprit", "base"), HaveField("Reason", ContainSubstring("no mirror")), HaveField("PackagesChanged", false)))
	m.g.Expect(m.files()).To(Equal(before))
	m.g.Expect(m.takeEvents()).To(BeEmpty())

	m.mirror.dead.Store(false)
	m.change(installing(m.daemon("base", "2.0.0")), node.StateSucceeded)
	m.g.Expect(m.takeEvents()).To(HaveExactElements("stop pkg-base.service", "install base 2.0.0", "restart pkg-base.service", "health base 2.0.0"))
	m.g.Expect(m.disk.Glob("/opt/vendor/base/*")).To(ConsistOf("/opt/vendor/base/2.0.0"))

	t.Log("A name is all that it takes to uninstall, even for a new process")
	m.mirror.dead.Store(true)
	m.process.Load().kill()
	m.change(node.Packages{Remove: []string{"top", "base", "absent"}}, node.StateSucceeded)
	m.g.Expect(m.takeEvents()).To(HaveExactElements("stop pkg-top.service", "uninstall top 1.0.0", "stop pkg-base.service", "uninstall base 2.0.0"))
	m.g.Expect(m.files()).To(Equal(pristine))
	m.g.Expect(m.disk.Glob("/opt/vendor", journal.PackagesPath)).To(BeEmpty())
	m.g.Expect(m.node().Annotations).NotTo(HaveKey(node.ComponentAnnotationPrefix + "top"))
}

func TestPackagesRollBack(t *testing.T) {
	for reason, damage := range map[string]func(*node.Package){
		"its health command failed (exit status 7): connection refused": func(p *node.Package) { p.Health.Text += " fails" },
		"its install command failed":                                    func(p *node.Package) { p.Install.Text += " fails" },
		"pkg-kept.service is not running":                               func(p *node.Package) { p.Files[0].Content = []byte("crashes") },
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.timing.Outage = 200 * time.Millisecond
			m.powerOn().change(installing(m.daemon("kept", "1.0.0"), m.daemon("leaving", "1.0.0")), node.StateSucceeded)
			before, list, bad := m.files(), m.read(journal.PackagesPath), m.daemon("kept", "2.0.0")
			damage(&bad)
			to := installing(m.daemon("fresh", "1.0.0"), bad, m.daemon("unreached", "1.0.0"))
			to.Remove = []string{"leaving"}
			m.takeEvents()

			m.g.Expect(m.change(to, node.StateRolledBack)).To(And(HaveField("Culprit", "kept"), HaveField("Reason", ContainSubstring(reason)), HaveField("PackagesChanged", false)))
			m.g.Expect(m.files()).To(Equal(before))
			m.g.Expect(m.read(journal.PackagesPath)).To(Equal(list))
			m.g.Expect(m.disk.Glob("/opt/vendor/*", "/opt/vendor/kept/*")).To(ConsistOf("/opt/vendor/kept", "/opt/vendor/leaving", "/opt/vendor/kept/1.0.0"))
			m.g.Expect([]string{m.running("kept"), m.running("leaving"), m.running("fresh")}).To(HaveExactElements("1.0.0", "1.0.0", ""))
			m.g.Expect(m.takeEvents()).To(And(ContainElements("uninstall fresh 1.0.0", "install kept 1.0.0", "install leaving 1.0.0"),
				Not(ContainElement(MatchRegexp("unreached|kubelet|uninstall kept")))))
			m.g.Expect(m.annotation(node.ComponentAnnotationPrefix + "kept")).To(Equal("1.0.0"))
		})
	}
}

func TestTheReportedTimeLimitIncludesInstalledPackages(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.timing.Apply, m.timing.Rollback = DefaultTiming().Apply, DefaultTiming().Rollback
	kept, leaving := m.daemon("kept", "1.0.0"), m.daemon("leaving", "1.0.0")
	kept.Install.Timeout, kept.Health.Timeout = time.Hour, 2*time.Hour
	leaving.Install, leaving.Health, leaving.Uninstall.Timeout = node.Script{}, node.Script{}, 10*time.Hour
	m.powerOn().change(installing(kept, leaving), node.StateSucceeded)

	to := installing(m.daemon("kept", "2.0.0"))
	to.Remove = []string{"leaving"}
	want := BeNumerically("~", (protocol.PackagesTimeLimit(&to)+(2*3+10)*time.Hour).Seconds()+0.5, 0.5)
	r := m.newRun(node.Body{Packages: &to})
	r.send(node.StepPrepare)
	m.g.Expect(r.await(node.StatePrepared).TimeLimitSeconds).To(want)

	t.Log("It is the same once the new list of packages has been written")
	proceed := make(chan struct{})
	defer close(proceed)
	var listed, paused atomic.Bool
	hook := func(_ *process, what string) {
		if strings.Contains(what, journal.PackagesPath) && strings.Contains(m.read(journal.Path), `"touched"`) {
			listed.Store(true)
		} else if listed.Load() && strings.Contains(m.read(journal.PackagesPath), "2.0.0") && paused.CompareAndSwap(false, true) {
			<-proceed
		}
	}
	m.onChange.Store(&hook)
	r.send(node.StepApply)
	m.g.Eventually(paused.Load).Should(BeTrue())
	m.annotate(node.AppliedAnnotation, nil)
	m.g.Expect(r.await(node.StateApplying).TimeLimitSeconds).To(want)
}

func TestAPackageThatBreaksTheNodeIsRolledBack(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.timing.Apply, m.timing.Rollback = time.Hour, 5*time.Second
	hook := func(_ *process, what string) {
		if broken := what == "bash install a 1.0.0"; broken || what == "bash uninstall a 1.0.0" {
			m.locked(func() { m.units[host.ContainerdUnit].active = !broken })
		}
	}
	m.onChange.Store(&hook)
	m.g.Expect(m.powerOn().change(installing(m.daemon("a", "1.0.0")), node.StateRolledBack).Reason).To(ContainSubstring("containerd is not running"))
}

func TestAUnitThatStopsWithAnotherIsStartedAgain(t *testing.T) {
	m := startMachine(t)
	m.change(installing(m.daemon("base", "1.0.0"), m.daemon("top", "1.0.0")), node.StateSucceeded)
	requires := func(p *process, what string) {
		if what == "systemctl stop pkg-base.service" {
			p.packageUnit([]string{"stop", "pkg-top.service"})
		}
	}
	m.onChange.Store(&requires)
	m.change(installing(m.daemon("base", "2.0.0")), node.StateSucceeded)
	m.g.Expect(m.running("top")).To(Equal("1.0.0"))

	bad := m.daemon("base", "3.0.0")
	bad.Health.Text += " fails"
	m.change(installing(bad), node.StateRolledBack)
	m.g.Expect(m.running("top")).To(Equal("1.0.0"))
}

func TestAUnitMayPassToAnotherPackage(t *testing.T) {
	m := startMachine(t)
	whole, part, rest := m.daemon("whole", "1.0.0"), m.daemon("part", "2.0.0"), m.daemon("whole", "2.0.0")
	whole.Files, whole.Start = append(whole.Files, part.Files...), append(whole.Start, part.Start...)
	m.change(installing(whole), node.StateSucceeded)
	m.change(installing(part, rest), node.StateSucceeded)
	m.g.Expect(m.running("part")).To(Equal("2.0.0"))
	m.g.Expect(m.files()).To(HaveKey(wantsDir + "pkg-part.service"))
}

func TestPackagesThatAreRefused(t *testing.T) {
	m := startMachine(t)
	m.change(installing(m.daemon("first", "1.0.0")), node.StateSucceeded)
	m.put("/usr/lib/systemd/system/ssh.service", "")
	m.g.Expect(errors.Join(m.disk.Symlink("../../etc", "/opt/vendor/out"), m.disk.Symlink("var/lib", "/state"))).To(Succeed())
	before := m.files()
	writing := func(path string) func(*node.Package) {
		return func(p *node.Package) { p.Files = append(p.Files, node.File{Path: path}) }
	}
	unpacking := func(dir string, h tar.Header) func(*node.Package) {
		return func(p *node.Package) { p.Artifacts = append(p.Artifacts, m.tarball(dir, h)) }
	}
	for reason, damage := range map[string]func(*node.Package){
		"a component which the agent reports":     func(p *node.Package) { p.Name = "kubelet" },
		"belongs to package first":                unpacking("/usr/local/bin", tar.Header{Name: "first"}),
		"kubelet is on the node already":          writing(kubeletPath),
		"ssh.service is on the node already":      writing(host.UnitDir + "ssh.service"),
		"/etc/capkops belongs to capkops":         writing("/etc/capkops/more.json"),
		"/var/lib/capkops belongs to capkops":     writing("/state/capkops/more.json"),
		"is needed as a directory":                writing("/usr/local/bin/second/x"),
		"not a plain absolute path":               writing("/opt/../etc/x"),
		"not a plain path inside":                 unpacking("/opt/x", tar.Header{Name: "../y"}),
		"more than its maxBytes":                  unpacking("/opt/x", tar.Header{Name: "y", Size: 101}),
		"/opt/vendor/out is a symbolic link":      unpacking("/opt/vendor", tar.Header{Name: "out/y"}),
		"holds no file: check its stripComponent": unpacking("/opt/x", tar.Header{Typeflag: tar.TypeDir, Name: "y/"}),
	} {
		p := m.daemon("second", "1.0.0")
		damage(&p)
		m.g.Expect(m.change(installing(p), node.StateFailed).Reason).To(ContainSubstring(reason))
	}
	m.g.Expect(m.files()).To(Equal(before))
}

func TestEveryBuiltInComponentIsReserved(t *testing.T) {
	m := startMachine(t)
	m.g.Eventually(m.annotation).WithArguments(node.ComponentAnnotationPrefix + "runc").ShouldNot(BeEmpty())
	for key := range m.node().Annotations {
		if name, ok := strings.CutPrefix(key, node.ComponentAnnotationPrefix); ok {
			m.g.Expect(node.IsBuiltInComponent(name)).To(BeTrue(), name)
		}
	}
}

func TestPackagesWithAReboot(t *testing.T) {
	m := startMachine(t)
	p := m.daemon("driver", "1.0.0")
	p.AfterReboot = true
	to := node.Packages{Install: []node.Package{p}, Reboot: true}
	m.change(to, node.StateSucceeded)
	m.g.Expect(m.count("reboot")).To(Equal(1))
	m.g.Expect(m.takeEvents()).To(HaveExactElements("install driver 1.0.0", "health driver 1.0.0"))

	to.Install[0].Digest, to.Install[0].Health.Text = "another", "health fails"
	m.g.Expect(m.change(to, node.StateBroken)).To(And(HaveField("Culprit", "driver"), HaveField("PackagesChanged", true)))
	m.g.Expect(m.count("reboot")).To(Equal(1))

	t.Log("An agent that knows no packages finds nothing in such a body, and so fails the run")
	var older struct {
		Configuration *node.Configuration `json:"configuration"`
		Reboot        bool                `json:"reboot"`
	}
	m.g.Expect(json.Unmarshal(must(json.Marshal(node.Body{Packages: &to})), &older)).To(Succeed())
	r := m.newRun(node.Body{Configuration: older.Configuration, Reboot: older.Reboot})
	r.send(node.StepPrepare)
	m.g.Expect(r.await(node.StateFailed).Reason).To(ContainSubstring("nothing that this agent knows"))
}

// TestPackageFaultAtEveryStep replaces one package and removes another, with a fault before each change to the host.
func TestPackageFaultAtEveryStep(t *testing.T) {
	changes, result := strikePackages(t, -1, fault{}, nil)
	var cases sync.WaitGroup
	slots, random := make(chan struct{}, 6), rand.New(rand.NewPCG(*faultSeed, 0))
	for at, what := range changes {
		if laterSavedFile.MatchString(what) {
			continue
		}
		f := faults[random.IntN(3)]
		slots <- struct{}{}
		cases.Go(func() {
			defer func() { <-slots }()
			t.Run(fmt.Sprintf("%s at %d", f.name, at), func(t *testing.T) {
				t.Log("before", what)
				strikePackages(t, at, f, result)
			})
		})
	}
	cases.Wait()
}

func strikePackages(t *testing.T, at int, f fault, result map[string]string) (changes []string, files map[string]string) {
	m := newMachineInMemory(t)
	m.put(journal.ReservePath, "")
	m.powerOn().change(installing(m.daemon("kept", "1.0.0"), m.daemon("leaving", "1.0.0")), node.StateSucceeded)
	old, to := m.files(), installing(m.daemon("kept", "2.0.0"))
	to.Remove = []string{"leaving"}
	var seen []string
	var count atomic.Int64
	hook := func(p *process, what string) {
		if m.locked(func() { seen = append(seen, what) }); int(count.Add(1))-1 == at {
			f.strike(p, 0)
		}
	}
	m.onChange.Store(&hook)
	r := m.newRun(node.Body{Packages: &to})
	r.send(node.StepApply)
	report := r.await(ends...)
	m.locked(func() { changes = slices.Clone(seen) })
	m.g.Expect(report.State).NotTo(Equal(node.StateBroken), report.Reason)
	m.g.Expect(report.PackagesChanged).To(Equal(report.State == node.StateSucceeded))
	want, running := old, []string{"1.0.0", "1.0.0"}
	if report.PackagesChanged {
		want, running = result, []string{"2.0.0", ""}
	}
	if at >= 0 {
		m.g.Expect(m.files()).To(Equal(want), "the run ended as %s", report.State)
	}
	m.g.Eventually(func() []string { return []string{m.running("kept"), m.running("leaving")} }).Should(Equal(running))
	list := must(journal.ReadPackages(m.disk))
	m.g.Expect([]string{list["kept"].Version, list["leaving"].Version}).To(Equal(running))
	return changes, m.files()
}
