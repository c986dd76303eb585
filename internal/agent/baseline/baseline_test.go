package baseline

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

func TestOrderThatNodeupLeavesToChanceIsNoChange(t *testing.T) {
	const (
		hook = "/lib/systemd/system/hook.service"
		run  = "[Service]\nExecStart=/usr/bin/ctr --namespace k8s.io run --rm "
	)
	g, s := NewWithT(t), &Store{Disk: host.Disk{Root: t.TempDir()}}
	write := func(variables, registries string) {
		g.Expect(s.Disk.Write(hook, []byte(run+variables+" image hook\n"), host.Mode(0o644))).To(Succeed())
		g.Expect(s.Disk.Write(credentialProviders, []byte("matchImages:\n"+registries), host.Mode(0o644))).To(Succeed())
	}
	write(`--env A=1 --env "B=2 3"`, "- a.test\n- b.test\n")
	g.Expect(s.RecordConfiguration(node.AgentSettings{NodeupPaths: []string{hook}})).To(Succeed())
	write(`--env "B=2 3" --env A=1`, "- b.test\n- a.test\n")
	g.Expect(s.Modified()).To(BeEmpty())
	write(`--env A=10 --env "B=2 3"`, "- a.test\n")
	g.Expect(s.Modified()).To(ConsistOf(hook, credentialProviders))
}

func TestFileWithTwoNamesIsReportedOnce(t *testing.T) {
	const unit = "/usr/lib/systemd/system/kubelet.service"
	g, s := NewWithT(t), &Store{Disk: host.Disk{Root: t.TempDir()}}
	g.Expect(s.Disk.Write(unit, nil, host.Mode(0o644))).To(Succeed())
	g.Expect(s.Disk.Symlink("usr/lib", "/lib")).To(Succeed())
	g.Expect(s.RecordConfiguration(node.AgentSettings{})).To(Succeed())
	g.Expect(s.Disk.Remove(unit)).To(Succeed())
	g.Expect(s.Modified()).To(ConsistOf("/lib/systemd/system/kubelet.service"))
}

func TestDamagedBaselineIsReported(t *testing.T) {
	g, s := NewWithT(t), &Store{Disk: host.Disk{Root: t.TempDir()}}
	g.Expect(s.Modified()).To(BeEmpty())
	g.Expect(s.Disk.Write(Path, []byte("{"), host.Mode(0o600))).To(Succeed())
	g.Expect(s.Modified()).To(ConsistOf(Path))
	g.Expect(s.HasConfiguration()).To(BeTrue(), "the files as they are now must not pass for the first boot's")
}
