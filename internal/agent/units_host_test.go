package agent

import (
	"errors"
	"path"
	"strings"

	"github.com/capkops/capkops/internal/agent/host"
)

// This file stands in for systemd where a user's unit is concerned. Its definition is some of the words
// enabled, oneshot and noreload, and of the properties that systemctl shows. It reads /etc/NAME.conf, which may say that it
// crashes once it has started, or refuses to start or reload.

const (
	app          = "app.service"
	appConfig    = "/etc/app.service.conf"
	appComplaint = "line 1: unknown directive"
)

func isApp(name string) bool { return strings.HasPrefix(name, "app") }

func (m *machine) loadApps() {
	m.locked(func() {
		m.apps = map[string]string{}
		for _, file := range m.disk.Glob(host.UnitDir+"app*.service", host.UnitDir+"app*.service.d/*") {
			name, _, _ := strings.Cut(strings.TrimPrefix(file, host.UnitDir), ".d/")
			m.apps[name] += m.read(file) + " "
		}
	})
}

// bootApps does not wait for the agent's recovery, as nothing orders them after it.
func (m *machine) bootApps() {
	m.loadApps()
	for _, file := range m.disk.Glob(host.UnitDir + "app*.service") {
		if strings.Contains(m.read(file), "enabled") {
			_ = m.appUnit("start", path.Base(file)) // A boot goes on.
		}
	}
}

// showDefinition needs the machine's lock.
func (m *machine) showDefinition(name string) string {
	definition, found := m.apps[name]
	if !found && isApp(name) {
		return "LoadState=not-found\n"
	}
	if isHook(name) && !strings.Contains(m.read(hookDir+name), "daemon") {
		definition = "oneshot"
	}
	return "LoadState=loaded\nCanReload=yes\n" + strings.NewReplacer("oneshot", "Type=oneshot", "noreload", "CanReload=no", " ", "\n").Replace(definition)
}

func (m *machine) appUnit(verb, name string) (err error) {
	m.locked(func() {
		u, config := m.unit(name), m.read("/etc/"+name+".conf")
		definition, found := m.apps[name]
		switch {
		case verb == "stop":
			u.active = false
		case verb == "reset-failed":
			u.failed = false
		case !found, verb == "reload" && (!u.active || config == "refuses"):
			err = errors.New("exit status 1")
		case config == "refuses":
			u.active, u.failed, err = false, true, errors.New("exit status 1")
			for word := range strings.FieldsSeq(definition) {
				if dependent, is := strings.CutPrefix(word, "RequiredBy="); is {
					m.unit(dependent).active = false
				}
			}
		case verb == "reload":
			u.loaded, u.crashing = config, config == "crashes"
		default:
			u.active, u.failed, u.starts = !strings.Contains(definition, "oneshot"), false, u.starts+1
			u.loaded, u.crashing = config, config == "crashes"
		}
	})
	return err
}

// appState is the configuration with which a unit runs, or else how it has ended.
func (m *machine) appState(name string) (state string) {
	m.locked(func() {
		switch u := m.unit(name); {
		case u.active:
			state = u.loaded
		case u.failed:
			state = "failed"
		case u.starts > 0 && strings.Contains(m.apps[name], "oneshot"):
			state = "ran with " + u.loaded
		default:
			state = "stopped"
		}
	})
	return state
}
