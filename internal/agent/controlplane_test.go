package agent

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const apiServerPod = "kube-apiserver"

func TestControlPlaneHostIsOnlyRebootedAndPatched(t *testing.T) {
	m := newKopsMachine(t, "ControlPlane")
	expiry := time.Now().Add(time.Hour).UTC().Truncate(time.Second)
	template := &x509.Certificate{NotAfter: expiry}
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, clusterKey.Public(), clusterKey))
	m.put("/srv/kubernetes/kube-apiserver/etcd-client.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	m.g.Expect(m.powerOn().enroll(podsAgent, clusterKey)).To(And(HaveField("ControlPlane", true), HaveField("TrustedCAs", BeEmpty())))
	m.g.Eventually(m.annotation).WithArguments(node.CertificatesExpireAnnotation).Should(Equal(expiry.Format(time.RFC3339)))
	m.g.Expect(m.disk.Glob(host.UnitDir+"*.service", host.UnitDir+"*.d")).To(ConsistOf(host.UnitDir+host.AgentUnit, host.UnitDir+host.RecoveryUnit))
	m.g.Expect(m.read(host.UnitDir + host.RecoveryUnit)).NotTo(ContainSubstring(host.BootUnit))

	for _, body := range []node.Body{m.goodUpgrade(), m.goodLive(), {Packages: &node.Packages{Reboot: true}}} {
		m.g.Expect(m.finish(body, node.StateFailed).Reason).To(ContainSubstring("control-plane host"))
	}
	m.g.Expect(m.count("reboot")).To(BeZero())
}

func TestControlPlaneHostTellsOfTheManifestsFromTheStore(t *testing.T) {
	m := newKopsMachine(t, "ControlPlane")
	const etcd, channels = "/etc/kubernetes/manifests/etcd-main-a.manifest", "/etc/kubernetes/manifests/kops-channels.manifest"
	m.put(etcd, manifest("etcd", "runs"))
	m.put(channels, manifest("channels", "runs"))
	m.g.Expect(m.powerOn().enroll(podsAgent, clusterKey)).To(HaveField("StaticPods", ConsistOf(digestOf([]byte(m.read(etcd))), digestOf([]byte(m.read(channels))))))
	m.awaitBaseline().put(etcd, manifest("another-etcd", "runs"))
	m.g.Eventually(m.modified).Should(ConsistOf(etcd))
}

// awayFor takes the machine's API server away for many times the outage that a worker's step allows.
func (m *machine) awayFor(outages time.Duration) {
	m.cable.pull(true)
	back := time.AfterFunc(outages*m.timing.Outage, func() { m.cable.pull(false) })
	m.t.Cleanup(func() { back.Stop() })
}

// flapAndRecover has the API server's pod restart many times before it stays up.
func (m *machine) flapAndRecover() {
	m.put(manifestDir+apiServerPod, manifest(apiServerPod, "flaps"))
	up := time.AfterFunc(2*time.Second, func() { m.put(manifestDir+apiServerPod, manifest(apiServerPod, "runs")) })
	m.t.Cleanup(func() { up.Stop() })
}

func newControlPlaneMachine(t *testing.T, behavior string) *machine {
	m := newKopsMachine(t, "ControlPlane")
	m.timing.Outage, m.timing.Settle, m.timing.Poll = 100*time.Millisecond, 200*time.Millisecond, 50*time.Millisecond
	m.put(manifestDir+apiServerPod, manifest(apiServerPod, behavior))
	m.mirrorPods()
	return m
}

func (m *machine) expectNodeupLeftAlone() {
	m.t.Helper()
	m.g.Expect(m.events()).NotTo(ContainElement(MatchRegexp(`^nodeup|^(stop|start|restart) .*(kubelet|kops-configuration)`)))
}

func TestControlPlaneRebootOutlastsItsAPIServer(t *testing.T) {
	m := newControlPlaneMachine(t, "runs").enrolled()
	r := m.newRun(node.Body{Reboot: true})
	r.send(node.StepPrepare)
	r.await(node.StatePrepared)
	hook := func(_ *process, what string) {
		switch {
		case what == "/var/lib/capkops/journal.json" && m.count("away") == 0:
			m.record("away")
			m.awayFor(10)
		case what == "systemctl reboot":
			m.awayFor(10)
			m.flapAndRecover()
		}
	}
	m.onChange.Store(&hook)
	r.apply(node.StateSucceeded)
	m.g.Expect([]int{m.count("away"), m.count("reboot")}).To(HaveEach(1))
	m.g.Expect(m.hostStatus().NodeupUnfinished).To(BeFalse())
	m.expectNodeupLeftAlone()
}

func TestControlPlanePatchOutlastsRestarts(t *testing.T) {
	m := newControlPlaneMachine(t, "runs")
	m.timing.Apply = m.timing.Outage
	m.withOS(false, firstVersions("ssl")...).publish(osPackage{name: "ssl", version: "2"})
	r := m.enrolled().prepared(allUpdates)
	m.when("sync", func(*process) {
		m.awayFor(5)
		m.flapAndRecover()
	})
	r.apply(node.StateSucceeded)
	m.g.Expect(m.count("reboot")).To(BeZero())
	m.expectNodeupLeftAlone()
}

func TestControlPlaneRebootsThatAreNoSuccess(t *testing.T) {
	for reason, c := range map[string]struct {
		nodeup, pod string
		waitsInVain bool
	}{
		"it is still trying: got error running nodeup": {"it retries", "runs", true},
		"it failed: got error running nodeup":          {"it gives up", "runs", false},
		"it stopped early":                             {"it exits at once", "runs", false},
		"kube-system/kube-apiserver is not ready":      {"", "crashes", true},
		"has not reported the static pod":              {"", "runs", true},
	} {
		t.Run(reason, func(t *testing.T) {
			m := newControlPlaneMachine(t, c.pod)
			if m.nodeupError = c.nodeup; c.waitsInVain {
				m.timing.Reboot = 5 * time.Second
				time.Sleep(time.Second) // A container's start is given in seconds.
			}
			m.g.Expect(m.enrolled().finish(node.Body{Reboot: true}, node.StateBroken).Reason).To(ContainSubstring(reason))
			m.expectNodeupLeftAlone()
		})
	}
}
