package schedule

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// soakedCanary has nodes a, b and c without a MachineDeployment. Node a has soaked an automatic upgrade to "new", and the others have drifted.
func soakedCanary() *Snapshot {
	snapshot := &Snapshot{Now: epoch, Policies: []bootstrapv1.KopsMaintenancePolicy{newPolicy("p", spec{
		MaxUnavailable: new(intstr.FromInt(3)), Canary: bootstrapv1.MaintenanceCanary{Nodes: 1, RequireApproval: true},
		Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true, CertificatesExpiryDays: 30},
	})}}
	for _, name := range []string{"a", "b", "c"} {
		n := newNode(name)
		n.Group, n.Configuration, n.DriftedSince = "", "old", epoch.Add(-day)
		snapshot.Nodes = append(snapshot.Nodes, n)
	}
	snapshot.Nodes[0].Configuration, snapshot.Nodes[0].DriftedSince = "new", time.Time{}
	snapshot.Table.Canaries = []Canary{{
		Request: record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourcePolicy, ID: "automatic-1"}, State: CanaryAwaitingApproval,
		Targets: []string{"new"}, Nodes: []CanaryNode{{Machine: "a", Soaked: true, Baseline: run.Baseline{Time: record.Timestamp(epoch.Add(-time.Hour))}}},
	}}
	return snapshot
}

func TestWhoGoesPastASoakedCanary(t *testing.T) {
	approved := func(s *Snapshot) { s.Nodes[0].Approval = new("automatic-1") }
	passed := func(s *Snapshot, ago time.Duration) {
		s.Table.Canaries[0].State, s.Table.Canaries[0].Passed = CanaryPassed, record.Timestamp(epoch.Add(-ago))
	}
	for name, c := range map[string]struct {
		arrange            func(*Snapshot)
		unreadable, halted bool
		want               string
	}{
		"nobody without approval":                 {arrange: func(*Snapshot) {}},
		"all with it":                             {arrange: approved, want: "bc"},
		"nobody by another node's approval":       {arrange: func(s *Snapshot) { s.Nodes[1].Approval = new("automatic-1") }},
		"nobody while the canary cannot be read":  {arrange: approved, unreadable: true},
		"nobody while the canary has another run": {arrange: func(s *Snapshot) { approved(s); s.Nodes[0].Record.Run = &record.Run{ID: "r", Request: reboot} }},
		"nobody if it has gone down since":        {arrange: func(s *Snapshot) { s.Nodes[0].Object.Status.Conditions = nil }, halted: true},
		"another canary after a scale-down": {want: "b", arrange: func(s *Snapshot) {
			approved(s)
			s.Nodes[0].Deleting, s.Table.Canaries[0].Nodes[0].Soaked = true, false
		}},
		"nobody after a health check has deleted it": {halted: true, arrange: func(s *Snapshot) {
			s.Nodes[0].Deleting, s.Nodes[0].Object.Status.Conditions, s.Table.Canaries[0].Nodes[0].Soaked = true, nil, false
		}},
		"another canary if it has lost the target":   {arrange: func(s *Snapshot) { approved(s); s.Nodes[0].Configuration = "old" }, want: "b"},
		"all whose drift it was approved for":        {arrange: func(s *Snapshot) { passed(s, time.Hour) }, want: "bc"},
		"a new canary for drift that began later on": {arrange: func(s *Snapshot) { approved(s); passed(s, 2*day) }, want: "b"},
		"a renewal that changes nothing else": {want: "b", arrange: func(s *Snapshot) {
			for i := range s.Nodes[1:] {
				s.Nodes[i+1].DriftedSince, s.Nodes[i+1].Object.Annotations[node.CertificatesExpireAnnotation] = time.Time{}, epoch.Add(day).Format(time.RFC3339)
			}
			s.Nodes[1].Configuration = "new"
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g, snapshot := NewWithT(t), soakedCanary()
			c.arrange(snapshot)
			if examinations := Evaluate(snapshot).Examinations(); len(examinations) > 0 && !c.unreadable {
				snapshot.Health = map[string]run.Health{examinations[0].Machine: {Node: snapshot.Nodes[0].Object}}
			}
			toNew := func(candidate Candidate) Verdict { return Verdict{From: candidate.Configuration, To: "new"} }
			cluster, names := Evaluate(snapshot), ""
			d := round(cluster, round(cluster, nil, toNew, anyID).Verdicts, toNew, anyID)
			for _, start := range d.Starts {
				names += start.Name
			}
			g.Expect(names).To(Equal(c.want))
			g.Expect(len(d.Table.Halts) > 0).To(Equal(c.halted))
		})
	}
}

