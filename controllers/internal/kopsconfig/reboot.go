package kopsconfig

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/internal/problem"
)

// reportReboot needs no state store, so that the condition stays current while that is down.
func (r *Reconciler) reportReboot(ctx context.Context, s *scope) error {
	// Without a condition nothing can be stale, and the Node's arrival in the cache starts another reconcile.
	if s.machine == nil || s.node == nil && !conditions.Has(s.config, bootstrapv1.RebootRequiredCondition) {
		return nil
	}
	n := s.node
	if ref := s.machine.Status.NodeRef; n == nil && ref.IsDefined() {
		var err error
		if n, err = r.Workload.Node(ctx, s.clusterKey(), ref.Name); err != nil {
			return reportRebootUnknown(s, r.nodeUnknown(ctx, s, ref.Name, err))
		}
	}
	nodestatus.ReportReboot(s.config, s.machine, n)
	return nil
}

func reportRebootUnknown(s *scope, err error) error {
	p := problem.From(err)
	if p == nil {
		return err
	}
	if !p.Waiting {
		s.requeueIn(problemRetry)
		mark(s, bootstrapv1.RebootRequiredCondition, metav1.ConditionUnknown, p.Reason, p.Message)
	}
	return nil
}
