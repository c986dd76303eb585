package baseline

import (
	"maps"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const (
	// unitsDelay is how long after the kubelet's credential nodeup may write a unit, where nothing tells when it did.
	unitsDelay = moment(time.Minute)
	// sweepDelay is how long after nodeup's binary the other files get a change time for the same cause.
	sweepDelay = moment(10 * time.Second)
)

// RecordEnrollment is RecordFirstBoot for a host that kOps's own user data set up, however long ago.
func (s *Store) RecordEnrollment(settings node.AgentSettings) error {
	b, _ := s.load()
	paths := configurationFiles(s.Disk, settings)
	b.Configuration = s.take(paths, nil)
	// No upgrade reaches a control-plane host.
	if !s.Disk.IsControlPlane() {
		b.Customized = readKopsBoots(s.Disk).customized(paths)
	}
	return s.write(b)
}

// CustomizedAmong judges files of nodeup that RecordEnrollment could not know of.
func (s *Store) CustomizedAmong(paths []string) []string {
	managed := s.Managed()
	return readKopsBoots(s.Disk).customized(slices.DeleteFunc(configurationFiles(s.Disk, node.AgentSettings{NodeupPaths: paths}), func(file string) bool {
		return !slices.Contains(paths, file) || slices.Contains(managed, file)
	}))
}

// RecordSettings takes the agent's settings as right, and leaves the other files as they were recorded.
func (s *Store) RecordSettings() error {
	b, err := s.load()
	if err != nil || b.Configuration == nil {
		return nil //nolint:nilerr // A damaged one stays, and is reported, until an upgrade replaces it.
	}
	maps.Copy(b.Configuration, s.take([]string{node.AgentSettingsPath}, nil))
	return s.write(b)
}

// kopsBoots tells from the times of files when kOps's script and nodeup last wrote each kind of file.
type kopsBoots struct {
	disk host.Disk
	// script, files, kubeletConfig and units are the moments after which a change is someone else's.
	script, files, kubeletConfig, units moment
	// swept is when something last touched all files alike, as an upgrade under an earlier enrollment did with its hard links.
	swept moment
}

func readKopsBoots(disk host.Disk) kopsBoots {
	// Each whole run of nodeup renews the kubelet's credential, after the files that hooks wait for.
	credential, _ := times(disk, host.Kubeconfig)
	scriptRan := firstWritten(disk, 0, scriptFiles(disk))
	// The first run began on units, and so on hooks, and it ended by enabling the kubelet.
	services := min(firstWritten(disk, scriptRan, host.InUnitDirs(host.KubeletUnit, iptablesUnit)), kubeletEnabled(disk))
	if services == never || services < scriptRan {
		services = credential
	}
	k := kopsBoots{disk: disk, script: services, files: services, kubeletConfig: max(services, credential), units: kubeletEnabled(disk)}
	// The first run writes the kubelet's unit after its credential. A later run has undone all earlier edits of its files.
	if credential > min(k.units, firstWritten(disk, 0, host.InUnitDirs(host.KubeletUnit))) {
		k.files, k.units = credential, never
	}
	if k.units == never && credential != never {
		k.units = credential + unitsDelay
	}
	if _, touched := times(disk, disk.Nodeup()); touched != never && touched > services {
		k.swept = touched + sweepDelay
		k.script = k.swept
	}
	return k
}

// scriptFiles are written by the user data, and not again by nodeup.
func scriptFiles(disk host.Disk) []string {
	return []string{disk.Nodeup(), disk.BootConfig(), host.NodeupEnvironment}
}

func (k kopsBoots) customized(paths []string) []string {
	return slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(paths), func(file string) bool { return !k.isCustomized(file) })))
}

func (k kopsBoots) isCustomized(file string) bool {
	written, changed := times(k.disk, file)
	if changed <= k.swept || isRelabeled(file) {
		changed = written
	}
	switch {
	case changed == never, file == node.AgentSettingsPath, file == credentialProviders: // Each try of nodeup may reorder the last.
		return false
	case slices.Contains(scriptFiles(k.disk), file):
		return changed > k.script
	case file == host.KubeletConfig:
		return changed > k.kubeletConfig
	case slices.Contains(host.InUnitDirs(path.Base(file)), file):
		return changed > k.units
	}
	return changed > k.files
}

// times returns when a file's content, and when anything of it, last changed.
func times(disk host.Disk, file string) (written, changed moment) {
	var stat unix.Stat_t
	if unix.Stat(disk.Path(file), &stat) != nil {
		return never, never
	}
	return moment(stat.Mtim.Nano()), moment(stat.Ctim.Nano())
}

// firstWritten leaves out the files from before a moment, which the host's image had already.
func firstWritten(disk host.Disk, after moment, files []string) moment {
	first := never
	for _, file := range files {
		if written, _ := times(disk, file); written > after {
			first = min(first, written)
		}
	}
	return first
}

func kubeletEnabled(disk host.Disk) moment {
	var stat unix.Stat_t
	if unix.Lstat(disk.Path(host.WantsDir+host.KubeletUnit), &stat) != nil {
		return never
	}
	return moment(stat.Mtim.Nano())
}
