package agent

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/protocol"
)

const motd = "/etc/motd"

func plainFile(path, content string) node.File {
	return node.File{Path: path, Mode: 0o644, Content: []byte(content)}
}

// installApp gives the machine the configuration "first", with a unit that runs.
func (m *machine) installApp() {
	m.put(host.UnitDir+app, "enabled")
	m.put(appConfig, "old")
	m.put(motd, "hello")
	m.configured("first", appConfig, motd).bootApps()
}

func newLiveMachine(t *testing.T) *machine {
	t.Parallel()
	m := newMachine(t)
	m.installApp()
	return m
}

// live changes the boot configuration and the app's, and drops a file.
func (m *machine) live(config string, units node.UnitActions) node.Body {
	return node.Body{Units: units, Live: &node.Live{From: "first", Configuration: node.Configuration{
		Digest: "second", KubernetesVersion: oldVersion, KopsVersion: "1.36.0", BootConfig: []byte("new boot configuration"),
		Files:       []node.File{plainFile(appConfig, config), plainFile(motd, "hello")},
		Agent:       m.mirror.publish("capkops-agent", []byte("capkops-agent old")),
		TrustedKeys: public(clusterKey),
	}}}
}

func restarting(units ...string) node.UnitActions { return node.UnitActions{Restart: units} }

func reloading(units ...string) node.UnitActions { return node.UnitActions{Reload: units} }

func (m *machine) withAgent(body node.Body, agent string) node.Body {
	body.Live.Configuration.Agent = m.mirror.publish("capkops-agent", []byte(agent))
	return body
}

func (m *machine) goodLive() node.Body {
	return m.withAgent(m.live("new", restarting(app)), "capkops-agent new")
}

func (m *machine) badLive() node.Body { return m.live("crashes", restarting(app)) }

// expectUndisturbed holds after any live change of the app, however it has ended.
func (m *machine) expectUndisturbed() {
	m.t.Helper()
	m.g.Expect(m.appState(app)).To(Equal(m.read(appConfig)))
	m.g.Eventually(m.hostStatus).Should(And(
		HaveField("Configuration", must(m.settings()).Configuration), HaveField("Modified", BeEmpty()), HaveField("NodeupUnfinished", false)))
	m.locked(func() {
		m.g.Expect(m.history).NotTo(ContainElement(MatchRegexp(`^nodeup$|^nodeup held|^ctr|kubelet|containerd`)))
	})
}

func TestLiveChange(t *testing.T) {
	m := newLiveMachine(t)
	m.timing.Settle = time.Hour // A wait for the static pod would outlast the test.
	m.put(manifestDir+"proxy", manifest("proxy", "runs"))
	m.mirrorPods()
	m.powerOn().awaitBaseline()
	m.g.Eventually(m.hostStatus).Should(HaveField("Understands", ContainElements(protocol.FieldLive, protocol.FieldUnits)))
	before, untouched, certificate := m.files(), must(os.Stat(m.disk.Path(motd))), must(m.certificate())
	statuses := must(admin.CoreV1().Nodes().Watch(t.Context(), metav1.SingleObject(m.node().ObjectMeta)))
	defer statuses.Stop()
	body := m.goodLive()
	body.Live.Configuration.TrustedKeys = public(clusterKey, otherKey)
	body.Live.Configuration.Assets = []node.Artifact{{Architecture: body.Live.Configuration.Agent[0].Architecture, URLs: []string{m.mirror.URL + "/absent"}, SHA256: digestOf(nil)}}
	r := m.newRun(body)
	r.send(node.StepPrepare)
	r.await(node.StatePrepared)
	m.g.Expect(m.files()).To(Equal(before))

	m.mirror.dead.Store(true)
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.files()).To(And(
		HaveKeyWithValue(m.disk.Agent(), "-rwxr-xr-x capkops-agent new"),
		HaveKeyWithValue(appConfig, "-rw-r--r-- new"),
		HaveKeyWithValue(m.disk.BootConfig(), "-rw-r--r-- new boot configuration\n"),
		Not(HaveKey("/etc/dropped.conf"))))
	m.g.Expect(m.settings()).To(Equal(node.AgentSettings{
		Format: 1, TrustedKeys: public(clusterKey, otherKey), KopsVersion: "1.36.0", Files: []string{appConfig, motd}, Configuration: "second",
	}))
	m.g.Expect(os.SameFile(untouched, must(os.Stat(m.disk.Path(motd))))).To(BeTrue())
	m.g.Expect(m.certificate()).To(Equal(certificate))
	m.g.Expect([]int{m.count("restart " + app), m.count("daemon-reload")}).To(HaveExactElements(1, 0))
	for state := ""; state != string(node.StateSucceeded); {
		n := (<-statuses.ResultChan()).Object.(*corev1.Node)
		m.g.Expect(n).To(Satisfy(isReady))
		state = n.Annotations[node.StateAnnotation]
	}
	m.expectUndisturbed()

	m.put(appConfig, "edited")
	m.g.Eventually(m.modified).Should(ConsistOf(appConfig))
}

