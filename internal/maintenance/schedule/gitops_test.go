package schedule

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func ofGroup(kind bootstrapv1.MaintenanceKind, id string) record.Request {
	return record.Request{Kind: kind, Source: bootstrapv1.SourceMachineDeployment, ID: id}
}

// nodeThatDid is two days old, and has succeeded with the request a day ago.
func nodeThatDid(name string, request record.Request) Node {
	n := nodeOfAge(name, 2*day)
	n.Record.Results = []record.Result{{Request: request, Outcome: bootstrapv1.OutcomeSucceeded, Time: record.Timestamp(epoch.Add(-day))}}
	return n
}

func nodeOfAge(name string, age time.Duration) Node {
	n := newNode(name)
	n.Object.Status.NodeInfo.KubeletVersion = "v1.34.0"
	n.Object.Annotations[node.HostAnnotation] = `{"agent":"v1","understands":["patch"],"os":{"packageManager":"apt","reboot":"Unknown"}}`
	n.Created, n.Object.CreationTimestamp = epoch.Add(-age), record.Timestamp(epoch.Add(-age))
	return n
}

func decide(g Group, nodes ...Node) *Decision {
	g.Name = "d"
	return round(Evaluate(&Snapshot{Now: epoch, Nodes: nodes, Groups: []Group{g}}), nil, approve, anyID)
}

func TestAnUnfinishedIDThatComesBackReachesTheNodesThatWereReplaced(t *testing.T) {
	other := bootstrapv1.MaintenanceRollout{ID: "b", State: bootstrapv1.RolloutRunning, Started: record.Timestamp(epoch)}
	for name, c := range map[string]struct {
		kind   bootstrapv1.MaintenanceKind
		stored bootstrapv1.MaintenanceRollouts
	}{
		"a patch":                          {bootstrapv1.MaintenancePatch, bootstrapv1.MaintenanceRollouts{bootstrapv1.MaintenancePatch: other}},
		"an upgrade":                       {bootstrapv1.MaintenanceUpgrade, bootstrapv1.MaintenanceRollouts{bootstrapv1.MaintenanceUpgrade: other}},
		"a patch of which nothing is left": {bootstrapv1.MaintenancePatch, nil},
	} {
		t.Run(name, func(t *testing.T) {
			request := ofGroup(c.kind, "a")
			group := Group{Requests: []record.Request{request}, Rollouts: c.stored}
			for range 3 {
				group.Rollouts = decide(group, nodeThatDid("n1", request), nodeOfAge("n2", time.Hour), nodeOfAge("n3", time.Hour)).Rollouts("d", Target{Version: "v1.34.3"})
			}
			NewWithT(t).Expect(group.Rollouts[c.kind]).To(And(HaveField("State", bootstrapv1.RolloutRunning), HaveField("Done", int32(1)), HaveField("Total", int32(3))))
		})
	}
}

func TestACompletedIDThatComesBackCountsOnlyTheNodesThatHaveHadIt(t *testing.T) {
	g := NewWithT(t)
	const kind = bootstrapv1.MaintenancePatch
	a, b := ofGroup(kind, "a"), ofGroup(kind, "b")
	group := Group{Requests: []record.Request{a}, Rollouts: bootstrapv1.MaintenanceRollouts{kind: {
		ID: "b", State: bootstrapv1.RolloutRunning, Earlier: record.EarlierAfter(bootstrapv1.MaintenanceRollout{ID: "a", State: bootstrapv1.RolloutCompleted}),
	}}}
	completed := func(done, total int32) OmegaMatcher {
		return And(HaveField("State", bootstrapv1.RolloutCompleted), HaveField("Done", done), HaveField("Total", total))
	}
	g.Expect(decide(group, nodeThatDid("n1", a), nodeThatDid("n2", b)).Rollouts("d", Target{})[kind]).To(And(completed(2, 2), HaveField("Message", "")))

	rollouts := decide(group, nodeThatDid("n1", a), nodeThatDid("n2", b), nodeOfAge("n3", time.Hour)).Rollouts("d", Target{})
	g.Expect(rollouts[kind]).To(And(completed(2, 3), HaveField("Message", ContainSubstring("new ID"))))
	g.Expect(Backup(rollouts)).To(Equal(rollouts))
}

// Cluster API copies the annotations of a ClusterClass's topology both to the MachineDeployment and to its template.
func TestARequestFromATopologyFailsNoMachine(t *testing.T) {
	g := NewWithT(t)
	n := newNode("a")
	n.Requests, n.InheritedRequests = []record.Request{reboot}, []record.Request{reboot}
	completed := bootstrapv1.MaintenanceRollouts{reboot.Kind: {ID: reboot.ID, State: bootstrapv1.RolloutCompleted}}
	failed := func(requests ...record.Request) bool {
		for _, update := range decide(Group{Requests: requests, Rollouts: completed}, n).Updates() {
			n.Record = update.Record
		}
		g.Expect(n.Record.Results).To(ConsistOf(HaveField("Outcome", bootstrapv1.OutcomeRefused)))
		n.InheritedRequests = nil
		return record.StatusFrom(&n.Record, nil).Failed()
	}
	g.Expect(failed(ofGroup(reboot.Kind, reboot.ID))).To(BeFalse())
	g.Expect(failed(ofGroup(reboot.Kind, reboot.ID))).To(BeFalse())
	g.Expect(failed(ofGroup(reboot.Kind, "two"))).To(BeFalse(), "a new ID reaches the Machine after the MachineDeployment")
	g.Expect(failed()).To(BeFalse(), "and so does the removal")

	n.Record, n.InheritedRequests = record.Record{}, n.Requests
	g.Expect(failed(ofGroup(reboot.Kind, "two"), ofGroup(bootstrapv1.MaintenancePatch, reboot.ID))).To(BeTrue(), "no rollout carries this one out")
	n.Record.Results[0].Message = "the node runs Windows"
	g.Expect(failed(ofGroup(reboot.Kind, reboot.ID))).To(BeTrue(), "other refusals stay")
}

func TestNoNodeWaitsForACopyThatCannotBeSigned(t *testing.T) {
	g := NewWithT(t)
	n := newNode("a")
	n.Record.CopyNumber = 1
	d := decide(Group{}, n)
	g.Expect(d.NodeMarks("signer")).To(HaveLen(1))
	g.Expect(d.NodeMarks("")).To(BeEmpty())
}
