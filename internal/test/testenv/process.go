package testenv

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"time"
)

// Process is a binary that runs in the background and logs to a file.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
	err     error
}

// StartProcess starts cmd, and sends its output to a new file in the API server's Dir.
func (s *APIServer) StartProcess(cmd *exec.Cmd) (*Process, error) {
	log, err := os.CreateTemp(s.Dir, "*.log")
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	p := &Process{cmd: cmd, logPath: log.Name(), exited: make(chan struct{})}
	err = cmd.Start()
	_ = log.Close() // The child has its own copy.
	if err != nil {
		return nil, fmt.Errorf("starting %s, which make builds into bin/: %w", cmd.Args[0], err)
	}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// WaitReady waits until the process answers /readyz at addr.
func (p *Process) WaitReady(addr string) error {
	deadline := time.After(2 * time.Minute)
	probe := http.Client{Timeout: 5 * time.Second}
	for {
		if response, err := probe.Get("http://" + addr + "/readyz"); err == nil {
			_ = response.Body.Close()
			if response.StatusCode == http.StatusOK {
				return nil
			}
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended before it was ready:\n%s", p.cmd.Args[0], p.Log())
		case <-deadline:
			return fmt.Errorf("%s was not ready in two minutes:\n%s", p.cmd.Args[0], p.Log())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Signal sends a signal, waits for the process to end, and returns how it ended.
func (p *Process) Signal(signal os.Signal) error {
	_ = p.cmd.Process.Signal(signal) // Fails only if it has ended already.
	<-p.exited
	return p.err
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill ends the process at once.
func (p *Process) Kill() { _ = p.Signal(os.Kill) }

// Log returns what the process has written so far.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// FreeAddress returns a loopback address on which nothing listens.
func FreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// CoreLog returns what Cluster API's core manager has logged.
func (s *APIServer) CoreLog() string { return s.core.Log() }

func (s *APIServer) startCore(flags []string) error {
	health, err := FreeAddress()
	if err != nil {
		return err
	}
	webhooks := s.Env.WebhookInstallOptions
	s.core, err = s.StartProcess(exec.Command("cluster-api-core", append([]string{
		"--kubeconfig=" + s.KubeconfigPath(),
		"--health-addr=" + health,
		"--diagnostics-address=0",
		"--webhook-port=" + strconv.Itoa(webhooks.LocalServingPort),
		"--webhook-cert-dir=" + webhooks.LocalServingCertDir,
	}, flags...)...))
	if err != nil {
		return err
	}
	return s.core.WaitReady(health)
}