func TestLiveChangeWithoutUnitsDoesNotWait(t *testing.T) {
	m := newLiveMachine(t)
	m.timing.Settle, m.timing.UnitSettle = time.Hour, time.Hour
	m.mirror.dead.Store(true) // The agent is the same.
	m.powerOn().finish(m.live("new", node.UnitActions{}), node.StateSucceeded)
	m.g.Expect([]string{m.read(appConfig), m.appState(app)}).To(HaveExactElements("new", "old"))
}

func TestLiveChangeIsRefused(t *testing.T) {
	m := newLiveMachine(t)
	for name, definition := range map[string]string{
		"app-alias.service": "Id=" + host.KubeletUnit, "app-masked.service": "LoadState=masked", "app-plain.service": "noreload",
		"app-base.service": "RequiredBy=app-middle.service", "app-middle.service": "enabled BoundBy=" + host.ContainerdUnit,
	} {
		m.put(host.UnitDir+name, definition)
	}
	m.bootApps()
	before := m.powerOn().awaitBaseline().files()
	units := func(actions node.UnitActions) func(*node.Body) { return func(b *node.Body) { b.Units = actions } }
	adding := func(path string) func(*node.Body) {
		return func(b *node.Body) {
			b.Live.Configuration.Files = append(b.Live.Configuration.Files, plainFile(path, "mine"))
		}
	}
	for reason, damage := range map[string]func(*node.Body){
		`the host has configuration "first", and the live change starts from "other"`: func(b *node.Body) { b.Live.From = "other" },
		"kOps changes from 1.36.0 to 1.37.0":                                          func(b *node.Body) { b.Live.Configuration.KopsVersion = "1.37.0" },
		"Kubernetes changes from v1.33.4 to":                                          func(b *node.Body) { b.Live.Configuration.KubernetesVersion = newVersion },
		"hooks or file assets change":                                                 func(b *node.Body) { b.Live.Configuration.NodeupPaths = []string{"/srv/asset"} },
		"the egress proxy changes":                                                    func(b *node.Body) { b.Live.Configuration.Environment = []node.Variable{{Name: "no_proxy", Value: "*"}} },
		"cannot go with an upgrade":                                                   func(b *node.Body) { b.Reboot = true },
		"does not run here":                                                           func(b *node.Body) { m.withAgent(*b, "<html>") },
		"belongs to the agent":                                                        adding(journal.Path),
		"kOps writes /etc/hosts too":                                                  adding("/etc/hosts"),
		"kOps writes " + containerdConfig:                                             adding(containerdConfig),
		"kubelet.service cannot take up":                                              units(reloading(host.KubeletUnit)),
		"containerd.service cannot take up":                                           units(restarting(host.ContainerdUnit)),
		"without disturbing kubelet.service":                                          units(restarting("app-alias.service")),
		"without disturbing containerd":                                               units(restarting("app-base.service")),
		"without disturbing kops-config":                                              units(restarting(host.NodeupUnit)),
		"without disturbing capkops-agent":                                            units(restarting(host.AgentUnit)),
		"app-typo.service does not exist":                                             units(restarting("app-typo.service")),
		"app-masked.service as masked":                                                units(restarting("app-masked.service")),
		"app-plain.service cannot be reload":                                          units(reloading("app-plain.service")),
		`"*.service" is not the name`:                                                 units(restarting("*.service")),
		`"--all.service" is not the name`:                                             units(restarting("--all.service")),
		`"a b.service" is not the name`:                                               units(reloading("a b.service")),
	} {
		body := m.goodLive()
		damage(&body)
		m.g.Expect(m.finish(body, node.StateFailed).Reason).To(ContainSubstring(reason))
		m.g.Expect(m.files()).To(Equal(before), reason)
	}
	m.expectUndisturbed()
}

func TestLiveChangeNeedsAReadyNode(t *testing.T) {
	m := newLiveMachine(t)
	m.timing.Outage = 2 * time.Second
	m.unit(host.KubeletUnit).active = false
	m.g.Expect(newEnv(m.newProcess(nil).host(), m.timing).API.MarkNotReady(t.Context())).To(Succeed())
	m.g.Expect(m.powerOn().finish(m.goodLive(), node.StateFailed).Reason).To(ContainSubstring("it is not Ready"))
}

func TestLiveChangeLeavesOtherEditsAlone(t *testing.T) {
	m := newLiveMachine(t).powerOn().awaitBaseline()
	for _, path := range []string{motd, containerdConfig, appConfig} {
		m.put(path, "edited")
	}
	m.finish(m.goodLive(), node.StateSucceeded)
	m.g.Expect([]string{m.read(motd), m.read(containerdConfig), m.read(appConfig)}).To(HaveExactElements("edited", "edited", "new"))
	m.g.Expect(m.modified()).To(ConsistOf(motd, containerdConfig))
}

