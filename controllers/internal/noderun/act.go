package noderun

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/protocol"
)

// carryOut does in the workload cluster what the stored record calls for, and says which pods the run then waits for.
func (s *step) carryOut(ctx context.Context, stored *record.Record, seen *observation) (record.Wait, error) {
	ctx, cancel := context.WithTimeout(ctx, workloadTimeout)
	defer cancel()
	if err := s.markNode(ctx, stored, seen); err != nil {
		return record.Wait{}, err
	}
	switch phase := stored.Run.Phase; {
	case seen.Remaining > 0 && run.MayEvict(stored.Run, seen.Rules, seen.Now):
		return s.evict(ctx, seen)
	case phase == bootstrapv1.PhaseRenewing:
		return record.Wait{}, s.renew(ctx, seen.PodsToRenew(stored.Run))
	case phase == bootstrapv1.PhaseEnding && !s.bodyDeleted:
		err := s.scope.DeleteBody(ctx, s.runID)
		s.bodyDeleted = err == nil
		return record.Wait{}, err
	}
	return record.Wait{}, nil
}

// markNode gives the Node the marks, the labels, the taints and the plan that the stored record calls for, and in the same write a copy of that.
func (s *step) markNode(ctx context.Context, stored *record.Record, seen *observation) error {
	current, n := stored.Run, s.node.DeepCopy()
	run.MarkNode(n, stored)
	seen.RenewNode(n, current)
	if err := s.scope.CopyRecord(ctx, s.holder, n); err != nil {
		return err
	}
	if !run.HasPlan(current) {
		delete(n.Annotations, node.PlanAnnotation)
	} else if key := seen.signingKey; key != nil {
		signed, err := protocol.Sign(node.Plan{
			Format: node.Format, NodeName: current.NodeName, NodeUID: current.NodeUID,
			Sequence: stored.Sequence, Run: current.ID, Step: current.Step, StartBy: current.StartBy.UTC(), Body: nodestate.BodyOf(current),
		}, key)
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, node.PlanAnnotation, signed)
	}
	if n.Spec.Unschedulable == s.node.Spec.Unschedulable && maps.Equal(n.Annotations, s.node.Annotations) &&
		maps.Equal(n.Labels, s.node.Labels) && equality.Semantic.DeepEqual(n.Spec.Taints, s.node.Spec.Taints) {
		return nil
	}
	if err := s.scope.PatchNode(ctx, n, s.node); err != nil {
		return err
	}
	s.node = n
	return nil
}

func (s *step) evict(ctx context.Context, seen *observation) (record.Wait, error) {
	workload, err := s.scope.Workload(ctx)
	if err != nil {
		return record.Wait{}, err
	}
	remove := seen.leaving.Evict
	if seen.Forcing() {
		remove = seen.leaving.Delete
	}
	blocked, leaving := remove(ctx, workload)
	reason := bootstrapv1.WaitForPodsReason
	if len(blocked) > 0 {
		reason = bootstrapv1.WaitEvictionReason
	}
	return record.Waitf(reason, "%s", record.Summarize(slices.Concat(blocked, leaving))), nil
}

func (s *step) renew(ctx context.Context, pods []corev1.Pod) error {
	workload, err := s.scope.Workload(ctx)
	for i := 0; err == nil && i < len(pods); i++ {
		err = drain.Delete(ctx, workload, &pods[i])
	}
	return nodestate.Explain(err)
}
