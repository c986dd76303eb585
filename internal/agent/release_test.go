package agent

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

// releasedHost is a host as the first release's agent left it. testdata/release1/capture_test.go wrote these.
type releasedHost struct {
	NodeName, NodeUID, Mirror string
	ActiveUnits               []string
	// Before and After are the host's files before the run, and once that agent had ended it.
	Before, After map[string]string
	Disk          map[string]struct {
		Mode   fs.FileMode
		Text   string
		Binary []byte
		// Credential stands for the content of that file: the node's first, or a Renewed one.
		Credential string
		Renewed    bool
	}
}

// loadRelease returns a machine with a released host's disk, and the run that its journal holds. Only
// the Node's identity, credentials, mirror, architecture and user become this test's.
func loadRelease(t *testing.T, name string) (*machine, *testRun, releasedHost) {
	t.Parallel()
	m := newMachine(t)
	var released releasedHost
	m.g.Expect(json.Unmarshal(must(os.ReadFile("testdata/release1/"+name+".json")), &released)).To(Succeed())
	local := strings.NewReplacer(
		`"nodeName":"`+released.NodeName+`"`, `"nodeName":"`+m.name+`"`, released.NodeUID, string(m.uid), released.Mirror, m.mirror.URL,
		`"amd64"`, `"`+runtime.GOARCH+`"`, `"uid":0,"gid":0`, fmt.Sprintf(`"uid":%d,"gid":%d`, os.Geteuid(), os.Getegid()))
	credentials := map[bool]map[string]string{false: {}, true: {}}
	for _, file := range m.issueCertificates() {
		credentials[false][file.path], credentials[true][file.path] = m.read(file.path), file.content
	}
	m.g.Expect(m.disk.Remove(m.disk.Glob("/*")...)).To(Succeed())
	for _, path := range slices.Sorted(maps.Keys(released.Disk)) {
		switch file := released.Disk[path]; file.Mode.Type() {
		case fs.ModeDir:
			m.g.Expect(m.disk.MakeDir(path, file.Mode.Perm())).To(Succeed())
		case fs.ModeSymlink:
			m.g.Expect(m.disk.Symlink(file.Text, path)).To(Succeed())
		default:
			m.put(path, local.Replace(file.Text)+string(file.Binary)+credentials[file.Renewed][file.Credential])
			m.g.Expect(os.Chmod(m.disk.Path(path), file.Mode)).To(Succeed())
		}
	}
	m.units[host.KubeletUnit].active = slices.Contains(released.ActiveUnits, host.KubeletUnit)
	for _, unit := range released.ActiveUnits {
		m.newProcess(nil).packageUnit([]string{"restart", unit})
	}
	m.heartbeat()

	var stored struct {
		Plan  node.Plan
		Body  node.Body
		Began time.Time
	}
	m.g.Expect(json.Unmarshal([]byte(m.read(journal.Path)), &stored)).To(Succeed())
	m.sequence = stored.Plan.Sequence
	m.runs = 100 // New runs must not have the names of the released agent's.
	if !stored.Began.IsZero() {
		m.timing.Reboot += max(0, time.Since(stored.Began))
	}
	return m, &testRun{m: m, id: stored.Plan.Run, reportKey: stored.Body.ReportKey, body: stored.Plan.Body, key: clusterKey}, released
}

// expectFiles leaves out the agent's own units, which each agent rewrites.
func (m *machine) expectFiles(want map[string]string) {
	m.t.Helper()
	withoutUnits := func(files map[string]string) map[string]string {
		maps.DeleteFunc(files, func(path, _ string) bool {
			return strings.HasPrefix(path, host.UnitDir) && strings.Contains(path, "capkops")
		})
		return files
	}
	m.g.Eventually(func() []string { return m.disk.Glob(job.SavedDir, host.StagingDir) }).Should(BeEmpty())
	m.g.Expect(withoutUnits(m.files())).To(Equal(withoutUnits(want)))
	m.g.Expect(m.certificate()).NotTo(BeEmpty())
}

func TestReleasedHostAtRest(t *testing.T) {
	m, last, released := loadRelease(t, "at-rest")
	m.g.Expect(json.Marshal(must(m.settings()))).To(MatchJSON(m.read(node.AgentSettingsPath)))
	list := m.read(journal.PackagesPath)
	m.g.Expect(must(journal.ReadPackages(m.disk)).Write(m.disk)).To(Succeed())
	m.g.Expect(m.read(journal.PackagesPath)).To(MatchJSON(list))

	m.powerOn()
	last.await(node.StateSucceeded)
	m.expectFiles(released.After)
	m.g.Expect(m.annotation(node.ComponentAnnotationPrefix + "kept")).To(Equal("1.0.0"))

	replayed := last.plan(node.StepApply)
	replayed.Sequence--
	last.post(replayed)
	m.g.Eventually(m.reason).Should(ContainSubstring("replayed"))

	m.change(node.Packages{Remove: []string{"leaving"}}, node.StateSucceeded)
	m.g.Expect(m.takeEvents()).To(HaveExactElements("stop pkg-leaving.service", "uninstall leaving 1.0.0"))
	m.g.Expect(m.files()).NotTo(HaveKey(ContainSubstring("leaving")))
	m.g.Eventually(m.disk.Glob).WithArguments("/opt/vendor/leaving").Should(BeEmpty())
}

