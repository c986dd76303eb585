package agent

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
)

const wantsDir = host.UnitDir + "multi-user.target.wants/"

// script stands in for bash. A command fails if it says so.
func (p *process) script(c host.Command) (host.Output, error) {
	text := c.Args[len(c.Args)-1]
	if err := p.change(host.Relink, "bash "+text); err != nil {
		return host.Output{}, err
	}
	p.record(text)
	if strings.HasSuffix(text, "fails") {
		return host.Output{Stderr: "trying\nconnection refused\n"}, errors.New("exit status 7")
	}
	return host.Output{}, nil
}

// packageUnit stands in for systemd where a package's unit is concerned.
func (p *process) packageUnit(args []string) (handled bool) {
	name := args[len(args)-1]
	if !strings.HasPrefix(name, "pkg-") {
		return false
	}
	p.locked(func() {
		if p.units[name] == nil {
			p.units[name] = &unit{}
		}
		switch u := p.units[name]; args[0] {
		case "enable":
			p.put(wantsDir+name, "link")
		case "disable":
			_ = os.Remove(p.disk.Path(wantsDir + name))
		case "stop":
			u.active = false
		case "restart":
			u.loaded = p.read(host.UnitDir + name)
			u.active, u.crashing, u.starts = u.loaded != "", strings.Contains(u.loaded, "crashes"), u.starts+1
		}
	})
	return true
}

func (m *machine) startEnabledUnits() {
	for _, link := range m.disk.Glob(wantsDir + "pkg-*") {
		m.newProcess(nil).packageUnit([]string{"restart", strings.TrimPrefix(link, wantsDir)})
	}
}

// running returns the unit file with which a package's unit runs, if it does.
func (m *machine) running(name string) (loaded string) {
	m.locked(func() {
		if u := m.units["pkg-"+name+".service"]; u != nil && u.active {
			loaded = u.loaded
		}
	})
	return loaded
}

func (m *machine) tarball(dir string, headers ...tar.Header) node.PackageArtifact {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, h := range headers {
		m.g.Expect(writer.WriteHeader(&h)).To(Succeed())
		must(writer.Write(bytes.Repeat([]byte("x"), int(h.Size))))
	}
	m.g.Expect(writer.Close()).To(Succeed())
	return node.PackageArtifact{Artifact: m.mirror.publish("a.tar", packed.Bytes())[0], Path: dir, Archive: node.Archive{Format: "tar", MaxBytes: 100}}
}

// daemon is a package with one of everything.
func (m *machine) daemon(name, version string) node.Package {
	script := func(which string) node.Script {
		return node.Script{Text: fmt.Sprint(which, " ", name, " ", version), Timeout: 300 * time.Millisecond}
	}
	return node.Package{
		Name: name, Version: version, Digest: name + version,
		Artifacts: []node.PackageArtifact{
			{Artifact: m.mirror.publish(name, []byte(name+version))[0], Path: "/usr/local/bin/" + name, Mode: 0o755},
			m.tarball("/opt/vendor/"+name, tar.Header{Name: version + "/data", Mode: 0o640, Size: 3}),
		},
		Files:   []node.File{{Path: host.UnitDir + "pkg-" + name + ".service", Mode: 0o644, Content: []byte(version)}},
		Start:   []string{"pkg-" + name + ".service"},
		Install: script("install"), Uninstall: script("uninstall"), Health: script("health"),
	}
}

func installing(packages ...node.Package) node.Packages {
	return node.Packages{Install: packages, KeepReady: true}
}

func (m *machine) change(to node.Packages, want node.State) node.Report {
	m.t.Helper()
	r := m.newRun(node.Body{Packages: &to})
	r.send(node.StepApply)
	report := r.await(ends...)
	m.g.Expect(report.State).To(Equal(want), report.Reason)
	m.g.Eventually(func() []string { return m.disk.Glob(job.SavedDir, host.StagingDir) }).Should(BeEmpty())
	return report
}

var packageEvent = regexp.MustCompile(`^(install|uninstall|health|(restart|stop) (pkg-|kubelet|kops))`)

// takeEvents returns what has been done to packages and the kubelet since it was last called.
func (m *machine) takeEvents() (events []string) {
	m.locked(func() {
		events, m.history = slices.Compact(slices.DeleteFunc(m.history, func(e string) bool { return !packageEvent.MatchString(e) })), nil
	})
	return events
}
