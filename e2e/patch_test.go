//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// Each host starts with version 1.0 of its packages. The tool's update is the only one that is not for security.
const (
	kernel, library, daemon = "lab-kernel", "lab-library", "lab-daemon"
	driver, tool            = "lab-driver-550", "lab-tool"

	beforeCheck, afterCheck = "example.com/backed-up", "example.com/smoke-tested"
)

// kernelDeb asks for a reboot when it is upgraded.
func kernelDeb(version string) lab.Deb {
	return lab.Deb{Name: kernel, Version: version, Postinst: `[ -z "$2" ] || { touch /var/run/reboot-required; echo ` + kernel + ` >>/var/run/reboot-required.pkgs; }`}
}

// patchedNodes are the shared nodes, by what they have to install.
type patchedNodes struct {
	*cluster
	archive    lab.Archive
	prometheus prometheus
	// first has the kernel and the library, second the library, and idle neither. All have the other packages.
	first, second, idle string
}

func newPatchedNodes(c *cluster) patchedNodes {
	g, ctx := NewWithT(c.t), c.t.Context()
	machines := c.machines(g, sharedWorkers)
	archive, err := lab.NewArchive(ctx)
	g.Expect(err).NotTo(HaveOccurred())
	// The order of their names is not what makes a canary.
	p := patchedNodes{cluster: c, archive: archive, first: machines[1].Name, second: machines[0].Name, idle: machines[2].Name}
	p.prometheus = c.startPrometheus(p.idle)

	g.Expect(archive.Stable.Add(ctx, kernelDeb("1.0"), lab.Deb{Name: library, Version: "1.0"}, lab.Deb{Name: daemon, Version: "1.0"},
		lab.Deb{Name: driver, Version: "1.0"}, lab.Deb{Name: tool, Version: "1.0"}, lab.Deb{Name: tool, Version: "1.1"})).To(Succeed())
	for name, own := range map[string]string{p.first: kernel + " " + library, p.second: library, p.idle: ""} {
		g.Expect(archive.Subscribe(ctx, lab.Host(name))).To(Succeed())
		c.run(g, name, fmt.Sprintf("apt-get update --error-on=any; apt-get install --yes %s %s %s %s=1.0", own, daemon, driver, tool))
	}
	g.Expect(archive.Security.Add(ctx, kernelDeb("1.1"), lab.Deb{Name: library, Version: "1.1"}, lab.Deb{Name: driver, Version: "1.1"})).To(Succeed())
	c.editPolicy(`{"maxUnavailable":"100%"}`)
	return p
}

func (p patchedNodes) step(name string, run func(patchedNodes)) step {
	return step{name, func(c *cluster) {
		p.cluster, p.prometheus.cluster = c, c
		run(p)
	}}
}

// The agent fetches its own lists when it sees that the host's have changed. Its restart spares a minute's wait for that.
func (p patchedNodes) testReport() {
	for _, name := range []string{p.first, p.second, p.idle} {
		p.run(NewWithT(p.t), name, "apt-get update --error-on=any; systemctl restart capkops-agent")
	}
	p.expectPending(map[string]int{p.first: 3, p.second: 2, p.idle: 1})
}

