package agent

import (
	"context"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/osstatus"
)

func TestStatusFollowsTheHost(t *testing.T) {
	t.Parallel()
	o := newMachine(t).withOS(false, firstVersions("libc")...)
	m := o.publish(osPackage{name: "libc", version: "2", security: true}).powerOn()
	m.g.Eventually(m.osStatus).Should(And(pending(1), HaveField("Reboot", node.RebootNotRequired)))
	ask := func() {
		m.put("/run/reboot-required.pkgs", "libc\nlibc\n")
		m.put("/run/reboot-required", "")
		m.g.Eventually(m.osStatus).Should(And(HaveField("Reboot", node.RebootRequired), HaveField("RebootReason", "/var/run/reboot-required: libc")))
	}
	ask()
	cause := m.osStatus().RebootCause

	m.finish(node.Body{Reboot: true}, node.StateSucceeded)
	m.g.Expect(m.osStatus()).To(And(pending(1), HaveField("Reboot", node.RebootNotRequired), HaveField("RebootCause", "")))
	ask()
	m.g.Expect(m.osStatus().RebootCause).To(Equal(cause))

	t.Log("Someone else installs the update")
	o.tool("dpkg", "--install", o.dir+"/security/libc_2-1_all.deb")
	m.g.Eventually(m.osStatus).Should(And(pending(0), HaveField("RebootCause", Not(BeElementOf("", cause)))))
}

// To apt, dpkg's database is unchanged while it has the same size and the same time in whole seconds.
func TestCountSeesTwoChangesInOneSecond(t *testing.T) {
	t.Parallel()
	o := newMachine(t).withOS(false, firstVersions("libc")...).publish(osPackage{name: "libc", version: "2", security: true})
	monitor := osstatus.New(host.Host{Disk: o.disk, System: confined{os: o}}, func() []string { return nil })
	database, second := o.disk.Path("/var/lib/dpkg/status"), time.Now().Truncate(time.Second)
	statusAt := func(changed time.Time) node.OSStatus {
		o.g.Expect(os.Chtimes(database, changed, changed)).To(Succeed())
		monitor.Recheck(t.Context())
		return monitor.Status(t.Context())
	}
	o.g.Expect(monitor.Refresh(t.Context(), monitor.Manager())).To(Succeed())
	o.g.Expect(statusAt(second)).To(pending(1))
	size := must(os.Stat(database)).Size()

	o.tool("dpkg", "--install", o.dir+"/security/libc_2-1_all.deb")
	o.g.Expect(must(os.Stat(database)).Size()).To(Equal(size))
	o.g.Expect(statusAt(second.Add(time.Second / 2))).To(pending(0))
}

func TestHostWithNoPackageManager(t *testing.T) {
	m := startMachine(t)
	m.g.Eventually(m.osStatus).Should(And(HaveField("Reboot", node.RebootUnknown), HaveField("PackageManager", ""), HaveField("SecurityUpdates", BeNil())))
	m.put("/etc/os-release", "ID=flatcar\n")
	m.g.Eventually(m.osStatus).Should(HaveField("Reboot", node.RebootNotRequired))
	m.put("/var/run/reboot-required", "")
	m.g.Eventually(m.osStatus).Should(And(HaveField("Reboot", node.RebootRequired), HaveField("RebootCause", Not(BeEmpty()))))
	cause := m.osStatus().RebootCause
	m.put("/etc/os-release", "ID=flatcar\nVERSION=2\n")
	m.put("/var/run/reboot-required.pkgs", "\n") // Only a boot changes the release, and that starts a new agent.
	m.g.Eventually(m.osStatus).Should(HaveField("RebootCause", Not(BeElementOf("", cause))))
	m.g.Expect(m.patch(allUpdates, node.StateFailed).Reason).To(ContainSubstring("neither apt nor dnf"))
}

// confined runs the package tools with no agent.
type confined struct {
	host.Linux
	os *operatingSystem
}

func (c confined) Run(ctx context.Context, command host.Command) (host.Output, error) {
	return c.os.run(ctx, command)
}

// dnf exits with 1 for both faults, as it does for a required reboot.
func TestFailedNeedsRestartingIsUnknown(t *testing.T) {
	t.Parallel()
	o := newMachine(t).withOS(true, firstVersions("glibc")...)
	check := func() osstatus.Reboot {
		monitor := osstatus.New(host.Host{Disk: o.disk, System: confined{os: o}}, func() []string { return nil })
		return monitor.Reboot(t.Context(), monitor.Manager())
	}
	o.put("/etc/dnf/dnf.conf", "[main]\nplugins=0\n")
	o.g.Expect(check()).To(Equal(osstatus.Reboot{Need: node.RebootUnknown, Reason: "dnf has no needs-restarting: install dnf-plugins-core"}))
	o.g.Expect(os.WriteFile(o.disk.Path("/etc/dnf/dnf.conf"), []byte("damaged"), 0o644)).To(Succeed())
	o.g.Expect(check()).To(And(HaveField("Need", node.RebootUnknown), HaveField("Reason", HavePrefix("needs-restarting failed: dnf: exit status 1"))))
}
