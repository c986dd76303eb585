package doctor

import (
	"context"
	"maps"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// checkRollouts looks for work that a failure has stopped. The node that failed may be healthy
// again, or gone. A halt's message ends with the way to lift it.
func (d *doctor) checkRollouts(context.Context) finding {
	table, err := schedule.ReadTable(d.ControlPlane.Annotations)
	if err != nil {
		return found(broken, "KopsManagedControlPlane %s: %v", d.ControlPlane.Name, err)
	}
	for _, halt := range table.Halts {
		if d.machine == halt.Machine || d.concerns(halt.Owner) {
			return found(broken, "%s", halt.Message).
				fix("find the cause in that Machine's events, and on its host in journalctl -u capkops-agent")
		}
	}
	for i := range d.Deployments {
		if deployment := &d.Deployments[i]; d.concerns(deployment.Name) {
			if f := checkRolloutsOf(deployment); f.verdict != passed {
				return f
			}
		}
	}
	return found(passed, "none has halted")
}

// concerns reports whether the Machines that are being checked include any of a MachineDeployment's.
func (d *doctor) concerns(deployment string) bool {
	return d.machine == "" || slices.ContainsFunc(d.Workers, func(w snapshot.Worker) bool {
		return w.Name == d.machine && w.Labels[clusterv1.MachineDeploymentNameLabel] == deployment
	})
}

func checkRolloutsOf(deployment *clusterv1.MachineDeployment) finding {
	rollouts, err := record.ReadRollouts(deployment)
	if err != nil {
		return found(broken, "%v", err)
	}
	for _, kind := range slices.Sorted(maps.Keys(rollouts)) {
		if rollout := rollouts[kind]; rollout.State == bootstrapv1.RolloutHalted {
			return found(broken, "MachineDeployment %s, with %d of %d Machines done: %s", deployment.Name, rollout.Done, rollout.Total, rollout.Message)
		}
	}
	return finding{}
}
