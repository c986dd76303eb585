package agent

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

var (
	oldHooks = map[string]string{
		"hook-once.service":    "enabled",
		"hook-remains.service": "remains containerd.service",
		"hook-daemon.service":  "daemon",
		"hook-changed.service": "old enabled",
		"hook-dropped.service": "daemon enabled",
	}
	newHooks = map[string]string{
		"hook-once.service":    "enabled",
		"hook-remains.service": "remains containerd.service",
		"hook-daemon.service":  "daemon",
		"hook-changed.service": "new",
		"hook-added.service":   "enabled remains containerd.service",
	}
)

const droppedAsset = "/etc/assets/dropped"

// withBootConfig changes what the stand-in for nodeup does.
func withBootConfig(body node.Body, change func(*bootConfig)) node.Body {
	var config bootConfig
	must(0, json.Unmarshal(body.Configuration.BootConfig, &config))
	change(&config)
	body.Configuration.BootConfig = must(json.Marshal(config))
	return body
}

func newMachineWithHooks(t *testing.T, configBase string) *machine {
	t.Parallel()
	m := newMachine(t)
	m.put(m.disk.BootConfig(), string(must(json.Marshal(bootConfig{Containerd: "old", Hooks: oldHooks, ConfigBase: configBase}))))
	m.put(droppedAsset, "old")
	m.g.Expect(m.newProcess(nil).installHooks(oldHooks)).To(Succeed())
	m.g.Expect(m.hookRuns()).To(HaveLen(len(oldHooks)))
	return m
}

func changingHooks(body node.Body, hooks map[string]string) node.Body {
	body.Upgrade = node.Upgrade{
		HoldHooks:   []string{"hook-once.service", "hook-remains.service", "hook-daemon.service"},
		RunHooks:    []string{"hook-changed.service", "hook-added.service"},
		RemoveHooks: []string{"hook-dropped.service"},
		RemovePaths: []string{droppedAsset, "/etc/never-written"},
	}
	return withBootConfig(body, func(c *bootConfig) { c.Hooks = hooks })
}

func runsOf(hooks map[string]string) (runs []string) {
	for name, text := range hooks {
		runs = append(runs, name+" "+text)
	}
	return runs
}

func (m *machine) finish(body node.Body, want node.State) node.Report {
	m.t.Helper()
	r := m.newRun(body)
	r.send(node.StepApply)
	report := r.await(ends...)
	m.g.Expect(report.State).To(Equal(want), report.Reason)
	return report
}

func (m *machine) activeHooks() []string {
	all := maps.Clone(oldHooks)
	maps.Copy(all, newHooks)
	return slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(name string) bool { return !m.isActive(name) })
}

func TestHooksAreHeldRunAndRemoved(t *testing.T) {
	m := newMachineWithHooks(t, "")
	m.lateFailures.Store(2)
	m.powerOn().finish(changingHooks(m.goodUpgrade(), newHooks), node.StateSucceeded)
	m.g.Expect(m.count("nodeup")).To(Equal(3))
	m.g.Expect(m.hookRuns()).To(ConsistOf("hook-changed.service new", "hook-added.service enabled remains containerd.service"))
	m.g.Expect(m.holds()).To(BeEmpty())
	m.locked(func() { m.g.Expect(m.held).To(BeEmpty()) })
	m.g.Expect(m.activeHooks()).To(ConsistOf("hook-remains.service", "hook-daemon.service", "hook-added.service"))
	m.g.Expect(m.disk.Glob(wantsDir+"*", droppedAsset, hookDir+"hook-dropped*")).To(ConsistOf(wantsDir+"hook-once.service", wantsDir+"hook-added.service"))

	m.finish(node.Body{Reboot: true}, node.StateSucceeded)
	m.g.Expect(m.hookRuns()).To(ContainElements(runsOf(newHooks)))
}

