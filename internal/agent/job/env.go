package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/backup"
	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/fetch"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/kube"
	"github.com/capkops/capkops/internal/agent/osstatus"
)

// SavedDir holds the old files during a run.
const SavedDir = host.StateDir + "/saved"

// Env is what a job works with.
type Env struct {
	Host     host.Host
	Timing   Timing
	Journal  *journal.Journal
	API      *kube.Client
	Baseline *baseline.Store
	OS       *osstatus.Monitor
	// Self is the digest of the agent that is running.
	Self string
}

// Allowing returns an Env in which a job has a Body's time for changing the host, if that is set.
func (e *Env) Allowing(seconds int64) *Env {
	if seconds <= 0 {
		return e
	}
	const year = 365 * 24 * 60 * 60 // More could overflow.
	allowed := *e
	allowed.Timing.Apply = time.Duration(min(seconds, year)) * time.Second
	allowed.Timing.Upgrade, allowed.Timing.Patch = allowed.Timing.Apply, allowed.Timing.Apply
	return &allowed
}

// Owner names the current run as the owner of a host.Command.
func (e *Env) Owner() string { return e.Journal.Get().Plan.Run }

// Saved holds the files that the run may have to put back.
func (e *Env) Saved() backup.Store {
	// The paths that go with the list of packages are resolved. The set has to tell, because the
	// files of a run that ended as Broken are restored after its job is gone.
	return backup.Store{Disk: e.Host.Disk, Dir: SavedDir, Resolved: func(set backup.Set) bool {
		return slices.Contains(set.Files, journal.PackagesPath)
	}}
}

// RestoreFiles puts the saved files back.
func (e *Env) RestoreFiles() error {
	// Downloads go first, to make room.
	return errors.Join(e.Host.DiscardStaged(), e.Saved().Restore())
}

// Fetcher downloads through the proxy that the variables name.
func (e *Env) Fetcher(proxy []node.Variable) fetch.Fetcher {
	return fetch.Fetcher{Disk: e.Host.Disk, Transport: fetch.NewTransport(proxy), Stall: e.Timing.Stall, Pause: e.Timing.Retry}
}

// ProxyEnvironment returns the variables of the egress proxy, for a command.
func (e *Env) ProxyEnvironment() []string {
	settings, _ := e.Settings() // Without them the agent's own environment counts.
	var environment []string
	for _, v := range settings.Proxy {
		environment = append(environment, v.Name+"="+v.Value)
	}
	return environment
}

// WriteSettings replaces the agent's settings, if they differ.
func (e *Env) WriteSettings(settings node.AgentSettings) error {
	content, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	_, err = e.Host.Ensure(node.AgentSettingsPath, append(content, '\n'), host.Mode(0o600))
	return err
}

// Settings reads the agent's settings.
func (e *Env) Settings() (node.AgentSettings, error) {
	var settings node.AgentSettings
	content, err := e.Host.Read(node.AgentSettingsPath)
	if err == nil {
		err = json.Unmarshal(content, &settings)
	}
	if err == nil && settings.Format != node.Format {
		err = fmt.Errorf("it has format %d and this agent reads format %d", settings.Format, node.Format)
	}
	if err != nil {
		return settings, fmt.Errorf("reading %s: %w", node.AgentSettingsPath, err)
	}
	return settings, nil
}
