package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Command is a binary to run in the root directory.
type Command struct {
	Path string
	Args []string
	// Env is added to the agent's own environment.
	Env []string
	// Stdout, if set, takes the standard output in place of Output.Stdout.
	Stdout io.Writer
	// Log copies the standard error to the agent's.
	Log bool
}

// Output is the end of what a process wrote.
type Output struct{ Stdout, Stderr string }

// System is all that the agent asks of the operating system besides files.
type System interface {
	Run(ctx context.Context, command Command) (Output, error)
	// Sync makes durable what other processes have written.
	Sync()
}

// Linux is the real System.
type Linux struct{}

// Sync implements System.
func (Linux) Sync() { syscall.Sync() }

// Run implements System. When ctx ends it kills the process's children too.
func (Linux) Run(ctx context.Context, command Command) (Output, error) {
	var stdout, stderr tail
	cmd := exec.CommandContext(ctx, command.Path, command.Args...)
	cmd.Dir = "/" // nodeup writes root/.docker/config.json by that relative path.
	cmd.Env = append(os.Environ(), command.Env...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if command.Stdout != nil {
		cmd.Stdout = command.Stdout
	}
	if command.Log {
		cmd.Stderr = io.MultiWriter(&stderr, lossy{os.Stderr})
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 2 * time.Second
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%s: %w", filepath.Base(command.Path), err)
	}
	return Output{Stdout: string(stdout), Stderr: string(stderr)}, err
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const limit = 64 << 10
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-limit):]
	return len(p), nil
}

// lossy keeps a log that cannot be written from failing the command.
type lossy struct{ io.Writer }

func (l lossy) Write(p []byte) (int, error) {
	_, _ = l.Writer.Write(p)
	return len(p), nil
}

// Host is a machine.
type Host struct {
	Disk
	System
}

// BootID changes with each boot.
func (h Host) BootID() (string, error) {
	id, err := h.Read("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// Systemctl runs systemctl.
func (h Host) Systemctl(ctx context.Context, args ...string) error {
	out, err := h.Run(ctx, Command{Path: "systemctl", Args: args})
	if err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(out.Stderr))
	}
	return nil
}

// Restart starts a unit again, even if it has hit its start limit.
func (h Host) Restart(ctx context.Context, unit string) error {
	_ = h.Systemctl(ctx, "reset-failed", unit) // Fails for a unit that is not loaded, which has no limit to reset.
	return h.Systemctl(ctx, "restart", unit)
}

// Unit is the state of a systemd unit.
type Unit struct {
	Active bool
	// Invocation changes each time the unit starts.
	Invocation string
}

// Unit returns a unit's state.
func (h Host) Unit(ctx context.Context, name string) (Unit, error) {
	out, err := h.Run(ctx, Command{Path: "systemctl", Args: []string{"show", "--property=ActiveState,InvocationID", name}})
	var unit Unit
	for line := range strings.Lines(out.Stdout) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "ActiveState":
			unit.Active = value == "active"
		case "InvocationID":
			unit.Invocation = value
		}
	}
	return unit, err
}

// UnitError returns the most telling error that a unit has logged since a time, if any.
func (h Host) UnitError(ctx context.Context, name string, since time.Time) string {
	out, _ := h.Run(ctx, Command{Path: "journalctl", Args: []string{
		"--unit=" + name, fmt.Sprintf("--since=@%d", since.Unix()), "--lines=300", "--output=cat", "--no-pager", "--quiet",
	}})
	return ErrorLine(out.Stdout)
}

// StopSystemContainer ends the kube-system containers of a name. The kubelet starts them again.
func (h Host) StopSystemContainer(ctx context.Context, name string) error {
	ctr := func(args ...string) (Output, error) {
		return h.Run(ctx, Command{Path: "ctr", Args: append([]string{"--namespace", "k8s.io"}, args...)})
	}
	filter := fmt.Sprintf(`labels."io.kubernetes.pod.namespace"==kube-system,labels."io.kubernetes.container.name"==%s`, name)
	out, err := ctr("containers", "list", "--quiet", filter)
	for _, id := range strings.Fields(out.Stdout) {
		// A container that has exited is still listed, but has no task.
		if out, killErr := ctr("tasks", "kill", id); killErr != nil && !strings.Contains(out.Stderr, "not found") {
			err = errors.Join(err, killErr)
		}
	}
	return err
}