func TestRollbackRestoresHooksAndRunsNoneAgain(t *testing.T) {
	failing := maps.Clone(newHooks)
	failing["hook-changed.service"] = "fails"
	for reason, arrange := range map[string]func(m *machine) node.Body{
		kubeletComplaint:                       func(m *machine) node.Body { return changingHooks(m.badUpgrade(), newHooks) },
		"the hook hook-changed.service failed": func(m *machine) node.Body { return changingHooks(m.goodUpgrade(), failing) },
		"the agent was interrupted": func(m *machine) node.Body {
			m.when("nodeup installs hook-once", (*process).kill)
			return changingHooks(m.goodUpgrade(), newHooks)
		},
		"the new agent did not start": func(m *machine) node.Body {
			body := changingHooks(m.goodUpgrade(), newHooks)
			body.Configuration.Agent = m.mirror.publish("capkops-agent", []byte("capkops-agent that crashes"))
			return body
		},
	} {
		t.Run(reason, func(t *testing.T) {
			m := newMachineWithHooks(t, "")
			before, active, body := m.files(), m.activeHooks(), arrange(m)
			m.g.Expect(m.powerOn().finish(body, node.StateRolledBack).Reason).To(ContainSubstring(reason))
			m.g.Expect(m.files()).To(Equal(before))
			m.g.Expect(m.activeHooks()).To(ConsistOf(active))
			m.g.Expect(m.holds()).To(BeEmpty())
			runs := m.hookRuns()
			m.g.Expect(slices.DeleteFunc(slices.Clone(runs), func(run string) bool { return !slices.Contains(runsOf(oldHooks), run) })).
				To(ConsistOf("hook-dropped.service daemon enabled"), "only the daemon that was stopped starts again")
			m.g.Expect(slices.Compact(slices.Sorted(slices.Values(runs)))).To(HaveLen(len(runs)))
		})
	}
}

func TestHeldHooksRunAfterAPowerCut(t *testing.T) {
	for name, c := range map[string]struct {
		configBase string
		unfinished bool
	}{"pinned": {"file:///etc", false}, "served": {"s3://store", true}} {
		t.Run(name, func(t *testing.T) {
			m := newMachineWithHooks(t, c.configBase)
			m.when("nodeup installs hook-once", (*process).cutPower)
			m.powerOn().finish(changingHooks(m.goodUpgrade(), newHooks), node.StateRolledBack)
			m.g.Expect(m.hookRuns()).To(ContainElements(runsOf(oldHooks)))
			m.g.Expect(m.hostStatus().NodeupUnfinished).To(Equal(c.unfinished))
		})
	}
}

func TestHooksThatAreRefusedBeforeTheDrain(t *testing.T) {
	m := newMachineWithHooks(t, "")
	m.timing.Outage = 100 * time.Millisecond
	m.unit("hook-once.service").busy = true
	m.powerOn()
	for reason, change := range map[string]node.Upgrade{
		"hook-once.service is still starting": {HoldHooks: []string{"hook-once.service"}},
		"not the name of a systemd unit":      {RemoveHooks: []string{"../x.service"}},
		`"--all.service" is not`:              {RunHooks: []string{"--all.service"}},
		"cannot be removed":                   {RemovePaths: []string{host.StateDir + "/journal.json"}},
	} {
		body := m.goodUpgrade()
		body.Upgrade = change
		r := m.newRun(body)
		r.send(node.StepPrepare)
		m.g.Expect(r.await(node.StateFailed).Reason).To(ContainSubstring(reason))
	}
}

func TestBinariesOfAnOldContainerdAreRemoved(t *testing.T) {
	m := startMachine(t)
	body := m.goodUpgrade()
	const extracted = host.NodeupCache + "/extracted/sha256:"
	old, current := extracted+digestOf(nil)+"_containerd/bin/", extracted+body.Configuration.Assets[0].SHA256+"_containerd/bin/"
	for _, path := range []string{
		host.ContainerdLicense, old + "containerd", old + "containerd-stress", current + "containerd", "/usr/bin/containerd-stress", "/usr/bin/containerd-shim-theirs",
	} {
		m.put(path, "binary")
	}
	m.finish(body, node.StateSucceeded)
	m.g.Expect(m.disk.Glob("/usr/bin/*")).To(ConsistOf("/usr/bin/containerd", "/usr/bin/containerd-shim-theirs"))
}
