//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// Of each kind of thing, the change keeps one, changes one, drops one and adds one.
const (
	changingGroup = "changing"
	changedDaemon = "changed-daemon"

	oldGroup = `
nodeLabels: {example.com/kept: same, example.com/changed: old, example.com/dropped: old}
taints: ["example.com/kept=same:PreferNoSchedule", "example.com/changed=old:PreferNoSchedule", "example.com/dropped=old:PreferNoSchedule"]
kubelet: {registryPullQPS: 7, eventQPS: 11, containerLogMaxFiles: 3}
fileAssets:
- {name: kept, path: /etc/lab-assets/kept, content: same}
- {name: changed, path: /etc/lab-assets/changed, content: old}
- {name: dropped, path: /etc/lab-assets/dropped, content: old}
- {name: dropped-from-the-default-directory, content: old}
hooks:
- {name: kept, manifest: "Type=oneshot\nExecStart=sh -c 'echo kept >>/var/log/ran'"}
- {name: changed, manifest: "Type=oneshot\nExecStart=sh -c 'echo changed-old >>/var/log/ran'"}
- {name: changed-daemon, manifest: "ExecStart=sleep 100d"}
- {name: dropped, useRawManifest: true, manifest: "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target"}`

	newGroup = `
nodeLabels: {example.com/kept: same, example.com/changed: new, example.com/added: new}
taints: ["example.com/kept=same:PreferNoSchedule", "example.com/changed=new:PreferNoSchedule", "example.com/added=new:PreferNoSchedule"]
kubelet: {registryPullQPS: 7, eventQPS: 12, containerLogMaxSize: 5Mi}
fileAssets:
- {name: kept, path: /etc/lab-assets/kept, content: same}
- {name: changed, path: /etc/lab-assets/changed, content: new, mode: "0400"}
- {name: added, content: new}
hooks:
- {name: kept, manifest: "Type=oneshot\nExecStart=sh -c 'echo kept >>/var/log/ran'"}
- {name: changed, manifest: "Type=oneshot\nExecStart=sh -c 'echo changed-new >>/var/log/ran'"}
- {name: changed-daemon, manifest: "ExecStart=sleep 200d"}
- {name: added, manifest: "Type=oneshot\nExecStart=sh -c 'echo added >>/var/log/ran'"}`

	newConfig = `{"kubelet":{"maxPods":43},"taints":[{"key":"` + dedicatedTaint + `","value":"lab","effect":"NoSchedule"}],"files":[
		{"path":"/etc/lab/kept","content":"same"},
		{"path":"/etc/lab/changed","content":"new","owner":"daemon:adm","mode":"0640"},
		{"path":"/etc/lab/added","content":"new"}]}`
)

var oldConfig = bootstrapv1.KopsConfigSpec{
	InstanceGroup: changingGroup,
	Kubelet:       &bootstrapv1.KubeletSettings{MaxPods: new(int32(42))},
	Taints:        []bootstrapv1.Taint{{Key: "example.com/dropped-from-config", Effect: "PreferNoSchedule"}},
	Files: []bootstrapv1.File{
		{Path: "/etc/lab/kept", Content: "same"}, {Path: "/etc/lab/changed", Content: "old"}, {Path: "/etc/lab/dropped", Content: "old"},
	},
	PreNodeupCommands:  []string{"echo pre-command >>/var/log/ran"},
	PostNodeupCommands: []string{"echo post-command >>/var/log/ran"},
}

// oldNode is the node that TestSameAsNew changes, with what the steps so far have found.
type oldNode struct {
	*cluster
	machine clusterv1.Machine
	host    string
	uid     types.UID
	// original describes it as it was provisioned, and asNew the node of newMachine.
	original, asNew description
	newMachine      clusterv1.Machine
	// process is that of a pod which no drain evicts.
	process string
}

