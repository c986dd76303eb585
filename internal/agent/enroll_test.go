package agent

import (
	"os"
	"strings"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/ospkg"
	"github.com/capkops/capkops/internal/protocol"
)

func TestEnrollAndUnenroll(t *testing.T) {
	m := newKopsMachine(t, "Node")
	m.put(host.SystemEnvironment, kopsEnvironment)
	tree, files := m.tree(), m.files()
	m.g.Expect(m.unenroll()).To(Succeed())
	m.g.Expect(m.powerOn().enroll(podsAgent, otherKey)).To(Equal(node.EnrollReport{
		Format: node.Format, InstanceGroup: "group", NodeupConfigHash: "hash", KopsVersion: "1.36.0", TrustedCAs: protocol.CAFingerprints(m.authority()),
	}))
	m.g.Expect(m.settings()).To(HaveField("Proxy", And(HaveLen(4), ContainElement(node.Variable{Name: "https_proxy", Value: "http://127.0.0.1:1"}))))
	m.g.Eventually(m.hostStatus).Should(And(HaveField("Enrolled", true), HaveField("Configuration", ""), HaveField("NodeupUnfinished", false)))
	m.g.Expect(m.awaitBaseline().disk.Exists(host.UnitDir + host.BootUnit)).To(BeTrue())

	t.Log("The same again leaves the agent running")
	stops := m.count("stop " + host.AgentUnit)
	m.g.Expect(m.enroll(podsAgent, otherKey)).Error().NotTo(HaveOccurred())
	m.g.Expect(m.count("stop " + host.AgentUnit)).To(Equal(stops))

	t.Log("An agent that does not start leaves the earlier one, with its keys")
	m.g.Expect(m.enroll("capkops-agent that crashes", clusterKey)).Error().To(MatchError(ContainSubstring("did not start")))
	m.g.Expect([]string{m.read(m.disk.Agent()), m.read(m.disk.FallbackAgent())}).To(HaveEach(podsAgent))
	m.g.Expect(m.settings()).To(HaveField("TrustedKeys", public(otherKey)))
	m.g.Expect(m.isActive(host.AgentUnit)).To(BeTrue())

	t.Log("A new agent and new keys are no drift")
	m.g.Expect(m.enroll("capkops-agent newer", clusterKey)).Error().NotTo(HaveOccurred())
	r := m.newRun(node.Body{Reboot: true})
	r.send(node.StepPrepare)
	r.await(node.StatePrepared)
	m.g.Expect(m.read(m.disk.Agent())).To(Equal("capkops-agent newer"))
	m.g.Expect(m.hostStatus()).To(And(HaveField("Modified", BeEmpty()), HaveField("Customized", BeEmpty())))

	t.Log("A run keeps both commands out, until its plan is gone")
	m.g.Expect(m.enroll(podsAgent, clusterKey)).Error().To(MatchError(ContainSubstring(r.id + " is Prepared")))
	m.g.Expect(m.unenroll()).To(MatchError(ContainSubstring(r.id + " is Prepared")))
	m.annotate(node.PlanAnnotation, nil)
	m.g.Expect(m.events()).NotTo(ContainElement(MatchRegexp(`nodeup$|kubelet|containerd|^ctr|start.* kops-configuration`)))

	for _, left := range []string{holdPath, ospkg.CacheDir + "/lists", host.StagingDir + "/download", m.disk.StagedNodeup(), host.RuntimeUnitDir + "a.service" + host.HookHold} {
		m.put(left, "")
	}
	m.g.Expect(m.unenroll()).To(Succeed())
	m.g.Expect(m.tree()).To(Equal(tree))
	m.g.Expect(m.files()).To(Equal(files))
	m.g.Expect(m.count("start --no-block "+host.NodeupUnit)).To(Equal(1), "nodeup was held back")
	m.annotate(node.StateAnnotation, nil)
	m.g.Consistently(m.annotation, "400ms").WithArguments(node.StateAnnotation).Should(BeEmpty())
	m.g.Expect(m.unenroll()).To(Succeed())
}

func TestEnrollRefusesAndLeavesNothing(t *testing.T) {
	putting := func(path, content string) func(*machine) { return func(m *machine) { m.put(path, content) } }
	removing := func(path string) func(*machine) {
		return func(m *machine) { m.g.Expect(m.disk.Remove(path)).To(Succeed()) }
	}
	for name, c := range map[string]struct {
		arrange          func(*machine)
		reason, unenroll string
	}{
		"a Machine":            {putting(node.AgentSettingsPath, `{"format":1}`), "capkops's user data", "capkops's user data"},
		"its first boot":       {putting(host.FinishScript, ""), "capkops's user data", "capkops's user data"},
		"one with no agent":    {putting(host.UnitDir+host.FinishUnit, ""), "capkops's user data", ""},
		"damaged settings":     {putting(node.AgentSettingsPath, "{"), "restore that file", "restore that file"},
		"no kOps":              {removing("/opt/kops"), "not a host as kOps sets one up", ""},
		"another directory":    {putting(nodeupUnitFile, "ExecStart=/nodeup --conf=/kube_env.yaml"), "does not run nodeup with", ""},
		"no nodeup":            {removing("/opt/kops/bin/nodeup"), "does not tell its version", ""},
		"no credential":        {removing(host.Kubeconfig), "the kubelet's credential", ""},
		"an /etc that is lost": {putting("/etc/os-release", "NAME=x\nID=cos\n"), "clears /etc", ""},
		"a refusal by systemd": {func(m *machine) { m.refuseToRun = "start " + host.RecoveryUnit + " " + host.AgentUnit }, "Access denied", ""},
		"a masked unit": {func(m *machine) {
			m.g.Expect(os.Symlink(os.DevNull, m.disk.Path(host.UnitDir+host.AgentUnit))).To(Succeed())
		}, "systemctl unmask", ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := newKopsMachine(t, "Node")
			c.arrange(m)
			tree := m.tree()
			m.g.Expect(m.enroll(podsAgent, clusterKey)).Error().To(MatchError(ContainSubstring(c.reason)))
			m.g.Expect(m.tree()).To(Equal(tree))
			if err := m.unenroll(); c.unenroll == "" {
				m.g.Expect(err).NotTo(HaveOccurred())
			} else {
				m.g.Expect(err).To(MatchError(ContainSubstring(c.unenroll)))
			}
			m.g.Expect(m.tree()).To(Equal(tree))
		})
	}
}