func (p patchedNodes) testSecurityUpdates() {
	const id = "2027-01"
	g, ctx := NewWithT(p.t), p.t.Context()
	p.deploy("shop", 1, []clusterv1.Machine{*get[clusterv1.Machine](g, p.cluster, p.first)})
	budget := p.protect("shop", 1)
	before, boots, cordons := p.installed(), p.bootCounts(), p.watchCordons()
	p.prometheus.setErrors(1)
	p.editPolicy(fmt.Sprintf(`{"patch":{"hold":["lab-driver-*"]},
		"gates":{"alerts":[{"service":{"namespace":%q,"name":%q,"port":%d},"ignore":"Watchdog"}]}}`, p.name, prometheusName, prometheusPort))
	g.Expect(p.preview("patch", "md/"+sharedWorkers, "--id="+id, "--dry-run")).To(ContainSubstring("lab-driver-*"))
	patched := p.inBackground("patch", "md/"+sharedWorkers, "--id="+id, "--wait", "--timeout=5m")

	p.t.Log("A Prometheus that cannot be reached blocks, and so does its alert")
	g.Expect(p.waitForPatch(id, bootstrapv1.RolloutRunning, bootstrapv1.WaitGateUnreadableReason)).To(And(ContainSubstring("gates.alerts[0]"), ContainSubstring("no ready endpoints")))
	p.prometheus.connect()
	// Each edit of the policy also spares the wait for the next reading.
	p.editPolicy(`{"gates":{"checks":{"before":["` + beforeCheck + `"]}}}`)
	g.Expect(p.waitForPatch(id, bootstrapv1.RolloutRunning, bootstrapv1.WaitAlertsFiringReason)).To(And(ContainSubstring(troubleAlert), Not(ContainSubstring("Watchdog"))))
	g.Expect(p.capkops("status", "md/"+sharedWorkers)).To(ContainSubstring(troubleAlert))
	g.Expect(p.resultsOf(g, id)).To(BeEmpty())
	p.prometheus.setErrors(0)
	p.editPolicy(`{"gates":{"checks":{"after":["` + afterCheck + `"]}}}`)

	p.t.Log("The first node waits for its check in service, and installs nothing until it is drained")
	pass := p.waitForCheck(p.first, bootstrapv1.ChecksBefore, beforeCheck)
	g.Expect(serviceState(p.node(g, p.first))).To(Equal("Ready"))
	pass()
	p.waitForRunReason(p.first, bootstrapv1.WaitEvictionReason)
	g.Expect(p.installed()).To(Equal(before))
	g.Expect(env.Workload.Delete(ctx, budget)).To(Succeed())
	pass = p.waitForCheck(p.first, bootstrapv1.ChecksAfter, afterCheck)
	g.Expect(serviceState(p.node(g, p.first))).To(Equal("Ready"))

	p.t.Log("An alert that starts now stops the next node, and what is published now has had no canary")
	p.prometheus.setErrors(1)
	g.Expect(p.archive.Security.Add(ctx, lab.Deb{Name: library, Version: "1.2"}, lab.Deb{Name: daemon, Version: "1.1"})).To(Succeed())
	pass()
	p.waitForPatch(id, bootstrapv1.RolloutRunning, bootstrapv1.WaitAlertsFiringReason)
	g.Expect(p.resultsOf(g, id)).To(And(HaveLen(1), HaveKey(p.first)))
	p.prometheus.setErrors(0)
	p.waitForCheck(p.second, bootstrapv1.ChecksBefore, beforeCheck)()
	p.waitForCheck(p.second, bootstrapv1.ChecksAfter, afterCheck)()
	g.Expect(patched()).To(Succeed())

	before[p.first][kernel], before[p.first][library], before[p.second][library] = "1.1", "1.1", "1.1"
	boots[p.first]++
	g.Expect(p.installed()).To(Equal(before))
	g.Expect(p.bootCounts()).To(Equal(boots))
	p.run(g, p.first, "test ! -e /var/run/reboot-required")
	p.expectNodeupFinished(p.first)
	g.Expect(cordons()).To(Equal(map[string][]bool{p.first: {false, true, false}, p.second: {false, true, false}, p.idle: {false}}))
	g.Expect(p.resultsOf(g, id)).To(And(
		HaveKeyWithValue(p.first, endedAs(bootstrapv1.OutcomeSucceeded, kernel+" 1.0 -> 1.1", library+" 1.0 -> 1.1")),
		HaveKeyWithValue(p.second, endedAs(bootstrapv1.OutcomeSucceeded, library+" 1.0 -> 1.1")),
		HaveKeyWithValue(p.idle, endedAs(bootstrapv1.OutcomeSucceeded, "nothing to install"))))
	g.Expect(p.capkops("history", "md/"+sharedWorkers)).To(ContainSubstring(kernel + " 1.0 -> 1.1"))
	p.expectPending(map[string]int{p.second: 3, p.idle: 2})
	p.waitForReboot(p.first, metav1.ConditionFalse)
	p.waitForShared(metav1.ConditionTrue)
	p.editPolicy(`{"gates":null}`)
	p.kubectl(g, "delete", "--namespace", p.name, "--wait=false", "deployment/shop", "pod/"+prometheusName)
}

