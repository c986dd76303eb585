package host

import (
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// relay carries a command's output to the agent through a process that outlives the agent. Without
// it the agent's death would break the pipe, and SIGPIPE would end a package manager.
type relay struct {
	// input is what the command writes to.
	input, output *os.File
	copied        chan struct{}
}

func startRelay(to io.Writer) (*relay, error) {
	source, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer release(source)
	output, sink, err := os.Pipe()
	if err != nil {
		release(input)
		return nil, err
	}
	defer release(sink)
	cmd := exec.Command("sh", "-c", "cat; exec cat >/dev/null")
	cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = source, sink, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		release(input)
		release(output)
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	r := &relay{input: input, output: output, copied: make(chan struct{})}
	go func() {
		defer close(r.copied)
		_, _ = io.Copy(to, output)
	}()
	return r, nil
}

// finish waits for the rest of the output, but not for a daemon that the command has left behind.
func (r *relay) finish() {
	release(r.input)
	_ = r.output.SetReadDeadline(time.Now().Add(outputDelay))
	<-r.copied
	release(r.output)
}
