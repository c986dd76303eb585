package schedule

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

func kopsNodes(count int, nodeType bootstrapv1.KopsNodeType) (nodes []Node) {
	for i := range count {
		n := newNode(fmt.Sprint(nodeType, i))
		n.Name, n.Type, n.Labels[bootstrapv1.NodeTypeLabel] = record.KopsNodePrefix+n.Name, nodeType, string(nodeType)
		n.Object.Annotations[node.HostAnnotation] = `{"agent":"v1","understands":["patch"],"os":{"packageManager":"apt","reboot":"Unknown"}}`
		nodes = append(nodes, n)
	}
	return nodes
}

func TestAPatchThatKillsEachFirstNodeHaltsAtTheThird(t *testing.T) {
	g := NewWithT(t)
	snapshot := &Snapshot{Now: epoch, Nodes: kopsNodes(6, bootstrapv1.NodeTypeWorker), Policies: []bootstrapv1.KopsMaintenancePolicy{
		newPolicy("p", spec{IncludeKopsNodes: true, Automatic: bootstrapv1.MaintenanceAutomatic{Patch: true}}),
	}}
	for range 3 {
		d := round(Evaluate(snapshot), nil, approve, anyID)
		g.Expect(d.Table.Halts).To(BeEmpty())
		g.Expect(d.Starts).To(HaveLen(1))
		snapshot.Table, snapshot.Nodes = d.Table, slices.DeleteFunc(snapshot.Nodes, func(n Node) bool { return n.Name == d.Starts[0].Name })
	}
	d := round(Evaluate(snapshot), nil, approve, anyID)
	g.Expect(d.Starts).To(BeEmpty())
	g.Expect(d.Table.Halts).To(ConsistOf(HaveField("Message", ContainSubstring("3 instances in a row were removed"))))
}

func TestPoliciesUpgradeOnlyWhatMayBeUpgraded(t *testing.T) {
	g := NewWithT(t)
	snapshot := &Snapshot{Now: epoch, Policies: []bootstrapv1.KopsMaintenancePolicy{
		newPolicy("p", spec{IncludeKopsNodes: true, Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true}}),
	}}
	for _, nodeType := range []bootstrapv1.KopsNodeType{bootstrapv1.NodeTypeMachinePool, bootstrapv1.NodeTypeWorker, bootstrapv1.NodeTypeKarpenter, bootstrapv1.NodeTypeControlPlane} {
		n := kopsNodes(1, nodeType)[0]
		n.DriftedSince = epoch
		snapshot.Nodes = append(snapshot.Nodes, n)
	}
	queued := func() (types []bootstrapv1.KopsNodeType) {
		for _, m := range Evaluate(snapshot).queue {
			types = append(types, m.Type)
		}
		return types
	}
	g.Expect(queued()).To(ConsistOf(bootstrapv1.NodeTypeMachinePool))
	snapshot.ControlPlane.Enroll.AllowWorkerUpgrades = true
	g.Expect(queued()).To(ConsistOf(bootstrapv1.NodeTypeMachinePool, bootstrapv1.NodeTypeWorker))
}

func TestAKopsNodeThatJoinsAnUpgradeIsDoneOnlyOnceItIsKnownToBeCurrent(t *testing.T) {
	g := NewWithT(t)
	request := record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachineDeployment, ID: "one"}
	n := kopsNodes(1, bootstrapv1.NodeTypeMachinePool)[0]
	n.Created, n.Object.CreationTimestamp, n.Object.Status.NodeInfo.KubeletVersion = epoch, record.Timestamp(epoch), "v1.34.3"
	rollout := func() bootstrapv1.MaintenanceRollout {
		group := Group{Name: "d", Requests: []record.Request{request}, Rollouts: bootstrapv1.MaintenanceRollouts{
			request.Kind: {ID: "one", State: bootstrapv1.RolloutRunning, Started: record.Timestamp(epoch.Add(-time.Hour)), Version: "v1.34.3"},
		}}
		return round(Evaluate(&Snapshot{Now: epoch, Nodes: []Node{n}, Groups: []Group{group}}), nil, approve, anyID).Rollouts("d", Target{})[request.Kind]
	}
	g.Expect(rollout().State).To(Equal(bootstrapv1.RolloutCompleted))
	n.DriftUnknown = true
	g.Expect(rollout()).To(And(HaveField("State", bootstrapv1.RolloutRunning), HaveField("Reason", bootstrapv1.WaitForDriftStatusReason)))
}

func TestACanaryWhoseInstanceMayBeTerminatingNeitherPassesNorHalts(t *testing.T) {
	g := NewWithT(t)
	nodes := kopsNodes(2, bootstrapv1.NodeTypeWorker)
	nodes[0].Object.Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: record.Timestamp(epoch)}
	request := record.Request{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourcePolicy, ID: "one"}
	after := func(d time.Duration) Table {
		return Evaluate(&Snapshot{
			Now: epoch.Add(d), Nodes: nodes, Health: map[string]run.Health{nodes[0].Name: {Node: nodes[0].Object}},
			Policies: []bootstrapv1.KopsMaintenancePolicy{newPolicy("p", spec{
				IncludeKopsNodes: true, Canary: bootstrapv1.MaintenanceCanary{Nodes: 1}, Automatic: bootstrapv1.MaintenanceAutomatic{RebootRequired: true},
			})},
			Table: Table{Canaries: []Canary{{Group: "d", Request: request, State: CanarySoaking, Nodes: []CanaryNode{{Machine: nodes[0].Name, Soaked: true}}}}},
		}).table
	}
	g.Expect(after(time.Minute)).To(And(HaveField("Halts", BeEmpty()), HaveField("Canaries", ConsistOf(HaveField("State", CanarySoaking)))))
	g.Expect(after(5 * time.Minute).Halts).To(HaveLen(1))
}
