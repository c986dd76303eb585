package upgrade

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/backup"
	"github.com/capkops/capkops/internal/agent/baseline"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/kube"
)

const upgradeInFull = "upgrade the node with disruption Full"

type live struct {
	*upgrade
	body *node.Live
	// changed are the files that the two configurations do not share, as far as the agent can tell.
	changed []node.File
}

// LiveJob returns the change to a configuration that needs no nodeup, on a node that stays in service.
func LiveJob(env *job.Env, body *node.Live, actions node.UnitActions) job.Job {
	l := &live{upgrade: &upgrade{Env: env, to: &body.Configuration, units: newUnits(env, actions, nil)}, body: body}
	settings := job.Step{Doing: "writing the agent's settings", Do: l.writeSettings}
	checkUnits := job.Step{Doing: "checking the units", Do: func(ctx context.Context) error {
		return l.units.check(ctx, filePaths(l.changed), []string{host.KubeletUnit, host.ContainerdUnit})
	}}
	return job.Job{
		Prepare: []job.Step{
			{Doing: "checking the configuration", Do: l.checkDifference},
			{Doing: "checking the Node", Do: l.checkNode},
			{Doing: "checking the managed files", Do: l.findChanged},
			checkUnits,
			{Doing: "downloading the agent", Do: l.stageAgent},
		},
		BeforeSave: []job.Step{
			// An older fallback would drop the live change from the journal when it recovers from a power cut.
			{Doing: "becoming the fallback agent", Do: func(context.Context) error { return l.Host.Link(l.Host.Agent(), l.Host.FallbackAgent()) }},
			{Doing: "looking at the units", Do: l.units.note},
		},
		// All is recorded before a handover, since the next agent may be one that knows no live change.
		Apply: []job.Step{
			{Doing: "writing the files", Do: l.writeFiles},
			checkUnits, // A new drop-in may have made the kubelet depend on one.
			{Doing: "reloading and restarting units", Do: l.units.apply},
			{Doing: "checking the node", Do: func(ctx context.Context) error { return l.awaitHealth(ctx, l.Journal.Get().Began) }},
			settings,
			{Doing: "recording the managed files", Do: l.record},
		},
		ApplyLimit: func() time.Duration { return l.Timing.Apply },
		Durable:    true,
		// A new agent has not prepared the run, and so records only the settings.
		TakeOver: []job.Step{settings, {Doing: "recording the agent's settings", Do: l.record}},
		Rollback: &job.Rollback{Files: l.saved, Restore: l.restoreFiles, Verify: l.revert, AllowsNodeup: true},
	}
}

func (l *live) checkDifference(context.Context) error {
	if err := l.checkConfiguration(); err != nil {
		return err
	}
	switch {
	case l.from.Configuration == "" || l.from.Configuration != l.body.From:
		return fmt.Errorf("the host has configuration %q, and the live change starts from %q: %s", l.from.Configuration, l.body.From, upgradeInFull)
	case l.from.KopsVersion != l.to.KopsVersion:
		return needsNodeup(fmt.Sprintf("kOps changes from %s to %s", l.from.KopsVersion, l.to.KopsVersion))
	case !sets.New(l.from.NodeupPaths...).Equal(sets.New(l.to.NodeupPaths...)):
		return needsNodeup("the group's hooks or file assets change")
	case !sets.New(l.from.Proxy...).Equal(sets.New(proxyVariables(l.to.Environment)...)):
		return needsNodeup("the egress proxy changes")
	}
	return nil
}

func needsNodeup(why string) error {
	return fmt.Errorf("%s, which needs nodeup: %s", why, upgradeInFull)
}

