package scheduler

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// update changes a node that has no run.
func (ro *round) update(ctx context.Context, update schedule.Update) error {
	holder := ro.scope.Holders[update.Name]
	if c := ro.checked[update.Name]; c != nil {
		holder = c.holder
	}
	n := ro.scope.Nodes[ro.scope.NodeName(holder)]
	holder, err := ro.scope.StoreRecord(ctx, holder, n, update.Record)
	if err != nil || !update.Admit {
		return err
	}
	if err = ro.admit(ctx, holder, n, update.WithoutPackages); err != nil && !apierrors.IsConflict(err) {
		ro.scope.Event(holder, record.Event{Warning: true, Reason: "AdmissionFailed", Message: record.Truncate(err.Error())})
	}
	return err
}

// markNodes leaves what is over maxMarks to the next round, so that a large rollout does not hold this one up.
func (ro *round) markNodes(ctx context.Context) []error {
	const maxMarks = 100
	signer, keyErr := ro.scope.CopySigner(ctx)
	changes := ro.decision.NodeMarks(signer)
	if len(changes) > maxMarks {
		changes = changes[:maxMarks]
		ro.wakeIn(time.Second)
	}
	errs := forEach(ctx, changes, func(ctx context.Context, change schedule.NodeMarks) error {
		updated := change.Node.DeepCopy()
		change.Marks.Apply(updated)
		if err := ro.scope.CopyRecord(ctx, ro.scope.Holders[change.Name], updated); err != nil || equality.Semantic.DeepEqual(updated, change.Node) {
			return err
		}
		return ro.scope.PatchNode(ctx, updated, change.Node)
	})
	return append(errs, keyErr)
}

// admit lets workloads onto a new node. The Machine's mark goes first: a Node whose taint is gone
// must never pass for new again.
func (ro *round) admit(ctx context.Context, holder capi.Holder, n *corev1.Node, withoutPackages bool) error {
	if _, marked := holder.GetAnnotations()[node.AwaitsPackagesAnnotation]; marked {
		updated := holder.DeepCopyObject().(capi.Holder)
		nodestate.SetAnnotation(updated, node.AwaitsPackagesAnnotation, "")
		if err := ro.scope.Patch(ctx, updated, holder); err != nil {
			return fmt.Errorf("admitting %s: %w", record.NameNode(capi.Key(holder)), err)
		}
	}
	if !run.AwaitsPackages(n) {
		return nil
	}
	updated := n.DeepCopy()
	updated.Spec.Taints = slices.DeleteFunc(updated.Spec.Taints, run.IsPackagesTaint)
	if err := ro.scope.PatchNode(ctx, updated, n); err != nil {
		return client.IgnoreNotFound(err)
	}
	if withoutPackages {
		ro.scope.Announce(ctx, holder, n, record.Event{Warning: true, Reason: "PackagesSkipped", Message: "the node cannot take packages, and takes workloads without them"})
	}
	return nil
}

// refuseUnmanagedNodes answers requests on Nodes that have no Holder. There is nowhere to record
// the answer, so it is given once by each process.
func (ro *round) refuseUnmanagedNodes(ctx context.Context) {
	if ro.snapshot.Paused {
		return
	}
	var known sets.Set[string]
	answered := map[string]bool{}
	for _, n := range ro.scope.Nodes {
		for _, request := range run.Requested(n.Annotations, bootstrapv1.SourceMachine) {
			if known == nil {
				known = ro.knownNodes()
			}
			key := string(n.UID) + record.Describe(request)
			switch {
			case known.Has(n.Name):
				continue
			case known.Has(n.Spec.ProviderID):
				ro.wakeIn(Poll) // Its Machine is about to find it.
				continue
			case !ro.answered[key]:
				ro.scope.NodeEvent(ctx, n, record.Event{Warning: true, Reason: string(request.Kind) + string(bootstrapv1.OutcomeRefused),
					Message: record.Describe(request) + ": the node has no Machine and no KopsNode: add its group to the KopsManagedControlPlane's spec.enroll, and ask with a new ID"})
			}
			answered[key] = true
		}
	}
	ro.answered = answered
}

// knownNodes holds the Holders' Node names, and the Machines' provider IDs.
func (ro *round) knownNodes() sets.Set[string] {
	known := sets.New[string]()
	for _, holder := range ro.scope.Holders {
		known.Insert(ro.scope.NodeName(holder))
		if machine, ok := holder.(*clusterv1.Machine); ok {
			known.Insert(machine.Spec.ProviderID)
		}
	}
	return known.Delete("")
}
