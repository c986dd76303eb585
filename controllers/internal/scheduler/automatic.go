package scheduler

import (
	"context"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// checkAutomatic says why an upgrade that a policy wants must wait.
func (ro *round) checkAutomatic(ctx context.Context, c *checked, work *run.Work, installed string) (record.Wait, error) {
	if c.Request.Source != bootstrapv1.SourcePolicy {
		return record.Wait{}, nil
	}
	if edited := drift.Edited(work.Node); edited != "" {
		return record.Waitf(bootstrapv1.WaitNodeModifiedReason, "Machine %s is not upgraded automatically, because %s: put that back, or annotate the Machine with %s=ID",
			c.Name, edited, node.UpgradeAnnotation), nil
	}
	target := drift.Installed{Digest: work.Configuration.Digest, Version: work.Configuration.KubernetesVersion, UpgradedNodeUID: c.Record.UpgradedNodeUID}
	if !schedule.FixesDrift(c.Request) || target.Digest != installed || len(drift.Differences(work.Node, target, nil)) > 0 || removes(work) {
		return record.Wait{}, nil
	}
	outdated, err := ro.outdatedPods(ctx, c.NodeName)
	if err != nil || len(outdated) > 0 {
		return record.Wait{}, nodestate.Explain(err)
	}
	if why := drift.Unfinished(work.Node); why != "" {
		return record.Waitf(bootstrapv1.WaitNodeModifiedReason, "on Machine %s %s: annotate it with %s=ID", c.Name, why, node.RebootAnnotation), nil
	}
	return record.Wait{Reason: bootstrapv1.WaitForDriftStatusReason, Message: "the drift is fixed, and the KopsConfig has yet to say so"}, nil
}

func removes(work *run.Work) bool {
	return len(work.Upgrade.RemoveHooks)+len(work.Upgrade.RemovePaths) > 0 || len(drift.TaintsOn(work.Node, work.DroppedTaints)) > 0
}

// outdatedPods reads the pods afresh, since those that a run has just renewed may still be in a cache.
func (ro *round) outdatedPods(ctx context.Context, nodeName string) ([]drift.OutdatedPod, error) {
	live, cached, err := workload.Readers(ctx, ro.State.Clusters, ro.scope.Key())
	if err != nil {
		return nil, err
	}
	sets, err := workload.ReadDaemonSets(ctx, cached)
	if err != nil {
		return nil, err
	}
	pods, err := drain.Pods(ctx, live, nodeName)
	return sets.Outdated(pods), err
}
