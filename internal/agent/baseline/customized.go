package baseline

import (
	"math"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

// A file is customized if a hook or a command changed it after nodeup or the user data had written
// it. An upgrade writes it again and repeats neither, so the node would lose what a new one has.

// Customized returns the customized files, sorted.
func (s *Store) Customized() []string {
	b, _ := s.load() // Modified reports a damaged one.
	return b.Customized
}

// RecordFirstBoot is RecordConfiguration for a host that has just been set up.
func (s *Store) RecordFirstBoot(settings node.AgentSettings) error {
	b, _ := s.load()
	paths := configurationFiles(s.Disk, settings)
	b.Configuration, b.Customized = s.take(paths, nil), readFirstBoot(s.Disk, settings).customized(paths)
	return s.write(b)
}

// Watch returns a function that records the files which have changed since the call as customized.
func (s *Store) Watch(settings node.AgentSettings) func() error {
	known, _ := s.load()
	plain := s.take(configurationFiles(s.Disk, settings), known.Configuration)
	return func() error {
		b, _ := s.load()
		b.Customized = slices.Sorted(slices.Values(s.changed(plain)))
		return s.write(b)
	}
}

// moment is a time by the file system's clock.
type moment int64

const never moment = math.MaxInt64

// firstBoot tells the course of a first boot from the times of files, since the agent arrives too late to see it.
type firstBoot struct {
	disk     host.Disk
	settings node.AgentSettings
	// filesWritten and kopsScript enclose the preNodeupCommands.
	filesWritten, kopsScript moment
	// services is when nodeup began on units, hooks among them, which wait for its other files.
	services moment
	// credential is when it wrote the kubelet's. No hook waits for that, nor for the kubelet's configuration, which comes earlier.
	credential moment
	// registered is when the postNodeupCommands began.
	registered moment
}

func readFirstBoot(disk host.Disk, settings node.AgentSettings) firstBoot {
	f := firstBoot{disk: disk, settings: settings, services: never, registered: never}
	// The settings are the last of the user data's files.
	f.filesWritten, f.kopsScript, f.credential = f.changed(node.AgentSettingsPath), f.changed(disk.BootConfig()), f.changed(host.Kubeconfig)
	// Removing the script is the last change to its directory.
	if removed := f.changed(path.Dir(host.FinishScript)); removed > f.credential {
		f.services, f.registered = removed, removed
	}
	for _, unit := range host.InUnitDirs(host.KubeletUnit, iptablesUnit) {
		// nodeup leaves a unit alone that the host had already, and a file asset is written early.
		if written := f.changed(unit); written > f.kopsScript && !slices.Contains(settings.NodeupPaths, unit) {
			f.services = min(f.services, written)
		}
	}
	return f
}

func (f firstBoot) customized(paths []string) []string {
	return slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(paths), func(file string) bool { return !f.isCustomized(file) })))
}

func (f firstBoot) isCustomized(file string) bool {
	changed, usersFile := f.changed(file), slices.Contains(f.settings.Files, file)
	switch {
	case changed == never:
		return usersFile
	case file == node.AgentSettingsPath, file == credentialProviders: // Each try of nodeup may reorder the second.
		return false
	case usersFile && changed > f.filesWritten && changed < f.kopsScript:
		return true
	case file == host.KubeletConfig:
		return changed > max(f.services, f.credential)
	case slices.Contains(host.InUnitDirs(path.Base(file)), file):
		// nodeup writes units while the first hooks run.
		return changed > f.registered
	}
	return changed > f.services
}

// changed returns when a file's content, mode or owner last changed, or never if it does not exist.
func (f firstBoot) changed(file string) moment {
	var stat unix.Stat_t
	if unix.Stat(f.disk.Path(file), &stat) != nil {
		return never
	}
	if isRelabeled(file) {
		return moment(stat.Mtim.Nano())
	}
	return moment(stat.Ctim.Nano())
}

// isRelabeled reports whether, with SELinux, containerd's unit relabels a file when it starts.
func isRelabeled(file string) bool {
	return file == "/usr/sbin/runc" || strings.HasPrefix(file, "/usr/bin/containerd")
}
