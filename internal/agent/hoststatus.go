package agent

import (
	"context"
	"encoding/json"
	"path"
	"time"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/version"
)

const namedFiles = 10

func (a *agent) hostStatus(ctx context.Context) (string, error) {
	settings, _ := a.Settings() // Damaged settings are a modified file.
	modified, customized := a.Baseline.Modified(), a.Baseline.Customized()
	named := min(len(modified), namedFiles)
	status, err := json.Marshal(node.HostStatus{
		Agent:         version.Version,
		Understands:   []string{protocol.FieldUpgrade, protocol.FieldApplyTimeout, protocol.FieldLive, protocol.FieldUnits, protocol.FieldPatch},
		Configuration: settings.Configuration,
		Modified:      modified[:named], MoreModified: len(modified) - named,
		Customized:       customized[:min(len(customized), namedFiles)],
		NodeupUnfinished: a.Host.NodeupPending(ctx),
		Enrolled:         settings.Enrolled,
		OS:               a.OS.Status(ctx),
	})
	return string(status), err
}

// recordFirstBoot takes the baseline once all that sets up a new host has finished. A host of the
// first release may have been edited since, and gets none.
func (a *agent) recordFirstBoot(ctx context.Context) (done bool, err error) {
	settings, err := a.Settings()
	switch {
	case err != nil, a.Baseline.HasConfiguration():
		return true, err
	case settings.Enrolled:
		return a.recordWhenSetUp(ctx)
	case settings.Configuration == "":
		return true, nil
	}
	if a.Host.Exists(host.FinishScript) {
		return false, nil
	}
	if finish, err := a.Host.Status(ctx, host.FinishUnit); err != nil || finish.Daemon || finish.Busy || finish.Failed {
		return false, err
	}
	for _, unit := range a.firstBootUnits(settings) {
		if status, err := a.Host.Status(ctx, unit); err != nil || status.Busy {
			return false, err
		}
	}
	return true, a.Baseline.RecordFirstBoot(settings)
}

// recordWhenSetUp waits for a while only, since on one of kOps's own hosts nodeup too may never end.
func (a *agent) recordWhenSetUp(ctx context.Context) (done bool, err error) {
	for _, unit := range append(kopsHooks(a.Host.Disk), host.NodeupUnit) {
		if status, err := a.Host.Status(ctx, unit); err != nil || status.Busy && time.Since(a.started) < a.Timing.Reboot {
			return false, err
		}
	}
	return true, a.recordEnrollment()
}

// recordEnrollment takes the baseline of an enrolled host that has none. No run may come before it.
func (a *agent) recordEnrollment() error {
	settings, _ := a.Settings() // A run reports damaged ones.
	if !settings.Enrolled || a.Baseline.HasConfiguration() {
		return nil
	}
	defer a.wakePublish.send()
	return a.Baseline.RecordEnrollment(settings)
}

// recordTaints waits for nodeup, which writes the taints of a live change into the kubelet's files at the next boot.
func (a *agent) recordTaints(ctx context.Context) error {
	if a.Host.NodeupPending(ctx) {
		return nil
	}
	return a.Baseline.RecordTaints()
}

// firstBootUnits includes the hooks for a while only, since one may never end.
func (a *agent) firstBootUnits(settings node.AgentSettings) []string {
	units := []string{host.NodeupUnit}
	for _, file := range settings.NodeupPaths {
		if name := path.Base(file); path.Ext(name) == ".service" && file == host.UnitDir+name && time.Since(a.started) < a.Timing.Reboot {
			units = append(units, name)
		}
	}
	return units
}

// forgetEarlierLife drops the baseline of a host that user data is setting up anew.
func forgetEarlierLife(ctx context.Context, h host.Host) error {
	if finish, err := h.Status(ctx, host.FinishUnit); err != nil || !finish.Daemon {
		return err
	}
	return h.Remove(baseline.Path)
}
