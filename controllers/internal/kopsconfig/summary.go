package kopsconfig

import (
	"context"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/nodestatus"
	"github.com/capkops/capkops/internal/summary"
)

func (r *Reconciler) publishTarget(ctx context.Context, s *scope, target *bootstrap.Node) {
	s.config.Status.TargetConfiguration = target.Configuration.Digest
	if r.summaries.Publish(ctx, summary.Keeper{Client: r.Client, Clock: r.Clock}, s.cluster.Name, s.controlPlane, summaryInput(s, target)) {
		s.requeueIn(nodestatus.SummaryInterval)
	}
}

func summaryInput(s *scope, described *bootstrap.Node) summary.Input {
	return summary.Input{Configuration: described.Configuration, NodeupConfig: described.NodeupConfig, Spec: s.config.Spec}
}
