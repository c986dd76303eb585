package bootstrap_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

// files lists each file's name and content, without the scripts that the sandbox has been given to run.
func (s *sandbox) files() (files []string) {
	check(filepath.WalkDir(s.root, func(path string, entry fs.DirEntry, err error) error {
		if name := strings.TrimPrefix(path, s.root); err == nil && !entry.IsDir() && !strings.HasPrefix(name, "/script") {
			files = append(files, name+": "+s.read(name))
		}
		return err
	}))
	return files
}

// upgrade replaces what an in-place upgrade does, and returns that as files lists it.
func upgrade(box *sandbox) (files []string) {
	for _, name := range []string{
		"/opt/kops/bin/nodeup", "/opt/kops/bin/capkops-agent", "/opt/kops/conf/kube_env.yaml",
		node.AgentSettingsPath, "/etc/capkops/nodeup/igconfig/node/nodes/nodeupconfig.yaml",
	} {
		box.write(name, "newer")
		files = append(files, name+": newer")
	}
	return files
}

func (s *sandbox) mustBoot(userData []byte) {
	s.t.Helper()
	log, err := s.boot(userData)
	NewWithT(s.t).Expect(err).NotTo(HaveOccurred(), log)
}

func TestAFirstBootGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	g, box := NewWithT(t), newSandbox(t)
	userData := render(t, box.source(cloud(t, "minimal-1.34")), "", spec{
		Files: []bootstrapv1.File{{Path: "/etc/edited", Content: "first\n"}, {Path: "/run/volatile", Content: "third\n"}},
		PreNodeupCommands: []string{
			"echo edited >>/etc/edited",
			"test -e fixed",
			"test -e powered || kill -KILL $PPID",
			"cat /etc/edited /run/volatile >>ran",
		},
	}).UserData
	for _, fix := range []string{"fixed", "powered"} {
		_, err := box.boot(userData)
		g.Expect(err).To(HaveOccurred())
		g.Expect(box.read("calls")).NotTo(ContainSubstring("--install-systemd-unit"))
		box.write(fix, "")
		check(os.RemoveAll(box.path("run")))
	}
	box.mustBoot(userData)
	g.Expect(box.read("ran")).To(Equal("first\nedited\nthird\n"))
	g.Expect(box.read("calls")).NotTo(ContainSubstring("restart"))

	box.write(nodeupState, "failed")
	box.mustBoot(userData)
	g.Expect(box.read("ran")).To(Equal("first\nedited\nthird\n"))
	g.Expect(strings.Count(box.read("calls"), "--install-systemd-unit")).To(Equal(1))
	g.Expect(box.read("calls")).To(ContainSubstring("systemctl restart --no-block kops-configuration\n"))
}

func TestOnlyTheSameMachinesFirstBootCounts(t *testing.T) {
	t.Parallel()
	counted := spec{PreNodeupCommands: []string{"echo >>ran"}}

	t.Run("on an instance", func(t *testing.T) {
		g, box := NewWithT(t), newSandbox(t)
		from := box.source(cloud(t, "minimal-1.34"))
		userData, runs := render(t, from, "", counted).UserData, 0
		expectRun := func(why string) {
			t.Helper()
			box.mustBoot(userData)
			runs++
			g.Expect(box.read("ran")).To(HaveLen(runs), why)
		}
		// Each of these outranks those before it.
		sources := []string{"etc/machine-id", "sys/class/dmi/id/product_uuid", "sys/class/dmi/id/board_asset_tag", "var/lib/cloud/data/instance-id"}
		for i, source := range sources {
			for _, instance := range []string{"node", "from-its-image"} {
				box.write(source, fmt.Sprintf("i-%s-%d\n", instance, i))
				expectRun(source)
			}
			for _, lesser := range sources[:i] {
				box.write(lesser, "i-changed\n")
			}
			box.mustBoot(userData)
			g.Expect(box.read("ran")).To(HaveLen(runs), source)
		}

		check(os.RemoveAll(box.path("etc")))
		expectRun("Container-Optimized OS has rebooted")
		g.Expect(box.path("etc/systemd/system/capkops-bootstrap.service")).To(BeAnExistingFile())
	})

	t.Run("on a reused host", func(t *testing.T) {
		g, box := NewWithT(t), newSandbox(t)
		group := onlyGroup(t, box.source(&metal(t, teststore.MetalOptions{}).Store))
		machine := func(key string) []byte {
			return must(group.Render(bootstrap.Request{Spec: counted, Host: &bootstrap.Host{Name: "worker", PrivateKey: []byte(key)}})).UserData
		}
		box.mustBoot(machine("first"))
		box.write(sentinel, "success")
		box.mustBoot(machine("second"))
		g.Expect(box.read("etc/kubernetes/kops/pki/machine/private.pem")).To(Equal("second"))
		g.Expect(box.read("calls")).To(ContainSubstring("systemctl stop capkops-bootstrap\n"))
		g.Expect(box.path(sentinel)).NotTo(BeAnExistingFile())

		box.write("sys/class/dmi/id/product_uuid", "a new mainboard")
		box.mustBoot(machine("second"))
		g.Expect(box.read("ran")).To(HaveLen(2))
	})
}

