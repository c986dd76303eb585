package cli_test

import (
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func TestHistoryAndVersionsAreTheManagers(t *testing.T) {
	f := live(t, "history")
	w := f.join(f.worker("history-a", "v1.33.4", bootstrapv1.KopsConfigSpec{}))
	f.Expect(f.run("history", "history")).To(exits(0, "^No maintenance is recorded"))
	f.change(w.machine, func() { w.machine.Spec.Version = storeVersion })
	p := f.start("upgrade", "history-a", "--id", "march", "--wait")
	digest := f.serve(node.StateSucceeded, w).Configuration.Digest
	f.Expect(<-p.done).To(exits(0))
	f.Expect(f.run("history", "node/"+w.node.Name)).To(exits(0,
		`^history-a +Upgrade:march +Machine +Full +v1.33.4@[0-9a-f]{12} +v1.34.0@`+digest[:12]+`( +20\S+Z){2} +Succeeded$`))
	f.Expect(f.run("version")).To(exits(0, "^capkops version dev$", `^Cluster live/history: manager dev; agents v1.0.0 \(1\)$`))
}

// The format is a promise: a change here breaks someone's script.
func TestHistoryFormat(t *testing.T) {
	t.Parallel()
	f := staged(t)
	a, b, other := f.joined("a"), f.joined("b"), f.joined("other")
	f.deployment("workers", a, b)
	const request = `"request":{"kind":"Upgrade","source":"MachineDeployment","id":"march"}`
	f.annotate(a.machine, bootstrapv1.MaintenanceAnnotation, `{"results":[{`+request+`,"outcome":"RolledBack","message":"no kubelet","action":"Live",
"started":"2026-03-02T10:00:00Z","time":"2026-03-02T10:01:00Z","from":{"version":"v1.34.0","configuration":"aaa"},"to":{"version":"v1.34.3","configuration":"bbb"}}]}`)
	// This is all that the first release recorded.
	f.annotate(b.machine, bootstrapv1.MaintenanceAnnotation, `{"results":[{"request":{"kind":"Reboot","source":"Machine","id":"old"},"outcome":"Succeeded","time":"2026-01-01T00:00:00Z"}],
"run":{"id":"r",`+request+`,"phase":"Draining","since":"2026-03-02T10:02:00Z","nodeName":"b","step":"Prepare","target":{"version":"v1.34.3","digest":"bbb"}}}`)
	f.annotate(other.machine, bootstrapv1.MaintenanceAnnotation, "{")

	f.Expect(f.run("history", "md/workers")).To(Equal(result{Out: `MACHINE   REQUEST         SOURCE              ACTION   FROM          TO            STARTED                ENDED                  OUTCOME
b         Reboot:old      Machine             -        -             -             -                      2026-01-01T00:00:00Z   Succeeded
a         Upgrade:march   MachineDeployment   Live     v1.34.0@aaa   v1.34.3@bbb   2026-03-02T10:00:00Z   2026-03-02T10:01:00Z   RolledBack
b         Upgrade:march   MachineDeployment   -        -             v1.34.3@bbb   -                      -                      Draining

Machine a: upgrade "march" RolledBack: no kubelet
`}))
	const in, to = `"cluster":"prod","machineDeployment":"workers"`, `"to":{"version":"v1.34.3","configuration":"bbb"}`
	f.Expect(f.run("history", "md/workers", "-o", "json").Out).To(MatchJSON(`{"format":1,"warnings":[],"runs":[
{` + in + `,"machine":"b","request":{"kind":"Reboot","source":"Machine","id":"old"},"ended":"2026-01-01T00:00:00Z","outcome":"Succeeded"},
{` + in + `,"machine":"a",` + request + `,"action":"Live","from":{"version":"v1.34.0","configuration":"aaa"},` + to + `,
 "started":"2026-03-02T10:00:00Z","ended":"2026-03-02T10:01:00Z","outcome":"RolledBack","message":"no kubelet"},
{` + in + `,"machine":"b",` + request + `,` + to + `,"phase":"Draining"}]}`))
	f.Expect(f.run("history")).To(exits(0, "^a ", "^b ", "Warning: annotation .* of other is damaged"))
	f.Expect(f.run("history", "a")).To(And(exits(0, "^a "), Not(exits(0, "^b "))))

	f.annotate(a.machine, bootstrapv1.MaintenanceAnnotation, encode(record.Record{Results: []record.Result{{
		Request: record.Request{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourceMachine, ID: hostile},
		Outcome: bootstrapv1.OutcomeFailed, Message: hostile, From: bootstrapv1.MaintenanceRevision{Version: hostile},
	}}}))
	for _, output := range []string{"table", "json", "yaml"} {
		f.Expect(f.run("history", "a", "-o", output)).To(exits(0, `x1b\]0;x.*u202e`))
	}
}

func TestVersionWithoutAllOfACluster(t *testing.T) {
	t.Parallel()
	f := staged(t)
	f.joined("a")
	f.Expect(f.run("version", "--client")).To(Equal(result{Out: "capkops version dev\n"}))
	f.Expect(f.run("version", "--as", "nobody")).To(exits(0, "^capkops version dev$", "Warning: .* not known: .*forbidden"))
	f.Expect(f.run("version", f.viewer())).To(exits(0, "prod: manager unknown; agents unknown, because the Nodes cannot be read"))
}
