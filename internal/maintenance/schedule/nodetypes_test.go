package schedule

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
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
