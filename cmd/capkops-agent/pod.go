package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
)

const (
	terminationLog = "/dev/termination-log"
	// hostRoot is the root of the host's init, with all its mounts.
	hostRoot = "/proc/1/root"
	// hostPath replaces the image's, which knows nothing of the host.
	hostPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// podCommand works on the host, and returns the pod's termination message.
type podCommand func(ctx context.Context, h host.Host, request node.EnrollRequest, self []byte) ([]byte, error)

func enroll(ctx context.Context, h host.Host, request node.EnrollRequest, self []byte) ([]byte, error) {
	report, err := agent.Enroll(ctx, h, agent.DefaultTiming(), self, request.TrustedKeys)
	if err != nil {
		return nil, err
	}
	return json.Marshal(report)
}

func unenroll(ctx context.Context, h host.Host, _ node.EnrollRequest, _ []byte) ([]byte, error) {
	return nil, agent.Unenroll(ctx, h, agent.DefaultTiming())
}

// inPod opens what it needs of the pod first, since all of that is out of reach once it has entered the host.
func inPod(ctx context.Context, h host.Host, command podCommand) error {
	log, err := os.OpenFile(terminationLog, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return fmt.Errorf("%w: this command runs only in a pod that the manager creates", err)
	}
	message, err := onHost(ctx, h, command)
	if err != nil {
		message = []byte(journal.Sanitize(err.Error()))
	}
	_, writeErr := log.Write(message)
	return errors.Join(err, writeErr, log.Close())
}

func onHost(ctx context.Context, h host.Host, command podCommand) ([]byte, error) {
	request, err := parseRequest(os.Getenv(node.EnrollVariable))
	if err != nil {
		return nil, err
	}
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return nil, fmt.Errorf("reading the agent's own binary: %w", err)
	}
	if err := enterHost(); err != nil {
		return nil, fmt.Errorf("the pod cannot reach its host: %w: it must be privileged, run as root and have hostPID, on a host that runs systemd", err)
	}
	return command(ctx, h, request, self)
}

func parseRequest(value string) (node.EnrollRequest, error) {
	var request node.EnrollRequest
	if err := json.Unmarshal([]byte(value), &request); err != nil {
		return node.EnrollRequest{}, fmt.Errorf("%s holds no request: %w: let the manager create this pod", node.EnrollVariable, err)
	}
	if request.Format != node.Format {
		return node.EnrollRequest{}, fmt.Errorf("the request has format %d and this agent reads format %d: use the agent's image of the manager's release", request.Format, node.Format)
	}
	return request, nil
}

// enterHost changes the root, so that the host's absolute links and its binaries work as they do there.
func enterHost() error {
	if _, err := os.Stat(hostRoot + host.RuntimeUnitDir); err != nil {
		return err
	}
	if err := syscall.Chroot(hostRoot); err != nil {
		return fmt.Errorf("chroot %s: %w", hostRoot, err)
	}
	return errors.Join(os.Chdir("/"), os.Setenv("PATH", hostPath))
}
