package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const (
	kubeletComplaint = "failed to parse kubelet flag: unknown flag: --register-schedulable"
	servingCertPath  = "/srv/kubernetes/kubelet-server.crt"
	proxyKubeconfig  = "/var/lib/kube-proxy/kubeconfig"
)

var (
	certificatePaths = []string{host.Kubeconfig, servingCertPath, proxyKubeconfig}
	oldCacheEntry    = host.NodeupCache + "/sha256:" + strings.Repeat("0", 64) + "_kubelet"
)

type unit struct {
	active, crashing     bool
	busy, failed, daemon bool
	starts               int
	// loaded is the configuration that it read when it started.
	loaded string
}

// Sync implements host.System.
func (p *process) Sync() {
	if p.change(host.Relink, "sync") == nil {
		p.locked(func() { clear(p.unsynced) })
	}
}

// End implements host.System.
func (p *process) End(owner string) {
	p.record("end commands")
	if p.os != nil {
		host.Linux{}.End(owner)
	}
}

// AwaitPackageManagers implements host.System.
func (p *process) AwaitPackageManagers(units ...string) bool {
	for _, unit := range units {
		p.record("await package managers in " + unit)
	}
	return false
}

// Run implements host.System. A stand-in binary prints its own content when asked for its version.
func (p *process) Run(ctx context.Context, c host.Command) (host.Output, error) {
	switch {
	case p.dead.Load():
		return host.Output{}, errDead
	case p.os != nil && slices.Contains(packageTools, c.Path):
		return p.os.run(ctx, c)
	case c.Path == "xz":
		return host.Linux{}.Run(ctx, c)
	case c.Path == "systemctl":
		return p.systemctl(c.Args)
	case c.Path == "journalctl" && c.Args[0] == "--unit="+host.NodeupUnit:
		return host.Output{Stdout: "W1225 07:00:00.000000 9 main.go:1] got error running nodeup (will retry in 30s): " + p.nodeupError}, nil
	case c.Path == "bash":
		return p.script(c)
	case c.Path == "journalctl" && isApp(strings.TrimPrefix(c.Args[0], "--unit=")):
		return host.Output{Stdout: appComplaint + "\napp.service: Failed with result 'exit-code'.\n"}, nil
	case c.Path == "journalctl":
		return host.Output{Stdout: `E1225 07:00:00.000000 9 run.go:72] "command failed" err="` + kubeletComplaint + "\"\nkubelet.service: Failed with result 'exit-code'.\n"}, nil
	case c.Path == "modprobe", c.Path == "sysctl":
		p.record(c.Path + " " + c.Args[0])
		return host.Output{}, nil
	case c.Path == "ctr":
		p.record("ctr " + strings.Join(c.Args[2:], " "))
		return host.Output{Stdout: "abc\n"}, nil
	case strings.HasPrefix(c.Args[0], "--conf="):
		return p.nodeup(ctx, strings.TrimPrefix(c.Args[0], "--conf="))
	}
	return host.Output{Stdout: p.read(strings.TrimPrefix(c.Path, p.disk.Root))}, nil
}

func (p *process) systemctl(args []string) (out host.Output, err error) {
	if args[0] == "show" {
		p.packageUnit(args)
		p.locked(func() {
			out.Stdout = p.unit(args[2]).show() + p.showDefinition(args[2])
		})
		return out, nil
	}
	line := strings.Join(args, " ")
	if err := p.change(host.Relink, "systemctl "+line); err != nil {
		return out, err
	}
	p.record(line)
	switch {
	case line == p.refuseToRun:
		return host.Output{Stderr: "Access denied"}, errors.New("exit status 1")
	case p.kopsOwn && slices.Contains(args, host.AgentUnit):
		return out, p.agentUnit(args)
	case isApp(args[len(args)-1]):
		return out, p.appUnit(args[0], args[len(args)-1])
	case p.packageUnit(args):
	case line == "start --no-block "+host.NodeupUnit:
		p.startNodeupUnit()
	case args[0] == "start" || args[0] == "daemon-reload" || isHook(args[len(args)-1]):
		p.otherUnits(args)
	case args[0] == "stop" && args[1] == host.KubeletUnit:
		p.locked(func() { p.units[host.KubeletUnit].active = false })
	case args[0] == "restart":
		p.start(args[1])
	case args[0] == "reboot":
		p.shutDown.Store(true)
		p.kill()
	}
	return out, nil
}

// unit needs the machine's lock.
func (m *machine) unit(name string) *unit {
	if m.units[name] == nil {
		m.units[name] = &unit{}
	}
	return m.units[name]
}

