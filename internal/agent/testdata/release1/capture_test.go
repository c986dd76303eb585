// This wrote the JSON files beside it, with the agent of the first release. Never edit those.
// To run it again, export commit 1e59abc, copy this file to its internal/agent, and there run
//
//	go test ./internal/agent -run TestCapture -capture DIRECTORY

package agent

import (
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

var captureDir = flag.String("capture", "", "where to write")

type capture struct {
	m     *machine
	state map[string]any
	once  sync.Once
}

// take copies the host's disk. Credentials are left out, since they are for this API server only.
func (c *capture) take() {
	c.once.Do(func() {
		m, disk := c.m, map[string]map[string]any{}
		m.g.Expect(filepath.WalkDir(m.disk.Root, func(name string, entry fs.DirEntry, err error) error {
			path := strings.TrimPrefix(name, m.disk.Root)
			if err != nil || path == "" {
				return err
			}
			file := map[string]any{"mode": must(entry.Info()).Mode()}
			switch content := m.read(path); {
			case entry.IsDir():
			case entry.Type() == fs.ModeSymlink:
				file["text"] = must(os.Readlink(name))
			case strings.Contains(content, "client-key-data"):
				file["credential"] = host.Kubeconfig
			case strings.Contains(content, "BEGIN CERTIFICATE"):
				file["credential"] = servingCertPath
			case utf8.ValidString(content):
				file["text"] = content
			default:
				file["binary"] = []byte(content)
			}
			if file["credential"] != nil {
				file["renewed"] = !slices.Contains(c.state["credentials"].([]string), m.read(path))
			}
			disk[path] = file
			return nil
		})).To(Succeed())
		var active []string
		m.locked(func() {
			for name, u := range m.units {
				if u.active {
					active = append(active, name)
				}
			}
			slices.Sort(active)
			c.state["disk"], c.state["activeUnits"] = disk, active
		})
	})
}

// takeBefore takes the copy before the first change that holds the text, once the journal holds the other.
func (c *capture) takeBefore(change, journal string) {
	hook := func(_ *process, what string) {
		if strings.Contains(what, change) && strings.Contains(c.m.read(journalPath), journal) {
			c.take()
		}
	}
	c.m.onChange.Store(&hook)
}

func (c *capture) finish(r *testRun, want node.State) {
	r.send(node.StepApply)
	r.await(want)
	c.m.g.Eventually(func() []string { return c.m.disk.Glob(savedDir, stagingDir) }).Should(BeEmpty())
}

func (c *capture) changePackages(bad bool, want node.State) {
	to := installing(c.m.daemon("fresh", "1.0.0"), c.m.daemon("kept", "2.0.0"))
	to.Remove = []string{"leaving"}
	if bad {
		to.Install[1].Health.Text += " fails"
	}
	c.m.change(to, want)
}

func TestCapture(t *testing.T) {
	for name, run := range map[string]func(c *capture, m *machine){
		"at-rest": func(c *capture, m *machine) {
			c.finish(m.newRun(m.goodUpgrade()), node.StateSucceeded)
			m.g.Eventually(m.read).WithArguments(m.disk.FallbackAgent()).Should(Equal("capkops-agent new"))
			m.g.Consistently(m.files, "1s").Should(Equal(m.files()))
			c.take()
		},
		"upgrade-prepared": func(c *capture, m *machine) {
			r := m.newRun(m.goodUpgrade())
			r.send(node.StepPrepare)
			r.await(node.StatePrepared)
			c.take()
			c.finish(r, node.StateSucceeded)
		},
		"upgrade-applying": func(c *capture, m *machine) {
			c.takeBefore("nodeup writes /etc/sysconfig/kubelet", `"state":"Applying"`)
			c.finish(m.newRun(m.goodUpgrade()), node.StateSucceeded)
		},
		"upgrade-handing-over": func(c *capture, m *machine) {
			c.takeBefore(journalPath, `"successorStarted":true`)
			c.finish(m.newRun(m.goodUpgrade()), node.StateSucceeded)
		},
		"upgrade-rolling-back": func(c *capture, m *machine) {
			c.takeBefore(kubeletPath, `"state":"RollingBack"`)
			c.finish(m.newRun(m.badUpgrade()), node.StateRolledBack)
		},
		"rebooting": func(c *capture, m *machine) {
			m.put("/sys/module/br_netfilter", "")
			c.state["before"] = m.files()
			c.takeBefore("systemctl reboot", `"state":"Rebooting"`)
			c.finish(m.newRun(node.Body{Reboot: true}), node.StateSucceeded)
		},
		"canceled-on-a-full-disk": func(c *capture, m *machine) {
			r := m.newRun(node.Body{Reboot: true})
			r.send(node.StepPrepare)
			r.await(node.StatePrepared)
			m.full.Store(true)
			r.send(node.StepCancel)
			r.await(node.StateCancelled)
			m.g.Consistently(m.files, "1s").Should(Equal(m.files()))
			c.take()
		},
		"packages-applying": func(c *capture, _ *machine) {
			c.takeBefore("bash health kept 2.0.0", `"state":"Applying"`)
			c.changePackages(false, node.StateSucceeded)
		},
		"packages-rolling-back": func(c *capture, _ *machine) {
			c.takeBefore("/usr/local/bin/leaving", `"state":"RollingBack"`)
			c.changePackages(true, node.StateRolledBack)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.put(reservePath, "")
			m.powerOn().change(installing(m.daemon("kept", "1.0.0"), m.daemon("leaving", "1.0.0"), m.daemon("bystander", "1.0.0")), node.StateSucceeded)
			m.g.Consistently(m.files, "1s").Should(Equal(m.files()))
			c := &capture{m: m, state: map[string]any{
				"nodeName": m.name, "nodeUID": m.uid, "mirror": m.mirror.URL, "before": m.files(),
				"credentials": []string{m.read(host.Kubeconfig), m.read(servingCertPath)},
			}}
			run(c, m)
			m.g.Expect(c.state).To(HaveKey("disk"))
			c.state["after"] = m.files()
			delete(c.state, "credentials")
			m.g.Expect(os.WriteFile(filepath.Join(*captureDir, name+".json"), append(must(json.MarshalIndent(c.state, "", "\t")), '\n'), 0o644)).To(Succeed())
		})
	}
}
