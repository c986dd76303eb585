package protocol

import (
	"time"

	"github.com/capkops/capkops/api/node"
)

// TimeLimits are what an agent allows its own steps. The timeouts of a package's commands come on top.
type TimeLimits struct {
	Apply, Rollback time.Duration
}

// DefaultTimeLimits are those of every agent that has been released, so lowering one would have the
// manager give up on older agents too early.
func DefaultTimeLimits() TimeLimits {
	return TimeLimits{Apply: 120 * time.Second, Rollback: 90 * time.Second}
}

// Timeouts are those of one package's commands.
type Timeouts struct {
	Install, Uninstall, Health time.Duration
}

// PackagesTimeLimit is the longest that applying and rolling back a change of packages can take, as
// far as the body tells. The commands of installed packages are known only to the agent, which
// includes them in node.Report.TimeLimitSeconds. Neither figure includes a reboot.
func PackagesTimeLimit(change *node.Packages) time.Duration {
	return DefaultTimeLimits().Packages(change, nil)
}

// Packages bounds applying and rolling back a change, given the timeouts of the installed packages by name.
func (l TimeLimits) Packages(change *node.Packages, installed map[string]Timeouts) time.Duration {
	if change == nil {
		return 0
	}
	// A rollback restores the files once, and checks the node once.
	total := l.RestoreFiles() + l.Rollback
	var removed, added []Timeouts
	// An old version that does not start is tried again after the others.
	for _, name := range change.Remove {
		removed = append(removed, installed[name])
		total += l.StopPackage(Timeouts{}) + 2*l.RestartPackage(installed[name])
	}
	for _, p := range change.Install {
		timeouts := Timeouts{Install: p.Install.Timeout, Uninstall: p.Uninstall.Timeout, Health: p.Health.Timeout}
		added = append(added, timeouts)
		total += l.StopPackage(timeouts) + 2*l.RestartPackage(installed[p.Name])
	}
	return total + l.ApplyPackages(removed, added)
}

// ApplyPackages bounds removing some packages and installing others.
func (l TimeLimits) ApplyPackages(removed, added []Timeouts) time.Duration {
	total := l.Apply
	for _, p := range removed {
		total += p.Uninstall
	}
	for _, p := range added {
		total += p.Install + p.Health
	}
	return total
}

// StopPackage bounds stopping and uninstalling a new version in a rollback.
func (l TimeLimits) StopPackage(p Timeouts) time.Duration { return l.Rollback + p.Uninstall }

// RestoreFiles bounds the tries to put the saved files back.
func (l TimeLimits) RestoreFiles() time.Duration { return l.Rollback / 3 }

// RestartPackage bounds one try to install and start an old version in a rollback.
func (l TimeLimits) RestartPackage(p Timeouts) time.Duration {
	return l.Rollback + p.Install + p.Health
}
