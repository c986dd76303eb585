//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// The daemon is BusyBox's web server.
const (
	greeter     = "greeter"
	greeterURL  = "http://127.0.0.1:8099"
	greeting    = `it's "$HOME" & $(id)`
	greeterUnit = `[Service]
ExecStart=/opt/greeter/bin/busybox httpd -f -p 127.0.0.1:8099 -h /opt/greeter/www
[Install]
WantedBy=multi-user.target
`
	// listFiles leaves out what changes by itself.
	listFiles = "find /etc /opt /usr/local /srv /var/lib/capkops /var/cache/nodeup -xdev ! -name journal.json | sort"
)

func TestPackages(t *testing.T) {
	transcribe(t)
	c := newCluster(t, withCredentialsSecret)
	c.addWorkers(workers{name: "nodes", replicas: 2})
	c.addWorkers(workers{name: "late", version: lab.KubernetesVersion, config: bootstrapv1.KopsConfigSpec{
		PreNodeupCommands: []string{"touch /run/hold-greeter"},
	}})
	c.addPolicy("all", "100%")
	g := NewWithT(t)
	pristine := map[string]string{}
	machines := c.waitForAgents("nodes")
	// The move needs a finished upgrade. It comes first, since it adds files to nodeup's cache.
	c.annotateNode(machines[0].Name, node.UpgradeAnnotation, "before")
	c.expectOutcome(machines[0].Name, "before", bootstrapv1.OutcomeSucceeded)
	for _, machine := range machines {
		c.waitForBaseline(machine.Name)
		g.Eventually(func(g Gomega) { c.run(g, machine.Name, "test ! -e /var/lib/capkops/saved") }).Should(Succeed())
		pristine[machine.Name] = c.run(g, machine.Name, listFiles)
	}

	c.steps(
		step{"install", testPackageInstall}, step{"upgrade", testPackageUpgrade}, step{"rollback", testPackageRollback},
		step{"move", testMove},
		step{"delete", func(c *cluster) { testPackageDelete(c, pristine) }})
}

func greeterVersion(g Gomega, version string, disruption bootstrapv1.PackageDisruption) bootstrapv1.PackageVersion {
	name, err := exec.LookPath("busybox")
	g.Expect(err).NotTo(HaveOccurred())
	busybox, err := os.ReadFile(name)
	g.Expect(err).NotTo(HaveOccurred())
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for name, content := range map[string][]byte{"bin/busybox": busybox, "www/version": []byte(version), "share/only-in-" + version: nil} {
		g.Expect(archive.WriteHeader(&tar.Header{Name: "greeter/" + name, Mode: 0o755, Size: int64(len(content))})).To(Succeed())
		g.Expect(archive.Write(content)).To(Equal(len(content)))
	}
	g.Expect(archive.Close()).To(Succeed())
	g.Expect(compressor.Close()).To(Succeed())
	file, err := lab.Publish("packages/greeter-"+version+".tar.gz", packed.Bytes())
	g.Expect(err).NotTo(HaveOccurred())

	return bootstrapv1.PackageVersion{
		Version: bootstrapv1.SemanticVersion(version), Disruption: disruption,
		Values: []bootstrapv1.PackageValue{{Name: "greeting", Pattern: ".*"}},
		Artifacts: []bootstrapv1.PackageArtifact{{
			Architecture: runtime.GOARCH, URLs: []string{lab.FilesURL + "/absent", file.URL}, SHA256: file.SHA256, Path: "/opt/greeter",
			Archive: bootstrapv1.PackageArchive{Format: "tar.gz", MaxBytes: 16 << 20, StripComponents: 1},
		}},
		Files:     []bootstrapv1.PackageFile{{Path: "/opt/greeter/www/greeting", Template: "{{ values.greeting }}"}},
		Units:     []bootstrapv1.PackageUnit{{Name: "greeter.service", Content: greeterUnit}},
		Install:   bootstrapv1.PackageCommand{Run: `while [[ -e /run/hold-greeter ]]; do sleep 1; done; echo "$PACKAGE_VERSION" >/etc/greeter-installed`, TimeoutSeconds: 600},
		Uninstall: bootstrapv1.PackageCommand{Run: "rm /etc/greeter-installed"},
		Health:    bootstrapv1.PackageCommand{Run: "curl -fsS " + greeterURL + "/version", TimeoutSeconds: 20},
	}
}

