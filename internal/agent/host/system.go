package host

import (
	"context"
	"crypto/rand"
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
	// Owner is set for a command that may run a package manager. Such a command outlives the agent
	// until End, and does not end with its context while a package manager runs.
	Owner string
}

// outputDelay is how long the output of a command that has ended may take.
const outputDelay = 2 * time.Second

// Output is the end of what a process wrote.
type Output struct{ Stdout, Stderr string }

// System is all that the agent asks of the operating system besides files.
type System interface {
	Run(ctx context.Context, command Command) (Output, error)
	// Sync makes durable what other processes have written.
	Sync()
	// End kills what is left of an owner's commands, once no package manager is among it.
	End(owner string)
	// AwaitPackageManagers waits until none runs in any of the systemd units, and reports whether one did.
	AwaitPackageManagers(units ...string) (waited bool)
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
	cmd.WaitDelay = outputDelay
	var err error
	if command.Owner == "" {
		err = cmd.Run()
	} else {
		err = runOwned(cmd, command.Owner)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", filepath.Base(command.Path), err)
	}
	return Output{Stdout: string(stdout), Stderr: string(stderr)}, err
}

func runOwned(cmd *exec.Cmd, owner string) error {
	for _, stream := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		r, err := startRelay(*stream)
		if err != nil {
			return err
		}
		defer r.finish()
		*stream = r.input
	}
	mark := owner + "/" + rand.Text()
	cmd.Env = append(cmd.Env, ownerVariable+mark)
	cmd.WaitDelay = 0
	cmd.Cancel = func() error {
		end(mark, cmd.Process.Pid)
		return nil
	}
	return cmd.Run()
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
func (d Disk) BootID() (string, error) {
	id, err := d.Read("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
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