func (p patchedNodes) testBrokenCanary() {
	const restart = "systemctl daemon-reload; systemctl restart --no-block kubelet"
	g := NewWithT(p.t)
	g.Expect(p.archive.Security.Add(p.t.Context(), lab.Deb{
		Name: daemon, Version: "1.2", Postinst: restart,
		Files: map[string]string{"/usr/lib/systemd/system/kubelet.service.d/daemon.conf": "[Service]\nExecStart=\nExecStart=/bin/false\nRestartSec=500ms\n"},
	})).To(Succeed())
	p.editPolicy(`{"applyTimeout":"30s"}`)
	before, cordons := p.installed(), p.watchCordons()

	g.Expect(p.patchSharedAndWait("2027-02")).To(exitedWith2)
	canary := p.waitForCanary("2027-02")
	g.Expect(p.waitForPatch("2027-02", bootstrapv1.RolloutHalted, "")).To(ContainSubstring(canary))
	g.Expect(p.resultsOf(g, "2027-02")[canary]).To(endedAs(bootstrapv1.OutcomeBroken, "kubelet", "not rolled back", daemon+" 1.0 -> 1.2"))
	p.waitForConfig(*get[clusterv1.Machine](g, p.cluster, canary), bootstrapv1.UpToDateCondition, metav1.ConditionFalse)
	g.Expect(p.capkops("status", "md/"+sharedWorkers)).To(ContainSubstring("Broken"))
	g.Expect(p.run(g, canary, "dpkg --audit; apt-get --quiet=2 check")).To(BeEmpty())
	g.Consistently(p.resultsOf, "2s", lab.PollInterval).WithArguments("2027-02").Should(HaveLen(1))
	before[canary][daemon], before[canary][library] = "1.2", "1.2"
	g.Expect(p.installed()).To(Equal(before))
	wanted := map[string][]bool{p.first: {false}, p.second: {false}, p.idle: {false}}
	wanted[canary] = []bool{false, true}
	g.Expect(cordons()).To(Equal(wanted))

	p.t.Log("Its owner withdraws the request, fixes the node and uncordons it")
	p.patch(get[clusterv1.MachineDeployment](g, p.cluster, sharedWorkers), `{"metadata":{"annotations":{"`+node.PatchAnnotation+`":null}}}`)
	p.run(g, canary, "apt-get install --yes --allow-downgrades "+daemon+"=1.0; "+restart)
	// The Node is still Ready from before, so that shows nothing.
	g.Eventually(func(g Gomega) { p.kubectl(g, "get", "--raw=/api/v1/nodes/"+canary+"/proxy/healthz") }).Should(Succeed())
	p.kubectl(g, "uncordon", canary)
	g.Eventually(func(g Gomega) {
		g.Expect(p.record(g, canary).Broken).To(BeEmpty())
		g.Expect(serviceState(p.node(g, canary))).To(Equal("Ready"))
	}).Should(Succeed())
	p.editPolicy(`{"applyTimeout":null}`)
	p.waitForWorkers(sharedWorkers)
}

// The kernel is upgraded without capkops, as unattended-upgrades would.
func (p patchedNodes) testAutomaticReboot() {
	g, boots, cordons := NewWithT(p.t), p.bootCounts(), p.watchCordons()
	p.run(g, p.idle, fmt.Sprintf("apt-get update --error-on=any; apt-get install --yes %[1]s=1.0; apt-get install --yes %[1]s=1.1", kernel))
	// The agent looks for the file each minute, and whenever its Node changes.
	p.annotateNode(p.idle, "example.com/changed", "kernel")
	g.Expect(p.waitForReboot(p.idle, metav1.ConditionTrue)).To(And(HaveField("Reason", bootstrapv1.RebootRequiredReason), HaveField("Message", ContainSubstring(kernel))))
	g.Expect(p.capkops("status", "machine/"+p.idle)).To(ContainSubstring(kernel))

	p.editPolicy(`{"automatic":{"rebootRequired":true}}`)
	g.Eventually(p.record).WithArguments(p.idle).Should(And(HaveField("Run", BeNil()), HaveField("Results", ContainElement(And(
		HaveField("Request.Kind", bootstrapv1.MaintenanceReboot), HaveField("Request.Source", bootstrapv1.SourcePolicy), endedAs(bootstrapv1.OutcomeSucceeded))))))
	p.waitForReboot(p.idle, metav1.ConditionFalse)
	p.waitForShared(metav1.ConditionTrue)
	boots[p.idle]++
	g.Expect(p.bootCounts()).To(Equal(boots))
	g.Expect(cordons()).To(Equal(map[string][]bool{p.first: {false}, p.second: {false}, p.idle: {false, true, false}}))
}