func (c *cluster) addBundle(name, version string, versions ...bootstrapv1.PackageVersion) {
	NewWithT(c.t).Expect(env.Management.Create(c.t.Context(), &bootstrapv1.KopsPackageBundle{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: name},
		Spec: bootstrapv1.KopsPackageBundleSpec{
			Version: bootstrapv1.SemanticVersion(version), Packages: []bootstrapv1.BundlePackage{{Name: greeter, Versions: versions}},
		},
	})).To(Succeed())
}

func (c *cluster) activate(bundle string) {
	c.patch(get[controlplanev1.KopsManagedControlPlane](NewWithT(c.t), c, c.name), fmt.Sprintf(`{"spec":{"packageBundleName":%q}}`, bundle))
}

func (c *cluster) greeterStatus(g Gomega) bootstrapv1.KopsPackageStatus {
	return get[bootstrapv1.KopsPackage](g, c, greeter).Status
}

// waitForGreeter waits until the package is installed on so many nodes, and checks each.
func (c *cluster) waitForGreeter(version string, nodes int32) {
	c.t.Helper()
	NewWithT(c.t).Eventually(c.greeterStatus).Should(And(
		HaveField("State", bootstrapv1.PackageInstalled), HaveField("TargetVersion", version+" (latest)"), HaveField("CurrentVersion", version),
		HaveField("DoneNodes", nodes), HaveField("SelectedNodes", nodes)))
	c.expectGreeter(version)
}

func (c *cluster) expectGreeter(version string) {
	c.t.Helper()
	g := NewWithT(c.t)
	for _, machine := range c.machines(g, "nodes") {
		g.Expect(c.run(g, machine.Name, "curl -fsS "+greeterURL+"/version")).To(Equal(version))
		g.Expect(c.run(g, machine.Name, "curl -fsS "+greeterURL+"/greeting")).To(Equal(greeting))
		g.Expect(c.run(g, machine.Name, "systemctl is-enabled greeter; ls /opt/greeter/share; cat /etc/greeter-installed")).
			To(Equal(fmt.Sprintf("enabled\nonly-in-%[1]s\n%[1]s\n", version)))
		g.Eventually(func(g Gomega) *corev1.Node { return c.node(g, machine.Name) }).Should(And(
			HaveField("Annotations", HaveKeyWithValue(node.ComponentAnnotationPrefix+greeter, version)),
			HaveField("Spec.Unschedulable", false), HaveField("Spec.Taints", BeEmpty())))
	}
}

// countEvents counts those of a reason on the Machines' Nodes.
func (c *cluster) countEvents(g Gomega, reason string) (count int) {
	for _, machine := range c.machines(g, "nodes") {
		events := &corev1.EventList{}
		g.Expect(env.Workload.List(c.t.Context(), events, client.MatchingFields{"involvedObject.name": machine.Name, "reason": reason})).To(Succeed())
		count += len(events.Items)
	}
	return count
}

func testPackageInstall(c *cluster) {
	g := NewWithT(c.t)
	g.Expect(env.Management.Create(c.t.Context(), &bootstrapv1.KopsPackage{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: greeter},
		Spec:       bootstrapv1.KopsPackageSpec{ClusterName: c.name, PackageName: greeter, Values: map[string]bootstrapv1.PackageText{"greeting": greeting}},
	})).To(Succeed())
	g.Eventually(c.greeterStatus).Should(HaveField("Detail", ContainSubstring("no active bundle")))

	c.addBundle("first", "1.0.0", greeterVersion(g, "1.9.0", bootstrapv1.DisruptionNone))
	c.activate("first")
	c.waitForGreeter("1.9.0", 2)
	g.Expect(c.countEvents(g, "PackagesSucceeded")).To(Equal(2))
	g.Expect(c.countEvents(g, "PackagesDraining")).To(BeZero())
}

