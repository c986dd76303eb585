package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const nodeupAttempts = 3

// upgrade is the part of a run that brings the host to a Configuration.
type upgrade struct {
	*agent
	to *node.Configuration

	// What earlier steps found.
	from       node.AgentSettings
	containerd host.Unit
}

func (u *upgrade) addTo(j *job) {
	j.prepare = append(j.prepare,
		step{"checking the configuration", u.check},
		step{"checking kops-controller", u.checkSigner},
		step{"downloading nodeup", u.stageNodeup},
		step{"downloading the agent", u.stageAgent},
		step{"downloading nodeup's assets", u.stageAssets},
	)
	u.addPathsTo(&j.saved)
	j.apply = append(j.apply,
		step{"stopping the kubelet", u.stopKubelet},
		step{"installing the configuration", u.installFiles},
		step{"running nodeup", u.runNodeup},
		step{"restarting containerd", u.refreshContainerd},
		step{"restarting the users of the node's certificates", func(ctx context.Context) error {
			// These pods are not the kubelet's health, and a newer manifest may be replacing them already.
			if err := u.reloadCredentialUsers(ctx); err != nil {
				klog.ErrorS(err, "A container may still hold the old certificate")
			}
			return nil
		}},
		step{"waiting for the node", func(ctx context.Context) error {
			return u.awaitHealth(ctx, expectation{version: u.to.KubernetesVersion, settle: u.Timing.Settle, since: u.journal.get().Began})
		}},
		// Last, so that plans are checked against the old keys for as long as the run may be undone.
		step{"writing the agent's settings", u.writeSettings},
	)
	j.afterwards = append(j.afterwards,
		step{"pruning nodeup's cache", u.pruneCache},
		step{"removing half-written files", func(context.Context) error {
			return u.Host.Remove(u.Host.Glob(halfWritten(u.savedPatterns())...)...)
		}},
	)
}

// stopKubelet also reports the Node not Ready, because kops-controller answers no Ready node.
func (u *upgrade) stopKubelet(ctx context.Context) error {
	if err := u.Host.Systemctl(ctx, "stop", host.KubeletUnit); err != nil {
		return err
	}
	return retry(ctx, u.Timing.Outage, u.Timing.Poll, u.api.MarkNotReady)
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
		if sleep(ctx, u.Timing.Retry); ctx.Err() != nil {
			return err
		}
		if stopErr := u.stopKubelet(ctx); stopErr != nil {
			return errors.Join(err, stopErr)
		}
	}
}

// nodeupOnce runs nodeup as the agent's child and not through its unit, which retries for ever.
// If the agent dies, systemd ends nodeup with it, before the next agent restores any file.
func (u *upgrade) nodeupOnce(ctx context.Context) error {
	started := time.Now()
	out, err := u.Host.Run(ctx, host.Command{
		Path: u.Host.Path(u.Host.Nodeup()),
		Args: []string{"--conf=" + u.Host.BootConfig(), "--cache=" + host.NodeupCache, "--retries=0"},
		Env:  u.nodeupEnvironment(),
		Log:  true,
	})
	if err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("it had not finished after %s", time.Since(started).Round(time.Second))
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
	renewed, err := u.saved.Changed(host.Kubeconfig)
	if err == nil && !renewed {
		return errors.New("it did not renew the kubelet's certificate")
	}
	return err
}

// refreshContainerd does what nodeup leaves out: it restarts containerd for a changed configuration.
func (u *upgrade) refreshContainerd(ctx context.Context) error {
	changed, err := u.saved.Changed(containerdPaths()...)
	if err != nil || !changed {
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
		return u.explain(ctx, sample{problem: err, culprit: host.ContainerdUnit}, u.journal.get().Began)
	}
	return u.Host.Restart(ctx, host.KubeletUnit)
}

// reloadCredentialUsers restarts the containers that read a kubeconfig from nodeup only when they
// start. They would otherwise keep a certificate until it expires, and a CA after its rotation.
func (a *agent) reloadCredentialUsers(ctx context.Context) error {
	var errs []error
	for _, name := range []string{"kube-proxy", "kube-router"} {
		if a.Host.Exists("/var/lib/" + name + "/kubeconfig") {
			errs = append(errs, a.Host.StopSystemContainer(ctx, name))
		}
	}
	return errors.Join(errs...)
}
