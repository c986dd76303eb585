package agent

import (
	"net/http/httptest"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

const stopKubelet = "stop " + host.KubeletUnit

func TestUpgrade(t *testing.T) {
	m := startMachine(t)
	before, certificate := m.files(), must(m.certificate())
	body := m.goodUpgrade()
	r := m.newRun(body)

	r.send(node.StepPrepare)
	r.await(node.StatePrepared)
	m.g.Expect(m.files()).To(Equal(before))
	m.g.Expect(m.count(stopKubelet)).To(BeZero())

	m.mirror.dead.Store(true)
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.node().Status.NodeInfo.KubeletVersion).To(Equal(newVersion))
	m.g.Expect(m.node().Annotations).To(And(
		HaveKeyWithValue(node.StateAnnotation, "Succeeded"),
		HaveKeyWithValue(node.ComponentAnnotationPrefix+"kubelet", newVersion),
		HaveKeyWithValue(node.ComponentAnnotationPrefix+"nodeup", "1.37.0")))
	m.g.Expect(m.certificate()).NotTo(Equal(certificate))
	m.g.Expect(m.files()).To(And(
		HaveKeyWithValue(m.disk.Agent(), "-rwxr-xr-x capkops-agent new"),
		HaveKeyWithValue("/etc/added/new.conf", "-rw-r----- added"),
		HaveKeyWithValue(host.NodeupEnvironment, "-rw------- AWS_REGION=eu-west-1\n"),
		HaveKeyWithValue(host.SystemEnvironment, "-rw-r--r-- PATH=/bin\nno_proxy=*\n"),
		Not(HaveKey("/etc/dropped.conf"))))
	m.g.Expect(m.settings()).To(Equal(node.AgentSettings{
		Format: 1, TrustedKeys: public(clusterKey), KopsVersion: "1.37.0",
		Proxy: []node.Variable{{Name: "no_proxy", Value: "*"}}, Files: []string{"/etc/added/new.conf"},
	}))
	m.locked(func() { m.g.Expect(m.units[host.ContainerdUnit].loaded).To(Equal("new")) })
	m.g.Expect(m.count("ctr tasks kill abc")).To(Equal(1), "kube-proxy must read its new certificate")
	m.g.Eventually(func() []string { return m.disk.Glob(host.NodeupCache+"/*", job.SavedDir, "/opt/kops/bin/*.staged") }).
		Should(ConsistOf(cachedKubelet(body.Configuration)))
	m.g.Eventually(m.read).WithArguments(m.disk.FallbackAgent()).Should(Equal("capkops-agent new"))
	m.g.Expect(m.read(journal.Path)).NotTo(ContainSubstring("bootConfig"))

	// The same configuration again renews the certificates, and leaves containerd alone.
	m.mirror.dead.Store(false)
	r = m.newRun(body)
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.count("restart " + host.ContainerdUnit)).To(Equal(1))
	m.g.Expect(m.count("nodeup")).To(Equal(2))
}