func (p patchedNodes) patchSharedAndWait(id string) error {
	_, err := p.capkops("patch", "md/"+sharedWorkers, "--id="+id, "--wait", "--timeout=5m")
	return err
}

// waitForPatch returns the rollout's message.
func (p patchedNodes) waitForPatch(id string, state bootstrapv1.RolloutState, reason string) string {
	p.t.Helper()
	return p.waitForRolloutOf(bootstrapv1.MaintenancePatch, id, state, reason).Message
}

func (p patchedNodes) waitForRunReason(name, reason string) (run *bootstrapv1.MaintenanceRun) {
	p.t.Helper()
	NewWithT(p.t).Eventually(func(g Gomega) {
		record := p.record(g, name)
		run = record.Run
		g.Expect(run).To(And(Not(BeNil()), HaveField("Reason", reason)), "%+v", record)
	}).Should(Succeed())
	return run
}

// waitForCheck waits until a node's run waits for a check, and returns what the user's tooling would do to pass it.
func (p patchedNodes) waitForCheck(name string, stage bootstrapv1.CheckStage, check string) (pass func()) {
	p.t.Helper()
	var asked string
	NewWithT(p.t).Eventually(func(g Gomega) string {
		asked = p.node(g, name).Labels[node.ChecksLabel]
		return asked
	}).Should(HavePrefix(string(stage) + "-"))
	NewWithT(p.t).Expect(p.waitForRunReason(name, bootstrapv1.WaitForChecksReason).Message).To(ContainSubstring(check))
	return func() { p.annotateNode(name, check, asked) }
}

func (p patchedNodes) waitForReboot(name string, required metav1.ConditionStatus) (condition metav1.Condition) {
	p.t.Helper()
	NewWithT(p.t).Eventually(func(g Gomega) {
		condition = expectCondition(g, p.config(g, *get[clusterv1.Machine](g, p.cluster, name)).Status.Conditions, bootstrapv1.RebootRequiredCondition, required)
	}).Should(Succeed())
	return condition
}

// expectPending checks what the condition and the CLI say of nodes that need no reboot.
func (p patchedNodes) expectPending(securityUpdates map[string]int) {
	p.t.Helper()
	g := NewWithT(p.t)
	release := strings.TrimSpace(p.run(g, p.first, "uname -r"))
	for name, count := range securityUpdates {
		g.Eventually(func() string { return p.waitForReboot(name, metav1.ConditionFalse).Message }).
			Should(And(ContainSubstring(release), HaveSuffix("pending security updates: %d", count)))
	}
	status, err := p.capkops("status", "md/"+sharedWorkers)
	g.Expect(err).NotTo(HaveOccurred())
	for name, count := range securityUpdates {
		g.Expect(status).To(MatchRegexp(`%s .* No +%d +%s`, name, count, regexp.QuoteMeta(release)))
	}
}

// installed has the version of each of the lab's packages, by node.
func (p patchedNodes) installed() map[string]map[string]string {
	g, nodes := NewWithT(p.t), map[string]map[string]string{}
	for _, name := range []string{p.first, p.second, p.idle} {
		nodes[name] = map[string]string{}
		for line := range strings.Lines(p.run(g, name, "dpkg-query --show 'lab-*'")) {
			fields := strings.Fields(line)
			nodes[name][fields[0]] = fields[1]
		}
	}
	return nodes
}

func (p patchedNodes) bootCounts() map[string]int {
	g := NewWithT(p.t)
	return map[string]int{p.first: p.boots(g, p.first), p.second: p.boots(g, p.second), p.idle: p.boots(g, p.idle)}
}

// watchCordons leaves out the other nodes that an earlier test may have left.
func (p patchedNodes) watchCordons() func() map[string][]bool {
	stop := watchNodes(p.t, func(n *corev1.Node) bool { return n.Spec.Unschedulable })
	return func() map[string][]bool {
		seen := stop()
		return map[string][]bool{p.first: seen[p.first], p.second: seen[p.second], p.idle: seen[p.idle]}
	}
}

func endedAs(outcome bootstrapv1.MaintenanceOutcome, says ...string) OmegaMatcher {
	matcher := HaveField("Outcome", outcome)
	for _, text := range says {
		matcher = And(matcher, HaveField("Message", ContainSubstring(text)))
	}
	return matcher
}
