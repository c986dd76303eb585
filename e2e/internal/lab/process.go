package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	// runLabel marks the containers that last for one run.
	runLabel = "lab.run"
	patience = 5 * time.Minute
	// PollInterval is the time between two looks at what a test waits for.
	PollInterval = 400 * time.Millisecond
)

// Run runs one of the lab's programs, such as kubectl, and returns its standard output.
// The error has all that it wrote.
func Run(ctx context.Context, command ...string) (string, error) {
	return invocation{command: command}.run(ctx)
}

type invocation struct {
	command, env []string
	stdin        []byte
	// typed is the command as the transcript shows it. The lab's own commands have none.
	typed string
}

func (i invocation) with(env ...string) invocation {
	i.env = env
	return i
}

func (i invocation) run(ctx context.Context) (string, error) {
	var stdout bytes.Buffer
	var both terminal
	cmd := exec.CommandContext(ctx, i.command[0], i.command[1:]...)
	cmd.Env = append(os.Environ(), i.env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(i.stdin), io.MultiWriter(&stdout, &both), &both
	err := cmd.Run()
	if i.typed != "" {
		err = errors.Join(err, transcribe(i.typed, both.text.String(), err))
	}
	if err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s", strings.Join(i.command, " "), err, &both.text)
	}
	return stdout.String(), nil
}

func runAll(ctx context.Context, commands ...[]string) error {
	for _, command := range commands {
		if _, err := Run(ctx, command...); err != nil {
			return err
		}
	}
	return nil
}

// startService runs a server in the lab's own network, under Docker, which keeps its log and
// restarts it. One that is there already is replaced: docker restart can race with the restart policy,
// and leave it to be killed at each start.
func startService(ctx context.Context, name string, env []string, command ...string) error {
	if err := stopService(ctx, name); err != nil {
		return err
	}
	cache, err := os.Readlink("/lab/cached/debian")
	if err != nil {
		return err
	}
	cache = cache[:strings.LastIndex(cache, "/")]
	args := []string{
		"docker", "run", "--detach", "--name", name, "--label", runLabel, "--network=host", "--restart=on-failure",
		"--stop-signal=SIGTERM", "--volume=/lab:/lab", "--volume=" + cache + ":" + cache + ":ro",
		"--volume=/run/docker.sock:/run/docker.sock", "--volume=/usr/bin/docker:/usr/bin/docker:ro",
		"--volume=" + workloadDir + "/serviceaccount:/var/run/secrets/kubernetes.io/serviceaccount",
		"--env=PATH", "--env=AWS_EC2_METADATA_DISABLED",
	}
	for _, variable := range env {
		args = append(args, "--env", variable)
	}
	return runAll(ctx, append(append(args, "lab-base"), command...))
}

func stopService(ctx context.Context, name string) error {
	if exists, err := Host(name).Exists(ctx); err != nil || !exists {
		return err
	}
	remove := fmt.Sprintf("docker logs %[1]s >>/lab/logs/%[1]s.earlier.log 2>&1; docker rm --force %[1]s", name)
	return until(ctx, "the old "+name+" to go", func() error { return runAll(ctx, []string{"sh", "-c", remove}) })
}

func removeContainers(ctx context.Context) error {
	ids, err := Run(ctx, "docker", "ps", "--all", "--quiet", "--filter=label="+runLabel)
	if err != nil {
		return err
	}
	if ids != "" {
		if _, err := Run(ctx, append([]string{"docker", "rm", "--force", "--volumes"}, strings.Fields(ids)...)...); err != nil {
			return err
		}
	}
	return runAll(ctx, []string{"sh", "-c", "rm -rf " + hostsDir + " " + workloadDir + " " + filesDir + " " + requestLog + " /lab/logs/saved " + transcriptsDir + " " + machineLogsDir + "/*.host"})
}

// until repeats try until it succeeds, and returns its last error if it never does.
func until(ctx context.Context, what string, try func() error) error {
	deadline := time.After(patience)
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-deadline:
			return fmt.Errorf("waited %s for %s: %w", patience, what, err)
		case <-time.After(PollInterval):
		}
	}
}

func timed(what string, start func() error) error {
	began := time.Now()
	if err := start(); err != nil {
		return fmt.Errorf("starting %s: %w", what, err)
	}
	fmt.Printf("lab: %s took %s\n", what, time.Since(began).Round(time.Second))
	return nil
}

func bash(script string) []string { return []string{"bash", "-euo", "pipefail", "-c", script} }
