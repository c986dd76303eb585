package agent

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/capkops/capkops/internal/agent/host"
)

// This file stands in for systemd and nodeup where hooks are concerned. A hook's unit is some of the
// words daemon, remains, enabled and fails, and the names of the units that it requires.

const hookDir = "/lib/systemd/system/"

func isHook(name string) bool { return strings.HasPrefix(name, "hook-") }

func (m *machine) holds() (units []string) {
	for _, file := range m.disk.Glob("/run/systemd/system/*.d/*.conf") {
		units = append(units, strings.TrimSuffix(path.Base(path.Dir(file)), ".d"))
	}
	return units
}

func (m *machine) otherUnits(args []string) {
	if args[0] == "daemon-reload" {
		m.locked(func() { m.held = m.holds() })
		m.loadApps()
	}
	for _, name := range slices.DeleteFunc(slices.Clone(args[1:]), func(arg string) bool { return arg == "--no-block" }) {
		switch {
		case args[0] == "start" && isHook(name):
			m.startHook(name)
		case args[0] == "start" && (name == host.KubeletUnit || name == host.ContainerdUnit) && !m.isActive(name):
			m.start(name)
		case args[0] == "stop":
			m.locked(func() { m.unit(name).active = false })
		case args[0] == "reset-failed":
			m.locked(func() { m.unit(name).failed = false })
		case args[0] == "disable":
			_ = os.Remove(m.disk.Path(wantsDir + name))
		}
	}
}

func (m *machine) isActive(name string) (active bool) {
	m.locked(func() { active = m.unit(name).active })
	return active
}

func (m *machine) startHook(name string) {
	m.locked(func() {
		u, text := m.unit(name), m.read(hookDir+name)
		if u.active || text == "" {
			return
		}
		held := slices.Contains(m.held, name)
		u.starts++
		u.daemon, u.failed = !held && strings.Contains(text, "daemon"), !held && strings.Contains(text, "fails")
		u.active = u.daemon || strings.Contains(text, "remains")
		if !held {
			m.history = append(m.history, "ran "+name+" "+text)
		}
	})
}

func (m *machine) restartHooksThatRequire(unit string) {
	for _, file := range m.disk.Glob(hookDir + "hook-*") {
		if name := path.Base(file); strings.Contains(m.read(file), unit) && m.isActive(name) {
			m.otherUnits([]string{"stop", name})
			m.startHook(name)
		}
	}
}

// installHooks restarts a hook that is not active or whose unit has changed, as nodeup does.
func (p *process) installHooks(hooks map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(hooks)) {
		if err := p.change(host.Allocate, "nodeup installs "+name); err != nil {
			return err
		}
		if p.read(hookDir+name) != hooks[name] {
			p.put(hookDir+name, hooks[name])
			p.otherUnits([]string{"stop", name})
		}
		p.startHook(name)
		if strings.Contains(hooks[name], "enabled") {
			p.put(wantsDir+name, "link")
		}
	}
	return nil
}

// hookRuns returns the hooks that have run since it was last called.
func (m *machine) hookRuns() (runs []string) {
	m.locked(func() {
		m.history = slices.DeleteFunc(m.history, func(event string) bool {
			run, found := strings.CutPrefix(event, "ran ")
			if found {
				runs = append(runs, run)
			}
			return found
		})
	})
	return runs
}
