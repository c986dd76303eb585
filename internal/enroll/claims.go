package enroll

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
)

// Claim says what a Node is to Cluster API. It is zero for one that Cluster API does not know.
type Claim struct {
	// Pool is the Node's MachinePool, if that has a KopsConfig.
	Pool *clusterv1.MachinePool
	// Other means that it belongs to any other pool or Machine.
	Other bool
}

// Claims are those on a cluster's Nodes.
type Claims struct {
	// ByNode holds them by the Node's name.
	ByNode map[string]Claim
	// Expecting means that a Machine or a pool lacks a Node, so that one without a claim may yet get one.
	Expecting bool
}

// FindClaims goes by provider IDs and names as well as by references, which come late and which a move drops.
func FindClaims(nodes []corev1.Node, machines []clusterv1.Machine, pools []clusterv1.MachinePool) Claims {
	claims, index := Claims{ByNode: map[string]Claim{}}, indexNodes(nodes)
	ofPool := map[string]Claim{}
	for i := range pools {
		if ofPool[pools[i].Name] = (Claim{Other: true}); capi.KopsConfigName(&pools[i]) != "" {
			ofPool[pools[i].Name] = Claim{Pool: &pools[i]}
		}
	}
	for i := range machines {
		machine := &machines[i]
		claim, pooled := ofPool[poolOf(machine)]
		if !pooled {
			claim = Claim{Other: true}
		}
		found := index.ofMachine(machine)
		for _, name := range found {
			claims.ByNode[name] = claim
		}
		claims.Expecting = claims.Expecting || (len(found) == 0 && machine.DeletionTimestamp.IsZero())
	}
	for i := range pools {
		pool := &pools[i]
		found := index.ofPool(pool)
		for _, name := range found {
			claims.ByNode[name] = ofPool[pool.Name]
		}
		expected := max(int(ptr.Deref(pool.Spec.Replicas, 1)), len(pool.Spec.ProviderIDList))
		claims.Expecting = claims.Expecting || (len(found) < expected && pool.DeletionTimestamp.IsZero())
	}
	return claims
}

func poolOf(machine *clusterv1.Machine) string {
	if owner := metav1.GetControllerOfNoCopy(machine); owner != nil && owner.Kind == "MachinePool" {
		return owner.Name
	}
	return machine.Labels[clusterv1.MachinePoolNameLabel]
}

type nodeIndex struct {
	byName       map[string]*corev1.Node
	byProviderID map[string][]string
}

func indexNodes(nodes []corev1.Node) nodeIndex {
	index := nodeIndex{byName: map[string]*corev1.Node{}, byProviderID: map[string][]string{}}
	for i := range nodes {
		n := &nodes[i]
		if index.byName[n.Name] = n; n.Spec.ProviderID != "" {
			index.byProviderID[n.Spec.ProviderID] = append(index.byProviderID[n.Spec.ProviderID], n.Name)
		}
	}
	return index
}

func (index nodeIndex) ofMachine(machine *clusterv1.Machine) []string {
	// On bare metal a Node takes its Machine's name.
	named := slices.DeleteFunc([]string{machine.Status.NodeRef.Name, machine.Name}, func(name string) bool { return index.byName[name] == nil })
	return append(named, index.byProviderID[machine.Spec.ProviderID]...)
}

func (index nodeIndex) ofPool(pool *clusterv1.MachinePool) (found []string) {
	for _, ref := range pool.Status.NodeRefs {
		if n := index.byName[ref.Name]; n != nil && (ref.UID == "" || ref.UID == n.UID) {
			found = append(found, n.Name)
		}
	}
	for _, id := range pool.Spec.ProviderIDList {
		found = append(found, index.byProviderID[id]...)
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// HasEnrolledAgent reports whether the Node's agent says that enrollment installed it.
func HasEnrolledAgent(n *corev1.Node) bool { return protocol.HostStatus(n.Annotations).Enrolled }

// hasAgentFromUserData shows that a KopsConfig created the node, whether or not Cluster API knows yet.
func hasAgentFromUserData(n *corev1.Node) bool { return run.HasAgent(n) && !HasEnrolledAgent(n) }
