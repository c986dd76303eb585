package main

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
)

func TestBinary(t *testing.T) {
	g := NewWithT(t)
	binary := filepath.Join(t.TempDir(), "capkops-agent")
	out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, ".").CombinedOutput()
	g.Expect(err).NotTo(HaveOccurred(), string(out))

	file, err := os.Stat(binary)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(file.Size()).To(BeNumerically("<=", 30_000_000))

	info, err := buildinfo.ReadFile(binary)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(info.Deps).To(ContainElement(HaveField("Path", "k8s.io/client-go")))
	g.Expect(info.Deps).NotTo(ContainElement(HaveField("Path", MatchRegexp(
		`(?i)kops|cluster-api|controller-runtime|aws|azure|cloud|google\.golang\.org/api|digitalocean|linode|scaleway|spotinst`))))

	// An older agent installs this one only if it answers so.
	g.Expect(exec.Command(binary, "version").Output()).To(HavePrefix("capkops-agent "))

	out, err = exec.Command(binary, "no-such-command").CombinedOutput()
	g.Expect(err).To(MatchError("exit status 2"))
	g.Expect(out).To(ContainSubstring("unknown command"))
}

func TestRequestOfAPod(t *testing.T) {
	g := NewWithT(t)
	g.Expect(parseRequest(`{"format":1,"trustedKeys":["AQI="],"later":true}`)).To(HaveField("TrustedKeys", HaveLen(1)))
	g.Expect(parseRequest("")).Error().To(MatchError(ContainSubstring("CAPKOPS_ENROLL holds no request")))
	g.Expect(parseRequest(`{"format":2}`)).Error().To(MatchError(ContainSubstring("has format 2")))
}
