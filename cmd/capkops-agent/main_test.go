package main

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
)

func TestProgram(t *testing.T) {
	g := NewWithT(t)
	program := filepath.Join(t.TempDir(), "capkops-agent")
	out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, ".").CombinedOutput()
	g.Expect(err).NotTo(HaveOccurred(), string(out))

	file, err := os.Stat(program)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(file.Size()).To(BeNumerically("<=", 30_000_000))

	info, err := buildinfo.ReadFile(program)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(info.Deps).To(ContainElement(HaveField("Path", "k8s.io/client-go")))
	g.Expect(info.Deps).NotTo(ContainElement(HaveField("Path", MatchRegexp(
		`(?i)kops|cluster-api|controller-runtime|aws|azure|cloud|google\.golang\.org/api|digitalocean|linode|scaleway|spotinst`))))

	// An older agent installs this one only if it answers so.
	g.Expect(exec.Command(program, "version").Output()).To(HavePrefix("capkops-agent "))

	out, err = exec.Command(program, "no-such-command").CombinedOutput()
	g.Expect(err).To(MatchError("exit status 2"))
	g.Expect(out).To(ContainSubstring("unknown command"))
}