func TestReleasedUpgradeIsFinished(t *testing.T) {
	t.Run("prepared", func(t *testing.T) {
		m, r, released := loadRelease(t, "upgrade-prepared")
		m.powerOn()
		r.await(node.StatePrepared)
		r.send(node.StepApply) // The mirror has none of the files, and the body's Secret is gone.
		r.await(node.StateSucceeded)
		// These are now written as on a new node.
		released.After[node.AgentSettingsPath] += "\n"
		released.After[m.disk.BootConfig()] = strings.Replace(released.After[m.disk.BootConfig()], "-rw-------", "-rw-r--r--", 1) + "\n"
		released.After[host.NodeupEnvironment] = "-rw------- AWS_REGION=eu-west-1\n"
		m.expectFiles(released.After)
	})
	t.Run("handed over", func(t *testing.T) {
		m, r, released := loadRelease(t, "upgrade-handing-over")
		m.guarded.Store(true)
		m.powerOn()
		r.await(node.StateSucceeded)
		released.After[node.AgentSettingsPath] += "\n"
		m.expectFiles(released.After)
		m.g.Expect(m.count("nodeup")).To(BeZero())
	})
	t.Run("the new agent records what the released one did not", func(t *testing.T) {
		m, r, _ := loadRelease(t, "upgrade-handing-over")
		must(journal.Open(m.disk, func() {})).Note(func(r *journal.Record) { r.Body.Configuration.Digest = "target" })
		m.guarded.Store(true)
		m.powerOn()
		r.await(node.StateSucceeded)
		m.g.Expect(m.hostStatus().Configuration).To(Equal("target"))
		m.put(kubeletPath, "edited")
		m.g.Eventually(m.modified).Should(ConsistOf(kubeletPath))
	})
}

func TestReleasedRunIsRolledBack(t *testing.T) {
	for _, c := range []struct{ name, afterKill, afterPowerCut string }{
		{"upgrade-applying", "the agent was interrupted", "the host went down"},
		{"upgrade-handing-over", "the new agent did not start", "the host went down"},
		{"upgrade-rolling-back", kubeletComplaint, kubeletComplaint},
		{"packages-applying", "the agent was interrupted", "the agent was interrupted"},
		{"packages-rolling-back", "its health command failed", "its health command failed"},
	} {
		for powerCut, reason := range map[bool]string{false: c.afterKill, true: c.afterPowerCut} {
			t.Run(fmt.Sprintf("%s, power cut %t", c.name, powerCut), func(t *testing.T) {
				m, r, released := loadRelease(t, c.name)
				m.powerCut.Store(powerCut)
				m.powerOn()
				m.g.Expect(r.await(ends...)).To(And(HaveField("State", node.StateRolledBack), HaveField("Reason", ContainSubstring(reason))))
				m.expectFiles(released.Before)
				m.g.Expect(m.node()).To(And(Satisfy(isReady), HaveField("Status.NodeInfo.KubeletVersion", oldVersion)))
				m.g.Expect([]string{m.running("kept"), m.running("leaving"), m.running("bystander"), m.running("fresh")}).
					To(HaveExactElements("1.0.0", "1.0.0", "1.0.0", ""))
				m.g.Expect(journal.ReadPackages(m.disk)).To(And(HaveLen(3), HaveEach(HaveField("Version", "1.0.0"))))
			})
		}
	}
}

func TestReleasedRebootHappensOnce(t *testing.T) {
	for wentDown, requests := range map[bool]int{false: 1, true: 0} {
		t.Run(fmt.Sprint("went down ", wentDown), func(t *testing.T) {
			m, r, _ := loadRelease(t, "rebooting")
			m.shutDown.Store(wentDown)
			m.powerOn()
			r.await(node.StateSucceeded)
			m.g.Expect(m.node().Status.NodeInfo.BootID).To(Equal("boot-1"))
			m.g.Expect([]int{m.count("reboot"), m.count("modprobe br_netfilter")}).To(HaveExactElements(requests, 1))
		})
	}
}

func TestReleasedRunThatEndedOnAFullDiskStaysEnded(t *testing.T) {
	m, r, _ := loadRelease(t, "canceled-on-a-full-disk")
	m.powerOn()
	r.send(node.StepApply)
	r.await(node.StateCancelled)
	m.g.Expect(m.count("reboot")).To(BeZero())
}

// The old agent reads the journal again if the new one fails its trial.
func TestReleasedJournalIsWrittenBackAsItWas(t *testing.T) {
	for _, name := range []string{"at-rest", "upgrade-prepared", "upgrade-handing-over", "upgrade-rolling-back", "rebooting", "packages-rolling-back"} {
		t.Run(name, func(t *testing.T) {
			m, _, _ := loadRelease(t, name)
			released, j := m.read(journal.Path), must(journal.Open(m.disk, func() {}))
			m.g.Expect(m.disk.Remove(journal.Path)).To(Succeed())
			j.Note(func(*journal.Record) {})
			m.g.Expect(m.read(journal.Path)).To(MatchJSON(released))
		})
	}
}
