package nodestate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// unknownGroup is the key for a Node that lacks the label of its instance group, and so may be in any.
const unknownGroup = record.InstanceGroupPrefix

// addMissingNodes tells each group of a Node that has yet to get its KopsNode, as just after the group was enrolled.
func (s *Scope) addMissingNodes(snapshot *schedule.Snapshot) {
	var missing map[string]string
	for i := range snapshot.Groups {
		g := &snapshot.Groups[i]
		if _, ofMachines := s.Groups[g.Name].(*clusterv1.MachineDeployment); ofMachines || len(g.Requests) == 0 {
			continue
		}
		if missing == nil {
			missing = s.missingNodes(snapshot.Nodes)
		}
		if g.MissingNode = missing[g.Name]; strings.HasPrefix(g.Name, record.InstanceGroupPrefix) {
			g.MissingNode = cmp.Or(g.MissingNode, missing[unknownGroup])
		}
	}
}

func (s *Scope) missingNodes(nodes []schedule.Node) (byGroup map[string]string) {
	held, pools := sets.New[string](), map[string]string{}
	for i := range nodes {
		if n := &nodes[i]; (n.Type != "" && n.Group != "") || (n.Type == "" && n.Labels[clusterv1.MachinePoolNameLabel] == "") {
			held.Insert(n.NodeName)
		}
	}
	for _, group := range s.Groups {
		if pool, ok := group.(*clusterv1.MachinePool); ok {
			for _, ref := range pool.Status.NodeRefs {
				pools[ref.Name] = capi.Key(pool)
			}
		}
	}
	byGroup = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
		if n := s.Nodes[name]; n != nil && n.DeletionTimestamp.IsZero() && !held.Has(name) {
			byGroup[groupOf(n, pools)] = name
		}
	}
	return byGroup
}

func groupOf(n *corev1.Node, pools map[string]string) string {
	if pool := pools[n.Name]; pool != "" || (run.HasAgent(n) && !enroll.HasEnrolledAgent(n)) {
		return pool
	}
	return record.InstanceGroupPrefix + n.Labels[enroll.GroupLabel]
}
