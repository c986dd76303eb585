package host

import "bytes"

// Where kOps keeps things.
const (
	Kubeconfig        = "/var/lib/kubelet/kubeconfig"
	NodeupCache       = "/var/cache/nodeup"
	NodeupEnvironment = "/etc/sysconfig/kops-configuration"
	SystemEnvironment = "/etc/environment"

	KubeletUnit    = "kubelet.service"
	ContainerdUnit = "containerd.service"
	NodeupUnit     = "kops-configuration.service"
)

// User data leaves the script, which the unit runs. It removes itself before the postNodeupCommands.
const (
	FinishScript = "/etc/capkops/finish.sh"
	FinishUnit   = "capkops-bootstrap.service"
)

// Where the agent keeps things.
const (
	StateDir = "/var/lib/capkops"
	// StagingDir holds a run's downloads, by digest. It is inside nodeup's cache so that hard links can reach there.
	StagingDir = NodeupCache + "/.capkops"
	UnitDir    = "/etc/systemd/system/"
	// WantsDir holds the links that enable units.
	WantsDir = UnitDir + "multi-user.target.wants/"
	// A hook is held by a drop-in of this name, after the unit's, in the RuntimeUnitDir.
	RuntimeUnitDir = "/run/systemd/system/"
	HookHold       = ".d/zz-capkops-hold.conf"
)

// The agent's own units.
const (
	AgentUnit    = "capkops-agent.service"
	RecoveryUnit = "capkops-recovery.service"
	BootUnit     = "capkops-nodeup.service"
)

// InstallDir is the directory that kOps's script chose. The script goes by whether /var/lib/toolbox
// exists, which on Flatcar changes when someone runs toolbox, so this goes by what the script left.
func (d Disk) InstallDir() string {
	const usual, toolbox = "/opt/kops", "/var/lib/toolbox/kops"
	if !d.Exists(toolbox) {
		return usual
	}
	// The first release's agent and user data may have filled both.
	for _, path := range InUnitDirs(NodeupUnit) {
		if unit, err := d.Read(path); err == nil && bytes.Contains(unit, []byte("--conf="+usual+"/")) {
			return usual
		}
	}
	return toolbox
}

// Nodeup is the path of nodeup.
func (d Disk) Nodeup() string { return d.InstallDir() + "/bin/nodeup" }

// BootConfig is the path of the configuration that nodeup starts from.
func (d Disk) BootConfig() string { return d.InstallDir() + "/conf/kube_env.yaml" }

// Agent is the path of the agent.
func (d Disk) Agent() string { return d.InstallDir() + "/bin/capkops-agent" }

// FallbackAgent is the path of the last agent that is known to run.
func (d Disk) FallbackAgent() string { return d.Agent() + ".fallback" }

// StagedNodeup is where a new nodeup waits: beside its target, since the cache may be mounted noexec.
func (d Disk) StagedNodeup() string { return d.Nodeup() + ".staged" }

// StagedAgent is where a new agent waits.
func (d Disk) StagedAgent() string { return d.Agent() + ".staged" }

// PreviousAgent is the one that an enrollment puts back if its own does not start.
func (d Disk) PreviousAgent() string { return d.Agent() + ".previous" }

// DiscardStaged removes a run's downloads.
func (d Disk) DiscardStaged() error { return d.Remove(StagingDir, d.StagedNodeup(), d.StagedAgent()) }

// InBinDirs returns each name in each directory where nodeup, depending on the distribution,
// puts the kubelet and its tools.
func InBinDirs(names ...string) []string {
	return within([]string{"/opt/kubernetes/bin", "/home/kubernetes/bin", "/usr/local/bin", "/opt/kops/bin"}, names)
}

// InUnitDirs does the same for systemd units.
func InUnitDirs(names ...string) []string {
	return within([]string{"/etc/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system"}, names)
}

func within(dirs, names []string) []string {
	var paths []string
	for _, dir := range dirs {
		for _, name := range names {
			paths = append(paths, dir+"/"+name)
		}
	}
	return paths
}
