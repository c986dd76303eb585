package backup

import (
	"os"
	"strings"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/agent/host"
)

func saved(t *testing.T) (*WithT, Store) {
	g, s := NewWithT(t), Store{Disk: host.Disk{Root: t.TempDir() + "/odd[root"}, Dir: "/saved"}
	for path, content := range map[string]string{"/bin/big": strings.Repeat("o", largestCopy+1), "/etc/dir/a": "a", "/etc/b": "b", "/cache/old": ""} {
		g.Expect(s.Disk.Write(path, []byte(content), host.Mode(0o750))).To(Succeed())
	}
	g.Expect(s.Disk.Symlink("b", "/etc/link")).To(Succeed())
	g.Expect(s.Save(Set{Files: []string{"/bin/*", "/etc/dir", "/etc/b", "/etc/link", "/etc/absent"}, Scratch: []string{"/cache/*"}})).To(Succeed())
	return g, s
}

func TestRestoreNeedsNoSpace(t *testing.T) {
	g, s := saved(t)
	g.Expect(s.Changed("/bin", "/etc")).To(BeFalse())
	g.Expect(s.Disk.SetAttributes("/bin/big", host.Mode(0o600))).To(Succeed())
	g.Expect(s.Disk.Overwrite("/etc/b", []byte("c"))).To(Succeed())
	g.Expect(s.Disk.Remove("/etc/dir/a")).To(Succeed())
	for _, path := range []string{"/bin/big", "/bin/new", "/etc/link", "/etc/absent", "/etc/dir/sub/new", "/etc/unlisted", "/cache/new/file"} {
		g.Expect(s.Disk.Write(path, []byte("new"), host.Mode(0o644))).To(Succeed())
	}
	g.Expect(s.Changed("/etc/b")).To(BeTrue())
	g.Expect(s.Changed("/etc/absent")).To(BeTrue())
	g.Expect(s.Changed("/etc/d", "/etc/unlisted")).To(BeFalse())

	s.Disk.Intercept = func(change host.Change, _ string) error {
		if change == host.Allocate {
			return syscall.ENOSPC
		}
		return nil
	}
	for range 2 {
		g.Expect(s.Restore()).To(Succeed())
		g.Expect(s.Disk.Glob("/bin/*", "/etc/*", "/etc/dir/sub/*", "/cache/*")).To(ConsistOf("/bin/big", "/etc/b", "/etc/dir", "/etc/link", "/etc/unlisted", "/cache/old"))
		g.Expect(s.Disk.Read("/bin/big")).To(HaveLen(largestCopy + 1))
		g.Expect(os.Stat(s.Disk.Path("/bin/big"))).To(WithTransform(host.AttributesOf, Equal(host.Mode(0o750))))
		g.Expect(s.Disk.Read("/etc/b")).To(BeEquivalentTo("b"))
		g.Expect(s.Disk.Read("/etc/dir/a")).To(BeEquivalentTo("a"))
		g.Expect(os.Readlink(s.Disk.Path("/etc/link"))).To(Equal("b"))
	}
}

func TestRestoreWhereLinksDoNotReach(t *testing.T) {
	for name, refuse := range map[string]func(change host.Change, call int) error{
		"a mount point": func(change host.Change, _ int) error {
			return map[host.Change]error{host.Relink: syscall.EBUSY}[change]
		},
		// In turn: the link, the copy, the removal of the new file, the link and the copy.
		"another file system that is full": func(_ host.Change, call int) error {
			return []error{syscall.EXDEV, syscall.ENOSPC, nil, syscall.EXDEV, nil}[call]
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := saved(t)
			g.Expect(s.Disk.Overwrite("/etc/b", []byte("longer"))).To(Succeed())
			call := -1
			s.Disk.Intercept = func(change host.Change, path string) error {
				g.Expect(path).To(Equal("/etc/b"), "an unchanged file may be on a read-only file system")
				call++
				return refuse(change, call)
			}
			g.Expect(s.Restore()).To(Succeed())
			g.Expect(s.Disk.Read("/etc/b")).To(BeEquivalentTo("b"))
		})
	}
}

func TestRestoreWithoutAListRemovesNothing(t *testing.T) {
	g, s := saved(t)
	g.Expect(s.Discard()).To(Succeed())
	g.Expect(s.Restore()).To(MatchError(ContainSubstring("list of saved files")))
	g.Expect(s.Disk.Exists("/bin/big")).To(BeTrue())
}

func TestRestoreChangesNoAttributesThroughALink(t *testing.T) {
	g, s := saved(t)
	g.Expect(s.Disk.Write("/secret", nil, host.Mode(0o600))).To(Succeed())
	g.Expect(s.Disk.SetAttributes("/etc/b", host.Mode(0o700))).To(Succeed())
	plain := s.Disk
	s.Disk.Intercept = func(host.Change, string) error { return plain.Symlink("../secret", "/etc/b") }
	g.Expect(s.Restore()).To(MatchError(ContainSubstring("/etc/b")))
	g.Expect(os.Stat(s.Disk.Path("/secret"))).To(WithTransform(host.AttributesOf, Equal(host.Mode(0o600))))
}
