package bootstrap_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/onsi/gomega/gbytes"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

// sandbox runs user data with the real bash, curl and coreutils. The system's paths are moved
// under root, and the binaries that need privileges only note their arguments in root/calls.
type sandbox struct {
	t        *testing.T
	root     string
	mirror   *httptest.Server
	binaries map[string][]byte
	env      []string
}

// nodeupState is the file from which the sandbox's systemctl takes the state of nodeup's unit.
const nodeupState = "nodeup-state"

func newSandbox(t *testing.T) *sandbox {
	s := &sandbox{t: t, root: t.TempDir(), binaries: map[string][]byte{}}
	for _, dir := range []string{"bin", "tmp", "etc/systemd", "etc/apt/apt.conf.d", "var/lib/kubelet", "var/log"} {
		check(os.MkdirAll(s.path(dir), 0o755))
	}
	for _, name := range []string{"sysctl", "chown", "hostname"} {
		check(os.WriteFile(s.path("bin/"+name), s.recorder(name), 0o755))
	}
	move := fmt.Sprintf(`sed -E 's#(/etc/|/opt/|/run/|/var/lib/|/var/log/|/sys/class/)#%s\1#g; s#/bin/systemd-machine-id-setup#true#'`, s.root)
	state := fmt.Sprintf("#!/bin/sh\ncase $* in\n*is-active*) exec cat %[1]s ;;\n*is-failed*) exec grep -q failed %[1]s ;;\nesac\n", s.path(nodeupState))
	s.write(nodeupState, "inactive")
	check(
		os.WriteFile(s.path("bin/systemctl"), append([]byte(state), s.recorder("systemctl")...), 0o755),
		// The real one would wait for all that other tests have written.
		os.WriteFile(s.path("bin/sync"), []byte("#!/bin/sh\n"), 0o755),
		os.WriteFile(s.path("bin/move"), []byte("#!/bin/sh\n"+move+"\n"), 0o755),
		// Compressed user data shows its paths only once it is unpacked.
		os.WriteFile(s.path("bin/gzip"), []byte("#!/bin/sh\n"+must(exec.LookPath("gzip"))+" \"$@\" | move\n"), 0o755),
	)
	s.mirror = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if binary, found := s.binaries[request.URL.RequestURI()]; found {
			_, _ = w.Write(binary)
		} else {
			http.NotFound(w, request)
		}
	}))
	t.Cleanup(s.mirror.Close)
	return s
}

func (s *sandbox) path(name string) string { return filepath.Join(s.root, name) }

func (s *sandbox) read(name string) string {
	content, _ := os.ReadFile(s.path(name))
	return string(content)
}

func (s *sandbox) write(name, content string) {
	check(os.MkdirAll(filepath.Dir(s.path(name)), 0o755), os.WriteFile(s.path(name+".new"), []byte(content), 0o755), os.Rename(s.path(name+".new"), s.path(name)))
}

func (s *sandbox) recorder(name string) []byte {
	return fmt.Appendf(nil, "#!/bin/sh\necho %s \"$@\" >>%s\n", name, s.path("calls"))
}

// publish serves a binary for this machine's architecture.
func (s *sandbox) publish(uri string, binary []byte) node.Artifact {
	s.binaries[uri] = binary
	return node.Artifact{Architecture: runtime.GOARCH, URLs: []string{s.mirror.URL + uri}, SHA256: fmt.Sprintf("%x", sha256.Sum256(binary))}
}

// source is a store whose nodeup is a recorder, at a URL that bash would take apart if it could.
func (s *sandbox) source(store *teststore.Store) bootstrap.Source {
	nodeup, from := s.publish("/nodeup?a=1&b=$(false);c='", s.recorder("nodeup")), source(store)
	from.Nodeup = []controlplanev1.Binary{{Architecture: nodeup.Architecture, URLs: nodeup.URLs, SHA256: nodeup.SHA256}}
	return from
}

func (s *sandbox) command(script []byte) (*exec.Cmd, *gbytes.Buffer) {
	if !bytes.Contains(script, []byte(s.root+"/etc/")) {
		move := exec.Command(s.path("bin/move"))
		move.Stdin = bytes.NewReader(script)
		script = must(move.Output())
	}
	file := must(os.CreateTemp(s.root, "script"))
	must(file.Write(script))
	check(file.Close())
	command, log := exec.CommandContext(s.t.Context(), "bash", file.Name()), gbytes.NewBuffer()
	command.Dir, command.Stdout, command.Stderr = s.root, log, log
	command.Env = append([]string{"PATH=" + s.path("bin") + ":" + os.Getenv("PATH"), "TMPDIR=" + s.path("tmp"), "LC_ALL=C.UTF-8"}, s.env...)
	// A script that is still waiting when its test ends leaves no child behind.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	return command, log
}

// boot runs user data as cloud-init would, and returns what it logged.
func (s *sandbox) boot(userData []byte) (string, error) {
	command, log := s.command(userData)
	err := command.Run()
	return string(log.Contents()), err
}

// finish starts what the user data's unit would, and returns its log and its result.
func (s *sandbox) finish() (*gbytes.Buffer, <-chan error) {
	_, start, _ := strings.Cut(s.read("etc/systemd/system/capkops-bootstrap.service"), "ExecStart=/bin/bash ")
	script, _, _ := strings.Cut(start, "\n")
	return s.start(must(os.ReadFile(script)))
}

func (s *sandbox) start(script []byte) (*gbytes.Buffer, <-chan error) {
	command, log := s.command(script)
	check(command.Start())
	done, ended := make(chan error, 1), make(chan struct{})
	go func() { done <- command.Wait(); close(ended) }()
	s.t.Cleanup(func() { <-ended })
	return log, done
}

func filter(input []byte, binary string, args ...string) []byte {
	command := exec.Command(binary, args...)
	command.Stdin = bytes.NewReader(input)
	return must(command.Output())
}