func TestRollback(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(m *machine, to *node.Configuration)
		reason  string
	}{
		"the kubelet will not start":    {func(m *machine, to *node.Configuration) { *to = *m.badUpgrade().Configuration }, kubeletComplaint},
		"nodeup is refused and exits 0": {func(m *machine, _ *node.Configuration) { m.conflicts = 3 }, "it stopped early"},
		"nodeup fails":                  {func(_ *machine, to *node.Configuration) { to.Assets = nil }, "error running nodeup: open "},
		"the new agent crashes": {func(m *machine, to *node.Configuration) {
			to.Agent = m.mirror.publish("capkops-agent", []byte("capkops-agent that crashes"))
		}, "the new agent did not start"},
		"the kubelet has another version": {func(m *machine, to *node.Configuration) {
			to.KubernetesVersion, m.timing.Apply = "v1.34.9", 10*time.Second
		}, "the kubelet reports v1.34.3, not v1.34.9"},
		"the agent is stopped": {func(m *machine, _ *node.Configuration) {
			m.when("nodeup writes "+kubeletPath, func(p *process) { p.terminate() })
		}, "the agent was stopped"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			before, certificate, body := m.files(), must(m.certificate()), m.goodUpgrade()
			c.arrange(m, body.Configuration)
			r := m.powerOn().newRun(body)
			r.send(node.StepApply)
			m.g.Expect(r.await(node.StateRolledBack).Reason).To(ContainSubstring(c.reason))
			m.g.Expect(m.files()).To(Equal(before))
			m.g.Expect(m.certificate()).To(Equal(certificate))
			m.g.Expect(m.disk.Glob(host.NodeupCache + "/*")).To(ConsistOf(oldCacheEntry))
			m.g.Expect(m.node()).To(Satisfy(isReady))
			m.locked(func() { m.g.Expect(m.units[host.ContainerdUnit].loaded).To(Equal("old")) })

			// Neither a restart nor another plan for the run tries again.
			ran := m.count("nodeup")
			m.process.Load().kill()
			r.send(node.StepApply)
			r.await(node.StateRolledBack)
			m.g.Expect(m.count("nodeup")).To(Equal(ran))
		})
	}
}

func TestNodeupIsRunAgainAfterAConflict(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.conflicts = 1
	r := m.powerOn().newRun(m.goodUpgrade())
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Eventually(m.files).ShouldNot(HaveKey(ContainSubstring(".writefile")))
}

func TestFileIsWrittenThroughItsLink(t *testing.T) {
	m := startMachine(t)
	m.put("/etc/target", "old")
	m.g.Expect(m.disk.Symlink("../target", "/etc/added/new.conf")).To(Succeed())
	r := m.newRun(m.badUpgrade())
	r.send(node.StepApply)
	r.await(node.StateRolledBack)
	m.g.Expect(m.read("/etc/target")).To(Equal("old"))
	r = m.newRun(m.goodUpgrade())
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.read("/etc/target")).To(Equal("added"))
}

func TestRollbackNeedsNoAPIServer(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	before := m.files()
	m.when("systemctl restart "+host.KubeletUnit, func(*process) { m.cable.pull(true) })
	m.timing.Outage, m.timing.Rollback = 3*time.Second, 8*time.Second
	r := m.powerOn().newRun(m.goodUpgrade())
	r.send(node.StepApply)
	m.g.Eventually(m.read).WithArguments(journal.Path).Should(ContainSubstring(`"state":"RolledBack"`))
	m.g.Expect(m.files()).To(Equal(before))
	m.cable.pull(false)
	m.g.Expect(r.await(node.StateRolledBack).Reason).To(ContainSubstring("the kubelet runs, but the Node cannot be read"))
}

func TestNodeThatStaysDownIsBroken(t *testing.T) {
	m := startMachine(t)
	m.put("/etc/sysconfig/kubelet", "damaged since the kubelet started")
	r := m.newRun(m.badUpgrade())
	r.send(node.StepApply)
	m.g.Expect(r.await(node.StateBroken).Reason).To(ContainSubstring("the old files are back, but the kubelet keeps restarting"))
}

func TestNoRunBeginsOverAnUnfinishedRollback(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.timing.Rollback = 3 * time.Second
	before, manifest := m.files(), job.SavedDir+"/manifest.json"
	var whole string
	m.when("nodeup writes "+kubeletPath, func(*process) {
		m.locked(func() { whole = m.read(manifest) })
		m.put(manifest, "unreadable")
	})
	r := m.powerOn().newRun(m.badUpgrade())
	r.send(node.StepApply)
	m.g.Expect(r.await(node.StateBroken).Reason).To(ContainSubstring("could not all be restored"))

	next := m.newRun(node.Body{Reboot: true})
	next.send(node.StepApply)
	m.g.Eventually(m.reason).Should(ContainSubstring("still cannot be restored"))
	m.locked(func() { m.put(manifest, whole) })
	next.send(node.StepApply)
	next.await(node.StateSucceeded)
	m.g.Expect(m.files()).To(Equal(before))
}

