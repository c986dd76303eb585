package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
)

const (
	oldVersion  = "v1.33.4"
	newVersion  = "v1.34.3"
	kubeletPath = "/usr/local/bin/kubelet"
	bootIDPath  = "/proc/sys/kernel/random/boot_id"
)

var machines atomic.Int64

// machine is a host in a temporary directory, with stand-ins for systemd, nodeup and the kubelet.
type machine struct {
	t      *testing.T
	g      *WithT
	name   string
	uid    types.UID
	disk   host.Disk
	cable  *cable
	mirror *mirror
	timing job.Timing
	// os is set on a machine with a real package manager.
	os *operatingSystem
	// kopsOwn is set on a machine whose agent comes and goes with a pod.
	kopsOwn bool
	// runs and sequence are the manager's.
	runs     int
	sequence uint64

	full, powerCut, shutDown atomic.Bool
	// guarded says that another agent has run the guard for the next start.
	guarded atomic.Bool
	// agentStopped keeps systemd from restarting the agent, and agentLives is held while one runs.
	agentStopped atomic.Bool
	agentLives   sync.Mutex
	// onChange sees each change to the host before it is made.
	onChange atomic.Pointer[func(p *process, what string)]
	process  atomic.Pointer[process]

	mu          sync.Mutex
	units       map[string]*unit
	unsynced    map[string]string
	history     []string
	boots       int
	afterBoot   []map[string]string
	conflicts   int
	refuseToRun string
	// nodeupError keeps nodeup's unit trying, and lateFailures fail the agent's nodeup after it has started the hooks.
	nodeupError  string
	lateFailures atomic.Int64
	// held are the hooks whose drop-ins systemd has loaded.
	held []string
	// apps are the definitions that systemd has loaded of the users' units.
	apps map[string]string
}

// newMachine returns a node as user data and nodeup leave it, with the agent not yet running.
func newMachine(t *testing.T) *machine { return newMachineIn(t, t.TempDir()) }

// newMachineInMemory is for tests with hundreds of hosts, which would spend half of their time on a real disk.
func newMachineInMemory(t *testing.T) *machine {
	root := must(os.MkdirTemp("/dev/shm", "capkops-host-"))
	t.Cleanup(func() { NewWithT(t).Expect(os.RemoveAll(root)).To(Succeed()) })
	return newMachineIn(t, root)
}

func newMachineIn(t *testing.T, root string) *machine {
	m := &machine{
		t: t, g: NewWithT(t), name: fmt.Sprintf("node-%d", machines.Add(1)),
		disk: host.Disk{Root: root}, cable: newCable(t), mirror: newMirror(t),
		unsynced: map[string]string{},
		units:    map[string]*unit{host.KubeletUnit: {}, host.ContainerdUnit: {}},
		timing: job.Timing{
			Poll: 10 * time.Millisecond, Retry: 30 * time.Millisecond, Resync: 200 * time.Millisecond, Settle: 10 * time.Millisecond,
			UnitSettle: 10 * time.Millisecond,
			Body:       time.Minute, Stall: time.Minute, Prepare: time.Minute, Apply: time.Minute, Rollback: time.Minute,
			Outage: time.Minute, Reboot: time.Minute, Upgrade: time.Minute, Boot: time.Minute,
			Patch: time.Minute, Repair: time.Minute, Lock: time.Minute,
		},
	}
	m.uid = must(admin.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.name}}, metav1.CreateOptions{})).UID
	for path, content := range map[string]string{
		bootIDPath:                    "boot-0\n",
		m.disk.Agent():                "capkops-agent old",
		m.disk.Nodeup():               "nodeup version 1.36.0",
		m.disk.BootConfig():           "old boot configuration",
		kubeletPath:                   "Kubernetes " + oldVersion,
		"/etc/sysconfig/kubelet":      oldVersion,
		"/usr/bin/containerd":         "containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7",
		"/usr/sbin/runc":              "runc version 1.3.0\nspec: 1.2.1",
		"/etc/containerd/config.toml": "old",
		"/etc/dropped.conf":           "dropped",
		host.SystemEnvironment:        "PATH=/bin\n",
		oldCacheEntry:                 "Kubernetes " + oldVersion,
		node.AgentSettingsPath: string(must(json.Marshal(node.AgentSettings{
			Format: node.Format, TrustedKeys: public(clusterKey), KopsVersion: "1.36.0", Files: []string{"/etc/dropped.conf"},
		}))),
	} {
		m.put(path, content)
	}
	for _, file := range m.issueCertificates() {
		m.put(file.path, file.content)
	}
	m.g.Expect(Install(t.Context(), m.newProcess(func() {}).host())).To(Succeed())
	m.start(host.ContainerdUnit)
	m.start(host.KubeletUnit)
	m.history = nil
	return m
}

func startMachine(t *testing.T) *machine {
	t.Parallel()
	return newMachine(t).powerOn()
}

// powerOn runs the agent as its unit says, and the kubelet's heartbeat, until the test ends.
func (m *machine) powerOn() *machine {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			m.runAgent(ctx)
			job.Sleep(ctx, m.timing.Poll)
		}
	})
	running.Go(func() {
		for job.Sleep(ctx, time.Second); ctx.Err() == nil; job.Sleep(ctx, time.Second) {
			m.heartbeat()
		}
	})
	m.t.Cleanup(func() {
		m.onChange.Store(nil)
		cancel()
		running.Wait()
	})
	return m
}

