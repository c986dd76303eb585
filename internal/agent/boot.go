package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
)

// nodeup mounts volumes and starts hooks at each boot, but gives up if kops-controller finds the Node
// Ready. So Recover holds it back, and Boot, which the kubelet is ordered after, starts it.
const (
	// holdPath keeps nodeup from running; see nodeupDropIn. It is empty unless Boot must leave it.
	holdPath = host.RunDir + "/hold-nodeup"
	// bootedPath exists once the agent has been installed, or has taken charge of nodeup, in this boot.
	bootedPath = host.RunDir + "/booted"

	nodeupStarts = 3
)

// holdNodeup acts once in a boot, and not on a host that has yet to join. On a control-plane host it only
// notes what will tell whether nodeup has run.
func holdNodeup(h host.Host) error {
	if h.Exists(bootedPath) {
		return nil
	}
	if !h.Exists(host.Kubeconfig) {
		return markBooted(h)
	}
	if err := h.ExpectNodeup(); err != nil {
		return err
	}
	if err := markBooted(h); err != nil || h.Exists(holdPath) || h.IsControlPlane() {
		return err
	}
	return h.Write(holdPath, nil, host.Mode(0o600))
}

func markBooted(h host.Host) error { return h.Write(bootedPath, nil, host.Mode(0o600)) }

// isPinned reports whether nodeup reads a configuration that came with the host's own files.
func isPinned(env *job.Env) bool {
	boot, _ := env.Host.ReadBootConfig() // What cannot be read is not known to be pinned.
	settings, _ := env.Settings()
	dir, local := strings.CutPrefix(boot.ConfigBase, "file://")
	return local && slices.ContainsFunc(settings.Files, func(file string) bool { return strings.HasPrefix(file, dir+"/") })
}

// Boot runs at boot, after Recover and before the kubelet. It has nodeup run to its end.
func Boot(ctx context.Context, h host.Host, timing job.Timing) error {
	if reason, err := h.Read(holdPath); err != nil || len(reason) > 0 {
		return nil //nolint:nilerr // Without the file there is nothing to do.
	}
	// The units were started by hand, on a node that is in service.
	if kubelet, err := h.Unit(ctx, host.KubeletUnit); err != nil || kubelet.Active {
		return errors.Join(err, h.NodeupFinished(), h.Remove(holdPath))
	}
	return completeNodeup(ctx, newEnv(h, timing))
}

// completeNodeup needs the kubelet to be stopped. If it fails, nodeup may go on trying.
func completeNodeup(ctx context.Context, env *job.Env) error {
	began := time.Now()
	limited, cancel := context.WithTimeout(ctx, env.Timing.Boot)
	defer cancel()
	for starts := 0; env.Host.NodeupPending(ctx); starts++ {
		if starts == nodeupStarts {
			return errors.New("it stops early, as it does when kops-controller takes the Node for Ready")
		}
		// A credential that has expired cannot do this, and it is nodeup that renews it.
		if err := job.Retry(limited, env.Timing.Boot/4, env.Timing.Poll, env.API.MarkNotReady); err != nil {
			klog.ErrorS(err, "Cannot report the Node not Ready")
		}
		if err := startNodeup(ctx, env.Host); err != nil {
			return err
		}
		if err := awaitNodeup(limited, env, began); err != nil {
			return err
		}
	}
	env.Host.Sync() // nodeup does not, and it has replaced the node's credentials.
	return nil
}

func startNodeup(ctx context.Context, h host.Host) error {
	if err := h.Remove(holdPath); err != nil {
		return err
	}
	return h.Systemctl(ctx, "start", "--no-block", host.NodeupUnit)
}

func awaitNodeup(ctx context.Context, env *job.Env, since time.Time) error {
	for said := ""; ; job.Sleep(ctx, env.Timing.Retry/2) {
		unit, err := env.Host.Status(ctx, host.NodeupUnit)
		if ctx.Err() != nil {
			return fmt.Errorf("it is still trying: %s", cmp.Or(said, "it has logged no error"))
		}
		if err != nil || !unit.Busy && !unit.Failed {
			return err
		}
		said = env.Host.UnitError(ctx, host.NodeupUnit, since)
		if strings.Contains(said, "config hash mismatch") {
			return errors.New("kops-controller serves another configuration than the one that the node has: upgrade the node")
		}
		// This comes after all its tasks, on a Served node of a group with a warm pool. The spelling is nodeup's.
		if strings.Contains(said, "failed to complete lifecylce action") {
			return errors.Join(env.Host.NodeupFinished(), env.Host.Stop(ctx, host.NodeupUnit))
		}
		if !unit.Busy {
			return fmt.Errorf("it failed: %s", said)
		}
	}
}

// awaitOwnNodeup waits for the run that kOps's unit makes at each boot of a control-plane host, and leaves it alone.
func awaitOwnNodeup(ctx context.Context, env *job.Env, since time.Time) error {
	for said := ""; ; job.Sleep(ctx, env.Timing.Retry/2) {
		unit, err := env.Host.Status(ctx, host.NodeupUnit)
		if !env.Host.NodeupPending(ctx) {
			return nil
		}
		said = cmp.Or(env.Host.UnitError(ctx, host.NodeupUnit, since), said)
		switch logged := cmp.Or(said, "it has logged no error"); {
		case ctx.Err() != nil:
			return fmt.Errorf("it is still trying: %s", logged)
		case err != nil, unit.Busy:
		case unit.Failed:
			return fmt.Errorf("it failed: %s", logged)
		default:
			return fmt.Errorf("it stopped early, or %s is disabled: %s", host.NodeupUnit, logged)
		}
	}
}

// releaseNodeup lets nodeup have the run at boot that is still held back. On a Ready node it changes nothing.
func (a *agent) releaseNodeup(ctx context.Context) error {
	if !a.Host.Exists(holdPath) {
		return nil
	}
	return startNodeup(ctx, a.Host)
}
