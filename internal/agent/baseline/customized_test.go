package baseline

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

func TestFilesThatAFirstBootCustomized(t *testing.T) {
	const (
		usersFile, overwritten = "/etc/mine.conf", "/etc/crictl.yaml"
		config, asset, runc    = "/etc/containerd/config.toml", "/etc/systemd/system/asset.service", "/usr/sbin/runc"
		hook, kubelet          = "/lib/systemd/system/hook.service", "/lib/systemd/system/kubelet.service"
		iptables               = "/lib/systemd/system/kubernetes-iptables-setup.service"
	)
	// The steps are in the order of the user data and of nodeup's tasks. A case fills in those that are not paths.
	steps := []string{
		"image", usersFile, overwritten, node.AgentSettingsPath, "pre", "/opt/kops/conf/kube_env.yaml", "/opt/kops/bin/nodeup", host.FinishScript,
		asset, host.ContainerdLicense, config, overwritten, runc, credentialProviders, iptables, host.KubeletConfig, hook, host.Kubeconfig,
		"hook", kubelet, "rm " + host.FinishScript, "post",
	}
	for name, c := range map[string]struct {
		does       map[string][]string
		skips, are []string
	}{
		"nothing":                 {},
		"other files":             {does: map[string][]string{"pre": {"/etc/a"}, "hook": {"/etc/hosts"}, "post": {"/var/log/ran"}}},
		"what nodeup writes anew": {does: map[string][]string{"pre": {config, overwritten, kubelet}}},
		"SELinux":                 {does: map[string][]string{"hook": {"chmod " + runc}}},
		"a reboot":                {does: map[string][]string{"post": {credentialProviders, hook, host.Kubeconfig}}},
		"units of the image":      {does: map[string][]string{"image": {iptables, kubelet}, "post": {config}}, skips: []string{iptables, kubelet}, are: []string{config}},
		"no registration":         {skips: []string{"rm " + host.FinishScript}},
		"a pre command":           {does: map[string][]string{"pre": {"chmod " + usersFile}}, are: []string{usersFile}},
		"a hook":                  {does: map[string][]string{"hook": {config, host.KubeletConfig, runc}}, are: []string{config, host.KubeletConfig, runc}},
		"a post command":          {does: map[string][]string{"post": {kubelet, asset, "rm " + usersFile}}, are: []string{kubelet, asset, usersFile}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, s := NewWithT(t), &Store{Disk: host.Disk{Root: t.TempDir()}}
			for _, step := range slices.DeleteFunc(slices.Clone(steps), func(step string) bool { return slices.Contains(c.skips, step) }) {
				for _, action := range append(c.does[step], step) {
					g.Expect(act(s.Disk, action)).To(Succeed())
				}
			}
			settings := node.AgentSettings{Files: []string{usersFile, overwritten}, NodeupPaths: append(host.InUnitDirs("hook.service"), asset)}
			g.Expect(s.RecordFirstBoot(settings)).To(Succeed())
			g.Expect(s.Customized()).To(ConsistOf(c.are))
			g.Expect(s.Modified()).To(BeEmpty())
		})
	}
}

// act writes, removes or changes the mode of a file, and lets the file system's clock tick.
func act(disk host.Disk, action string) error {
	defer time.Sleep(11 * time.Millisecond)
	switch verb, file, _ := strings.Cut(action, " "); {
	case verb == "rm":
		return disk.Remove(file)
	case verb == "chmod":
		return os.Chmod(disk.Path(file), 0o700)
	case strings.HasPrefix(verb, "/"):
		return disk.Write(verb, nil, host.Mode(0o644))
	}
	return nil
}
