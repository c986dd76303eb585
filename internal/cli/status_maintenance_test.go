package cli_test

import (
	"encoding/json"
	"maps"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// onlyCluster returns the rollouts and each Machine's maintenance, as status gives them in JSON.
func (f *fixture) onlyCluster() (rollouts []map[string]any, maintenance []map[string]string) {
	var report struct {
		Clusters []struct {
			Rollouts []map[string]any
			Machines []struct{ Maintenance map[string]string }
		}
	}
	f.Expect(json.Unmarshal([]byte(f.run("status", "-o", "json").Out), &report)).To(Succeed())
	f.Expect(report.Clusters).To(HaveLen(1))
	for _, machine := range report.Clusters[0].Machines {
		maintenance = append(maintenance, machine.Maintenance)
	}
	return report.Clusters[0].Rollouts, maintenance
}

func TestStatusReadsARecordAsTheManagerDoes(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w := f.joined("a")
	upgrade := func(id string) record.Request {
		return record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachine, ID: id}
	}
	results := func(results ...record.Result) string { return encode(record.Record{Results: results}) }
	refused := record.Result{Request: upgrade("first"), Outcome: bootstrapv1.OutcomeRefused, Message: "it is a downgrade"}
	dismissed, rebooted := refused, record.Result{Request: upgrade("kernel"), Outcome: bootstrapv1.OutcomeSucceeded}
	dismissed.Dismissed, rebooted.Request.Kind = true, bootstrapv1.MaintenanceReboot
	stuck := draining(w)
	stuck.Reason, stuck.Message, stuck.Error = bootstrapv1.WaitForPodsReason, "2 pods remain", "cannot list pods"

	// A line of nothing means that no line follows the table.
	for name, c := range map[string]struct{ annotation, column, line string }{
		"damaged":           {`{"run":{}}`, "Broken", "Broken (RecordDamaged): annotation " + bootstrapv1.MaintenanceAnnotation + " of a is damaged (the run lacks its ID"},
		"cut short":         {`{"run":`, "Broken", "Broken (RecordDamaged): annotation " + bootstrapv1.MaintenanceAnnotation + " of a is damaged"},
		"refused":           {results(refused), "Upgrade:Refused", `upgrade "first" Refused: it is a downgrade`},
		"dismissed":         {results(dismissed), "Idle", ""},
		"retried":           {results(refused, record.Result{Request: upgrade("second"), Outcome: bootstrapv1.OutcomeSucceeded}), "Upgrade:Succeeded", ""},
		"only rebooted":     {results(refused, rebooted), "Upgrade:Refused", `upgrade "first" Refused`},
		"run with an error": {encode(record.Record{Run: stuck}), "Upgrade:Draining", `upgrade "march" Draining (WaitingForPodsToLeave): 2 pods remain; cannot list pods`},
		"retry that waits": {
			encode(record.Record{Results: []record.Result{refused}, Waiting: &bootstrapv1.MaintenanceWait{Request: upgrade("second"), Reason: "WindowClosed", Message: "until Sunday"}}),
			"Upgrade:Waiting", `upgrade "second" Waiting (WindowClosed): until Sunday`,
		},
	} {
		f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, c.annotation)
		table := f.run("status")
		f.Expect(table).To(exits(0, `^a .* UpToDate +`+c.column+` `), name)
		if c.line == "" {
			f.Expect(table.Out).NotTo(ContainSubstring("Machine a:"), name)
		} else {
			f.Expect(table.Out).To(ContainSubstring("\nMachine a: "+c.line), name)
		}
		status := record.StatusOf(w.machine)
		want := map[string]string{"state": string(status.State), "kind": string(status.Request.Kind), "id": status.Request.ID, "reason": status.Reason, "message": status.Message}
		maps.DeleteFunc(want, func(_, value string) bool { return value == "" })
		_, maintenance := f.onlyCluster()
		f.Expect(maintenance).To(ConsistOf(want), name)
	}
}

func TestEveryCommandExplainsAnUnreadableRecord(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	w := f.joined("a")
	for annotation, want := range map[string]string{
		`{"run":{}}`:       "is damaged (the run lacks its ID, its Node or its time): restore or remove it",
		`{"results":[{}]}`: `is damaged (a request of kind "" from "" is unknown): restore or remove it`,
		`{"format":99}`:    "run the release of capkops that wrote it",
	} {
		f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, annotation)
		want = regexp.QuoteMeta(want)
		f.Expect(f.run("status")).To(exits(0, "Machine a: Broken .*"+want))
		f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Node +Machine a: .*"+want))
		f.Expect(f.run("reboot", "a", "--wait")).To(exits(2, "did not succeed: .*"+want))
	}
}

func TestARolloutSaysWhyItWaits(t *testing.T) {
	t.Parallel()
	f := staged(t)
	deployment := f.deployment("workers", f.joined("a"))
	f.annotate(deployment, bootstrapv1.RolloutsAnnotation, encode(bootstrapv1.MaintenanceRollouts{bootstrapv1.MaintenanceReboot: {
		ID: "kernel", State: bootstrapv1.RolloutRunning, Started: metav1.Now(), Total: 1, Reason: "WindowClosed", Message: "until Sunday",
	}}))
	const line = `0/1 Running \(WindowClosed\): until Sunday$`
	f.Expect(f.run("status")).To(exits(0, line))
	rollouts, _ := f.onlyCluster()
	f.Expect(rollouts).To(ConsistOf(HaveKeyWithValue("reason", "WindowClosed")))
	wait := func(want string) {
		t.Helper()
		p := f.start("reboot", "md/workers", "--id", "kernel", "--wait")
		f.Eventually(p.out).Should(gbytes.Say("(?m)" + want))
		p.interrupt()
		f.Expect(<-p.done).To(exits(3))
	}
	wait(line)

	f.annotate(deployment, bootstrapv1.RolloutsAnnotation, `{"Reboot":{}}`)
	const warning = "^Warning: annotation .* of workers is damaged .*lacks its state"
	f.Expect(f.run("status")).To(exits(0, warning))
	wait(warning)
}

func TestALongRequestIsJoinedByItsRecordedID(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w, long := f.joined("a"), strings.Repeat("x", 200)
	f.annotate(w.machine, node.RebootAnnotation, long)
	f.Expect(f.run("reboot", "a")).To(exits(0, record.RequestID(long)+`" was asked for already`))
	f.Expect(f.annotation(w.machine, node.RebootAnnotation)).To(Equal(long))
	f.Expect(f.run("reboot", "a", "--id", long[:128])).To(exits(0))
	f.Expect(f.annotation(w.machine, node.RebootAnnotation)).To(Equal(long[:128]))
}