func (u *unit) show() string {
	state := "inactive"
	switch {
	case u.active && u.crashing:
		u.starts++
	case u.active:
		state = "active"
	case u.failed:
		state = "failed"
	}
	shown := "ActiveState=" + state + "\n"
	if u.starts > 0 {
		shown += fmt.Sprintf("InvocationID=%d\n", u.starts)
	}
	if u.active && u.daemon {
		shown += "SubState=running\n"
	}
	if u.busy {
		shown += "Job=7\n"
	}
	return shown
}

// start starts a unit. The kubelet runs only with a configuration of its own version.
func (m *machine) start(name string) {
	m.locked(func() {
		u := m.units[name]
		u.active, u.loaded = true, m.read("/etc/containerd/config.toml")
		u.starts++
		u.crashing = name == host.KubeletUnit && m.read(kubeletPath) != "Kubernetes "+m.read("/etc/sysconfig/kubelet")
	})
	m.restartHooksThatRequire(name)
	m.heartbeat()
}

func (m *machine) heartbeat() {
	m.locked(func() {
		if u := m.units[host.KubeletUnit]; !u.active || u.crashing || m.cable.isPulled() {
			return
		}
		patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"True"}],"nodeInfo":{"kubeletVersion":%q,"bootID":%q}}}`,
			strings.TrimPrefix(m.read(kubeletPath), "Kubernetes "), strings.TrimSpace(m.read(bootIDPath)))
		// The next heartbeat makes up for one that fails.
		_, _ = admin.CoreV1().Nodes().Patch(m.t.Context(), m.name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	})
}

type bootConfig struct {
	Version, Kubelet, Containerd string
	ConfigBase                   string `json:",omitempty"`
	// Files are written as they are, and Hooks as units.
	Files, Hooks map[string]string `json:",omitempty"`
}

type writtenFile struct{ path, content string }

// nodeup behaves as the real one does: it downloads nothing that is cached, syncs nothing, exits 0
// when the Node is Ready, and does not restart containerd for its configuration.
func (p *process) nodeup(ctx context.Context, conf string) (host.Output, error) {
	p.record("nodeup")
	out := host.Output{Stdout: p.read(p.disk.Nodeup()) + "\n"}
	fail := func(err error) (host.Output, error) {
		out.Stderr = "F1225 07:00:00.000000 7 main.go:1] error running nodeup: " + err.Error()
		return out, errors.New("exit status 255")
	}
	var config bootConfig
	if err := json.Unmarshal([]byte(p.read(conf)), &config); err != nil {
		return fail(err)
	}
	kubelet, err := p.disk.Read(host.NodeupCache + "/sha256:" + config.Kubelet + "_kubelet")
	if err != nil {
		return fail(err)
	}
	n, err := admin.CoreV1().Nodes().Get(ctx, p.name, metav1.GetOptions{})
	if err != nil || p.cable.isPulled() {
		return fail(errors.New("kops-controller does not answer"))
	}
	conflict := isReady(n)
	p.locked(func() {
		conflict = conflict || p.conflicts > 0
		p.conflicts--
	})
	files := []writtenFile{{"/etc/containerd/config.toml", config.Containerd}, {"/etc/containerd/certs.d/new/hosts.toml", "new"}}
	for path, content := range config.Files {
		files = append(files, writtenFile{path, content})
	}
	if conflict {
		files = append(files, writtenFile{"/usr/local/bin/.writefile123", "Kuber"})
	} else {
		files = append(append(files, p.issueCertificates()...), writtenFile{kubeletPath, string(kubelet)}, writtenFile{"/etc/sysconfig/kubelet", config.Version})
	}
	for _, file := range files {
		if err := p.change(host.Allocate, "nodeup writes "+file.path); err != nil {
			return fail(err)
		}
		if p.read(file.path) != file.content {
			p.put(file.path, file.content)
			p.locked(func() { p.unsynced[file.path] = file.content })
		}
	}
	if conflict {
		return out, nil
	}
	if err := p.installHooks(config.Hooks); err != nil {
		return fail(err)
	}
	if p.lateFailures.Add(-1) >= 0 {
		return fail(errors.New("a late task failed"))
	}
	if _, err := p.systemctl([]string{"restart", host.KubeletUnit, "--no-block"}); err != nil {
		return fail(err)
	}
	out.Stdout += "success"
	return out, nil
}

// startNodeupUnit is nodeup's run at a boot. It is no child of the agent, so no fault strikes it.
func (m *machine) startNodeupUnit() {
	if m.disk.Exists(holdPath) {
		return
	}
	conflict := isReady(must(admin.CoreV1().Nodes().Get(context.Background(), m.name, metav1.GetOptions{})))
	m.locked(func() {
		m.unit(host.NodeupUnit).busy = !conflict && m.nodeupError != ""
		conflict = conflict || m.conflicts > 0
		m.conflicts--
	})
	if conflict || m.nodeupError != "" {
		return
	}
	config := bootConfig{Containerd: "old"}
	_ = json.Unmarshal([]byte(m.read(m.disk.BootConfig())), &config) // That of a new machine is not JSON.
	for _, file := range append(m.issueCertificates(), writtenFile{"/etc/containerd/config.toml", config.Containerd}) {
		m.put(file.path, file.content)
	}
	for name := range config.Hooks {
		m.startHook(name)
	}
	m.record("nodeup ran at boot")
}

// issueCertificates returns a set that holds one new certificate throughout, so that a mixed set shows.
func (m *machine) issueCertificates() []writtenFile {
	issuing.Lock()
	defer issuing.Unlock()
	user := must(server.Env.AddUser(envtest.User{Name: "system:node:" + m.name, Groups: []string{"system:nodes"}}, nil)).Config()
	kubeconfig := string(must(clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"local": {Server: "https://" + m.cable.Addr().String(), CertificateAuthorityData: user.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"kubelet": {ClientCertificateData: user.CertData, ClientKeyData: user.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{"node": {Cluster: "local", AuthInfo: "kubelet"}},
		CurrentContext: "node",
	})))
	return []writtenFile{{servingCertPath, string(user.CertData)}, {host.Kubeconfig, kubeconfig}, {proxyKubeconfig, kubeconfig}}
}

// certificate returns the node's certificate, or an error if its files do not all hold the same.
func (m *machine) certificate() (string, error) {
	for _, path := range []string{host.Kubeconfig, proxyKubeconfig} {
		config, err := clientcmd.Load([]byte(m.read(path)))
		if err != nil || config.AuthInfos["kubelet"] == nil || string(config.AuthInfos["kubelet"].ClientCertificateData) != m.read(servingCertPath) {
			return "", fmt.Errorf("%s does not go with %s", path, servingCertPath)
		}
	}
	return m.read(servingCertPath), nil
}

type mirror struct {
	*httptest.Server
	files sync.Map
	dead  atomic.Bool
}

func newMirror(t *testing.T) *mirror {
	m := &mirror{}
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, found := m.files.Load(r.URL.Path)
		if !found || m.dead.Load() {
			http.Error(w, "gone", http.StatusServiceUnavailable)
			return
		}
		_, _ = w.Write(content.([]byte))
	}))
	t.Cleanup(m.Close)
	return m
}

func (m *mirror) publish(name string, content []byte) []node.Artifact {
	path := "/" + digestOf(content) + "/" + name
	m.files.Store(path, content)
	return []node.Artifact{{Architecture: runtime.GOARCH, URLs: []string{m.URL + path}, SHA256: digestOf(content), XZ: filepath.Ext(name) == ".xz"}}
}

var compressedNodeup = sync.OnceValue(func() []byte {
	xz := exec.Command("xz", "-0")
	xz.Stdin = bytes.NewReader([]byte("nodeup version 1.37.0"))
	return must(xz.Output())
})

// configuration is an upgrade of everything, with a kubelet of the given content.
func (m *machine) configuration(kubelet string) *node.Configuration {
	assets := m.mirror.publish("kubelet", []byte(kubelet))
	return &node.Configuration{
		KubernetesVersion: newVersion,
		KopsVersion:       "1.37.0",
		BootConfig:        must(json.Marshal(bootConfig{Version: newVersion, Kubelet: assets[0].SHA256, Containerd: "new"})),
		Environment:       []node.Variable{{Name: "AWS_REGION", Value: "eu-west-1"}, {Name: "no_proxy", Value: "*"}},
		Files:             []node.File{{Path: "/etc/added/new.conf", Mode: 0o640, Content: []byte("added")}},
		Nodeup:            m.mirror.publish("nodeup.xz", compressedNodeup()),
		Assets:            append(assets, node.Artifact{Architecture: "other", URLs: []string{m.mirror.URL + "/absent"}}),
		Agent:             m.mirror.publish("capkops-agent", []byte("capkops-agent new")),
		TrustedKeys:       public(clusterKey),
	}
}

func (m *machine) goodUpgrade() node.Body {
	return node.Body{Configuration: m.configuration("Kubernetes " + newVersion)}
}

func (m *machine) badUpgrade() node.Body {
	return node.Body{Configuration: m.configuration("a kubelet that will not start")}
}
