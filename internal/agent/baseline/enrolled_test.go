package baseline

import (
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

func TestFilesCustomizedBeforeEnrollment(t *testing.T) {
	const (
		bootConfig, nodeup = "/opt/kops/conf/kube_env.yaml", "/opt/kops/bin/nodeup"
		config, runc       = "/etc/containerd/config.toml", "/usr/sbin/runc"
		kubelet, iptables  = "/lib/systemd/system/kubelet.service", "/lib/systemd/system/" + iptablesUnit
		enabled            = host.UnitDir + "multi-user.target.wants/kubelet.service"
		reboot             = host.Kubeconfig
	)
	firstBoot := []string{
		bootConfig, nodeup, host.NodeupEnvironment, host.ContainerdLicense, config, runc, credentialProviders,
		iptables, "hook", host.KubeletConfig, host.Kubeconfig, kubelet, enabled,
	}
	links := []string{"link " + config, "link " + kubelet, "link " + bootConfig, "link " + nodeup}
	for name, c := range map[string]struct{ hook, later, are []string }{
		"nothing":                   {},
		"a hook":                    {hook: []string{config}, are: []string{config}},
		"a person":                  {later: []string{kubelet, host.KubeletConfig, "chmod " + config}, are: []string{kubelet, host.KubeletConfig, config}},
		"SELinux":                   {later: []string{"chmod " + runc}},
		"a reboot":                  {later: []string{credentialProviders, reboot}},
		"a reboot undid it":         {hook: []string{config}, later: []string{kubelet, config, reboot}},
		"the hook did it again":     {hook: []string{config}, later: []string{config, reboot, config}, are: []string{config}},
		"no reboot undoes it":       {later: []string{host.NodeupEnvironment, reboot}, are: []string{host.NodeupEnvironment}},
		"the script ran again":      {later: []string{bootConfig, nodeup, host.NodeupEnvironment}},
		"an upgrade was undone":     {later: links},
		"an upgrade":                {later: slices.Concat([]string{bootConfig, nodeup, config, host.Kubeconfig, kubelet}, links)},
		"an edit before the undone": {later: append([]string{config}, links...), are: []string{config}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, s := NewWithT(t), &Store{Disk: host.Disk{Root: t.TempDir()}}
			at := slices.Index(firstBoot, "hook")
			for _, action := range slices.Concat(firstBoot[:at], c.hook, firstBoot[at:], c.later) {
				if file, isLink := strings.CutPrefix(action, "link "); isLink {
					g.Expect(os.Link(s.Disk.Path(file), s.Disk.Path(file+".saved"))).To(Succeed())
				}
				g.Expect(act(s.Disk, action)).To(Succeed())
			}
			g.Expect(s.RecordEnrollment(node.AgentSettings{Enrolled: true})).To(Succeed())
			g.Expect(s.Customized()).To(ConsistOf(c.are))
			g.Expect(s.Modified()).To(BeEmpty())
		})
	}
}
