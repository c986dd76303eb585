package kopsconfig

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/preflight"
)

// judgePool reports whether a pool launches instances with the current configuration, and whether those that run have it.
func (r *Reconciler) judgePool(ctx context.Context, s *scope, current *bootstrap.Node, behind outdated) error {
	if behind.Revision != "" {
		s.requeueIn(launchTemplatePoll)
		mark(s, bootstrapv1.UpToDateCondition, metav1.ConditionFalse, bootstrapv1.WaitingForLaunchTemplateReason, fmt.Sprintf(
			"the bootstrap data has changed, and the pool still launches instances from version %s of its launch template: if that lasts, see that its provider runs, and what InfrastructureValid says",
			behind.Revision))
		return nil
	}
	kopsNodes, err := r.kopsNodesOf(ctx, s)
	if err != nil {
		return err
	}
	instances, err := r.withoutUpgraded(ctx, s, behind.Instances, kopsNodes, current.Configuration.Digest)
	if err != nil {
		return err
	}
	var why string
	if len(instances) > 0 {
		why = fmt.Sprintf("instances of the pool (%d, such as %s) were launched with an earlier configuration", len(instances), instances[0])
	} else if why = r.whyNodesDiffer(ctx, s, kopsNodes); why == "" {
		markUpToDate(s, current)
		return nil
	}
	advice := "replace the pool's instances, on AWS with an instance refresh"
	if conditions.IsTrue(s.config, bootstrapv1.AgentConfiguredCondition) && run.CloudRefusal(s.controlPlane.Status.CloudProvider) == "" {
		advice = fmt.Sprintf("run capkops upgrade %s, or %s", capi.Key(s.pool), advice)
	}
	mark(s, bootstrapv1.UpToDateCondition, metav1.ConditionFalse, bootstrapv1.DriftedReason, why+": "+advice)
	return nil
}

// kopsNodesOf returns the pool's, in order and straight from the cache.
func (r *Reconciler) kopsNodesOf(ctx context.Context, s *scope) ([]bootstrapv1.KopsNode, error) {
	list := &bootstrapv1.KopsNodeList{}
	if err := r.Client.List(ctx, list, client.InNamespace(s.pool.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: s.cluster.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing the pool's KopsNodes: %w", err)
	}
	ofPool := slices.DeleteFunc(list.Items, func(n bootstrapv1.KopsNode) bool { return n.Spec.MachinePoolName != s.pool.Name })
	slices.SortFunc(ofPool, func(a, b bootstrapv1.KopsNode) int { return cmp.Compare(a.Name, b.Name) })
	return ofPool, nil
}

func installedOn(n *bootstrapv1.KopsNode) string {
	return preflight.Subject{Holder: n, CreatedWith: n.Spec.CreatedWith}.Installed()
}

// withoutUpgraded leaves the Secret's note as it is, since that says what the instances were launched with.
func (r *Reconciler) withoutUpgraded(ctx context.Context, s *scope, instances []string, kopsNodes []bootstrapv1.KopsNode, digest string) ([]string, error) {
	if len(instances) == 0 {
		return nil, nil
	}
	upgraded := map[string]bool{}
	for i := range kopsNodes {
		if installedOn(&kopsNodes[i]) != digest {
			continue
		}
		spec := kopsNodes[i].Spec
		if n, err := r.Workload.Node(ctx, s.clusterKey(), spec.NodeName); client.IgnoreNotFound(err) != nil {
			return nil, r.nodeUnknown(ctx, s, spec.NodeName, err)
		} else if err == nil && n.UID == spec.NodeUID {
			upgraded[n.Spec.ProviderID] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(instances), func(id string) bool { return upgraded[id] }), nil
}

// whyNodesDiffer looks for what would have a pool's nodes upgraded or replaced, although they were launched
// with the current configuration or upgraded to it. A Node that cannot be read is left to reconcileNodes.
func (r *Reconciler) whyNodesDiffer(ctx context.Context, s *scope, kopsNodes []bootstrapv1.KopsNode) string {
	if len(s.pool.Status.NodeRefs) > 0 {
		s.requeueIn(r.RefreshInterval)
	}
	for _, name := range slices.Sorted(slices.Values(nodeNames(s))) {
		n, err := r.Workload.PeekNode(ctx, s.clusterKey(), name)
		if err != nil {
			continue
		}
		if pending := drift.Pending(n, r.DaemonPods.State(s.clusterKey()).Of(name)); len(pending) > 0 {
			return fmt.Sprintf("Node %s is not as a new one would be: %s", name, strings.Join(pending, "; "))
		}
	}
	for i := range kopsNodes {
		if conditions.IsFalse(&kopsNodes[i], bootstrapv1.UpToDateCondition) {
			return fmt.Sprintf("KopsNode %s is not up to date, and its UpToDate condition says why", kopsNodes[i].Name)
		}
	}
	return ""
}