// TestSameAsNew holds a node that was changed in place to one that was created after the change.
func TestSameAsNew(t *testing.T) {
	transcribe(t)
	g, ctx := NewWithT(t), t.Context()
	t.Cleanup(func() { g.Expect(lab.NewRuntime.Use(context.Background(), workingKubeProxy)).To(Succeed()) })
	g.Expect(lab.SetGroup(ctx, changingGroup, oldGroup)).To(Succeed())
	g.Expect(lab.OldRuntime.Use(ctx)).To(Succeed())
	o := &oldNode{cluster: newCluster(t)}
	o.addPolicy("all", "100%")
	o.addWorkers(workers{name: "workers", replicas: 1, config: oldConfig, annotations: map[string]string{node.VersionAnnotation: lab.OldKubernetesVersion}})
	o.machine = o.waitForAgents("workers")[0]
	o.host, o.uid = o.machine.Name, o.node(g, o.machine.Name).UID
	o.expectRuntime(lab.OldRuntime)
	o.waitForBaseline(o.host)
	o.original = o.describe(g, o.host)

	for _, step := range []struct {
		name string
		run  func()
	}{
		{"power cut", o.testPowerCut}, {"crashing kube-proxy", o.testCrashingKubeProxy},
		{"hooks without consent", o.testHooksNeedConsent}, {"upgrade", o.testUpgrade},
		{"reboot", o.testReboot}, {"user data again", o.testUserDataAgain},
		{"drift on the node", o.testDriftOnTheNode}, {"refusals", o.testRefusals}, {"the comparison can fail", o.testComparisonCanFail},
	} {
		if !t.Run(step.name, func(t *testing.T) { o.cluster = o.in(t); step.run() }) {
			return
		}
	}
}

func (o *oldNode) testHooksNeedConsent() {
	g, ctx := NewWithT(o.t), o.t.Context()
	g.Expect(lab.SetGroup(ctx, changingGroup, newGroup)).To(Succeed())
	g.Expect(lab.EditCluster(ctx, workingKubeProxy)).To(Succeed())
	o.readStoreAgain()
	ran := o.ran(g)
	g.Expect(o.expectRefusal("no-consent")).To(And(
		ContainSubstring("repeatableHooks"), ContainSubstring("added"), ContainSubstring("changed"), Not(ContainSubstring("kept"))))
	g.Expect(o.ran(g)).To(Equal(ran))
}

