package change

import (
	"cmp"
	"maps"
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
	after := to.contents()
	for file, content := range from.contents() {
		now, stays := after[file]
		c.RemovesStaticPods = c.RemovesStaticPods || (path.Dir(file) == path.Clean(from.KubeletConfig.PodManifestPath) && (!stays || now != content))
	}
	for _, file := range slices.Concat(c.Upgrade.RemovePaths, without(from.files, kept)) {
		if path.Base(path.Dir(file)) == "sysctl.d" {
			c.replace("%s is dropped, and the kernel would keep its values", file)
		}
	}
}

// contents holds a digest for each file and file asset.
func (c *configuration) contents() map[string]string {
	contents := map[string]string{}
	maps.Copy(contents, c.fileDigests)
	for _, asset := range c.FileAssets {
		contents[assetPath(asset.Name, asset.Path)] = asset.Content
	}
	return contents
}

func assetPath(name, given string) string {
	return path.Join("/", cmp.Or(given, "/srv/kubernetes/assets/"+name))
}

// nodeupPaths are the files that nodeup writes for this configuration, and not for every other
// that an upgrade can lead to.
func (c *configuration) nodeupPaths() (paths []string) {
	for _, asset := range c.FileAssets {
		paths = append(paths, assetPath(asset.Name, asset.Path))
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
