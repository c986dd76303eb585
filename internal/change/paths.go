package change

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

const (
	// dockerConfig is where a Pinned node has the registry credentials, which nodeup copies to rootDockerConfig.
	dockerConfig     = "/etc/capkops/nodeup/secrets/dockerconfig"
	rootDockerConfig = "/root/.docker/config.json"
)

// comparePaths leaves the KopsConfig's files out of RemovePaths, since every agent removes those that are dropped.
func (c *Change) comparePaths(from, to *configuration) {
	kept := slices.Concat(to.nodeupPaths(), to.files)
	c.Upgrade.RemovePaths = without(from.nodeupPaths(), kept)
	for _, file := range slices.Concat(c.Upgrade.RemovePaths, without(from.files, kept)) {
		c.RemovesStaticPods = c.RemovesStaticPods || path.Dir(file) == path.Clean(from.KubeletConfig.PodManifestPath)
		if path.Base(path.Dir(file)) == "sysctl.d" {
			c.replace("%s is dropped, and the kernel would keep its values", file)
		}
	}
}

// nodeupPaths are the files that nodeup writes for this configuration, and not for every other
// that an upgrade can lead to.
func (c *configuration) nodeupPaths() (paths []string) {
	for _, asset := range c.FileAssets {
		paths = append(paths, path.Join("/", cmp.Or(asset.Path, "/srv/kubernetes/assets/"+asset.Name)))
	}
	if slices.Contains(c.files, dockerConfig) {
		paths = append(paths, rootDockerConfig)
	}
	for _, tool := range []string{"crictl", "nerdctl"} {
		if c.downloads(tool) {
			paths = append(paths, "/usr/local/bin/"+tool, "/opt/kops/bin/"+tool)
		}
	}
	containerd := c.ContainerdConfig
	if containerd.SkipInstall || containerd.ConfigOverride != nil {
		return paths
	}
	for registry := range containerd.RegistryMirrors {
		if registry == "*" {
			registry = "_default"
		}
		paths = append(paths, path.Join("/etc/containerd/certs.d", registry, "hosts.toml"))
	}
	return paths
}

func (c *configuration) downloads(tool string) bool {
	for _, assets := range c.Assets {
		if slices.ContainsFunc(assets, func(asset string) bool { return strings.HasPrefix(path.Base(asset), tool+"-") }) {
			return true
		}
	}
	return false
}
