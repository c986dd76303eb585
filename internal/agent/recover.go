package agent

import (
	"context"
	"errors"
	"slices"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

// Recover runs at boot, before the kubelet, containerd and nodeup. It undoes an upgrade that the
// last boot left unfinished, and leaves nodeup for Boot to start.
func Recover(ctx context.Context, h host.Host) error {
	return errors.Join(undoUpgrade(ctx, h), holdNodeup(h))
}

func undoUpgrade(ctx context.Context, h host.Host) error {
	j, err := journal.Open(h.Disk, func() {})
	if err != nil {
		return err
	}
	r := j.Get()
	if bootID, err := h.BootID(); err != nil || r.BootID == bootID {
		return err
	}
	if r.InProgress() {
		loadModules(ctx, h, r.Modules)
	}
	env := &job.Env{Host: h, Journal: j}
	// A run that has ended has no job any more, and only files to restore.
	rollback := jobFor(env, r.Body).Rollback
	if !r.Mixed || (rollback != nil && rollback.NeedsRunningSystem) {
		return nil
	}
	// A Served node's nodeup would fetch the configuration that is being undone.
	holdErr := h.Write(holdPath, []byte("rollback"), host.Mode(0o600))
	if err := env.RestoreFiles(); err != nil {
		return errors.Join(holdErr, err)
	}
	if rollback != nil && rollback.AllowsNodeup || isPinned(env) {
		holdErr = h.Remove(holdPath)
	}
	reloadErr := h.Systemctl(ctx, "daemon-reload")
	j.Note(func(r *journal.Record) {
		r.Mixed = false
		if r.State == node.StateApplying {
			r.Enter(node.StateRollingBack, "the host went down in mid-upgrade")
		}
	})
	return errors.Join(holdErr, reloadErr)
}

// nodeupModules returns those that are loaded among the kernel modules that nodeup may load. Nothing
// else loads them at boot, and a Served node's nodeup does not get that far unless kops-controller answers.
func nodeupModules(disk host.Disk) []string {
	return slices.DeleteFunc([]string{"br_netfilter", "nfnetlink_queue", "nf_tables", "nf_conntrack", "ip_set"},
		func(name string) bool { return !disk.Exists("/sys/module/" + name) })
}

func loadModules(ctx context.Context, h host.Host, names []string) {
	for _, name := range names {
		if _, err := h.Run(ctx, host.Command{Path: "modprobe", Args: []string{name}}); err != nil {
			klog.ErrorS(err, "Cannot load a kernel module", "name", name)
		}
	}
}
