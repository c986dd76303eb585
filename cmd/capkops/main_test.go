package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/test/teststore"
)

const runMain = "CAPKOPS_TEST_RUN_MAIN"

// TestMain lets the test binary act as capkops, which is slow to link.
func TestMain(m *testing.M) {
	if os.Getenv(runMain) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func capkops(args ...string) (stdout, stderr string, status int) {
	return capkopsWith(nil, args...)
}

// capkopsWith runs capkops with no way to find credentials or a cluster but those in env.
func capkopsWith(env []string, args ...string) (stdout, stderr string, status int) {
	var out, errs strings.Builder
	command := exec.Command(os.Args[0], args...)
	command.Env = append([]string{
		runMain + "=1", "AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "HOME=/nonexistent",
	}, env...)
	command.Stdout, command.Stderr = &out, &errs
	_ = command.Run() // The status tells.
	return out.String(), errs.String(), command.ProcessState.ExitCode()
}

func TestStreamsAndStatus(t *testing.T) {
	g := NewWithT(t)
	cases, err := teststore.Cases("")
	g.Expect(err).NotTo(HaveOccurred())
	store, err := cases[0].Lay(t.TempDir())
	g.Expect(err).NotTo(HaveOccurred())
	digests := teststore.NodeupDigests()
	render := []string{
		"render", "--state", store.URL(), "--name", store.ClusterName, "--config-source", "served", "--output", "kops-user-data",
		"--nodeup-sha256", "amd64=" + digests[0].SHA256 + ",arm64=" + digests[1].SHA256,
	}

	stdout, stderr, status := capkops(append(render, "--instance-group", "nodes")...)
	g.Expect(cases[0].UserData("nodes")).To(BeEquivalentTo(stdout))
	g.Expect(stderr).To(BeEmpty())
	g.Expect(status).To(BeZero())

	for _, wrong := range []string{"--instance-group=gone", "--kubernetes-version=1.99.0", "--config=gone.yaml", "--unknown", "extra"} {
		stdout, stderr, status = capkops(append(render, wrong)...)
		g.Expect(stdout).To(BeEmpty())
		g.Expect(stderr).To(MatchRegexp(`^Error: .+\n$`))
		g.Expect(status).To(Equal(1))
	}

	for _, asked := range []string{"--version", "version"} {
		stdout, stderr, status = capkops(asked)
		g.Expect(stdout + stderr).To(Equal("capkops version dev\n"))
		g.Expect(status).To(BeZero())
	}
}
