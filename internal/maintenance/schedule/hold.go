package schedule

import (
	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// holdOn says which of capkops's own pauses covers the node, if any does.
func (c *Cluster) holdOn(m *member) record.Wait {
	switch g := c.groups[m.Group]; {
	case c.snapshot.OnHold:
		return record.Waitf(bootstrapv1.WaitClusterPausedReason, "the cluster's maintenance is paused: lift that with capkops resume")
	case g != nil && g.OnHold:
		return record.Waitf(bootstrapv1.WaitDeploymentPausedReason, "maintenance is paused: lift that with capkops resume %s", record.GroupArgument(g.Name))
	case m.OnHold:
		return record.Waitf(bootstrapv1.WaitMachinePausedReason, "maintenance is paused: lift that with capkops resume %s", record.NodeArgument(m.Name))
	}
	return record.Wait{}
}
