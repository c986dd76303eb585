//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/e2e/internal/lab"
)

// TestLab checks what the other tests take for granted of the lab.
func TestLab(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	c := newCluster(t)
	c.addWorkers(workers{name: "host", replicas: 1, version: lab.OldKubernetesVersion})
	name := c.waitForWorkers("host")[0].Name
	host := lab.Host(name)

	t.Log("The lab has no route out, and a host's kernel settings are copies")
	g.Expect(lab.Run(ctx, "ip", "-brief", "route", "show")).To(MatchRegexp(`^10\.77\.0\.0/24 [^\n]*\n$`))
	g.Expect(c.run(g, name, "stat --file-system --format=%T /proc/sys/{kernel,vm,fs}")).To(Equal(strings.Repeat("tmpfs\n", 3)))

	t.Log("A host gets what a test publishes")
	file, err := lab.Publish("lab/greeting", []byte("hello"))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(c.run(g, name, "curl -fsS "+file.URL+" | sha256sum")).To(HavePrefix(file.SHA256))
	kubelet, err := os.ReadFile("/usr/bin/false")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(lab.PublishKubernetes("v1.34.99", lab.KubernetesVersion, kubelet)).To(Succeed())
	c.run(g, name, "curl -fsS "+lab.ReleaseURL+"/v1.34.99/bin/linux/$(dpkg --print-architecture)/kubelet | cmp - /usr/bin/false")

	comesBack := func(stop func()) {
		before := c.node(g, name).Status.NodeInfo.BootID
		stop()
		g.Eventually(func(g Gomega) {
			g.Expect(host.BootID(ctx)).To(And(Not(Equal(before)), Equal(c.node(g, name).Status.NodeInfo.BootID)))
		}).Should(Succeed())
		g.Expect(c.waitForWorkers("host")).To(ConsistOf(HaveField("Name", name)))
	}
	t.Log("A host comes back from its own reboot")
	comesBack(func() {
		c.run(g, name, "systemd-run --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot")
	})

	t.Log("A host comes back from a power cut, to a control plane that was restarted from the store")
	comesBack(func() {
		g.Expect(host.CutPower(ctx)).To(Succeed())
		_, err := lab.Kops(ctx, "update", "cluster", "--yes")
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(env.RestartControlPlane(ctx)).To(Succeed())
		g.Expect(host.PowerOn(ctx)).To(Succeed())
	})
	c.deploy("after", 1, []clusterv1.Machine{*get[clusterv1.Machine](g, c, name)})
}
