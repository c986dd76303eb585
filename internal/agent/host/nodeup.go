package host

import (
	"context"
	"strings"
)

// RunDir holds what is true of this boot only.
const RunDir = "/run/capkops"

// ContainerdLicense exists if nodeup installed containerd, and the operating system did not.
const ContainerdLicense = "/usr/share/doc/containerd/apache.txt"

// NodeupSysctls holds kOps's kernel parameters.
const NodeupSysctls = "/etc/sysctl.d/99-k8s-general.conf"

// pendingPath exists until nodeup has been seen to run to its end in this boot. It holds the digest
// that the kubelet's credential had before, or nothing if no run of nodeup's unit can count any more.
const pendingPath = RunDir + "/nodeup-pending"

// ExpectNodeup is called at boot, before nodeup runs.
func (h Host) ExpectNodeup() error {
	digest, err := h.Digest(Kubeconfig)
	if err != nil {
		return err
	}
	return h.Write(pendingPath, []byte(digest), Mode(0o600))
}

// NodeupPending reports whether nodeup has yet to run to its end in this boot. Refused with 409 it
// exits 0 as well, but that is before it renews the kubelet's credential.
func (h Host) NodeupPending(ctx context.Context) bool {
	before, err := h.Read(pendingPath)
	if err != nil {
		return false
	}
	if now, err := h.Digest(Kubeconfig); err != nil || len(before) == 0 || now == string(before) {
		return true
	}
	if unit, err := h.Status(ctx, NodeupUnit); err != nil || unit.Busy || unit.Failed {
		return true
	}
	// A try that failed later on may have been followed by one that was refused. systemd adds a few lines.
	log, _ := h.Run(ctx, Command{Path: "journalctl", Args: []string{"--unit=" + NodeupUnit, "--lines=6", "--output=cat", "--no-pager", "--quiet"}})
	if strings.Contains(log.Stdout, "kops-controller returned status code 409") {
		return true
	}
	_ = h.NodeupFinished() // The next call comes to the same result.
	return false
}

// NodeupFinished records that nodeup has done all that it does at a boot.
func (h Host) NodeupFinished() error { return h.Remove(pendingPath) }

// FreezeNodeupPending keeps a credential that something else renews from passing for the unit's work.
func (h Host) FreezeNodeupPending(ctx context.Context) error {
	if !h.NodeupPending(ctx) {
		return nil
	}
	return h.Write(pendingPath, nil, Mode(0o600))
}
