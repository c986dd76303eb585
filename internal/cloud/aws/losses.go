package aws

import (
	"fmt"
	"strings"

	"github.com/capkops/capkops/internal/launch"
)

// effects say what users lose with each of the fields that neither a machine nor a pool can hold.
var effects = map[string]string{
	"cpuCredits":                   "burstable instances get the account's default, which may throttle them or cost more",
	"detailedInstanceMonitoring":   "CloudWatch gets their metrics every five minutes, not every minute",
	"externalLoadBalancers":        "they are not registered there and get no traffic, so register them another way, such as a TargetGroupBinding, before you remove kOps's nodes",
	"instanceInterruptionBehavior": "an interrupted spot instance is terminated and replaced, never stopped or hibernated",
	"instanceProtection":           "scaling down may remove any of them",
	"maxInstanceLifetime":          "they are not replaced when they grow old",
	"rootVolumeOptimization":       "they are EBS-optimized only if their type is by default",
	"spotDurationInMinutes":        "a spot instance may be interrupted at any time",
	"volumes.deleteOnTermination":  "every volume is deleted with its instance",
	"warmPool":                     "no instance waits in reserve, so scaling up takes a whole boot",

	"mixedInstancesPolicy.instanceRequirements": "only the instance types that are named are launched",
	"mixedInstancesPolicy.spotInstancePools":    "spot instances may come from fewer pools, so more may be interrupted at once",
}

func (g *generator) warnOfDropped(group *launch.Group) {
	for _, field := range group.Dropped {
		g.Lose(group, field, effects[field])
	}
}

// warnOfMachineLosses also names what only a pool could keep.
func (g *generator) warnOfMachineLosses(group *launch.Group, instanceType string) {
	g.warnOfDropped(group)
	if mix := group.AWS.Mix; mix != nil {
		market := "on-demand"
		if mix.AllSpot() {
			market = "spot"
		}
		effect := fmt.Sprintf("all are %s instances of %s", market, instanceType)
		if !mix.AllSpot() && mix.OnDemandPercent < 100 {
			effect += ", at the full price and whatever their labels say"
		}
		g.Lose(group, "mixedInstancesPolicy", effect+"; --pools keeps the mix")
	}
	if group.AWS.CapacityRebalance {
		g.Lose(group, "capacityRebalance", "a spot instance is replaced after it is interrupted, not ahead of that")
	}
	if processes := group.AWS.SuspendProcesses; len(processes) > 0 {
		g.Lose(group, "suspendProcesses ("+strings.Join(processes, ", ")+")",
			"Cluster API launches and terminates them regardless, but has no MachineHealthCheck where the group did not heal, and never rebalances zones")
	}
}
