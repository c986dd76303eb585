package scheduler

import (
	"context"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// checkAutomatic says why an upgrade that a policy wants must wait.
func (ro *round) checkAutomatic(_ context.Context, c *checked, work *run.Work) (record.Wait, error) {
	if schedule.FixesDrift(c.Request) && work.Configuration.Digest == c.machine.Annotations[node.ConfigurationAnnotation] {
		return record.Wait{Reason: bootstrapv1.WaitForDriftStatusReason, Message: "the drift is fixed, and the KopsConfig has yet to say so"}, nil
	}
	return record.Wait{}, nil
}
