package agent

import (
	"context"
	"fmt"

	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
)

var agentUnits = []string{host.AgentUnit, host.RecoveryUnit, host.BootUnit}

// The agent is ordered after neither the network nor the kubelet: a rollback needs neither.
// What it runs may be a package manager, so systemd kills only the agent, and the next one ends the rest.
const agentUnitText = `[Unit]
Description=capkops node agent
After=` + host.RecoveryUnit + ` ` + host.BootUnit + `
RequiresMountsFor=%[1]s ` + host.StateDir + `
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStartPre=-%[2]s guard
ExecStart=%[1]s run
Restart=always
RestartSec=1
TimeoutStartSec=20
TimeoutStopSec=30min
KillMode=process

[Install]
WantedBy=multi-user.target
`

const recoveryUnitText = `[Unit]
Description=Undo a capkops upgrade that a power cut interrupted
%[2]sBefore=` + host.KubeletUnit + ` ` + host.ContainerdUnit + ` ` + host.NodeupUnit + `
RequiresMountsFor=%[1]s ` + host.StateDir + ` ` + host.NodeupCache + ` ` + host.Kubeconfig + `

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=%[1]s recover
TimeoutStartSec=120

[Install]
WantedBy=multi-user.target
`

// The kubelet is only ordered after this unit, so it starts whatever becomes of it.
const bootUnitText = `[Unit]
Description=Have nodeup run to its end before the kubelet starts
After=` + host.RecoveryUnit + `
Before=` + host.KubeletUnit + `

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=-%[1]s boot
TimeoutStartSec=150
`

const nodeupDropInName = host.NodeupUnit + ".d/10-capkops.conf"

const nodeupDropIn = `# At boot, capkops-agent starts nodeup once kops-controller will answer it.
[Unit]
ConditionPathExists=!` + holdPath + `
`

// Install sets up the agent's units and starts them. It does not wait for them, because under
// cloud-init they may be queued behind its caller.
func Install(ctx context.Context, h host.Host) error {
	if _, err := (&job.Env{Host: h}).Settings(); err != nil {
		return err
	}
	if !h.Exists(h.Agent()) {
		return fmt.Errorf("the agent must be at %s before it is installed", h.Agent())
	}
	if err := forgetEarlierLife(ctx, h); err != nil {
		return err
	}
	if err := enableUnits(ctx, h); err != nil {
		return err
	}
	return h.Systemctl(ctx, "start", "--no-block", host.RecoveryUnit, host.AgentUnit)
}

// enableUnits leaves nodeup alone for the rest of this boot.
func enableUnits(ctx context.Context, h host.Host) error {
	if err := markBooted(h); err != nil {
		return err
	}
	if err := ensureInstalled(ctx, h); err != nil {
		return err
	}
	return h.Systemctl(ctx, "enable", host.RecoveryUnit, host.AgentUnit)
}

type unitFile struct{ name, text string }

// unitFiles leave nodeup to kOps's own unit on a control-plane host.
func unitFiles(disk host.Disk) []unitFile {
	agent := unitFile{host.AgentUnit, fmt.Sprintf(agentUnitText, disk.Agent(), disk.FallbackAgent())}
	if disk.IsControlPlane() {
		return []unitFile{agent, {host.RecoveryUnit, fmt.Sprintf(recoveryUnitText, disk.FallbackAgent(), "")}}
	}
	return []unitFile{
		agent,
		{host.RecoveryUnit, fmt.Sprintf(recoveryUnitText, disk.FallbackAgent(), "Wants="+host.BootUnit+"\n")},
		{host.BootUnit, fmt.Sprintf(bootUnitText, disk.FallbackAgent())},
		{nodeupDropInName, nodeupDropIn},
	}
}

// ensureInstalled makes this agent the fallback, and its units the ones in force.
func ensureInstalled(ctx context.Context, h host.Host) error {
	if err := h.Link(h.Agent(), h.FallbackAgent()); err != nil {
		return err
	}
	reload := false
	for _, unit := range unitFiles(h.Disk) {
		wrote, err := h.Ensure(host.UnitDir+unit.name, []byte(unit.text), host.Mode(0o644))
		if err != nil {
			return err
		}
		reload = reload || wrote
	}
	if !reload {
		return nil
	}
	return h.Systemctl(ctx, "daemon-reload")
}
