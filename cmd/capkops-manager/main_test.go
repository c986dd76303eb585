package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
)

// asManager has the test binary be the manager, which saves linking it a second time.
const asManager = "CAPKOPS_TEST_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asManager) != "" {
		main()
		return
	}
	SetDefaultEventuallyTimeout(3 * time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	os.Exit(m.Run())
}

func manager(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = []string{asManager + "=1", "KUBECONFIG=" + os.DevNull, "AWS_EC2_METADATA_DISABLED=true"}
	return cmd
}

func startAPIServer(t *testing.T, options testenv.Options) *testenv.APIServer {
	api, err := testenv.StartAPIServer(options)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { NewWithT(t).Expect(api.Stop()).To(Succeed()) })
	return api
}

func address(t *testing.T) string {
	free, err := testenv.FreeAddress()
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return free
}

func start(t *testing.T, api *testenv.APIServer, args ...string) *testenv.Process {
	g := NewWithT(t)
	health := address(t)
	cmd := manager(append([]string{"--health-addr=" + health, "--diagnostics-address=0"}, args...)...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+api.KubeconfigPath())
	process, err := api.StartProcess(cmd)
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() {
		process.Kill()
		g.Expect(process.Log()).NotTo(Or(ContainSubstring("DATA RACE"), ContainSubstring("Observed a panic")))
	})
	g.Expect(process.WaitReady(health)).To(Succeed())
	return process
}

func TestVersion(t *testing.T) {
	NewWithT(t).Expect(manager("--version").Output()).To(BeEquivalentTo("capkops-manager dev\n"))
}

func TestWithoutAClusterItSaysHowToGiveOne(t *testing.T) {
	g := NewWithT(t)
	out, err := manager().CombinedOutput()
	g.Expect(err).To(HaveOccurred())
	g.Expect(string(out)).To(ContainSubstring("give --kubeconfig"))
}

func TestRunning(t *testing.T) {
	api := startAPIServer(t, testenv.Options{})

	t.Run("gives the lease up on SIGTERM", func(t *testing.T) {
		g := NewWithT(t)
		// A lease this long can change hands within the test only by being released.
		elect := []string{"--leader-elect", "--leader-elect-lease-name=ours", "--leader-elect-namespace=default",
			"--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=10m", "--leader-elect-retry-period=200ms"}
		holder := func() (string, error) {
			lease := &coordinationv1.Lease{}
			err := api.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "ours"}, lease)
			return ptr.Deref(lease.Spec.HolderIdentity, ""), err
		}
		leader := start(t, api, elect...)
		g.Eventually(holder).ShouldNot(BeEmpty())
		first, _ := holder()
		start(t, api, elect...)
		g.Expect(leader.Signal(syscall.SIGTERM)).To(Succeed())
		g.Eventually(holder).ShouldNot(BeElementOf("", first))
	})

	t.Run("answers the ServiceMonitor", func(t *testing.T) { testServiceMonitor(t, api) })

	t.Run("keeps to its namespace and watch filter, and serves metrics", func(t *testing.T) {
		g := NewWithT(t)
		g.Expect(api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ours"}})).To(Succeed())
		reconciled := func(namespace, shard string) func() (bool, error) {
			_, controlPlane := testenv.NewCluster(namespace, shard, controlplanev1.KopsManagedControlPlaneSpec{
				StateStore: controlplanev1.StateStore{URL: "file://" + t.TempDir()}, ClusterName: "a.example.com",
			})
			controlPlane.Labels = map[string]string{clusterv1.WatchLabel: shard}
			g.Expect(api.Create(t.Context(), controlPlane)).To(Succeed())
			return func() (bool, error) {
				err := api.Client.Get(t.Context(), client.ObjectKeyFromObject(controlPlane), controlPlane)
				return len(controlPlane.Status.Conditions) > 0, err
			}
		}
		otherNamespace, otherShard, ours := reconciled("default", "a"), reconciled("ours", "b"), reconciled("ours", "a")
		metrics := address(t)
		start(t, api, "--kubeconfig="+api.KubeconfigPath(), "--namespace=ours", "--watch-filter=a", "--insecure-diagnostics", "--diagnostics-address="+metrics)
		g.Eventually(ours).Should(BeTrue())
		g.Consistently(otherShard, time.Second).Should(BeFalse())
		g.Expect(otherNamespace()).To(BeFalse())

		response, err := http.Get("http://" + metrics + "/metrics")
		g.Expect(err).NotTo(HaveOccurred())
		defer response.Body.Close()
		g.Expect(io.ReadAll(response.Body)).To(ContainSubstring(`controller_runtime_reconcile_total{controller="kopsmanagedcontrolplane"`))
	})
}
