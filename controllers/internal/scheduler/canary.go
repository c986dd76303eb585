package scheduler

import (
	"context"
	"fmt"
	"time"

	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// examine reads the health of canary nodes, one at a time, since each list may read every pod.
// A canary that cannot be read does not pass.
func (ro *round) examine(ctx context.Context, examinations []schedule.Examination) {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	now, before := ro.snapshot.Now, ro.examinedAt
	ro.health, ro.examinedAt = map[string]run.Health{}, map[string]time.Time{}
	for _, e := range examinations {
		if _, twice := ro.health[e.Machine]; twice {
			continue
		}
		if ro.examinedAt[e.Machine] = before[e.Machine]; !e.Urgent && now.Before(before[e.Machine].Add(schedule.SoakInterval)) {
			continue
		}
		ro.examinedAt[e.Machine] = now
		health, err := ro.readHealth(ctx, e.Node)
		if err == nil && e.Peer != "" {
			health.Peer = &run.Health{}
			*health.Peer, err = ro.readHealth(ctx, e.Peer)
		}
		if err != nil {
			ro.scope.Event(ro.scope.Holders[e.Machine], record.Event{Warning: true, Reason: "CanaryUnreadable", Message: record.Truncate(err.Error())})
		} else {
			ro.health[e.Machine] = health
		}
	}
}

func (ro *round) readHealth(ctx context.Context, nodeName string) (run.Health, error) {
	n, err := ro.scope.ReadNode(ctx, nodeName, true)
	if err != nil {
		return run.Health{}, err
	} else if n == nil {
		return run.Health{}, fmt.Errorf("the Node %s is gone", nodeName)
	}
	workload, err := ro.scope.Workload(ctx)
	if err != nil {
		return run.Health{}, err
	}
	pods, err := drain.Pods(ctx, workload, nodeName)
	return run.Health{Node: n, Pods: pods}, nodestate.Explain(err)
}