func (m *machine) runAgent(ctx context.Context) {
	m.agentLives.Lock()
	defer m.agentLives.Unlock()
	if m.agentStopped.Load() {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := m.newProcess(cancel)
	m.process.Store(p)
	if cut, down := m.powerCut.Swap(false), m.shutDown.Swap(false); cut || down {
		if m.boot(ctx, p, cut); p.dead.Load() {
			return
		}
	}
	if !m.guarded.Swap(false) {
		_ = Guard(p.host()) // The unit ignores its status.
	}
	if p.dead.Load() || strings.Contains(m.read(m.disk.Agent()), "crashes") {
		return
	}
	if err := Run(ctx, Options{Host: p.host(), Timing: m.timing, Started: func() {}}); err != nil {
		m.t.Errorf("the agent ended: %v", err)
	}
}

// boot loses what was not durable, and starts the units in their order.
func (m *machine) boot(ctx context.Context, p *process, powerCut bool) {
	m.locked(func() {
		for path, content := range m.unsynced {
			// A file that the agent has since replaced is durable.
			if powerCut && m.read(path) == content {
				m.put(path, "")
			}
		}
		clear(m.unsynced)
		m.boots++
		m.put(bootIDPath, fmt.Sprintf("boot-%d\n", m.boots))
		for _, u := range m.units {
			u.active, u.busy, u.starts = false, false, 0
		}
		m.held = nil
	})
	m.g.Expect(os.RemoveAll(m.disk.Path("/run"))).To(Succeed())
	m.bootApps()
	if err := Recover(ctx, p.host()); err != nil && !p.dead.Load() {
		m.t.Errorf("recovery failed: %v", err)
	}
	if !p.dead.Load() {
		_ = Boot(ctx, p.host(), m.timing) // The unit ignores its status.
	}
	if p.dead.Load() && m.powerCut.Load() {
		return
	}
	if !p.dead.Load() {
		m.locked(func() { m.afterBoot = append(m.afterBoot, m.files()) })
	}
	m.start(host.ContainerdUnit)
	m.start(host.KubeletUnit)
	m.startEnabledUnits()
	m.bootControlPlane()
	if m.disk.Exists(holdPath) {
		m.record("nodeup held")
	}
}

func (m *machine) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *machine) record(event string) { m.locked(func() { m.history = append(m.history, event) }) }

func (m *machine) count(event string) (n int) {
	m.locked(func() {
		for _, e := range m.history {
			if e == event {
				n++
			}
		}
	})
	return n
}

func (m *machine) read(path string) string {
	content, _ := m.disk.Read(path)
	return string(content)
}

// put replaces a file by renaming, as nodeup does.
func (m *machine) put(path, content string) {
	name := m.disk.Path(path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name+"~", []byte(content), 0o644), os.Rename(name+"~", name)); err != nil {
		m.t.Error(err)
	}
}

// files returns the host's binaries, units and configuration, with their modes.
func (m *machine) files() map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(m.disk.Root, func(name string, entry fs.DirEntry, _ error) error {
		path := strings.TrimPrefix(name, m.disk.Root)
		if slices.Contains([]string{host.StateDir, host.NodeupCache, "/proc", "/run"}, path) {
			return fs.SkipDir
		}
		info, err := entry.Info()
		working := slices.Contains([]string{m.disk.StagedAgent(), m.disk.StagedNodeup(), m.disk.FallbackAgent()}, path) || entry.Name() == host.TempName
		if err == nil && !info.IsDir() && !working && !slices.Contains(certificatePaths, path) {
			files[path] = fmt.Sprint(info.Mode(), " ", m.read(path))
		}
		return nil
	})
	return files
}

// when calls do just before the first change whose description holds the text.
func (m *machine) when(text string, do func(*process)) {
	var once sync.Once
	hook := func(p *process, what string) {
		if strings.Contains(what, text) {
			once.Do(func() { do(p) })
		}
	}
	m.onChange.Store(&hook)
}

// process is one life of the agent. Once it is dead, nothing that it does has any effect.
type process struct {
	*machine
	terminate func()
	dead      atomic.Bool
}

var errDead = errors.New("killed")

func (m *machine) newProcess(terminate func()) *process {
	return &process{machine: m, terminate: terminate}
}

func (p *process) host() host.Host {
	return host.Host{Disk: host.Disk{Root: p.disk.Root, Intercept: p.change}, System: p}
}

func (p *process) kill() {
	p.dead.Store(true)
	p.terminate()
}

func (p *process) cutPower() {
	p.powerCut.Store(true)
	p.kill()
}

func (p *process) change(change host.Change, what string) error {
	if hook := p.onChange.Load(); hook != nil && !p.dead.Load() {
		(*hook)(p, what)
	}
	if p.dead.Load() {
		return errDead
	}
	if change == host.Allocate && p.full.Load() && !strings.HasPrefix(what, "/run") {
		return syscall.ENOSPC
	}
	return nil
}

func (m *machine) settings() (node.AgentSettings, error) {
	return (&job.Env{Host: host.Host{Disk: m.disk}}).Settings()
}
