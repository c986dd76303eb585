// Package upgrade holds the jobs that bring a host to a configuration: by running nodeup, or live.
package upgrade

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

const nodeupAttempts = 3

type upgrade struct {
	*job.Env
	to     *node.Configuration
	change node.Upgrade
	units  *units
	// requested are the units that the files' onChange names, some of which the upgrade starts in its own way.
	requested []string

	// What earlier steps found.
	from             node.AgentSettings
	containerd       host.Unit
	recordCustomized func() error
}

// Job returns the upgrade to a configuration.
func Job(env *job.Env, to *node.Configuration, change node.Upgrade, actions node.UnitActions) job.Job {
	started := slices.Concat([]string{host.KubeletUnit, host.ContainerdUnit, host.NodeupUnit, host.AgentUnit}, change.RunHooks)
	u := &upgrade{Env: env, to: to, change: change, units: newUnits(env, actions, started), requested: slices.Concat(actions.Reload, actions.Restart)}
	record := []job.Step{{Doing: "writing the agent's settings", Do: u.writeSettings}, {Doing: "recording the managed files", Do: u.recordFiles}}
	return job.Job{
		Prepare: []job.Step{
			{Doing: "checking the configuration", Do: u.check},
			{Doing: "checking the managed files", Do: u.checkCustomized},
			{Doing: "checking the units", Do: u.checkUnits},
			{Doing: "checking kops-controller", Do: u.checkSigner},
			{Doing: "downloading nodeup", Do: u.stageNodeup},
			{Doing: "downloading the agent", Do: u.stageAgent},
			{Doing: "downloading nodeup's assets", Do: u.stageAssets},
			{Doing: "checking the hooks", Do: u.awaitHeldHooks},
		},
		BeforeSave: []job.Step{
			{Doing: "stopping nodeup", Do: u.stopNodeup},
			{Doing: "looking at the hooks", Do: u.noteHooks},
			{Doing: "looking at the units", Do: u.units.note},
		},
		// The record comes last, so that plans are checked against the old keys for as long as the run may be undone.
		Apply: append([]job.Step{
			{Doing: "stopping the hooks that change", Do: u.retireHooks},
			{Doing: "stopping the kubelet", Do: u.stopKubelet},
			{Doing: "installing the configuration", Do: u.installFiles},
			{Doing: "running nodeup", Do: u.runNodeup},
			{Doing: "loading sysctls", Do: u.refreshSysctls},
			{Doing: "removing the old containerd's binaries", Do: u.removeOldBinaries},
			{Doing: "restarting containerd", Do: u.refreshContainerd},
			{Doing: "restarting the users of the node's certificates", Do: func(ctx context.Context) error {
				// A newer manifest may be replacing them already.
				if err := u.reloadCredentialUsers(ctx); err != nil {
					klog.ErrorS(err, "A container may still hold the old certificate")
				}
				return nil
			}},
			{Doing: "looking at the managed files", Do: u.watchFiles},
			{Doing: "running the hooks", Do: u.runHooks},
			{Doing: "starting the hooks that stopped with other units", Do: func(ctx context.Context) error { return u.resumeHooks(ctx, change.HoldHooks) }},
			{Doing: "releasing the hooks that files name", Do: func(ctx context.Context) error { return u.unhold(ctx, u.units.named()) }},
			{Doing: "reloading and restarting units", Do: u.units.apply},
			{Doing: "waiting for the node", Do: u.awaitNode},
			{Doing: "checking the hooks", Do: u.checkHooks},
			{Doing: "releasing the hooks", Do: func(ctx context.Context) error { return u.unhold(ctx, hookUnits(change)) }},
			{Doing: "arranging the agent's restart", Do: u.stageSelf},
			{Doing: "noting that nodeup has run", Do: u.noteNodeupRan},
			{Doing: "noting the files that the hooks changed", Do: u.noteCustomized},
		}, record...),
		ApplyLimit: func() time.Duration { return u.Timing.Upgrade },
		TakeOver:   record,
		Applied: func(r *journal.Record) {
			r.Keeps = journal.Identity{Kubelet: to.KubernetesVersion, Configuration: to.Digest}
		},
		Rollback: &job.Rollback{Files: u.savedSet, Restore: u.restore, Verify: u.verifyRollback},
		Cleanup: []job.Step{
			{Doing: "pruning nodeup's cache", Do: u.pruneCache},
			{Doing: "removing half-written files", Do: func(context.Context) error {
				return u.Host.Remove(u.Host.Glob(halfWritten(u.savedPatterns())...)...)
			}},
		},
	}
}

func (u *upgrade) checkUnits(ctx context.Context) error {
	return u.units.check(ctx, slices.Concat(filePaths(u.differing(u.to.Files)), u.to.NodeupPaths), nil)
}

