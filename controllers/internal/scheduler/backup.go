package scheduler

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// maxDeletedGroups bounds the groups whose rollouts are kept after their deletion, since a Git revert may bring one back.
const maxDeletedGroups = 16

// encodeBackup takes the rollouts of all the groups that exist, and the backup that is stored.
func encodeBackup(all, stored capi.RolloutsBackup) (string, error) {
	backup := capi.RolloutsBackup{}
	for name, rollouts := range all {
		if len(rollouts) > 0 {
			backup[name] = schedule.Backup(rollouts)
		}
	}
	deleted := slices.DeleteFunc(slices.Collect(maps.Keys(stored)), func(name string) bool { _, exists := all[name]; return exists })
	slices.SortFunc(deleted, func(a, b string) int {
		return cmp.Or(latestStart(stored[b]).Compare(latestStart(stored[a])), cmp.Compare(a, b))
	})
	for _, name := range deleted[:min(len(deleted), maxDeletedGroups)] {
		backup[name] = bootstrapv1.MaintenanceRollouts{}
		for kind, rollout := range stored[name] {
			backup[name][kind] = record.Withdraw(rollout)
		}
	}
	if len(backup) == 0 {
		return "", nil
	}
	text, err := json.Marshal(backup)
	return string(text), err
}

func latestStart(rollouts bootstrapv1.MaintenanceRollouts) (latest time.Time) {
	for _, rollout := range rollouts {
		if rollout.Started.After(latest) {
			latest = rollout.Started.Time
		}
	}
	return latest
}
