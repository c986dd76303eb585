package cli_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/protocol"
)

// runAt waits until one of the workers has a run in the phase.
func (f *fixture) runAt(phase bootstrapv1.MaintenancePhase, workers ...*worker) (w *worker, run *bootstrapv1.MaintenanceRun) {
	f.t.Helper()
	f.Eventually(func(g Gomega) {
		var records []string
		for _, w = range workers {
			g.Expect(f.get(w.holder())).To(Succeed())
			record, err := bootstrapv1.MaintenanceOf(w.holder())
			g.Expect(err).NotTo(HaveOccurred())
			if run = record.Run; run != nil && run.Phase == phase {
				return
			}
			records = append(records, encode(record))
		}
		g.Expect(records).To(BeEmpty())
	}).Should(Succeed())
	return w, run
}

func (f *fixture) bodyOf(run *bootstrapv1.MaintenanceRun) (body node.Body) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "capkops-run-" + run.ID}}
	f.Expect(f.get(secret)).To(Succeed())
	f.Expect(json.Unmarshal(secret.Data[node.BodySecretKey], &body)).To(Succeed())
	return body
}

func (f *fixture) report(w *worker, body node.Body, report node.Report) {
	report.Format = node.Format
	sealed, err := protocol.SealReport(report, body.ReportKey)
	f.Expect(err).NotTo(HaveOccurred())
	f.annotate(w.node, node.AppliedAnnotation, sealed)
}

// serve plays the agent and the kubelet for the manager's next run, and returns what it was given.
func (f *fixture) serve(ending node.State, workers ...*worker) (body node.Body) {
	f.t.Helper()
	w, run := f.runAt(bootstrapv1.PhasePreparing, workers...)
	body = f.bodyOf(run)
	report := func(state node.State) {
		f.report(w, body, node.Report{Run: run.ID, State: state, Reason: "no space left"})
	}
	report(node.StatePrepared)
	f.runAt(bootstrapv1.PhaseApplying, w)
	f.changeStatus(w.node, func() {
		status := &w.node.Status
		status.NodeInfo.BootID, status.Conditions[0].LastHeartbeatTime = run.ID, metav1.NewTime(run.Heartbeat.Add(time.Second))
		if body.Configuration != nil && ending == node.StateSucceeded {
			status.NodeInfo.KubeletVersion = body.Configuration.KubernetesVersion
		}
	})
	report(ending)
	return body
}

func (f *fixture) annotation(object client.Object, key string) string {
	f.Expect(f.get(object)).To(Succeed())
	return object.GetAnnotations()[key]
}

func TestWaitExitsByTheResult(t *testing.T) {
	f := live(t, "single")
	w := f.joined("single-a")

	p := f.start("reboot", "node/"+w.node.Name, "--wait", "--id", "kernel")
	f.Eventually(p.out).Should(gbytes.Say(`reboot "kernel" Preparing`))
	f.Expect(f.serve(node.StateSucceeded, w).Reboot).To(BeTrue())
	f.Expect(<-p.done).To(exits(0, `Machine single-a: reboot "kernel" Succeeded`))
	f.Expect(f.run("reboot", "single-a", "--wait", "--id", "kernel")).To(exits(0, "asked for already", "Succeeded"))

	p = f.start("upgrade", "machine", "single-a", "--wait")
	f.Expect(f.serve(node.StateRolledBack, w).Configuration).NotTo(BeNil())
	f.Expect(<-p.done).To(exits(2, "did not succeed: RolledBack: .*no space left"))

	f.annotate(w.node, node.ComponentAnnotationPrefix+"agent", "")
	f.Expect(f.run("upgrade", "single-a", "--wait")).To(exits(2, "Refused: the node has no capkops-agent"))
}