func testPackageUpgrade(c *cluster) {
	g := NewWithT(c.t)
	c.addBundle("second", "1.1.0", greeterVersion(g, "1.10.0", bootstrapv1.DisruptionDrain), greeterVersion(g, "1.9.0", bootstrapv1.DisruptionNone))
	g.Eventually(func(g Gomega) string {
		return get[controlplanev1.KopsManagedControlPlane](g, c, c.name).Status.NewerPackageBundleName
	}).Should(Equal("second"))
	c.waitForGreeter("1.9.0", 2)

	c.activate("second")
	c.waitForGreeter("1.10.0", 2)
	g.Expect(c.countEvents(g, "PackagesDraining")).To(Equal(2))
}

func testPackageRollback(c *cluster) {
	g := NewWithT(c.t)
	policy := get[bootstrapv1.KopsMaintenancePolicy](g, c, "all")
	c.patch(policy, `{"spec":{"maxUnavailable":1}}`)
	sick := greeterVersion(g, "1.11.0", bootstrapv1.DisruptionNone)
	sick.Health = bootstrapv1.PackageCommand{Run: "curl -fsS " + greeterURL + "/healthz", TimeoutSeconds: 8}
	c.addBundle("third", "1.2.0", sick)
	c.activate("third")
	g.Eventually(c.greeterStatus).Should(And(
		HaveField("State", bootstrapv1.PackageFailed), HaveField("TargetVersion", "1.11.0 (latest)"), HaveField("CurrentVersion", "1.10.0"),
		HaveField("Detail", And(HavePrefix("Machine "), ContainSubstring("rolled back"), ContainSubstring("health command"), ContainSubstring("404")))))
	c.expectGreeter("1.10.0")
	g.Consistently(func(g Gomega) int { return c.countEvents(g, "PackagesPreparing") }, 10*time.Second, time.Second).Should(Equal(5), "one try, on one node")

	c.activate("second")
	c.waitForGreeter("1.10.0", 2)
	c.patch(policy, `{"spec":{"maxUnavailable":"100%"}}`)
}

func testPackageOnNewNode(c *cluster) {
	g, ctx := NewWithT(c.t), c.t.Context()
	policy := &bootstrapv1.KopsMaintenancePolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: "paused"}, Spec: bootstrapv1.KopsMaintenancePolicySpec{ClusterName: c.name, Paused: true},
	}
	g.Expect(env.Management.Create(ctx, policy)).To(Succeed())
	c.scale("late", 1)
	machine := c.waitForWorkers("late")[0]
	g.Eventually(func(g Gomega) { c.run(g, machine.Name, "test -e /opt/greeter/www/greeting") }).Should(Succeed())
	g.Expect(c.node(g, machine.Name).Spec.Taints).To(ContainElement(corev1.Taint{Key: node.PackagesTaint, Effect: corev1.TaintEffectNoSchedule}))

	c.run(g, machine.Name, "rm /run/hold-greeter")
	c.waitForGreeter("1.10.0", 3)
	c.deploy("after", 1, c.waitForWorkers("late"))
	g.Expect(c.run(g, machine.Name, "curl -fsS "+greeterURL+"/version")).To(Equal("1.10.0"))
	expectCondition(g, get[bootstrapv1.KopsConfig](g, c, machine.Spec.Bootstrap.ConfigRef.Name).Status.Conditions, bootstrapv1.UpToDateCondition, metav1.ConditionTrue)

	// Its node, once gone, must not hold the finalizer.
	c.scale("late", 0)
	g.Expect(env.Management.Delete(ctx, policy)).To(Succeed())
}

func testPackageDelete(c *cluster, pristine map[string]string) {
	g, ctx := NewWithT(c.t), c.t.Context()
	g.Expect(env.Management.DeleteAllOf(ctx, &bootstrapv1.KopsPackageBundle{}, client.InNamespace(c.name))).To(Succeed())
	g.Expect(env.Management.Delete(ctx, get[bootstrapv1.KopsPackage](g, c, greeter))).To(Succeed())
	g.Eventually(func() error { return env.Management.Get(ctx, c.key(greeter), &bootstrapv1.KopsPackage{}) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
	for name, files := range pristine {
		g.Expect(c.run(g, name, listFiles)).To(Equal(files))
		g.Expect(c.run(g, name, "systemctl list-units --all --no-legend 'greeter*'; ! curl -fs "+greeterURL+"/version")).To(BeEmpty())
		g.Expect(c.node(g, name).Annotations).NotTo(HaveKey(node.ComponentAnnotationPrefix + greeter))
	}
}