func (o *oldNode) testUpgrade() {
	g := NewWithT(o.t)
	certificate, ran := o.certificate(g, o.host), o.ran(g)
	oldKubelet := strings.TrimSpace(o.run(g, o.host, "systemctl show -P InvocationID kubelet"))
	agent, err := lab.Publish("capkops/next/capkops-agent", []byte(o.run(g, o.host, "cat /opt/kops/bin/capkops-agent")+"another build"))
	g.Expect(err).NotTo(HaveOccurred())
	o.patch(get[controlplanev1.KopsManagedControlPlane](g, o.cluster, o.name), fmt.Sprintf(
		`{"spec":{"repeatableHooks":["added.service","changed.service","%s.service"],"agent":[{"architecture":%q,"urls":[%q,%q],"sha256":%q}]}}`,
		changedDaemon, agent.Binary()[0].Architecture, lab.FilesURL+"/a-mirror-that-lacks-it", agent.URL, agent.SHA256))
	o.editConfig(newConfig)
	o.kubectl(g, "set", "env", "--namespace=kube-system", "daemonset/network-agent", "CHANGED=yes")
	o.waitForConfig(o.machine, bootstrapv1.UpToDateCondition, metav1.ConditionFalse)

	o.annotateNode(o.host, node.UpgradeAnnotation, "everything")
	o.scale("workers", 2)
	o.expectOutcome(o.host, "everything", bootstrapv1.OutcomeSucceeded)
	o.expectAt(o.machine, o.uid, lab.KubernetesVersion)
	machines := o.waitForAgents("workers")
	o.newMachine = machines[slices.IndexFunc(machines, func(m clusterv1.Machine) bool { return m.UID != o.machine.UID })]
	o.waitForConfig(o.newMachine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
	o.waitForBaseline(o.newMachine.Name)
	o.asNew = o.describe(g, o.newMachine.Name)
	o.expectSameAsNew()

	o.t.Log("The two would also be the same if the change had reached neither")
	g.Expect(slices.Collect(maps.Keys(o.asNew.differences(o.original)))).To(ContainElements(
		"kubelet version", "runtime version", "/usr/sbin/runc", "the kubelet's effective configuration", "pod kube-proxy", "pod network-agent",
		"label example.com/added", "label example.com/changed", "label example.com/dropped",
		"taint example.com/added:PreferNoSchedule", "taint example.com/changed:PreferNoSchedule", "taint example.com/dropped:PreferNoSchedule",
		"taint "+dedicatedTaint+":NoSchedule", "taint example.com/dropped-from-config:PreferNoSchedule",
		"/etc/lab/added", "/etc/lab/changed", "/etc/lab/dropped",
		"/srv/kubernetes/assets/added", "/etc/lab-assets/changed", "/etc/lab-assets/dropped",
		"unit file added.service", "/usr/lib/systemd/system/changed.service", "process "+changedDaemon, "unit dropped.service"))
	g.Expect(o.node(g, o.host).Status.Capacity.Pods().Value()).To(BeEquivalentTo(43))
	g.Expect(o.run(g, o.host, "cat /etc/lab/added")).To(Equal("new"))
	g.Expect(o.run(g, o.host, "sha256sum /proc/$(systemctl show -P MainPID capkops-agent)/exe")).To(HavePrefix(agent.SHA256))
	g.Expect(o.certificate(g, o.host)).NotTo(Equal(certificate))
	o.expectRuntime(lab.NewRuntime)
	o.expectProcessAlive()
	g.Expect(o.ran(g)[len(ran):]).To(ConsistOf("added", "changed-new"))

	// The unit's own time of exit would not do: a new containerd and new hooks each stop the kubelet once more.
	stopped := "$(journalctl --lines=1 --output=export INVOCATION_ID=" + oldKubelet + " | sed -n s/^__MONOTONIC_TIMESTAMP=//p)"
	o.t.Log("The kubelet was down for (ms):", o.run(g, o.host, "echo $((($(systemctl show -P ActiveEnterTimestampMonotonic kubelet) - "+stopped+") / 1000))"))
	memoryKiB := o.run(g, o.host, "grep VmRSS /proc/$(systemctl show -P MainPID capkops-agent)/status | tr -dc 0-9")
	o.t.Log("The agent's memory (KiB):", memoryKiB)
	g.Expect(strconv.Atoi(memoryKiB)).To(BeNumerically("<", 30<<10))
}

func (o *oldNode) testUserDataAgain() {
	g := NewWithT(o.t)
	ran, before := o.ran(g), o.node(g, o.host).Status.NodeInfo.BootID
	const runs = `grep -c "Running command \['/var/lib/cloud/instance/scripts/part-001'\]" /var/log/cloud-init.log`
	g.Expect(o.run(g, o.host, runs)).To(Equal("1\n"))
	// Without this mark cloud-init runs the script at the next boot, as Flatcar does at each.
	o.run(g, o.host, "rm /var/lib/cloud/instance/sem/config_scripts_user; systemd-run --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot")
	o.waitForBoot(o.host, before)
	o.waitForAgents("workers")
	g.Expect(o.run(g, o.host, runs)).To(Equal("2\n"))
	g.Expect(o.run(g, o.host, "cat /run/cloud-init/result.json")).To(ContainSubstring(`"errors": []`))
	o.expectSameAsNew()
	g.Expect(o.ran(g)[len(ran):]).NotTo(ContainElement(HaveSuffix("-command")))
}

func (o *oldNode) testComparisonCanFail() {
	g := NewWithT(o.t)
	o.expectSame(o.host, o.asNew)
	o.run(g, o.host, "touch /usr/share/stray; chmod 666 /etc/lab/kept; rm /etc/lab-assets/kept; echo '# note' >>/var/lib/kube-proxy/kubeconfig; systemctl stop logrotate.timer")
	o.kubectl(g, "label", "node", o.host, "stray=yes")
	o.kubectl(g, "taint", "node", o.host, "stray:PreferNoSchedule")
	g.Expect(slices.Collect(maps.Keys(o.describe(g, o.host).differences(o.asNew)))).To(ConsistOf(
		"/usr/share/stray", "/etc/lab/kept", "/etc/lab-assets/kept", "/var/lib/kube-proxy/kubeconfig",
		"unit logrotate.timer", "label stray", "taint stray:PreferNoSchedule"))
}

func (o *oldNode) expectSameAsNew() {
	o.t.Helper()
	o.expectSame(o.host, o.asNew)
	o.waitForConfig(o.machine, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)
}

// editConfig patches the spec of the node's KopsConfig, and of the template that new Machines get theirs from.
func (o *oldNode) editConfig(spec string) {
	g := NewWithT(o.t)
	o.patch(get[bootstrapv1.KopsConfigTemplate](g, o.cluster, "workers"), `{"spec":{"template":{"spec":`+spec+`}}}`)
	o.patch(o.config(g, o.machine), `{"spec":`+spec+`}`)
}

// ran lists each run of a hook or a command on the host.
func (o *oldNode) ran(g Gomega) []string {
	return strings.Fields(o.run(g, o.host, "cat /var/log/ran"))
}

func (o *oldNode) expectRuntime(runtime lab.Runtime) {
	o.t.Helper()
	g := NewWithT(o.t)
	g.Eventually(func(g Gomega) corev1.NodeSystemInfo { return o.node(g, o.host).Status.NodeInfo }, 30*time.Second).
		Should(HaveField("ContainerRuntimeVersion", "containerd://"+runtime.Containerd))
	g.Expect(o.run(g, o.host, "runc --version")).To(HavePrefix("runc version " + runtime.Runc))
}
