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

// publishTarget tells capkops diff what an upgrade would install. No node waits for that.
func (r *Reconciler) publishTarget(ctx context.Context, s *scope, target *bootstrap.Node) {
	if s.machine == nil {
		return
	}
	digest := target.Configuration.Digest
	s.config.Status.TargetConfiguration = digest
	if !r.firstToSummarize(string(s.controlPlane.UID) + digest) {
		return
	}
	input := summary.Input{Configuration: target.Configuration, NodeupConfig: target.NodeupConfig, Spec: s.config.Spec}
	if err := (summary.Keeper{Client: r.Client, Clock: r.Clock}).Keep(ctx, s.cluster.Name, s.controlPlane, input); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot keep the summary of a configuration")
		s.requeueIn(summaryInterval)
	}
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
