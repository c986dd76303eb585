package metrics

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// tally is what one Cluster's objects add up to.
type tally struct {
	waiting, drifted    float64
	states, waitReasons counts
	joined              []joinedNode

	// hasKopsNode is keyed by a Node's name, and hasDriftedNode by that of a pool's KopsConfig.
	hasKopsNode, hasDriftedNode map[string]bool
}

type tallies map[client.ObjectKey]*tally

func (t tallies) of(cluster client.ObjectKey) *tally {
	if t[cluster] == nil {
		t[cluster] = &tally{states: counts{}, waitReasons: counts{}, hasKopsNode: map[string]bool{}, hasDriftedNode: map[string]bool{}}
	}
	return t[cluster]
}

// add takes an empty nodeName for a Machine that has yet to join.
func (t *tally) add(holder capi.Holder, nodeName string) {
	stored, damage := record.Read(holder)
	status := record.StatusFrom(&stored, damage)
	t.states[string(status.Coarse())]++
	if status.Reason != "" {
		t.waitReasons[status.Reason]++
	}
	if nodeName != "" {
		t.joined = append(t.joined, joinedNode{nodeName: nodeName, record: &stored})
	}
}

// count counts a node of a MachinePool once: by its KopsNode, if it has one.
func count(machines []clusterv1.Machine, kopsNodes []bootstrapv1.KopsNode, configs []bootstrapv1.KopsConfig, policies []bootstrapv1.KopsMaintenancePolicy) tallies {
	all := tallies{}
	for i := range kopsNodes {
		n := &kopsNodes[i]
		tally := all.of(client.ObjectKey{Namespace: n.Namespace, Name: n.Spec.ClusterName})
		tally.add(n, n.Spec.NodeName)
		tally.hasKopsNode[n.Spec.NodeName] = true
		if conditions.IsFalse(n, bootstrapv1.UpToDateCondition) {
			tally.drifted++
			tally.hasDriftedNode[n.Spec.KopsConfigName] = true
		}
	}
	for i := range machines {
		machine := &machines[i]
		tally, nodeName := all.of(client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName}), machine.Status.NodeRef.Name
		if !metav1.HasLabel(machine.ObjectMeta, clusterv1.MachinePoolNameLabel) || !tally.hasKopsNode[nodeName] {
			tally.add(machine, nodeName)
		}
	}
	// What a rollout or an automatic request waits for is on no node.
	for i := range policies {
		if policy := &policies[i]; policy.Status.WaitingReason != "" {
			all.of(client.ObjectKey{Namespace: policy.Namespace, Name: policy.Spec.ClusterName}).waitReasons[policy.Status.WaitingReason]++
		}
	}
	for i := range configs {
		config := &configs[i]
		tally := all.of(client.ObjectKey{Namespace: config.Namespace, Name: config.Labels[clusterv1.ClusterNameLabel]})
		if conditions.IsFalse(config, bootstrapv1.ReadyCondition) {
			tally.waiting++
		}
		if conditions.IsFalse(config, bootstrapv1.UpToDateCondition) && !tally.hasDriftedNode[config.Name] {
			tally.drifted++
		}
	}
	return all
}
