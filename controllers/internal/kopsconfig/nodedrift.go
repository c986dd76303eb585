package kopsconfig

import (
	"context"

	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/internal/problem"
)

// judgeNode reports whether the Node confirms the configuration that it is recorded to have.
func (r *Reconciler) judgeNode(ctx context.Context, s *scope, installed *bootstrap.Node, leftovers []string) error {
	if !s.machine.Status.NodeRef.IsDefined() {
		markUpToDate(s, installed)
		return nil
	}
	// The labels follow the record, whatever else differs.
	s.current = installed
	name := s.machine.Status.NodeRef.Name
	n, err := r.Workload.Node(ctx, s.clusterKey(), name)
	if err != nil {
		return reportProblem(s, r.nodeUnknown(ctx, s, name, err))
	}
	condition, err := nodestatus.Comparison{
		Holder: s.machine, Node: n, DaemonPods: r.DaemonPods.State(s.clusterKey()), Leftovers: leftovers, Advice: upgradeAdvice(s),
	}.With(installed, s.controlPlane).UpToDate()
	if err == nil {
		conditions.Set(s.config, condition)
	}
	return reportProblem(s, err)
}

func (r *Reconciler) nodeUnknown(ctx context.Context, s *scope, name string, err error) error {
	if err = nodestatus.NodeUnknown(ctx, r.Workload, s.clusterKey(), name, err); problem.From(err) != nil {
		s.requeueIn(problemRetry)
	}
	return err
}