func TestOnlyANodeThatWillBeDrainedIsMarkedAsScheduled(t *testing.T) {
	nodes := asking(4)
	for i := range nodes {
		nodes[i].Requests = []record.Request{upgrade}
	}
	actions := map[string]bootstrapv1.MaintenanceAction{"a": bootstrapv1.ActionFull, "b": bootstrapv1.ActionLive, "c": bootstrapv1.ActionFull, "d": bootstrapv1.ActionNone}
	check := func(candidate Candidate) Verdict { return Verdict{Action: actions[candidate.Name]} }
	c := cluster(nodes, spec{Disruption: bootstrapv1.UpgradeMinimal})
	d := round(c, round(c, nil, check, anyID).Verdicts, check, anyID)
	g := NewWithT(t)
	g.Expect(d.NodeMarks("")).To(ConsistOf(HaveField("Node.Name", "c")))
	g.Expect(d.Updates()).To(ContainElement(And(HaveField("Name", "d"), HaveField("Record.Results", ConsistOf(HaveField("Outcome", bootstrapv1.OutcomeSucceeded))))))
}

func TestACanaryIsComparedWithTheNodeThatHasGoneLongestUnchanged(t *testing.T) {
	snapshot := soakedCanary()
	snapshot.Table.Canaries[0].Nodes[0] = CanaryNode{Machine: "a"}
	snapshot.Nodes[1].Object.CreationTimestamp = record.Timestamp(epoch)
	upgraded := record.Timestamp(epoch.Add(-day))
	snapshot.Nodes[2].Record.Results = []record.Result{{Request: upgrade, Outcome: bootstrapv1.OutcomeSucceeded, Started: upgraded, Time: upgraded}}
	NewWithT(t).Expect(Evaluate(snapshot).Examinations()).To(ConsistOf(Examination{Machine: "a", Node: "a", Peer: "c", Urgent: true}))
}

func TestACanaryThatFailsInAPauseHaltsAfterIt(t *testing.T) {
	failed := record.Result{Request: soakedCanary().Table.Canaries[0].Request, Outcome: bootstrapv1.OutcomeRolledBack, Started: record.Timestamp(epoch)}
	for fault, arrange := range map[string]func(*Snapshot){
		"its Node is not Ready": func(s *Snapshot) { s.Health = map[string]run.Health{"a": {Node: &corev1.Node{}}} },
		"its run ended as RolledBack": func(s *Snapshot) {
			s.Table.Canaries[0].Nodes[0], s.Nodes[0].Record.Results = CanaryNode{Machine: "a", Run: CanaryRun{ID: "r", Started: failed.Started}}, []record.Result{failed}
		},
	} {
		t.Run(fault, func(t *testing.T) {
			g, snapshot := NewWithT(t), soakedCanary()
			arrange(snapshot)
			snapshot.Policies[0].Spec.Paused = true
			for range 2 {
				snapshot.Table = Evaluate(snapshot).Assign(nil, nil).Table
				snapshot.Health, snapshot.Nodes = nil, soakedCanary().Nodes[1:]
			}
			snapshot.Policies[0].Spec.Paused = false
			g.Expect(started(Evaluate(snapshot))).To(BeEmpty())
			g.Expect(Evaluate(snapshot).Assign(nil, nil).Table.Halts).To(ConsistOf(HaveField("Message", ContainSubstring(fault))))
		})
	}
}