func TestRunThatHasBegunFinishesAlone(t *testing.T) {
	m := startMachine(t)
	r, next := m.newRun(m.goodUpgrade()), m.newRun(node.Body{Reboot: true})
	reached, proceed := make(chan struct{}), make(chan struct{})
	m.when("nodeup writes", func(*process) {
		close(reached)
		signal(proceed).await(t.Context(), time.Minute)
	})
	r.send(node.StepApply)
	m.g.Eventually(reached).Should(BeClosed())

	r.send(node.StepCancel)
	r.await(node.StateApplying)
	m.g.Expect(admin.CoreV1().Secrets("kube-system").Delete(t.Context(), r.id, metav1.DeleteOptions{})).To(Succeed())
	next.send(node.StepPrepare)
	m.g.Eventually(m.reason).Should(ContainSubstring("another run is being applied"))
	close(proceed)
	next.await(node.StatePrepared)
	m.g.Expect(m.read(kubeletPath)).To(ContainSubstring(newVersion))
}

func TestFailureBeforeTheHostChanges(t *testing.T) {
	for reason, damage := range map[string]func(m *machine, to *node.Configuration){
		"503 Service Unavailable": func(m *machine, _ *node.Configuration) { m.mirror.dead.Store(true) },
		"its SHA-256 is":          func(_ *machine, to *node.Configuration) { to.Assets[0].URLs = to.Agent[0].URLs },
		"copy the file to":        func(_ *machine, to *node.Configuration) { to.Assets[0].URLs = []string{"s3://bucket/kubelet"} },
		"has no nodeup for":       func(_ *machine, to *node.Configuration) { to.Nodeup = nil },
		"lower-case hex":          func(_ *machine, to *node.Configuration) { to.Assets[0].SHA256 = "../../x" },
		"does not exist on this":  func(_ *machine, to *node.Configuration) { to.Files[0].Owner = "no-such-user" },
		"is a directory":          func(_ *machine, to *node.Configuration) { to.Files[0].Path = "/etc" },
		"belongs to the agent":    func(_ *machine, to *node.Configuration) { to.Files[0].Path = journal.Path },
		"environment file":        func(_ *machine, to *node.Configuration) { to.Environment[0].Value = "a\nB=c" },
		"does not run here":       func(m *machine, to *node.Configuration) { to.Agent = m.mirror.publish("agent", []byte("<html>")) },
	} {
		t.Run(reason, func(t *testing.T) {
			m := startMachine(t)
			before, body := m.files(), m.goodUpgrade()
			damage(m, body.Configuration)
			r := m.newRun(body)
			r.send(node.StepPrepare)
			m.g.Expect(r.await(node.StateFailed).Reason).To(ContainSubstring(reason))
			m.g.Expect(m.files()).To(Equal(before))
			m.g.Eventually(func() bool { return m.disk.Exists(host.StagingDir) }).Should(BeFalse())
		})
	}
}

func TestArtifactsInBucketsAreUsedIfTheNodeHasThem(t *testing.T) {
	m := startMachine(t)
	body := m.goodUpgrade()
	to := body.Configuration
	to.KopsVersion, to.Nodeup[0].URLs, to.Assets[0].URLs = "1.36.0", []string{"gs://bucket/nodeup.xz"}, []string{"gs://bucket/kubelet"}
	m.put(cachedKubelet(to)[0], "Kubernetes "+newVersion)
	r := m.newRun(body)
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.read(m.disk.Nodeup())).To(Equal("nodeup version 1.36.0"))
}

