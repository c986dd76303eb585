package cli_test

import (
	"encoding/json"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

func TestStatusOfOneDeploymentAndOfAllNamespaces(t *testing.T) {
	f, elsewhere := staged(t), staged(t)
	f.deployment("workers", f.joined("a"))
	f.annotate(f.deployment("others", f.joined("b")), bootstrapv1.RolloutsAnnotation, encode(bootstrapv1.MaintenanceRollouts{
		bootstrapv1.MaintenanceReboot: {ID: "kernel", State: bootstrapv1.RolloutRunning, Started: metav1.Now()},
	}))
	f.Expect(f.run("status", "md/workers")).To(And(exits(0, "^a "), Not(exits(0, "^b |kernel"))))
	f.Expect(f.run("status", "md", "others")).To(And(exits(0, "^b ", "kernel"), Not(exits(0, "^a "))))
	f.Expect(f.run("status", "md/gone")).To(exits(1, `has no machinedeployment "gone"`))
	f.Expect(f.run("status", "-A")).To(exits(0, "^Cluster "+f.namespace+"/prod", "^Cluster "+elsewhere.namespace+"/prod"))
	f.Expect(f.run("status", "-A", "prod")).To(exits(1, "takes no name"))
}

func TestAWatchIntoAPipePrintsOneTimedLineForEachChange(t *testing.T) {
	t.Parallel()
	f := staged(t)
	a, b := f.joined("a"), f.joined("b")
	p := f.start("status", "--watch")
	f.Eventually(p.out).Should(gbytes.Say("Machine b: "))
	f.annotate(a.machine, bootstrapv1.MaintenanceAnnotation, encode(record.Record{Run: draining(a)}))
	f.Eventually(p.out).Should(gbytes.Say("Draining"))
	f.Expect(api.Client.Delete(f.ctx, b.machine)).To(Succeed())
	f.Eventually(p.out).Should(gbytes.Say("gone"))
	p.interrupt()
	line := func(text string) OmegaMatcher {
		return MatchRegexp(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ ` + f.namespace + "/prod " + text + "$")
	}
	f.Expect(strings.Split((<-p.done).Out, "\n")).To(HaveExactElements(
		line(`Cluster \(prod.example.com\): Kubernetes v1.34.3, store v1.34.3, kOps 1.37.0`),
		line(`Machine a: node=\S+ state=Ready version=v1.34.0 drift=UpToDate maintenance=Idle packages=- certificates=Unknown`),
		line("Machine b: .*"),
		line(`Machine a: .* maintenance=Upgrade:Draining .* id="march": pod web cannot be evicted`),
		line("Machine b is gone"), ""))
}

func TestDoctorOfOneDeploymentAsJSON(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	broken := f.joined("b")
	f.deployment("workers", f.joined("a"))
	f.deployment("others", broken)
	f.annotate(broken.machine, bootstrapv1.MaintenanceAnnotation, encode(record.Record{Broken: hostile}))
	f.setTable(schedule.Table{Halts: []schedule.Halt{{Owner: "others", Request: marchUpgrade, Machine: "b", Message: "halted"}}})
	f.Expect(f.run("doctor", "md/workers")).To(exits(0, "ok +Machines +1 Machine in 1 MachineDeployment"))

	type check struct {
		Name, State, Message string
		Fixes                []string
	}
	var report struct {
		Format   int
		Result   string
		Clusters []struct {
			Namespace, Name, Result string
			Checks                  []check
		}
	}
	r := f.run("doctor", "md/others", "-o", "json")
	f.Expect(r).To(exits(2))
	f.Expect(json.Unmarshal([]byte(r.Out), &report)).To(Succeed())
	f.Expect(report).To(And(HaveField("Format", 1), HaveField("Result", "Failed"), HaveField("Clusters", HaveExactElements(And(HaveField("Name", "prod"), HaveField("Result", "Failed"))))))
	checks := report.Clusters[0].Checks
	f.Expect(checks[0]).To(And(HaveField("Name", "Manager"), HaveField("State", "Passed")))
	f.Expect(checks[len(checks)-1]).To(And(HaveField("Name", "Node"), HaveField("State", "Failed"), HaveField("Message", HavePrefix("Machine b: ")), HaveField("Fixes", Not(BeEmpty()))))
	f.Expect(f.run("doctor", "md/workers", "-o", "yaml")).To(exits(0, "^result: Passed$"))
	f.Expect(f.run("doctor", "-o", "wide")).To(exits(1, "make it table, json or yaml"))
}

func TestStatusAndDoctorShowACanary(t *testing.T) {
	f := staged(t)
	f.kopsController(&atomic.Value{})
	deployment := f.deployment("workers", f.joined("a"))
	f.annotate(deployment, node.UpgradeAnnotation, "march")
	const line = `MachineDeployment workers: the canary of upgrade "march" \(a\) is `
	f.setCanaries(canaryOf("workers", marchUpgrade, schedule.CanarySoaking), canaryOf("workers", automaticUpgrade, schedule.CanaryPassed))
	f.Expect(f.run("status")).To(And(exits(0, "^"+line+"Soaking$"), Not(exits(0, "automatic"))))
	f.Expect(f.run("doctor")).To(exits(0, "ok +Rollouts .*"+line+"Soaking$"))

	f.setCanaries(canaryOf("workers", marchUpgrade, schedule.CanaryAwaitingApproval))
	f.Expect(f.run("status")).To(exits(0, "^"+line+"AwaitingApproval: run capkops approve md/workers$"))
	f.Expect(f.run("doctor")).To(exits(0, "warning +Rollouts .*"+line+"AwaitingApproval$", "Fix: .*capkops approve md/workers$"))
	var report struct {
		Clusters []struct{ Canaries json.RawMessage }
	}
	f.Expect(json.Unmarshal([]byte(f.run("status", "-o", "json").Out), &report)).To(Succeed())
	f.Expect(string(report.Clusters[0].Canaries)).To(MatchJSON(`[{"machineDeployment":"workers","kind":"Upgrade","id":"march","state":"AwaitingApproval","machines":["a"]}]`))

	f.annotate(deployment, node.ApproveAnnotation, "march")
	f.Expect(f.run("status")).To(exits(0, "AwaitingApproval, and has been approved$"))

	f.annotate(deployment, bootstrapv1.RolloutsAnnotation, encode(bootstrapv1.MaintenanceRollouts{bootstrapv1.MaintenanceUpgrade: {
		ID: "march", State: bootstrapv1.RolloutHalted, Started: metav1.Now(), Reason: bootstrapv1.WaitTargetChangedReason, Message: "the store has changed",
	}}))
	f.Expect(f.run("status")).To(And(exits(0, `Halted \(TargetChanged\)`), Not(exits(0, "canary"))))
	f.Expect(f.run("doctor")).To(exits(2, "BROKEN +Rollouts .*the store has changed"))
	f.Expect(f.run("resume", "md/workers")).To(exits(0, "Still holds: the store has changed"))
	f.Expect(f.run("upgrade", "md/workers", "--id", "march", "--wait")).To(exits(2, "did not succeed: the store has changed"))
}