func TestEnrollOnAReadOnlyDirectory(t *testing.T) {
	m := newKopsMachine(t, "Node")
	tree := m.tree()
	m.g.Expect(m.enroll(podsAgent)).Error().To(MatchError(ContainSubstring("needs trusted keys")))
	for _, dir := range []string{"/etc/", "/opt/", "/run/", host.UnitDir} {
		h := m.newProcess(nil).host()
		h.Intercept = func(_ host.Change, path string) error {
			if strings.HasPrefix(path, dir) {
				return syscall.EROFS
			}
			return nil
		}
		_, err := Enroll(t.Context(), h, m.timing, []byte(podsAgent), public(clusterKey))
		m.g.Expect(err).To(MatchError(And(ContainSubstring("writing "+dir), HaveSuffix("make that directory writable, or leave the group out of spec.enroll"))))
		m.g.Expect(m.tree()).To(Equal(tree))
	}
}

func TestEnrolledWorkerKeepsItsAgent(t *testing.T) {
	m := newKopsMachine(t, "Node")
	// A proxy that kOps did not set is not an upgrade's to remove.
	const ownProxy = "https_proxy=http://127.0.0.1:1\n"
	m.put(host.SystemEnvironment, ownProxy)
	m.enrolled()
	expectKept := func(configuration string) {
		t.Helper()
		m.g.Expect(m.read(m.disk.Agent())).To(Equal(podsAgent))
		m.g.Expect(m.settings()).To(And(HaveField("Enrolled", true), HaveField("TrustedKeys", public(clusterKey))))
		m.g.Expect(m.hostStatus()).To(And(HaveField("Enrolled", true), HaveField("Configuration", configuration), HaveField("Modified", BeEmpty())))
		m.g.Expect(m.read(host.SystemEnvironment)).To(HavePrefix(ownProxy))
	}
	m.finish(node.Body{Reboot: true}, node.StateSucceeded)
	m.g.Expect(m.count(nodeupAtBoot)).To(Equal(1))
	m.finish(m.badUpgrade(), node.StateRolledBack)
	expectKept("")

	t.Log("Not even a plan that names an agent and keys changes them")
	body := m.goodUpgrade()
	body.Configuration.Digest, body.Configuration.TrustedKeys = "first", public(otherKey)
	m.finish(body, node.StateSucceeded)
	expectKept("first")

	t.Log("The same configuration again renews the certificates")
	certificate := must(m.certificate())
	body.Configuration.Agent, body.Configuration.TrustedKeys = nil, nil
	m.finish(body, node.StateSucceeded)
	m.g.Expect(m.certificate()).NotTo(Equal(certificate))
	expectKept("first")

	live := node.Live{From: "first", Configuration: *body.Configuration}
	live.Configuration.Digest = "second"
	m.finish(node.Body{Live: &live}, node.StateSucceeded)
	expectKept("second")

	t.Log("What the node needs to boot outlasts the agent")
	m.g.Expect(m.unenroll()).To(Succeed())
	m.g.Expect(m.tree()).To(And(ContainElements(host.NodeupEnvironment, m.disk.BootConfig(), m.disk.Nodeup()), Not(ContainElement(ContainSubstring("capkops")))))
}

func TestEditBeforeEnrollmentIsNotUndone(t *testing.T) {
	m := newKopsMachine(t, "Node")
	const asset = "/etc/asset.conf"
	m.put(containerdConfig, "with a GPU runtime")
	m.put(asset, "edited")
	m.enrolled().g.Eventually(m.hostStatus).Should(And(HaveField("Customized", ConsistOf(containerdConfig)), HaveField("Modified", BeEmpty())))
	body := m.goodUpgrade()
	body.Configuration.NodeupPaths = []string{asset}
	m.g.Expect(m.finish(body, node.StateFailed).Reason).To(ContainSubstring(containerdConfig + ", " + asset + ":"))
}

func TestPatchOfAnEnrolledHost(t *testing.T) {
	m := newKopsMachine(t, "Node")
	runtime, kernel := osPackage{name: "vendor", version: "1"}, osPackage{name: "kernel", version: "2", file: "/boot/vmlinuz-2"}
	o := m.withOS(false, runtime, osPackage{name: "kernel", version: "1"}).publish(kernel)
	m.enrolled().patch(allUpdates, node.StateSucceeded)
	m.g.Expect(m.count(nodeupAtBoot)).To(Equal(1))

	runtime.version, runtime.file = "2", m.disk.Nodeup()
	o.publish(kernel, runtime)
	m.g.Expect(m.patch(allUpdates, node.StateFailed).Reason).To(ContainSubstring(m.disk.Nodeup()))
	m.g.Expect(o.packages()).To(ConsistOf("vendor=1", "kernel=2"))
}
