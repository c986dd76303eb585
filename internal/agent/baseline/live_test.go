package baseline

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

func TestOnlyTheTaintsMayChangeAfterALiveChange(t *testing.T) {
	const bootID = "/proc/sys/kernel/random/boot_id"
	for name, c := range map[string]struct{ path, form, one, two string }{
		"kOps 1.35": {kubeletFlags, "DAEMON_ARGS=\"--max-pods=5%s --v=2\"\nHOME=\"/root\"\n",
			" --register-with-taints=a=b:NoSchedule", " --register-with-taints=a=b:NoSchedule,example.com/c:NoExecute"},
		"kOps 1.36": {host.KubeletConfig, "podPidsLimit: 1\n%sreservedMemory:\n- numaNode: 5\n",
			"registerWithTaints:\n- effect: NoSchedule\n  key: a\n", "registerWithTaints:\n- effect: NoSchedule\n  key: a\n  value: b\n- effect: NoExecute\n  key: c\n"},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), &Store{Disk: host.Disk{Root: t.TempDir()}}
			put := func(path, content string) {
				g.Expect(s.Disk.Write(path, []byte(content), host.Mode(0o644))).To(Succeed())
			}
			with := func(taints string) string { return strings.Replace(c.form, "%s", taints, 1) }
			put(bootID, "first")
			put(c.path, with(c.one))
			g.Expect(s.RecordConfiguration(node.AgentSettings{})).To(Succeed())
			put(c.path, "an edit that the boot undoes")
			g.Expect(s.RecordLive(node.AgentSettings{}, nil, false)).To(Succeed())
			put(c.path, with(c.two))
			g.Expect(s.RecordTaints()).To(Succeed())
			g.Expect(s.Modified()).To(ConsistOf(c.path), "nodeup has not run")

			put(bootID, "second")
			put(c.path, strings.Replace(with(c.two), "5", "6", 1))
			g.Expect(s.Modified()).To(ConsistOf(c.path))
			for _, taints := range []string{"", c.two} {
				put(c.path, with(taints))
				g.Expect(s.Modified()).To(BeEmpty())
			}
			g.Expect(s.RecordTaints()).To(Succeed())
			g.Expect(s.Modified()).To(BeEmpty())
			put(c.path, with(c.one))
			g.Expect(s.Modified()).To(ConsistOf(c.path))

			g.Expect(s.RecordLive(node.AgentSettings{}, nil, true)).To(Succeed())
			g.Expect(s.Modified()).To(BeEmpty(), "a nodeup that is still trying may write them in this boot")
		})
	}
}