func TestRunsOnceKnowsTheFirstReleasesUserData(t *testing.T) {
	for _, name := range []string{"minimal-1.34", "complex"} {
		for _, limit := range []int32{1_000_000, 12_000} {
			g := NewWithT(t)
			current := string(render(t, source(cloud(t, name)), "", spec{MaxUserDataBytes: limit, Files: []bootstrapv1.File{{Path: "/a", Content: noise(1000)}}}).UserData)
			g.Expect(strings.Contains(current, "<<'END.' | gzip -d")).To(Equal(limit == 12_000))
			g.Expect(bootstrap.RunsOnce([]byte(current))).To(BeTrue())
			// The first release's script starts with the options, whatever text of a user's follows.
			released := strings.Replace(current, "# capkops: runs once\n", "", 1) + current
			g.Expect(released).To(ContainSubstring("#!/bin/bash\nset -o errexit"))
			g.Expect(bootstrap.RunsOnce([]byte(released))).To(BeFalse())
		}
	}
	NewWithT(t).Expect(bootstrap.RunsOnce(nil)).To(BeFalse())
}

func TestADownloadThatFailsIsNamedOnce(t *testing.T) {
	t.Parallel()
	g, box := NewWithT(t), newSandbox(t)
	from := box.source(cloud(t, "minimal-1.34"))
	from.Nodeup[0].URLs = []string{box.mirror.URL + "/missing"}
	box.write("bin/sleep", "#!/bin/sh\n")
	log, _ := box.start(render(t, from, "", spec{}).UserData)
	for range 3 {
		g.Eventually(log, patience).Should(gbytes.Say("All downloads failed"))
	}
	g.Expect(box.read(bootLog)).To(MatchRegexp(`^\S+ running kOps's nodeup script\n\S+ cannot download nodeup.*\n$`))
}

func TestTheWaitForTheKubeletNamesWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	for seconds, want := range map[int][]string{
		-100_000: {"waiting for nodeup", "waiting for the kubelet to register"},
		300:      {"nodeup has not finished in 5 minutes.*journalctl -u kops-configuration", "the kubelet has not registered in 5 minutes.*journalctl -u kubelet"},
	} {
		g, box := NewWithT(t), newSandbox(t)
		box.mustBoot(render(t, box.source(cloud(t, "minimal-1.34")), "", spec{}).UserData)
		box.write(bootLog, "")
		box.write("bin/sleep", "#!/bin/sh\necho slept\n")
		box.write(nodeupState, "activating")
		box.env = []string{fmt.Sprint("SECONDS=", seconds)}
		log, done := box.finish()
		for i, next := range []string{"inactive", "failed"} {
			g.Eventually(log, patience).Should(gbytes.Say(`(?s)%s.*slept.*slept.*slept`, want[i]))
			box.write(nodeupState, next)
		}
		g.Eventually(done, patience).Should(Receive(HaveOccurred()))
		g.Expect(box.read(bootLog)).To(MatchRegexp(`^\S+ %s.*\n\S+ %s.*\n\S+ nodeup failed: .*journalctl -u kops-configuration.*\n$`, want[0], want[1]))
		g.Expect(box.path("etc/capkops/finish.sh")).To(BeAnExistingFile(), "it must be able to go on")
	}
}

func TestTheAgentIsInstalledBesideNodeup(t *testing.T) {
	t.Parallel()
	for dir, toolboxFirst := range map[string]bool{"opt/kops/bin": false, "var/lib/toolbox/kops/bin": true} {
		g, box, agent := NewWithT(t), newSandbox(t), someAgent()
		agent.Binaries = []node.Artifact{box.publish("/agent", box.recorder("agent"))}
		if toolboxFirst {
			box.write("var/lib/toolbox/image", "")
		}
		box.mustBoot(must(onlyGroup(t, box.source(cloud(t, "minimal-1.34"))).Render(bootstrap.Request{Agent: agent})).UserData)
		box.write("var/lib/toolbox/image", "")
		box.write(nodeupState, "failed")
		_, done := box.finish()
		g.Eventually(done, patience).Should(Receive())
		g.Expect(os.ReadDir(box.path(dir))).To(HaveExactElements(HaveField("Name()", "capkops-agent"), HaveField("Name()", "nodeup")))
	}
}
