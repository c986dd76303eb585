package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
)

const (
	hostsDir       = "/lab/hosts"
	machineLogsDir = "/lab/logs/machines"
	addressLabel   = "lab.address"
)

// Host is a worker machine, by the name of its Node. On bare metal its Machine has that name too.
// It boots again
// whenever it shuts down, with a new boot ID and an empty /run.
type Host string

// Run runs a bash script on the host as root, and returns its standard output.
func (h Host) Run(ctx context.Context, script string) (string, error) {
	return Run(ctx, append([]string{"docker", "exec", string(h)}, bash(script)...)...)
}

// BootID identifies the host's present boot.
func (h Host) BootID(ctx context.Context) (string, error) {
	id, err := h.Run(ctx, "cat /proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(id), err
}

// ImportAgentImage stands in for a registry: it gives the host's containerd the agent's image from the release of Version.
func (h Host) ImportAgentImage(ctx context.Context) error {
	archive, err := os.ReadFile(releaseDir + "/capkops-agent-image-" + runtime.GOARCH + ".tar")
	if err != nil {
		return err
	}
	_, err = invocation{command: []string{"docker", "exec", "--interactive", string(h), "ctr", "--namespace=k8s.io", "images", "import", "-"}, stdin: archive}.run(ctx)
	return err
}

// CutPower kills all the host's processes at once. Unlike a real cut, it loses no unsynced write.
func (h Host) CutPower(ctx context.Context) error {
	return runAll(ctx, []string{"docker", "kill", string(h)})
}

// PowerOn starts the host after CutPower, and returns once systemd runs.
func (h Host) PowerOn(ctx context.Context) error {
	if _, err := Run(ctx, "docker", "start", string(h)); err != nil {
		return err
	}
	return until(ctx, "systemd on "+string(h), func() error {
		_, err := h.Run(ctx, "systemctl show --property=Version")
		return err
	})
}

// Exists says whether the infrastructure provider has made the host and not removed it.
func (h Host) Exists(ctx context.Context) (bool, error) {
	names, err := Run(ctx, "docker", "ps", "--all", "--format={{.Names}}")
	return slices.Contains(strings.Fields(names), string(h)), err
}

// create boots the host, and returns its address.
func (h Host) create(ctx context.Context, image string, userData []byte) (string, error) {
	name := string(h)
	address, err := freeAddress(ctx)
	if err != nil {
		return "", err
	}
	err = writeFiles(hostsDir+"/"+name, map[string][]byte{
		"user-data": userData,
		"meta-data": fmt.Appendf(nil, "instance-id: %s\n", name),
	})
	if err != nil {
		return "", err
	}
	_, err = Run(ctx, "docker", "run", "--detach", "--tty", "--name", name, "--hostname", name, "--restart=always",
		"--label", runLabel, "--label", addressLabel+"="+address, "--network=kind", "--ip", address,
		"--privileged", "--cgroupns=private", "--tmpfs=/run:exec", "--tmpfs=/tmp:exec",
		"--volume", hostsDir+"/"+name+":/var/lib/cloud/seed/nocloud:ro", "--volume", machineLogsDir+"/"+name+".host:/var/log", image)
	if err != nil {
		return "", errors.Join(err, h.remove(ctx))
	}
	return address, nil
}

func (h Host) remove(ctx context.Context) error {
	if _, err := Run(ctx, "docker", "rm", "--force", "--volumes", string(h)); err != nil {
		return err
	}
	return os.RemoveAll(hostsDir + "/" + string(h))
}

// freeAddress picks outside the range that Docker hands out, so that a host keeps its address while it is off.
func freeAddress(ctx context.Context) (string, error) {
	taken, err := Run(ctx, "docker", "ps", "--all", `--format={{.Label "`+addressLabel+`"}}`)
	if err != nil {
		return "", err
	}
	address := netip.MustParseAddr("10.77.0.101")
	for slices.Contains(strings.Fields(taken), address.String()) {
		address = address.Next()
	}
	return address.String(), nil
}