func TestLiveChangeAndCustomizedFiles(t *testing.T) {
	m := newLiveMachine(t)
	time.Sleep(20 * time.Millisecond) // A tick of the file system's clock.
	m.put(motd, "hello from a command")
	m.put(containerdConfig, "with a GPU runtime")
	m.powerOn().g.Eventually(m.hostStatus).Should(HaveField("Customized", ConsistOf(motd, containerdConfig)))

	m.g.Expect(m.finish(m.goodLive(), node.StateFailed).Reason).To(ContainSubstring("has changed in " + motd + ": replace the Machine"))
	body := m.goodLive()
	body.Live.Unchanged = []string{motd}
	m.finish(body, node.StateSucceeded)
	m.g.Expect(m.read(motd)).To(Equal("hello from a command"))
	m.g.Expect(m.hostStatus()).To(And(HaveField("Customized", ConsistOf(motd, containerdConfig)), HaveField("Modified", BeEmpty())))
}

func TestTaintsOfALiveChangeAreNoDriftAfterABoot(t *testing.T) {
	m := newLiveMachine(t)
	tainted := func(key string) string {
		return "kind: KubeletConfiguration\nregisterWithTaints:\n- effect: NoSchedule\n  key: " + key + "\nmaxPods: 5\n"
	}
	m.put(host.KubeletConfig, tainted("old"))
	m.powerOn().awaitBaseline().finish(m.goodLive(), node.StateSucceeded)
	m.put(host.KubeletConfig, tainted("by-hand"))
	m.g.Eventually(m.modified).Should(ConsistOf(host.KubeletConfig))

	m.when("systemctl start --no-block "+host.NodeupUnit, func(*process) { m.put(host.KubeletConfig, tainted("new")) })
	m.finish(node.Body{Reboot: true}, node.StateSucceeded)
	m.g.Expect(m.read(host.KubeletConfig)).To(Equal(tainted("new")))
	m.g.Expect(m.hostStatus()).To(And(HaveField("Configuration", "second"), HaveField("Modified", BeEmpty())))

	m.g.Eventually(m.read).WithArguments(baseline.Path).ShouldNot(ContainSubstring("oldTaints"))
	m.put(host.KubeletConfig, tainted("by-hand"))
	m.g.Eventually(m.modified).Should(ConsistOf(host.KubeletConfig))
}

func TestLiveChangeOfAStaticPod(t *testing.T) {
	m := newLiveMachine(t)
	m.timing.Settle, m.timing.Poll = 500*time.Millisecond, 50*time.Millisecond
	m.put(manifestDir+"proxy", manifest("proxy", "runs"))
	m.mirrorPods()
	body := m.live("old", node.UnitActions{})
	body.Live.Configuration.Files = append(body.Live.Configuration.Files, plainFile(manifestDir+"proxy", manifest("proxy", "flaps")))
	m.g.Expect(m.powerOn().finish(body, node.StateRolledBack).Reason).To(ContainSubstring("kube-system/proxy keeps restarting"))
	m.expectUndisturbed()
}

func TestLiveChangeWhoseAgentFailsIsUndone(t *testing.T) {
	m := newLiveMachine(t).powerOn().awaitBaseline()
	before := m.files()
	m.g.Expect(m.finish(m.withAgent(m.goodLive(), "capkops-agent that crashes"), node.StateRolledBack).Reason).To(ContainSubstring("the new agent did not start"))
	m.g.Expect(m.files()).To(Equal(before))
	m.expectUndisturbed()
}

// An older agent sees a body that asks for nothing, and concludes the run with no step of its own.
func TestLiveChangeHandsOverToAnAgentThatKnowsNone(t *testing.T) {
	m := newLiveMachine(t).powerOn().awaitBaseline()
	m.g.Expect(m.disk.Remove(m.disk.FallbackAgent())).To(Succeed())
	var fallback string
	hook := func(_ *process, what string) {
		if what == appConfig {
			m.locked(func() { fallback = m.read(m.disk.FallbackAgent()) })
		}
		if what != m.disk.Agent() {
			return
		}
		var record journal.Record
		m.g.Expect(json.Unmarshal([]byte(m.read(journal.Path)), &record)).To(Succeed())
		record.Body.Live, record.Body.Units, record.Units = nil, node.UnitActions{}, nil
		m.put(journal.Path, string(must(json.Marshal(record))))
	}
	m.onChange.Store(&hook)
	m.finish(m.goodLive(), node.StateSucceeded)
	m.g.Expect(m.hostStatus().Configuration).To(Equal("second"))
	m.expectUndisturbed()
	m.locked(func() {
		m.g.Expect(fallback).To(Equal("capkops-agent old"), "only this agent may recover from a power cut")
	})
}

func TestLiveChangeHasATimeLimit(t *testing.T) {
	m := newLiveMachine(t)
	m.timing.UnitSettle = 2 * time.Second
	body := m.goodLive()
	body.ApplyTimeoutSeconds = 1
	m.powerOn().finish(body, node.StateRolledBack)
	m.expectUndisturbed()
}
