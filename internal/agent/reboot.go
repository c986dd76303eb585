package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/agent/kube"
)

// reboot asks for a reboot only in the boot that the journal names, so there can be no second.
func (a *agent) reboot(ctx context.Context, r journal.Record) {
	bootID, err := a.Host.BootID()
	state := node.StateBroken
	switch {
	case err != nil:
	case bootID == r.BootID:
		state, err = a.goDown(ctx, r)
	default:
		if err = a.comeUp(ctx, r); err != nil {
			err = fmt.Errorf("the host rebooted, but %w", err)
		}
	}
	if a.OS.Recheck(ctx); ctx.Err() != nil {
		return
	}
	j := jobFor(a.Env, r.Body)
	a.Journal.Note(func(r *journal.Record) {
		if err != nil {
			r.Culprit = job.Culprit(err)
			r.Enter(state, err.Error())
		} else {
			j.Succeed(r)
		}
	})
}

// comeUp judges the host in its new boot.
func (a *agent) comeUp(ctx context.Context, r journal.Record) error {
	limited, cancel := context.WithTimeout(ctx, a.Timing.Reboot)
	defer cancel()
	var unfinished error
	if !a.Host.IsControlPlane() {
		unfinished = a.finishNodeup(limited)
	} else if err := cmp.Or(holdNodeup(a.Host), awaitOwnNodeup(limited, a.Env, r.Began)); err != nil {
		return fmt.Errorf("nodeup has not run to its end: %w: fix that, or replace the node with kops rolling-update", err)
	}
	if err := a.AwaitHealth(limited, job.Expectation{Since: r.Began, Settle: a.Timing.Settle, AtBoot: true}); err != nil {
		return errors.Join(err, unfinished)
	}
	if err := cmp.Or(a.checkKept(limited, r.Keeps), unfinished); err != nil {
		return err
	}
	return job.Run(ctx, jobFor(a.Env, r.Body).AfterReboot)
}

// finishNodeup tries once more if Boot has not succeeded.
func (a *agent) finishNodeup(ctx context.Context) error {
	// If Recover has not run, nothing tells how far nodeup got.
	if err := holdNodeup(a.Host); err != nil {
		return err
	}
	if !a.Host.NodeupPending(ctx) {
		return nil
	}
	err := a.Host.Stop(ctx, host.KubeletUnit)
	if err == nil {
		err = completeNodeup(ctx, a.Env)
	}
	starting, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.Timing.Rollback)
	defer cancel()
	if err = errors.Join(err, a.Host.Systemctl(starting, "start", "--no-block", host.KubeletUnit)); err != nil {
		return fmt.Errorf("nodeup has not run to its end, so hooks and volumes may be missing: %w", err)
	}
	return nil
}

// checkKept has nothing to compare if the first release's agent began the run.
func (a *agent) checkKept(ctx context.Context, before journal.Identity) error {
	if before.Kubelet == "" {
		return nil
	}
	var n *kube.Node
	if err := job.Retry(ctx, a.Timing.Reboot, a.Timing.Retry, func(ctx context.Context) (err error) {
		n, err = a.API.Node(ctx)
		return err
	}); err != nil {
		return fmt.Errorf("the Node cannot be read: %w", err)
	}
	const advice = "if its user data ran again, or the files were changed by hand, upgrade the node or replace the Machine"
	if version := n.Status.NodeInfo.KubeletVersion; version != before.Kubelet {
		return fmt.Errorf("its kubelet changed from %s to %s: %s", before.Kubelet, version, advice)
	}
	settings, err := a.Settings()
	if err == nil && settings.Configuration != before.Configuration {
		return fmt.Errorf("its configuration changed from %q to %q: %s", before.Configuration, settings.Configuration, advice)
	}
	return err
}

// goDown returns the run's end if the agent outlives its request.
func (a *agent) goDown(ctx context.Context, r journal.Record) (node.State, error) {
	if time.Since(r.Began) < a.Timing.Reboot {
		// An agent that has just taken over has yet to put in its units for the boot.
		if err := ensureInstalled(ctx, a.Host); err != nil {
			klog.ErrorS(err, "Cannot write the agent's units")
		}
		if waited := a.Host.AwaitPackageManagers(host.NodeupUnit, host.AgentUnit); waited {
			r.Began = time.Now()
		}
		if err := a.publish(ctx); err != nil {
			klog.ErrorS(err, "Rebooting unannounced")
		}
		if err := a.Host.Systemctl(ctx, "reboot"); err != nil {
			// The shutdown itself may be what ended systemctl, and then it ends this wait too.
			job.Sleep(ctx, a.Timing.Outage)
			if changed := jobFor(a.Env, r.Body).WithoutReboot; changed != "" {
				return node.StateBroken, fmt.Errorf("%s, and the host would not %w: reboot it by hand", changed, err)
			}
			return node.StateFailed, fmt.Errorf("the host would not %w", err)
		}
		job.Sleep(ctx, a.Timing.Reboot-time.Since(r.Began))
	}
	return node.StateBroken, fmt.Errorf("the host did not go down within %s: reboot it by hand", a.Timing.Reboot)
}