func TestReboot(t *testing.T) {
	m := startMachine(t)
	m.put("/sys/module/br_netfilter", "")
	r := m.newRun(node.Body{Reboot: true})
	announced := make(chan node.State, 1)
	m.when("systemctl reboot", func(*process) { announced <- r.report().State })
	r.send(node.StepPrepare)
	r.await(node.StatePrepared)
	m.g.Expect(m.count("reboot")).To(BeZero())
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(announced).To(Receive(Equal(node.StateRebooting)))
	m.g.Expect(m.node().Status.NodeInfo.BootID).To(Equal("boot-1"))
	m.g.Expect([]int{m.count("modprobe br_netfilter"), m.count("modprobe ip_set")}).To(HaveExactElements(1, 0))

	m.process.Load().kill()
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.count("reboot")).To(Equal(1))
}

func TestUpgradeThenReboot(t *testing.T) {
	m := startMachine(t)
	body := m.goodUpgrade()
	body.Reboot = true
	r := m.newRun(body)
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.node().Status.NodeInfo).To(And(HaveField("BootID", "boot-1"), HaveField("KubeletVersion", newVersion)))
}

func TestRebootIsNotDoneUntilTheNodeIsBack(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.timing.Reboot = 8 * time.Second
	m.put("/etc/sysconfig/kubelet", "damaged since the kubelet started")
	r := m.powerOn().newRun(node.Body{Reboot: true})
	r.send(node.StepApply)
	m.g.Expect(r.await(node.StateBroken).Reason).To(And(ContainSubstring("the host rebooted, but"), ContainSubstring(kubeletComplaint)))
	m.g.Expect(m.count("reboot")).To(Equal(1))
}

func TestRefusedRebootFails(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.refuseToRun, m.timing.Outage = "reboot", time.Millisecond
	r := m.powerOn().newRun(node.Body{Reboot: true})
	r.send(node.StepApply)
	m.g.Expect(r.await(node.StateFailed).Reason).To(ContainSubstring("Access denied"))
	m.g.Expect(m.count("reboot")).To(Equal(1))
}

func TestUnreachableSignerFailsThePreparation(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.timing.Outage = 100 * time.Millisecond
	controller := httptest.NewServer(nil)
	controller.Close()
	body := m.goodUpgrade()
	body.Configuration.Signer = node.Signer{Address: controller.Listener.Addr().String()}
	r := m.powerOn().newRun(body)
	r.send(node.StepPrepare)
	m.g.Expect(r.await(node.StateFailed).Reason).To(ContainSubstring("checking kops-controller: it cannot be reached"))
}

// cachedKubelet returns the names under which nodeup looks for a configuration's kubelet.
func cachedKubelet(to *node.Configuration) []string {
	name := to.Assets[0].SHA256 + "_kubelet"
	return []string{host.NodeupCache + "/sha256:" + name, host.NodeupCache + "/" + name}
}

func TestNoEmptyRegistryIsLeftBehind(t *testing.T) {
	const registries = "/etc/containerd/certs.d/"
	m := startMachine(t)
	m.put(registries+"old/hosts.toml", "old")
	for _, c := range []struct {
		body  node.Body
		state node.State
		left  string
	}{{m.badUpgrade(), node.StateRolledBack, "old"}, {m.goodUpgrade(), node.StateSucceeded, "new"}} {
		c.body.Upgrade.RemovePaths = []string{registries + "old/hosts.toml"}
		m.finish(c.body, c.state)
		m.g.Expect(m.disk.Glob(registries + "*")).To(ConsistOf(registries + c.left))
	}
}

func TestSysctlsAreLoadedWhenTheirFilesChange(t *testing.T) {
	m := startMachine(t)
	loads := func(body node.Body, state node.State) int {
		body.Configuration.Files[0].Path = "/etc/sysctl.d/50-mine.conf"
		before := m.count("sysctl --system")
		m.finish(body, state)
		return m.count("sysctl --system") - before
	}
	m.g.Expect([]int{loads(m.badUpgrade(), node.StateRolledBack), loads(m.goodUpgrade(), node.StateSucceeded), loads(m.goodUpgrade(), node.StateSucceeded)}).
		To(HaveExactElements(2, 1, 0))
}
