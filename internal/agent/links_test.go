package agent

import (
	"archive/tar"
	"os"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
)

// replaceWithLink does what a package's command or daemon might.
func (m *machine) replaceWithLink(path, target string) {
	m.g.Expect(os.RemoveAll(m.disk.Path(path))).To(Succeed())
	m.g.Expect(m.disk.Symlink(m.disk.Path(target), path)).To(Succeed())
}

func TestPackageFollowsNoLinkThatAppearsAfterItsCheck(t *testing.T) {
	const file = "/opt/app/conf/hosts"
	for name, add := range map[string]func(*machine, *node.Package){
		"file": func(_ *machine, p *node.Package) {
			p.Files = append(p.Files, node.File{Path: file, Mode: 0o644, Content: []byte("x")})
		},
		"download": func(m *machine, p *node.Package) {
			p.Artifacts = append(p.Artifacts, node.PackageArtifact{Artifact: m.mirror.publish("hosts", []byte("x"))[0], Path: file, Mode: 0o644})
		},
		"archive": func(m *machine, p *node.Package) {
			p.Artifacts = append(p.Artifacts, m.tarball("/opt/app", tar.Header{Name: "conf/hosts", Mode: 0o644, Size: 1}))
		},
	} {
		for moment, change := range map[string]string{"in an earlier command": "bash install first", "just before the write": file} {
			t.Run(name+" "+moment, func(t *testing.T) {
				m := startMachine(t)
				m.put("/etc/hosts", "the node's own")
				p := m.daemon("second", "1.0.0")
				add(m, &p)
				m.when(change, func(*process) { m.replaceWithLink("/opt/app/conf", "/etc") })
				report := m.change(installing(m.daemon("first", "1.0.0"), p), node.StateRolledBack)
				m.g.Expect(report).To(And(HaveField("Culprit", "second"), HaveField("Reason", ContainSubstring("symbolic link"))))
				m.g.Expect(m.read("/etc/hosts")).To(Equal("the node's own"), "neither the write nor the rollback may reach it")
			})
		}
	}
}

func TestPackageIsWrittenThroughALinkThatItsCheckSaw(t *testing.T) {
	m := startMachine(t)
	m.put("/usr/lib/other", "")
	m.replaceWithLink("/lib", "/usr/lib")
	p := m.daemon("a", "1.0.0")
	p.Files = append(p.Files, node.File{Path: "/lib/a/file", Mode: 0o644, Content: []byte("x")})
	p.Artifacts = append(p.Artifacts, m.tarball("/lib", tar.Header{Name: "a/one", Mode: 0o644, Size: 1}, tar.Header{Typeflag: tar.TypeLink, Name: "a/two", Linkname: "a/one"}))
	m.change(installing(p), node.StateSucceeded)
	m.g.Expect(m.disk.Glob("/usr/lib/a/*")).To(ConsistOf("/usr/lib/a/file", "/usr/lib/a/one", "/usr/lib/a/two"))
	m.change(node.Packages{Remove: []string{"a"}}, node.StateSucceeded)
	m.g.Expect(m.disk.Glob("/lib/*")).To(ConsistOf("/lib/other"))
}

func TestRemovalOfAPackageFollowsNoLink(t *testing.T) {
	m := startMachine(t)
	m.change(installing(m.daemon("a", "1.0.0")), node.StateSucceeded)
	m.put("/srv/data", "someone else's")
	m.when("/opt/vendor/a/1.0.0/data", func(*process) { m.replaceWithLink("/opt/vendor/a/1.0.0", "/srv") })
	m.change(node.Packages{Remove: []string{"a"}}, node.StateSucceeded)
	m.g.Expect(m.read("/srv/data")).To(Equal("someone else's"))
}

func TestDirectoryThatFillsUpBeforeItsRemovalStays(t *testing.T) {
	m := startMachine(t)
	m.change(installing(m.daemon("a", "1.0.0")), node.StateSucceeded)
	hook := func(_ *process, what string) {
		if what == "/opt/vendor/a" {
			m.put("/opt/vendor/a/state", "a daemon's")
		}
	}
	m.onChange.Store(&hook)
	m.change(node.Packages{Remove: []string{"a"}}, node.StateSucceeded)
	m.g.Expect(m.disk.Glob("/opt/vendor/a/*")).To(ConsistOf("/opt/vendor/a/state"))
}

func TestDroppedFileThatBecomesADirectoryStays(t *testing.T) {
	m := startMachine(t)
	hook := func(_ *process, what string) {
		if what == "/etc/dropped.conf" {
			m.g.Expect(os.Remove(m.disk.Path(what))).To(Succeed())
			m.put(what+"/inside", "kept")
		}
	}
	m.onChange.Store(&hook)
	r := m.newRun(m.goodUpgrade())
	r.send(node.StepApply)
	r.await(node.StateSucceeded)
	m.g.Expect(m.read("/etc/dropped.conf/inside")).To(Equal("kept"))
}
