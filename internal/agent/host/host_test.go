package host

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestRun(t *testing.T) {
	g := NewWithT(t)
	out, err := Linux{}.Run(t.Context(), Command{Path: "sh", Args: []string{"-c", `echo "$A $PWD"; echo why >&2; exit 3`}, Env: []string{"A=b"}})
	g.Expect(err).To(MatchError("sh: exit status 3"))
	g.Expect(out).To(Equal(Output{Stdout: "b /\n", Stderr: "why\n"}))
}

func TestRunEndsChildProcesses(t *testing.T) {
	g := NewWithT(t)
	disk := Disk{Root: t.TempDir()}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		_, _ = Linux{}.Run(ctx, Command{Path: "sh", Args: []string{"-c", `sleep 600 & echo $! >"$0"; wait`, disk.Path("/pid")}})
	}()
	g.Eventually(disk.Read, "1m").WithArguments("/pid").Should(HaveSuffix("\n"))
	pid, _ := disk.Read("/pid")
	binary := func() []byte {
		line, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/cmdline")
		return line
	}
	g.Eventually(binary, "1m").Should(ContainSubstring("600"))
	cancel()
	g.Eventually(binary, "1m").Should(BeEmpty())
}

func TestErrorLine(t *testing.T) {
	const exited = "kubelet.service: Main process exited, code=exited, status=1/FAILURE"
	const noise = "\n" + exited + "\nStarted kubelet.service - Kubernetes Kubelet Server.\nI1225 07:00:03.000000 9 server.go:1] starting"
	for log, want := range map[string]string{
		"E1225 07:00:00.000000 9 run.go:72] \"command failed\" err=\"bad flag\"\nE1225 07:00:01.000000 9 a.go:1] minor": `"command failed" err="bad flag"`,
		"kubelet.service: Failed to execute /usr/local/bin/kubelet: Exec format error":                                  "kubelet.service: Failed to execute /usr/local/bin/kubelet: Exec format error",
		"W1225 07:00:00.000000 9 executor.go:1] error running task":                                                     "error running task",
		"libc.so.6: version not found": "libc.so.6: version not found",
		"":                             exited,
	} {
		NewWithT(t).Expect(ErrorLine(log + noise)).To(Equal(want))
	}
}

func TestInstallDir(t *testing.T) {
	g, disk := NewWithT(t), Disk{Root: t.TempDir()}
	g.Expect(disk.Agent()).To(Equal("/opt/kops/bin/capkops-agent"))
	g.Expect(disk.MakeDir("/var/lib/toolbox", 0o755)).To(Succeed())
	g.Expect(disk.Agent()).To(Equal("/opt/kops/bin/capkops-agent"), "someone has run toolbox")
	g.Expect(disk.MakeDir("/var/lib/toolbox/kops/bin", 0o755)).To(Succeed())
	g.Expect(disk.Agent()).To(Equal("/var/lib/toolbox/kops/bin/capkops-agent"))
	for _, dir := range []string{"/opt/kops", "/var/lib/toolbox/kops"} {
		unit := "[Service]\nExecStart=" + dir + "/bin/nodeup --conf=" + dir + "/conf/kube_env.yaml --v=8\n"
		g.Expect(disk.Write(UnitDir+NodeupUnit, []byte(unit), Mode(0o644))).To(Succeed())
		g.Expect(disk.InstallDir()).To(Equal(dir))
	}
}

func TestAttributesGoToTheFileThatWasWritten(t *testing.T) {
	g, disk := NewWithT(t), Disk{Root: t.TempDir()}
	g.Expect(disk.Write("/secret", nil, Mode(0o600))).To(Succeed())
	g.Expect(disk.Fill("/dir/file", Mode(0o666), func(io.Writer) error {
		temp := disk.Path("/dir/" + TempName)
		return errors.Join(os.Remove(temp), os.Symlink("../secret", temp))
	})).To(Succeed())
	g.Expect(os.Stat(disk.Path("/secret"))).To(WithTransform(AttributesOf, Equal(Mode(0o600))))
}

func TestOverwriteFollowsNoLink(t *testing.T) {
	g, disk := NewWithT(t), Disk{Root: t.TempDir()}
	g.Expect(errors.Join(disk.Write("/secret", []byte("old"), Mode(0o600)), disk.Symlink("secret", "/file"))).To(Succeed())
	g.Expect(disk.Overwrite("/file", []byte("new"))).NotTo(Succeed())
	g.Expect(disk.Read("/secret")).To(BeEquivalentTo("old"))
}
