package journal

import (
	"strings"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

func TestReasonsHoldNoCredentials(t *testing.T) {
	g := NewWithT(t)
	g.Expect(Sanitize("no mirror: https://user:p@ss@mirror.test/a?token=secret (503)\nnext")).To(Equal("no mirror: https://mirror.test/a (503); next"))
	g.Expect(len(Sanitize(strings.Repeat("é", 5000)))).To(BeNumerically("<", 1600))
}

func TestReserveMakesRoomForTheJournal(t *testing.T) {
	g, disk := NewWithT(t), host.Disk{Root: t.TempDir()}
	j, err := Open(disk, func() {})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(j.Reserve()).To(Succeed())
	j.disk.Intercept = func(change host.Change, _ string) error {
		if change == host.Allocate && disk.Exists(ReservePath) {
			return syscall.ENOSPC
		}
		return nil
	}
	j.Note(func(r *Record) { r.Enter(node.StateRolledBack, "why") })
	g.Expect(Open(disk, nil)).To(HaveField("Get().State", node.StateRolledBack))
}
