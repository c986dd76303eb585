package host

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

// A transaction is a script named dpkg, in a session of its own and with no environment, as sudo and
// apt leave the real one. It writes to both streams until it is told to commit.
const (
	transaction = `#!/bin/sh
echo $$ >"$1/began"
until [ -e "$1/commit" ] || [ ! -d "$1" ]; do echo unpacking; echo unpacking >&2; sleep 0.02; done
echo done && echo done >&2 && : >"$1/committed"
`
	caller = `echo $$ >"$0/caller"; env -i setsid "$0/dpkg" "$0"; exec sleep 600`
)

func newTransaction(t *testing.T) (*WithT, Disk) {
	t.Parallel()
	g, disk := NewWithT(t), Disk{Root: t.TempDir()}
	// Written by another process, so that no child of this one holds it open.
	g.Expect(exec.Command("sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, disk.Path("/dpkg"), transaction).Run()).To(Succeed())
	return g, disk
}

func callerOf(dir, owner string) Command {
	return Command{Path: "sh", Args: []string{"-c", caller, dir}, Owner: owner}
}

// expectCommit sees that a package manager outlasts what is ending it, and that the rest is ended after it.
func expectCommit(g *WithT, disk Disk, ended <-chan struct{}) {
	g.Consistently(ended, "300ms").ShouldNot(BeClosed())
	g.Expect(disk.Write("/commit", nil, Mode(0o600))).To(Succeed())
	g.Eventually(ended, "1m").Should(BeClosed())
	g.Expect(disk.Exists("/committed")).To(BeTrue())
	pid, _ := disk.Read("/caller")
	g.Eventually(func() []byte {
		line, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/cmdline")
		return line
	}, "1m").Should(BeEmpty())
}

func inBackground(do func()) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		do()
	}()
	return ended
}

func TestPackageManagerOutlastsTheTimeLimit(t *testing.T) {
	g, disk := newTransaction(t)
	ctx, cancel := context.WithCancel(t.Context())
	var out Output
	var err error
	ended := inBackground(func() { out, err = Linux{}.Run(ctx, callerOf(disk.Root, rand.Text())) })
	g.Eventually(disk.Exists, "1m").WithArguments("/began").Should(BeTrue())
	cancel()
	expectCommit(g, disk, ended)
	g.Expect(err).To(HaveOccurred())
	g.Expect([]string{out.Stdout, out.Stderr}).To(HaveEach(HaveSuffix("done\n")))
}

func TestPackageManagerOutlastsTheAgent(t *testing.T) {
	const variable = "TEST_AS_AGENT"
	if dir, owner, found := strings.Cut(os.Getenv(variable), " "); found {
		_, _ = Linux{}.Run(t.Context(), callerOf(dir, owner))
		return
	}
	g, disk := newTransaction(t)
	owner := rand.Text()
	agent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	agent.Env = append(os.Environ(), variable+"="+disk.Root+" "+owner)
	g.Expect(agent.Start()).To(Succeed())
	g.Eventually(disk.Exists, "1m").WithArguments("/began").Should(BeTrue())
	g.Expect(agent.Process.Kill()).To(Succeed())
	g.Expect(agent.Wait()).NotTo(Succeed())

	Linux{}.End(owner[:len(owner)-1]) // Another owner's commands are not waited for.
	expectCommit(g, disk, inBackground(func() { Linux{}.End(owner) }))
}

func TestOwnedCommandKeepsItsStatusAndOutput(t *testing.T) {
	g := NewWithT(t)
	out, err := Linux{}.Run(t.Context(), Command{Path: "sh", Args: []string{"-c", `echo a; echo b >/dev/stderr; exit 3`}, Owner: rand.Text()})
	g.Expect(err).To(MatchError("sh: exit status 3"))
	g.Expect(out).To(Equal(Output{Stdout: "a\n", Stderr: "b\n"}))
	_, err = Linux{}.Run(t.Context(), Command{Path: filepath.Join(t.TempDir(), "absent"), Owner: rand.Text()})
	g.Expect(err).To(MatchError(os.ErrNotExist))
}

func TestUnitOfAControlGroup(t *testing.T) {
	g, units := NewWithT(t), []string{NodeupUnit}
	g.Expect(inUnit("/system.slice/kops-configuration.service", units)).To(BeTrue())
	g.Expect(inUnit("/docker/ab/system.slice/kops-configuration.service/inner", units)).To(BeTrue())
	g.Expect(inUnit("/system.slice/not-kops-configuration.service", units)).To(BeFalse())
}