func (l *live) checkNode(ctx context.Context) error {
	var n *kube.Node
	if err := job.Retry(ctx, l.Timing.Outage, l.Timing.Retry, func(ctx context.Context) (err error) {
		if n, err = l.API.Node(ctx); err == nil && n.Ready().Status != "True" {
			return errors.New("it is not Ready, so a live change could not be checked: fix the node, or " + upgradeInFull)
		}
		return err
	}); err != nil {
		return err
	}
	if version := n.Status.NodeInfo.KubeletVersion; version != l.to.KubernetesVersion {
		return needsNodeup(fmt.Sprintf("Kubernetes changes from %s to %s", version, l.to.KubernetesVersion))
	}
	return nil
}

// findChanged leaves out a file that differs only because of an edit on the host. That stays, and stays reported.
func (l *live) findChanged(ctx context.Context) error {
	if err := l.recordFirstBoot(ctx); err != nil {
		return err
	}
	l.changed = slices.DeleteFunc(append(slices.Clone(l.to.Files), l.bootConfig()), func(file node.File) bool {
		attributes, _ := attributesFor(file) // It has been checked.
		return slices.Contains(l.body.Unchanged, file.Path) || l.Baseline.Expects(file.Path, file.Content, attributes)
	})
	touched := l.touched()
	for _, path := range touched {
		if path != l.Host.BootConfig() && l.sharedWithNodeup(path) {
			return fmt.Errorf("kOps writes %s too, so it cannot change without nodeup: remove the file's onChange, or %s", path, upgradeInFull)
		}
	}
	return refuseCustomized(slices.DeleteFunc(l.Baseline.Customized(), func(path string) bool { return !slices.Contains(touched, path) }))
}

func (l *live) sharedWithNodeup(path string) bool {
	return path == "/etc/hosts" || path == host.SystemEnvironment && len(l.from.Proxy) > 0 || l.Baseline.NodeupWrites(path, l.from)
}

// touched returns the paths that the change writes or removes.
func (l *live) touched() []string {
	return slices.Concat(filePaths(l.differing(l.changed)), l.dropped())
}

func (l *live) saved() backup.Set {
	// The agent comes first, as in an upgrade.
	patterns := []string{l.Host.Agent(), node.AgentSettingsPath, baseline.Path}
	for _, path := range slices.Concat(filePaths(l.changed), l.dropped()) {
		patterns = append(patterns, host.Literal(path), host.Literal(l.Host.Resolve(path)))
	}
	return backup.Set{Files: slices.Compact(patterns), Scratch: halfWritten(patterns)}
}

func (l *live) writeFiles(ctx context.Context) error {
	if err := l.replaceFiles(l.changed); err != nil {
		return err
	}
	if !slices.ContainsFunc(slices.Concat(filePaths(l.changed), l.dropped()), func(path string) bool { return strings.Contains(path, "/systemd/") }) {
		return nil
	}
	return l.Host.Systemctl(ctx, "daemon-reload")
}

func (l *live) awaitHealth(ctx context.Context, since time.Time) error {
	want := job.Expectation{Since: since, Live: true, Holds: l.units.running}
	if len(l.units.watched) > 0 {
		want.Settle = l.Timing.UnitSettle
	}
	return l.AwaitHealth(ctx, want)
}

func (l *live) record(ctx context.Context) error {
	paths := slices.Concat([]string{node.AgentSettingsPath}, filePaths(l.changed), l.dropped())
	return l.Baseline.RecordLive(l.settings(), paths, l.Host.NodeupPending(ctx))
}

// revert follows the old files' return, which after a power cut was early in the boot.
func (l *live) revert(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.Timing.Rollback)
	defer cancel()
	if err := l.removeEmptyRegistries(); err != nil {
		klog.ErrorS(err, "Rolling back regardless")
	}
	// An agent that is being stopped does not leave a unit down.
	regardless, release := context.WithTimeout(context.WithoutCancel(ctx), l.Timing.Rollback)
	defer release()
	if err := errors.Join(l.Host.Systemctl(regardless, "daemon-reload"), l.units.revert(regardless)); err != nil {
		return err
	}
	return l.awaitHealth(ctx, time.Now())
}