// stopNodeup ends the nodeup that ran at boot, which may still be retrying and would write over the upgrade.
func (u *upgrade) stopNodeup(ctx context.Context) error {
	if err := u.Host.FreezeNodeupPending(ctx); err != nil {
		return err
	}
	return u.Host.Stop(ctx, host.NodeupUnit)
}

// noteNodeupRan makes up for a boot at which nodeup did not finish, unless hooks have been left out.
func (u *upgrade) noteNodeupRan(context.Context) error {
	if len(u.change.HoldHooks) > 0 {
		return nil
	}
	return u.Host.NodeupFinished()
}

func (u *upgrade) awaitNode(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, u.Timing.Apply)
	defer cancel()
	return u.AwaitHealth(ctx, job.Expectation{Version: u.to.KubernetesVersion, Settle: u.Timing.Settle, Since: u.Journal.Get().Began, Holds: u.units.running})
}

// stopKubelet also reports the Node not Ready, because kops-controller answers no Ready node.
func (u *upgrade) stopKubelet(ctx context.Context) error {
	if err := u.Host.Stop(ctx, host.KubeletUnit); err != nil {
		return err
	}
	return job.Retry(ctx, u.Timing.Outage, u.Timing.Poll, u.API.MarkNotReady)
}

func (u *upgrade) runNodeup(ctx context.Context) (err error) {
	if u.containerd, err = u.Host.Unit(ctx, host.ContainerdUnit); err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		if err = u.nodeupOnce(ctx); err == nil || attempt == nodeupAttempts {
			return err
		}
		klog.ErrorS(err, "nodeup failed", "attempt", attempt)
		if job.Sleep(ctx, u.Timing.Retry); ctx.Err() != nil {
			return err
		}
		if stopErr := u.stopKubelet(ctx); stopErr != nil {
			return errors.Join(err, stopErr)
		}
	}
}

// nodeupOnce runs nodeup as the agent's child and not through its unit, which retries forever.
// If the agent dies, the next one ends nodeup before it restores any file.
func (u *upgrade) nodeupOnce(ctx context.Context) error {
	started := time.Now()
	out, err := u.Host.Run(ctx, host.Command{
		Path:  u.Host.Path(u.Host.Nodeup()),
		Args:  []string{"--conf=" + u.Host.BootConfig(), "--cache=" + host.NodeupCache, "--retries=0"},
		Env:   u.nodeupEnvironment(),
		Log:   true,
		Owner: u.Owner(),
	})
	if err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("it had not finished after %s; if it needs longer, raise the policy's time limit for applying", time.Since(started).Round(time.Second))
		}
		if said := host.ErrorLine(out.Stderr); said != "" {
			return fmt.Errorf("%w: %s", err, said)
		}
		return err
	}
	// Refused with 409, nodeup exits 0 wherever it has got to. Only a whole run ends in this word.
	if !strings.HasSuffix(strings.TrimSpace(out.Stdout), "success") {
		return errors.New("it stopped early, as it does when kops-controller takes the Node for Ready")
	}
	renewed, err := u.Saved().Changed(host.Kubeconfig)
	if err == nil && !renewed {
		return errors.New("it did not renew the kubelet's certificate")
	}
	return err
}

// refreshContainerd does what nodeup leaves out: it restarts containerd for a changed configuration.
func (u *upgrade) refreshContainerd(ctx context.Context) error {
	changed, err := u.Saved().Changed(containerdPaths()...)
	if err != nil || !changed && !slices.Contains(u.requested, host.ContainerdUnit) {
		return err
	}
	now, err := u.Host.Unit(ctx, host.ContainerdUnit)
	if err != nil || now.Invocation != u.containerd.Invocation {
		return err
	}
	// nodeup has started the kubelet, whose Ready would speak for the old containerd.
	if err := u.stopKubelet(ctx); err != nil {
		return err
	}
	if err := u.Host.Restart(ctx, host.ContainerdUnit); err != nil {
		return u.UnitFault(ctx, host.ContainerdUnit, err)
	}
	return u.Host.Restart(ctx, host.KubeletUnit)
}

// reloadCredentialUsers restarts the containers that read a kubeconfig from nodeup only when they
// start. They would otherwise keep a certificate until it expires, and a CA after its rotation.
func (u *upgrade) reloadCredentialUsers(ctx context.Context) error {
	var errs []error
	for _, name := range []string{"kube-proxy", "kube-router"} {
		if u.Host.Exists("/var/lib/" + name + "/kubeconfig") {
			errs = append(errs, u.Host.StopSystemContainer(ctx, name))
		}
	}
	return errors.Join(errs...)
}