func TestWaitFollowsARollout(t *testing.T) {
	f := live(t, "rollout")
	a, b := f.joined("rollout-a"), f.joined("rollout-b")
	deployment := f.deployment("rollout", a, b)

	p := f.start("upgrade", "md/rollout", "--wait")
	f.serve(node.StateSucceeded, a, b)
	f.Eventually(p.out).Should(gbytes.Say("1/2 Running"))
	f.serve(node.StateSucceeded, a, b)
	f.Expect(<-p.done).To(exits(0, "Machine rollout-a: .* Succeeded", "Machine rollout-b: .* Succeeded", "to v1.34.0 .* 2/2 Completed"))

	p = f.start("reboot", "machinedeployment/rollout", "--wait", "--id", "kernel")
	f.serve(node.StateFailed, a, b)
	f.Expect(<-p.done).To(exits(2, "Halted", "did not succeed: .*halted at Machine rollout-.*no space left"))

	f.annotate(deployment, node.RebootAnnotation, "")
	f.Eventually(func() string { return f.annotation(deployment, bootstrapv1.RolloutsAnnotation) }).Should(ContainSubstring("Withdrawn"))
	p = f.start("reboot", "md/rollout", "--wait", "--id", "kernel")
	f.serve(node.StateSucceeded, a, b)
	f.Expect(<-p.done).To(exits(2, "went on past Machine rollout-"))
}

func TestAskingAndGivingUp(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w := f.joined("a")
	deployment := f.deployment("workers", w)

	f.Expect(f.run("reboot", "a")).To(exits(0, `machine/a: reboot ".+" asked for`))
	id := f.annotation(w.machine, node.RebootAnnotation)
	f.Expect(id).NotTo(BeEmpty())
	f.Expect(f.run("reboot", "a", "--wait", "--timeout", "1s")).To(exits(3, id+`" was asked for already`, "has not taken up", "machine/a kops.cluster.x-k8s.io/reboot-"))
	f.Expect(f.annotation(w.machine, node.RebootAnnotation)).To(Equal(id))
	f.Expect(f.run("upgrade", "md", "workers", "--id", "march")).To(exits(0))
	f.Expect(f.annotation(deployment, node.UpgradeAnnotation)).To(Equal("march"))

	for want, args := range map[string][]string{
		`has no machine "gone"`:      {"gone"},
		`has Node "gone"`:            {"node/gone"},
		"give one KIND/NAME":         {"a", "b"},
		"KIND is one of":             {"pod/a"},
		"1 to 128 bytes":             {"a", "--id", strings.Repeat("x", 129)},
		`--id is ""`:                 {"a", "--id="},
		"--timeout limits --wait":    {"a", "--timeout", "1s"},
		`cannot patch resource "mac`: {"a", f.viewer()},
	} {
		f.Expect(f.run("upgrade", args...)).To(exits(1, want))
	}
	f.Expect(f.annotation(w.machine, node.UpgradeAnnotation)).To(BeEmpty())

	other := f.joined("b")
	f.annotate(other.machine, bootstrapv1.MaintenanceAnnotation, encode(bootstrapv1.MaintenanceRecord{Waiting: &bootstrapv1.MaintenanceWait{
		Request: bootstrapv1.MaintenanceRequest{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourceMachine, ID: "on-the-node"},
	}}))
	f.Expect(f.run("reboot", "b")).To(exits(0, `"on-the-node" was asked for already`))
	f.Expect(f.annotation(other.machine, node.RebootAnnotation)).To(BeEmpty())

	// An earlier withdrawal of the same ID must not end the wait.
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, encode(bootstrapv1.MaintenanceRecord{Results: []bootstrapv1.MaintenanceResult{{
		Request: bootstrapv1.MaintenanceRequest{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachine, ID: "x"}, Outcome: bootstrapv1.OutcomeWithdrawn,
	}}}))
	for _, end := range []struct {
		do   func()
		want string
	}{
		{func() { f.annotate(w.machine, node.UpgradeAnnotation, "") }, "the request was withdrawn"},
		{func() { f.annotate(w.machine, node.UpgradeAnnotation, "y") }, `replaced by "y"`},
		{func() { f.Expect(api.Client.Delete(f.ctx, w.machine)).To(Succeed()) }, "it was deleted"},
	} {
		p := f.start("upgrade", "a", "--id", "x", "--wait")
		f.Eventually(p.out).Should(gbytes.Say("asked for"))
		f.Consistently(p.done, "1s").ShouldNot(Receive())
		end.do()
		f.Expect(<-p.done).To(exits(2, end.want))
	}
}
