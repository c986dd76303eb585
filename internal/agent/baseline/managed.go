package baseline

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const (
	credentialProviders = "/var/lib/kubelet/credential-provider.conf"
	kubeletFlags        = "/etc/sysconfig/kubelet"
	iptablesUnit        = "kubernetes-iptables-setup.service"
)

// configurationFiles are those that an upgrade writes, that stay the same at each boot, and that
// neither the operating system's packages nor a CNI plugin rewrite. Not all of them need exist.
func configurationFiles(disk host.Disk, settings node.AgentSettings) []string {
	paths := slices.Concat(
		settings.Files, settings.NodeupPaths, containerdFiles(disk), disk.CopiedManifests(),
		host.InBinDirs("kubelet", "ecr-credential-provider", "gcp-credential-provider"),
		host.InUnitDirs(host.KubeletUnit, iptablesUnit, "cni-iptables-setup.service"),
		[]string{
			node.AgentSettingsPath, disk.Nodeup(), disk.BootConfig(), host.NodeupEnvironment,
			kubeletFlags, host.KubeletConfig, credentialProviders,
			"/etc/kubernetes/manifests/kube-proxy.manifest", "/etc/kubernetes/cloud.config",
			"/srv/kubernetes/ca.crt", "/etc/srv/kubernetes/ca.crt", host.NodeupSysctls,
			"/opt/kops/bin/iptables-setup", "/opt/kops/bin/cni-iptables-setup",
		},
	)
	// A file has one name, though /lib may lead to /usr/lib.
	seen := map[string]bool{}
	return slices.DeleteFunc(paths, func(path string) bool {
		file := filepath.Join(disk.Resolve(filepath.Dir(path)), filepath.Base(path))
		again := seen[file]
		seen[file] = true
		return again || changesByItself(path)
	})
}

// containerdFiles depend on how much of containerd nodeup has set up: all, its configuration, or nothing.
func containerdFiles(disk host.Disk) []string {
	const dropIn = host.UnitDir + host.ContainerdUnit + ".d/10-kops.conf"
	installed := disk.Exists(host.ContainerdLicense)
	if !installed && !disk.Exists(dropIn) {
		return nil
	}
	paths := []string{dropIn, "/etc/containerd/config.toml", "/etc/containerd/config-cni.template", "/etc/containerd/runsc.toml"}
	// Others keep registries here too, and do not write them in nodeup's way.
	for _, path := range disk.Glob("/etc/containerd/certs.d/*/hosts.toml") {
		if content, _ := disk.Read(path); strings.HasPrefix(string(content), `[host."`) {
			paths = append(paths, path)
		}
	}
	if !installed {
		return paths
	}
	return slices.Concat(paths, []string{
		"/usr/bin/containerd", "/usr/bin/containerd-shim-runc-v2", "/usr/bin/ctr", "/usr/sbin/runc", "/etc/sysconfig/containerd", "/etc/crictl.yaml",
		"/lib/systemd/system/" + host.ContainerdUnit, "/usr/lib/systemd/system/" + host.ContainerdUnit,
	})
}

// changesByItself covers what a boot clears, and what the system keeps editing.
func changesByItself(path string) bool {
	path = filepath.Clean(path)
	return slices.Contains([]string{"/etc/hosts", "/etc/resolv.conf"}, path) ||
		slices.ContainsFunc([]string{"/run/", "/var/run/", "/tmp/", "/var/tmp/", "/var/log/", "/dev/", "/proc/", "/sys/"},
			func(dir string) bool { return strings.HasPrefix(path, dir) })
}

// digest ignores the order of words where nodeup writes a Go map, and so another order at each boot:
// the variables of an execContainer hook, and the registries of the ECR credential provider.
func digest(disk host.Disk, path string) (string, error) {
	if path != credentialProviders && filepath.Ext(path) != ".service" {
		return disk.Digest(path)
	}
	content, err := disk.Read(path)
	if path == credentialProviders || bytes.Contains(content, []byte("ExecStart=/usr/bin/ctr --namespace k8s.io run")) {
		words := bytes.Fields(content)
		slices.SortFunc(words, bytes.Compare)
		content = bytes.Join(words, []byte(" "))
	}
	return fmt.Sprintf("%x", sha256.Sum256(content)), err
}
