package agent

import (
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

// This file stands in for kOps's own user data, and for systemd where it starts and stops the agent.

const (
	podsAgent       = "capkops-agent of the pod"
	nodeupUnitFile  = "/lib/systemd/system/" + host.NodeupUnit
	kopsEnvironment = "PATH=/bin\nhttp_proxy=http://127.0.0.1:1\nhttps_proxy=http://127.0.0.1:1\nno_proxy=127.0.0.1\nNO_PROXY=127.0.0.1\n"
)

// newKopsMachine returns a node with no agent. Its kubelet's credential is the last file that nodeup wrote.
func newKopsMachine(t *testing.T, role string) *machine {
	t.Parallel()
	m := newMachine(t)
	m.kopsOwn = true
	m.agentStopped.Store(true)
	m.g.Expect(m.disk.Remove("/etc/capkops", "/etc/systemd", host.RunDir, m.disk.Agent(), m.disk.FallbackAgent())).To(Succeed())
	m.put(wantsDir+host.NodeupUnit, "link")
	m.put(nodeupUnitFile, "ExecStart=/opt/kops/bin/nodeup --conf=/opt/kops/conf/kube_env.yaml --v=8\n")
	m.put(host.ContainerdLicense, "license")
	boot := host.BootConfiguration{InstanceGroupName: "group", InstanceGroupRole: role, NodeupConfigHash: "hash"}
	if role == "Node" {
		boot.ConfigServer.CACertificates = string(m.authority())
	} else {
		boot.ClusterName = "invalid.." // A check of kops-controller would fail, and no resolver is asked for such a name.
	}
	m.put(m.disk.BootConfig(), string(must(yaml.Marshal(boot))))
	m.put(host.Kubeconfig, m.read(host.Kubeconfig))
	m.g.Expect(os.MkdirAll(m.disk.Path(host.RuntimeUnitDir), 0o755)).To(Succeed())
	time.Sleep(20 * time.Millisecond) // A tick of the file system's clock.
	return m
}

func (m *machine) authority() []byte {
	return must(clientcmd.RESTConfigFromKubeConfig([]byte(m.read(host.Kubeconfig)))).CAData
}

func (m *machine) enroll(binary string, keys ...ed25519.PrivateKey) (node.EnrollReport, error) {
	return Enroll(m.t.Context(), m.newProcess(nil).host(), m.timing, []byte(binary), public(keys...))
}

func (m *machine) enrolled() *machine {
	m.t.Helper()
	m.g.Expect(m.powerOn().enroll(podsAgent, clusterKey)).Error().NotTo(HaveOccurred())
	return m.awaitBaseline()
}

func (m *machine) unenroll() error {
	return Unenroll(m.t.Context(), m.newProcess(nil).host(), m.timing)
}

// tree returns the path of every file and directory.
func (m *machine) tree() (paths []string) {
	m.g.Expect(filepath.WalkDir(m.disk.Root, func(name string, _ fs.DirEntry, err error) error {
		paths = append(paths, strings.TrimPrefix(name, m.disk.Root))
		return err
	})).To(Succeed())
	return paths
}

func (m *machine) events() (history []string) {
	m.locked(func() { history = append(history, m.history...) })
	return history
}

func (m *machine) agentUnit(args []string) error {
	switch args[0] {
	case "enable":
		for _, name := range args[1:] {
			m.put(wantsDir+name, "link")
		}
	case "stop":
		for m.agentStopped.Store(true); !m.agentLives.TryLock(); time.Sleep(time.Millisecond) {
			if p := m.process.Load(); p != nil {
				p.terminate()
			}
		}
		m.agentLives.Unlock()
		m.locked(func() { m.unit(host.AgentUnit).active = false })
	case "start":
		if strings.Contains(m.read(m.disk.Agent()), "crashes") {
			return errors.New("exit status 1")
		}
		m.locked(func() { m.unit(host.AgentUnit).active = true })
		m.agentStopped.Store(false)
	}
	return nil
}

// bootControlPlane is the run of kOps's unit, which needs no API server there.
func (m *machine) bootControlPlane() {
	if !m.disk.IsControlPlane() {
		return
	}
	if !strings.Contains(m.nodeupError, "at once") {
		for _, file := range m.issueCertificates() {
			m.put(file.path, file.content)
		}
	}
	m.locked(func() {
		*m.unit(host.NodeupUnit) = unit{busy: strings.Contains(m.nodeupError, "retries"), failed: strings.Contains(m.nodeupError, "gives up")}
	})
}
