package kopsconfig

import (
	"context"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/summary"
)

// summaryInterval lets the Machines of a burst share one attempt at their summary.
const summaryInterval = 10 * time.Second

// publishTarget keeps the summary that upgrades and capkops diff compare. No node waits for that.
func (r *Reconciler) publishTarget(ctx context.Context, s *scope, target *bootstrap.Node) {
	if s.machine == nil {
		return
	}
	digest := target.Configuration.Digest
	s.config.Status.TargetConfiguration = digest
	if !r.firstToSummarize(string(s.controlPlane.UID) + digest) {
		return
	}
	if err := (summary.Keeper{Client: r.Client, Clock: r.Clock}).Keep(ctx, s.cluster.Name, s.controlPlane, summaryInput(s, target)); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot keep the summary of a configuration")
		s.requeueIn(summaryInterval)
	}
}

func summaryInput(s *scope, described *bootstrap.Node) summary.Input {
	return summary.Input{Configuration: described.Configuration, NodeupConfig: described.NodeupConfig, Spec: s.config.Spec}
}

func (r *Reconciler) firstToSummarize(key string) bool {
	r.summarizing.Lock()
	defer r.summarizing.Unlock()
	if _, tried := r.summarized.Get(key); tried {
		return false
	}
	r.summarized.Set(key, true, summaryInterval)
	return true
}
