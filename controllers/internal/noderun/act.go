package noderun

import (
	"context"
	"crypto/ed25519"
	"maps"
	"slices"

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
	if err := s.markNode(ctx, stored, seen.signingKey); err != nil {
		return record.Wait{}, err
	}
	switch phase := stored.Run.Phase; {
	case phase == bootstrapv1.PhaseDraining && len(seen.leaving) > 0:
		return s.evict(ctx, seen)
	case phase == bootstrapv1.PhaseEnding && !s.bodyDeleted:
		err := s.scope.DeleteBody(ctx, s.runID)
		s.bodyDeleted = err == nil
		return record.Wait{}, err
	}
	return record.Wait{}, nil
}

// markNode gives the Node the cordon, the protection and the plan that the stored record calls for.
func (s *step) markNode(ctx context.Context, stored *record.Record, key ed25519.PrivateKey) error {
	current, n := stored.Run, s.node.DeepCopy()
	run.MarkNode(n, stored)
	if !run.HasPlan(current) {
		delete(n.Annotations, node.PlanAnnotation)
	} else if key != nil {
		signed, err := protocol.Sign(node.Plan{
			Format: node.Format, NodeName: current.NodeName, NodeUID: current.NodeUID,
			Sequence: stored.Sequence, Run: current.ID, Step: current.Step, StartBy: current.StartBy.UTC(), Body: nodestate.BodyOf(current),
		}, key)
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, node.PlanAnnotation, signed)
	}
	if n.Spec.Unschedulable == s.node.Spec.Unschedulable && maps.Equal(n.Annotations, s.node.Annotations) {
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
	remove := drain.Evict
	if seen.Forcing() {
		remove = drain.Delete
	}
	blocked, leaving := remove(ctx, workload, seen.leaving)
	reason := bootstrapv1.WaitForPodsReason
	if len(blocked) > 0 {
		reason = bootstrapv1.WaitEvictionReason
	}
	return record.Waitf(reason, "%s", record.Summarize(slices.Concat(blocked, leaving))), nil
}
