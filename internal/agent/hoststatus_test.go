package agent

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/protocol"
)

const containerdConfig = "/etc/containerd/config.toml"

func (m *machine) hostStatus() node.HostStatus { return protocol.HostStatus(m.node().Annotations) }

func (m *machine) modified() []string { return m.hostStatus().Modified }

// configured gives the machine the settings that today's user data writes.
func (m *machine) configured(digest string, files ...string) *machine {
	settings := must(m.settings())
	settings.Configuration, settings.Files = digest, append(settings.Files, files...)
	m.put(node.AgentSettingsPath, string(must(json.Marshal(settings))))
	m.put(host.ContainerdLicense, "license")
	return m
}

func (m *machine) awaitBaseline() *machine {
	m.g.Eventually(m.disk.Exists).WithArguments(baseline.Path).Should(BeTrue())
	return m
}

func TestHandEditsAreReportedAndLeftAlone(t *testing.T) {
	t.Parallel()
	m := newMachine(t).configured("first", "/tmp/script", "/etc/hosts")
	m.put("/tmp/script", "gone at the next boot")
	m.put("/etc/hosts", "127.0.0.1")
	m.put(host.FinishScript, "")
	m.powerOn().g.Eventually(m.hostStatus).Should(HaveField("Configuration", "first"))
	m.g.Expect(protocol.Understands(m.node().Annotations, protocol.FieldUpgrade)).To(BeTrue())

	t.Log("The baseline waits for the postNodeupCommands")
	m.locked(func() { *m.unit(host.FinishUnit) = unit{active: true, daemon: true} })
	m.g.Expect(m.disk.Remove(host.FinishScript)).To(Succeed())
	m.g.Consistently(m.disk.Exists, "200ms").WithArguments(baseline.Path).Should(BeFalse())
	m.locked(func() { m.unit(host.FinishUnit).active = false })
	m.awaitBaseline()

	m.g.Expect(m.disk.Remove("/tmp/script", "/etc/dropped.conf")).To(Succeed())
	m.g.Expect(os.Chmod(m.disk.Path("/usr/sbin/runc"), 0o600)).To(Succeed())
	m.put("/etc/hosts", "changed")
	m.put(kubeletPath, m.read(kubeletPath))
	m.put(containerdConfig, "bad")
	m.g.Eventually(m.modified).Should(HaveExactElements(containerdConfig, "/etc/dropped.conf", "/usr/sbin/runc"))
	m.g.Expect(m.read(containerdConfig)).To(Equal("bad"))

	t.Log("A rollback restores the edits, and the report with them")
	body := m.badUpgrade()
	body.Configuration.Digest = "bad"
	m.finish(body, node.StateRolledBack)
	m.g.Expect(m.hostStatus()).To(And(HaveField("Configuration", "first"), HaveField("Modified", HaveLen(3))))

	t.Log("At a boot nodeup rewrites its own files, and renews the certificates")
	m.finish(node.Body{Reboot: true}, node.StateSucceeded)
	m.g.Expect(m.modified()).To(HaveExactElements("/etc/dropped.conf", "/usr/sbin/runc"))

	body = m.goodUpgrade()
	body.Configuration.Digest = "second"
	m.finish(body, node.StateSucceeded)
	m.g.Expect(m.hostStatus()).To(And(HaveField("Configuration", "second"), HaveField("Modified", BeEmpty())))
	m.put("/etc/added/new.conf", "edited")
	m.g.Eventually(m.modified).Should(ConsistOf("/etc/added/new.conf"))
}

func TestFailedTrialOfANewAgentRestoresTheBaseline(t *testing.T) {
	t.Parallel()
	m := newMachine(t).configured("first").powerOn().awaitBaseline()
	body := m.goodUpgrade()
	body.Configuration.Digest, body.Configuration.Agent = "second", m.mirror.publish("capkops-agent", []byte("capkops-agent that crashes"))
	m.finish(body, node.StateRolledBack)
	m.g.Expect(m.hostStatus()).To(And(HaveField("Configuration", "first"), HaveField("Modified", BeEmpty())))
}

func TestOnlyTheFirstModifiedFilesAreNamed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for i := range namedFiles + 2 {
		m.put(fmt.Sprint("/etc/many/", i), "")
	}
	m.configured("first", m.disk.Glob("/etc/many/*")...).powerOn().awaitBaseline()
	m.g.Expect(m.disk.Remove("/etc/many")).To(Succeed())
	m.g.Eventually(m.hostStatus).Should(And(HaveField("Modified", HaveLen(namedFiles)), HaveField("MoreModified", 2)))
}

func TestContainerdOfTheOperatingSystemIsNotManaged(t *testing.T) {
	t.Parallel()
	m := newMachine(t).configured("first")
	m.g.Expect(m.disk.Remove(host.ContainerdLicense)).To(Succeed())
	m.powerOn().awaitBaseline()
	m.put("/usr/bin/containerd", "containerd from apt 1.7.30")
	m.put(m.disk.BootConfig(), "edited")
	m.g.Eventually(m.modified).Should(ConsistOf(m.disk.BootConfig()))
}

func TestPackagesAndTheBaseline(t *testing.T) {
	t.Parallel()
	m := newMachine(t).configured("first").powerOn().awaitBaseline()
	m.put("/etc/dropped.conf", "edited")
	m.when("bash install a 1.0.0", func(*process) { m.put(containerdConfig, "with another runtime") })
	m.change(installing(m.daemon("a", "1.0.0")), node.StateSucceeded)
	m.g.Expect(m.modified()).To(ConsistOf("/etc/dropped.conf"))

	m.put("/usr/local/bin/a", "edited")
	m.finish(m.goodUpgrade(), node.StateSucceeded)
	m.g.Expect(m.modified()).To(ConsistOf("/usr/local/bin/a"), "an upgrade does not rewrite a package's file")
	bad := m.daemon("a", "2.0.0")
	bad.Health.Text += " fails"
	m.change(installing(bad), node.StateRolledBack)
	m.g.Expect(m.modified()).To(ConsistOf("/usr/local/bin/a"))
	m.change(installing(m.daemon("a", "2.0.0")), node.StateSucceeded)
	m.g.Expect(m.modified()).To(BeEmpty())
	m.change(node.Packages{Remove: []string{"a"}}, node.StateSucceeded)
	m.g.Expect(m.modified()).To(BeEmpty())
}

func TestReleasedHostHasNoBaselineUntilItIsUpgraded(t *testing.T) {
	m, last, _ := loadRelease(t, "at-rest")
	m.powerOn()
	last.await(node.StateSucceeded)
	m.finish(node.Body{Reboot: true}, node.StateSucceeded)
	m.g.Expect(m.hostStatus()).To(And(HaveField("Agent", "dev"), HaveField("Configuration", "")))
	m.g.Expect(m.disk.Exists(baseline.Path)).To(BeFalse())
}

func TestHostThatIsSetUpAgainForgetsItsBaseline(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	h := m.newProcess(nil).host()
	m.put(baseline.Path, "{}")
	m.g.Expect(Install(t.Context(), h)).To(Succeed())
	m.g.Expect(m.disk.Exists(baseline.Path)).To(BeTrue(), "the agent was installed by hand")
	*m.unit(host.FinishUnit) = unit{active: true, daemon: true}
	m.g.Expect(Install(t.Context(), h)).To(Succeed())
	m.g.Expect(m.disk.Exists(baseline.Path)).To(BeFalse())
}
