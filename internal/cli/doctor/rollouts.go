package doctor

import (
	"context"
	"maps"
	"slices"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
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
	var halts, failed []string
	for _, halt := range table.Halts {
		if d.Halted(halt) {
			halts, failed = append(halts, halt.Message), append(failed, halt.Machine)
		}
	}
	if len(halts) > 0 {
		return found(broken, "%s", record.Summarize(halts)).
			fix("find the cause in that %s's events, and on its host in journalctl -u capkops-agent", snapshot.Noun(failed...))
	}
	for _, group := range d.Groups {
		if f := checkRolloutsOf(group); f.verdict != passed {
			return f
		}
	}
	f := found(passed, "none has halted")
	for _, canary := range d.Canaries() {
		f.text += "; " + canary.Describe()
		if command := canary.ApproveCommand(); command != "" {
			f.verdict, f.fixes = warning, append(f.fixes, "if the canary is fine, run "+command)
		}
	}
	for _, hold := range d.Holds() {
		f.verdict, f.text = warning, f.text+"; "+hold
	}
	return f
}

func checkRolloutsOf(group capi.Group) finding {
	rollouts, err := record.ReadRollouts(group)
	if err != nil {
		return found(broken, "%v", err)
	}
	for _, kind := range slices.Sorted(maps.Keys(rollouts)) {
		if rollout := rollouts[kind]; rollout.State == bootstrapv1.RolloutHalted {
			return found(broken, "%s, with %d of %d %ss done: %s", record.NameGroup(capi.Key(group)), rollout.Done, rollout.Total, snapshot.MemberNoun(capi.Key(group)), rollout.Message)
		}
	}
	return finding{}
}
