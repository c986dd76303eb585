package agent

import (
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
)

func TestUnitsTakeUpALiveChange(t *testing.T) {
	const says = ": app.service says: " + appComplaint
	for name, c := range map[string]struct {
		// definition is empty if the change brings the unit. was is its configuration before.
		definition, was, config string
		units                   node.UnitActions
		// reason is empty for a success.
		reason, state string
		verbs         []string
	}{
		"reloaded":                 {"enabled", "old", "new", reloading(app), "", "new", []string{"reload"}},
		"named twice":              {"enabled", "old", "new", node.UnitActions{Reload: []string{app}, Restart: []string{app}}, "", "new", []string{"restart"}},
		"does not reload":          {"enabled", "old", "refuses", reloading(app), "app.service does not reload" + says, "old", []string{"reload", "reload"}},
		"crashes after a reload":   {"enabled", "old", "crashes", reloading(app), "app.service does not keep running" + says, "old", []string{"reload", "start"}},
		"does not start":           {"enabled", "old", "refuses", restarting(app), "app.service does not start" + says, "old", []string{"restart", "restart"}},
		"crashes after a restart":  {"enabled", "old", "crashes", restarting(app), "app.service does not keep running" + says, "old", []string{"restart", "restart"}},
		"was stopped":              {"disabled", "old", "new", restarting(app), "", "stopped", nil},
		"had failed, and is fixed": {"enabled", "refuses", "new", reloading(app), "", "new", []string{"start"}},
		"had failed, and still":    {"enabled", "refuses", "crashes", restarting(app), "does not keep running", "failed", []string{"restart", "restart"}},
		"runs once":                {"oneshot", "old", "new", restarting(app), "", "ran with new", []string{"restart"}},
		"runs once, and fails":     {"oneshot", "old", "refuses", restarting(app), "does not start", "ran with old", []string{"restart", "restart"}},
		"is new":                   {"", "old", "new", restarting(app), "", "new", []string{"restart"}},
		"is new, and crashes":      {"", "old", "crashes", restarting(app), "does not keep running", "stopped", []string{"restart", "stop"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newLiveMachine(t)
			body := m.live(c.config, c.units)
			m.put(appConfig, c.was)
			m.put(host.UnitDir+app, c.definition)
			if c.definition == "" {
				m.g.Expect(m.disk.Remove(host.UnitDir + app)).To(Succeed())
				body.Live.Configuration.Files = append(body.Live.Configuration.Files, plainFile(host.UnitDir+app, "enabled"))
			}
			delete(m.units, app)
			m.configured("first").bootApps()
			before := m.files()
			if m.powerOn(); c.reason == "" {
				m.finish(body, node.StateSucceeded)
			} else {
				m.g.Expect(m.finish(body, node.StateRolledBack).Reason).To(ContainSubstring(c.reason))
				m.g.Expect(m.files()).To(Equal(before))
			}
			m.g.Expect(m.appState(app)).To(Equal(c.state))
			m.g.Expect(m.verbs(app)).To(Equal(c.verbs))
		})
	}
}

// verbs returns what systemctl was told to do to a unit.
func (m *machine) verbs(unit string) (verbs []string) {
	m.locked(func() {
		for _, event := range m.history {
			for _, verb := range []string{"start", "stop", "reload", "restart"} {
				if event == verb+" "+unit {
					verbs = append(verbs, verb)
				}
			}
		}
	})
	return verbs
}

func TestUnitThatStoppedWithAnotherIsStartedAgain(t *testing.T) {
	const user = "app-user.service"
	m := newLiveMachine(t)
	m.put(host.UnitDir+app, "enabled RequiredBy="+user)
	m.put(host.UnitDir+user, "enabled")
	m.bootApps()
	m.powerOn().finish(m.live("refuses", restarting(app)), node.StateRolledBack)
	m.g.Expect(m.isActive(user)).To(BeTrue())
}

func TestDropInCannotLeadARestartToTheKubelet(t *testing.T) {
	m := newLiveMachine(t)
	body := m.goodLive()
	body.Live.Configuration.Files = append(body.Live.Configuration.Files, plainFile(host.UnitDir+app+".d/a.conf", "RequiredBy="+host.KubeletUnit))
	m.g.Expect(m.powerOn().finish(body, node.StateRolledBack).Reason).To(ContainSubstring("without disturbing kubelet.service"))
	m.g.Expect(m.verbs(app)).To(HaveExactElements("restart"), "only the rollback restarts it")
}

func TestUnitThatStaysDownIsBroken(t *testing.T) {
	m := newLiveMachine(t)
	m.put(appConfig, "refuses") // Since it started.
	m.configured("first")
	m.g.Expect(m.powerOn().finish(m.badLive(), node.StateBroken).Reason).To(ContainSubstring("the old files are back, but app.service does not start"))
}

func TestUnitsTakeUpAnUpgrade(t *testing.T) {
	m := newLiveMachine(t).powerOn()
	upgrade := func(config string, units node.UnitActions) node.Body {
		body := m.goodUpgrade()
		body.Configuration.Files, body.Units = []node.File{plainFile(appConfig, config)}, units
		return body
	}
	m.g.Expect(m.finish(upgrade("new", restarting("app-typo.service")), node.StateFailed).Reason).To(ContainSubstring("does not exist"))
	m.g.Expect(m.finish(upgrade("crashes", restarting(app)), node.StateRolledBack).Reason).To(ContainSubstring(appComplaint))
	m.g.Expect([]string{m.appState(app), m.read(kubeletPath)}).To(HaveExactElements("old", "Kubernetes "+oldVersion))
	m.finish(upgrade("new", reloading(app)), node.StateSucceeded)
	m.g.Expect(m.appState(app)).To(Equal("new"))

	t.Log("containerd is restarted while the kubelet is down, though its own files are the same")
	restarts, agent := m.count("restart "+host.ContainerdUnit), m.process.Load()
	m.finish(upgrade("new", reloading(host.KubeletUnit, host.ContainerdUnit, host.NodeupUnit, host.AgentUnit)), node.StateSucceeded)
	m.g.Expect(m.process.Load() != agent).To(BeTrue(), "the agent is restarted by a handover")
	m.g.Expect(m.count("restart " + host.ContainerdUnit)).To(Equal(restarts + 1))
	m.locked(func() { m.g.Expect(m.history).NotTo(ContainElement(MatchRegexp("^reload (kube|kops|capkops)"))) })
}

func TestAgentThatFailsWithItsNewFilesIsRestartedWithTheOld(t *testing.T) {
	m := newLiveMachine(t)
	body := m.goodUpgrade()
	body.Configuration.Agent, body.Units = nil, restarting(host.AgentUnit)
	var onTrial atomic.Pointer[process]
	hook := func(p *process, what string) {
		switch {
		case what == m.disk.Agent() && onTrial.Load() == nil:
			m.put(node.AgentSettingsPath, "damaged")
		case what == "systemctl restart "+host.ContainerdUnit && strings.Contains(m.read(journal.Path), "trying the new agent"):
			onTrial.Store(p)
		}
	}
	m.onChange.Store(&hook)
	m.g.Expect(m.powerOn().finish(body, node.StateRolledBack).Reason).To(ContainSubstring("trying the new agent"))
	m.g.Expect(onTrial.Load()).NotTo(BeNil())
	m.g.Eventually(func() bool { return m.process.Load() != onTrial.Load() }).Should(BeTrue())
}
