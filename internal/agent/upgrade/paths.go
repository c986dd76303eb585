package upgrade

import (
	"path/filepath"
	"slices"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/backup"
	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/host"
)

// containerdPaths are what containerd reads when it starts.
func containerdPaths() []string {
	return append(host.InUnitDirs(host.ContainerdUnit, host.ContainerdUnit+".d"),
		"/usr/bin/containerd", "/etc/containerd", "/etc/sysconfig/containerd", host.SystemEnvironment)
}

// nodeupPaths are what the builders in kOps's nodeup/pkg/model write on a worker. nodeup cannot list them.
func nodeupPaths() []string {
	return slices.Concat(
		containerdPaths(),
		host.InBinDirs("kubelet", "kubectl", "crictl", "nerdctl", "ecr-credential-provider", "gcp-credential-provider"),
		host.InUnitDirs(host.KubeletUnit, host.NodeupUnit, "kubernetes-iptables-setup.service", "cni-iptables-setup.service",
			"logrotate.service", "logrotate.timer", "update-service.service", "sys-fs-bpf.mount", "run-cilium-cgroupv2.mount"),
		[]string{
			// Binaries.
			"/usr/bin/containerd-*", "/usr/bin/ctr", "/usr/sbin/runc", host.ContainerdLicense,
			"/opt/cni/bin", "/opt/kops/bin/iptables-setup", "/opt/kops/bin/cni-iptables-setup",
			// Certificates and credentials.
			host.Kubeconfig, "/var/lib/kube-proxy/kubeconfig", "/var/lib/kube-router/kubeconfig",
			"/srv/kubernetes", "/etc/srv/kubernetes", "/etc/kubernetes/pki/cilium", "/root/.docker/config.json",
			// Kubernetes.
			"/etc/sysconfig/kubelet", "/var/lib/kubelet/kubelet.conf", "/var/lib/kubelet/credential-provider.conf",
			"/etc/kubernetes/manifests/kube-proxy.manifest", "/etc/kubernetes/*.config", "/etc/crictl.yaml",
			// The operating system.
			"/etc/hosts", host.NodeupSysctls, "/etc/chrony.conf", "/etc/chrony/chrony.conf",
			"/etc/logrotate.d/docker", "/etc/logrotate.d/kube*", "/etc/logrotate.d/etcd*", "/etc/apt/apt.conf.d/20auto-upgrades",
			"/etc/udev/rules.d/80-azure-disk.rules", "/etc/udev/rules.d/99-vpc-policy-routes.rules",
			"/etc/udev/rules.d/75-cloud-ifupdown.rules", "/etc/cloud/cloud.cfg.d/99-disable-network-hotplug.cfg",
			"/etc/systemd/network/99-default.link", "/etc/systemd/network/75-eni-secondary.network",
			"/usr/lib/systemd/networkd.conf.d/40-disable-manage-foreign-routes.conf",
		},
	)
}

// savedPatterns cover all that the upgrade may change.
func (u *upgrade) savedPatterns() []string {
	// The agent comes first: once a rollback has touched anything, a new agent cannot conclude the run.
	patterns := []string{u.Host.Agent(), node.AgentSettingsPath, u.Host.Nodeup(), u.Host.InstallDir() + "/conf", host.NodeupEnvironment}
	patterns = slices.Concat(patterns, []string{baseline.Path}, nodeupPaths(), hookPatterns(hookUnits(u.change)))
	old, _ := u.Settings() // The check of the configuration reports an error.
	for _, path := range slices.Concat(old.Files, filePaths(u.to.Files), u.to.NodeupPaths, u.change.RemovePaths) {
		patterns = append(patterns, host.Literal(filepath.Join("/", path)))
	}
	for _, path := range append(filePaths(u.to.Files), u.Host.BootConfig(), host.NodeupEnvironment) {
		patterns = append(patterns, host.Literal(u.Host.Resolve(path)))
	}
	return patterns
}

// halfWritten matches what nodeup and the agent leave beside a file if they end while writing it.
func halfWritten(patterns []string) []string {
	var temps []string
	for _, pattern := range patterns {
		dir := filepath.Dir(pattern)
		temps = append(temps, dir+"/.writefile*", pattern+"/.writefile*", dir+"/"+host.TempName)
	}
	slices.Sort(temps)
	return slices.Compact(temps)
}

func (u *upgrade) savedSet() backup.Set {
	patterns := u.savedPatterns()
	// An archive that nodeup unpacked just before a power cut may hold empty files, which it would trust.
	return backup.Set{Files: patterns, Scratch: append(halfWritten(patterns), host.NodeupCache+"/extracted/*", host.NodeupCache+"/*_*")}
}

func filePaths(files []node.File) []string {
	var paths []string
	for _, file := range files {
		paths = append(paths, file.Path)
	}
	return paths
}
