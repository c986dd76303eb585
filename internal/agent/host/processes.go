package host

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/klog/v2"
)

// ownerVariable marks the processes of a Command that has an Owner, in whatever process group.
const ownerVariable = "CAPKOPS_COMMAND="

const processPoll = 100 * time.Millisecond

// The kernel keeps 15 characters of a name.
var packageManagers = []string{
	"apt", "apt-get", "aptitude", "dpkg", "unattended-upgr", "dnf", "dnf-3", "dnf4", "dnf5", "microdnf", "tdnf", "yum", "rpm", "zypper",
}

type process struct {
	procfs.Proc
	stat procfs.ProcStat
}

func processes() []process {
	all, _ := procfs.AllProcs()
	var live []process
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.State != "Z" && p.PID != os.Getpid() {
			live = append(live, process{p, stat})
		}
	}
	return live
}

func (p process) isPackageManager() bool {
	if slices.Contains(packageManagers, p.stat.Comm) {
		return true
	}
	if !strings.Contains(p.stat.Comm, "python") {
		return false
	}
	args, _ := p.CmdLine()
	return slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(packageManagers, filepath.Base(arg)) })
}

// marked returns the processes whose mark begins with a prefix, those of a process group if it is
// not 0, and the descendants of both, which may have cleared their environment.
func marked(prefix string, group int) []process {
	rest, pids := processes(), map[int]bool{}
	for _, p := range rest {
		environment, _ := p.Environ()
		pids[p.PID] = (group != 0 && p.stat.PGRP == group) ||
			slices.ContainsFunc(environment, func(v string) bool { return strings.HasPrefix(v, ownerVariable+prefix) })
	}
	var found []process
	for before := -1; len(found) != before; {
		before = len(found)
		rest = slices.DeleteFunc(rest, func(p process) bool {
			if pids[p.PID] = pids[p.PID] || pids[p.stat.PPID]; pids[p.PID] {
				found = append(found, p)
			}
			return pids[p.PID]
		})
	}
	return found
}

func signalAll(list []process, signal syscall.Signal) {
	for _, p := range list {
		_ = syscall.Kill(p.PID, signal) // It may have ended.
	}
}

// awaitPackageManagers waits until there is none in the list, and reports whether there was.
func awaitPackageManagers(list func() []process) (waited bool) {
	for ; slices.ContainsFunc(list(), process.isPackageManager); time.Sleep(processPoll) {
		if !waited {
			klog.InfoS("Waiting for a package manager to finish")
		}
		waited = true
	}
	return waited
}

// end kills the marked processes at a moment when none is a package manager. Its parents live until
// then too, since they read its output.
func end(prefix string, group int) {
	list := func() []process { return marked(prefix, group) }
	for {
		awaitPackageManagers(list)
		stopped := freeze(list)
		if !slices.ContainsFunc(stopped, process.isPackageManager) {
			signalAll(stopped, syscall.SIGKILL)
			return
		}
		signalAll(stopped, syscall.SIGCONT)
	}
}

// freeze stops the processes, and those that they start meanwhile.
func freeze(list func() []process) []process {
	var stopped []process
	for {
		now := list()
		if slices.EqualFunc(now, stopped, func(a, b process) bool { return a.PID == b.PID }) {
			return now
		}
		signalAll(now, syscall.SIGSTOP)
		stopped = now
	}
}

// End implements System.
func (Linux) End(owner string) { end(owner+"/", 0) }

// AwaitPackageManagers implements System.
func (Linux) AwaitPackageManagers(units ...string) bool {
	return awaitPackageManagers(func() []process {
		return slices.DeleteFunc(processes(), func(p process) bool {
			if !p.isPackageManager() {
				return true
			}
			groups, _ := p.Cgroups()
			return !slices.ContainsFunc(groups, func(group procfs.Cgroup) bool { return inUnit(group.Path, units) })
		})
	})
}

func inUnit(controlGroup string, units []string) bool {
	return slices.ContainsFunc(units, func(unit string) bool { return strings.Contains(controlGroup+"/", "/"+unit+"/") })
}
