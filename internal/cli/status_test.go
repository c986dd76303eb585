package cli_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

func encode[T any](value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func (f *fixture) kubeconfigWith(edit func(*clientcmdapi.Config, *clientcmdapi.Context)) []byte {
	config, err := clientcmd.Load(api.Kubeconfig)
	f.Expect(err).NotTo(HaveOccurred())
	edit(config, config.Contexts[config.CurrentContext])
	text, err := clientcmd.Write(*config)
	f.Expect(err).NotTo(HaveOccurred())
	return text
}

func draining(w *worker) *bootstrapv1.MaintenanceRun {
	return &bootstrapv1.MaintenanceRun{
		ID: "run", NodeName: w.node.Name, Step: node.StepPrepare, Since: metav1.Now(),
		Request: bootstrapv1.MaintenanceRequest{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachineDeployment, ID: "march"},
		Phase:   bootstrapv1.PhaseDraining, Message: "pod web cannot be evicted",
	}
}

func midRollout(t *testing.T) *fixture {
	t.Parallel()
	f := staged(t)
	a, b := f.joined("a"), f.joined("b")
	f.annotate(a.node, node.ComponentAnnotationPrefix+"gvisor", "1.2")
	f.annotate(a.node, node.CertificatesExpireAnnotation, "2999-01-02T03:04:05Z")
	f.change(b.node, func() { b.node.Spec.Unschedulable = true })
	f.annotate(b.node, node.CertificatesExpireAnnotation, "2020-01-02T03:04:05Z")
	f.changeStatus(b.config, func() {
		conditions.Set(b.config, condition("UpToDate", "False", "Drifted", "the store has changed"))
		conditions.Set(b.config, condition("CertificatesValid", "False", "CertificatesExpired", ""))
	})
	f.annotate(b.machine, bootstrapv1.MaintenanceAnnotation, encode(bootstrapv1.MaintenanceRecord{Run: draining(b)}))
	f.annotate(f.deployment("workers", a, b), bootstrapv1.RolloutsAnnotation, encode(bootstrapv1.MaintenanceRollouts{
		bootstrapv1.MaintenanceUpgrade: {ID: "march", State: bootstrapv1.RolloutRunning, Started: metav1.Now(), Version: "v1.34.3", Done: 1, Total: 2},
	}))
	return f
}

func TestStatusTable(t *testing.T) {
	f := midRollout(t)
	f.worker("c", "v1.34.3", bootstrapv1.KopsConfigSpec{})
	f.Expect(f.run("status")).To(Equal(result{Out: fmt.Sprintf(`Cluster %[1]s/prod (prod.example.com): Kubernetes v1.34.3, store v1.34.3, kOps 1.37.0
MachineDeployment workers: upgrade "march" to v1.34.3 [##########----------] 1/2 Running

MACHINE   NODE           STATE            VERSION   DRIFT      MAINTENANCE        PACKAGES     CERTIFICATES
a         %[1]s-a   Ready            v1.34.0   UpToDate   Idle               gvisor=1.2   2999-01-02
b         %[1]s-b   Ready,Cordoned   v1.34.0   Drifted    Upgrade:Draining   -            2020-01-02,Expired
c         -              Provisioning     v1.34.3   UpToDate   Idle               -            Unknown

Machine b: upgrade "march" Draining: pod web cannot be evicted
`, f.namespace)}))
	f.Expect(f.run("status", "gone")).To(exits(1, `has no cluster "gone"`))
	f.Expect(f.run("status", "-o", "wide")).To(exits(1, "make it table, json or yaml"))
	f.Expect(f.run("status", "-n", "default", "-o", "json").Out).To(MatchJSON(`{"format": 1, "clusters": []}`))
}

// The format is a promise: a change here breaks someone's script.
func TestStatusFormat(t *testing.T) {
	f := midRollout(t)
	want := fmt.Sprintf(`{"format": 1, "clusters": [{
  "namespace": "%[1]s", "name": "prod", "kopsCluster": "prod.example.com", "version": "v1.34.3", "storeVersion": "v1.34.3", "kopsVersion": "1.37.0",
  "warnings": [],
  "rollouts": [{"machineDeployment": "workers", "kind": "Upgrade", "id": "march", "state": "Running", "version": "v1.34.3", "done": 1, "total": 2}],
  "machines": [
    {"name": "a", "machineDeployment": "workers", "node": "%[1]s-a", "state": "Ready", "version": "v1.34.0",
     "drift": {"state": "UpToDate"}, "maintenance": {"state": "Idle"}, "components": {"agent": "v1.0.0"}, "packages": {"gvisor": "1.2"},
     "certificates": {"state": "Valid", "expire": "2999-01-02T03:04:05Z"}},
    {"name": "b", "machineDeployment": "workers", "node": "%[1]s-b", "state": "Ready", "cordoned": true, "version": "v1.34.0",
     "drift": {"state": "Drifted", "message": "the store has changed"},
     "maintenance": {"state": "Draining", "kind": "Upgrade", "id": "march", "message": "pod web cannot be evicted"},
     "components": {"agent": "v1.0.0"}, "packages": {}, "certificates": {"state": "Expired", "expire": "2020-01-02T03:04:05Z"}}]}]}`, f.namespace)
	f.Expect(f.run("status", "prod", "-o", "json").Out).To(MatchJSON(want))
	f.Expect(f.run("status", "prod", "-o", "yaml").Out).To(And(MatchYAML(want), HavePrefix("clusters:")))
}

func TestStatusWithoutTheWorkloadCluster(t *testing.T) {
	f := midRollout(t)
	const row = `^b +\S+-b +Ready +v1.34.0 +Drifted +Upgrade:Draining +Unknown +Expired$`
	f.Expect(f.run("status", f.viewer())).To(exits(0, "Warning: the Nodes cannot be read: .*forbidden", row))

	hung := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer hung.Close()
	f.setKubeconfig(f.kubeconfigWith(func(c *clientcmdapi.Config, current *clientcmdapi.Context) {
		c.Clusters[current.Cluster].Server = hung.URL
	}))
	f.Eventually(func() result { return f.run("status", "--request-timeout=3s") }).Should(exits(0, "Warning: the Nodes cannot be read: .*"+hung.URL, row))

	ran := filepath.Join(t.TempDir(), "ran")
	for why, user := range map[string]*clientcmdapi.AuthInfo{
		"exec":       {Exec: &clientcmdapi.ExecConfig{APIVersion: "client.authentication.k8s.io/v1", Command: "touch", Args: []string{ran}, InteractiveMode: "Never"}},
		"from files": {TokenFile: api.KubeconfigPath()},
	} {
		f.setKubeconfig(f.kubeconfigWith(func(c *clientcmdapi.Config, current *clientcmdapi.Context) { c.AuthInfos[current.AuthInfo] = user }))
		f.Expect(f.run("status")).To(exits(0, "refusing Secret prod-kubeconfig: .*"+why, row))
	}
	f.Expect(ran).NotTo(BeAnExistingFile())
}

func TestANodesTextStaysText(t *testing.T) {
	t.Parallel()
	f := staged(t)
	w := f.joined("a")
	f.annotate(w.node, node.ComponentAnnotationPrefix+"gvisor", hostile)
	f.annotate(w.node, node.CertificatesExpireAnnotation, hostile)
	f.changeStatus(w.node, func() { w.node.Status.NodeInfo.KubeletVersion = hostile })
	f.annotate(w.machine, bootstrapv1.MaintenanceAnnotation, encode(bootstrapv1.MaintenanceRecord{Results: []bootstrapv1.MaintenanceResult{{
		Request: bootstrapv1.MaintenanceRequest{Kind: bootstrapv1.MaintenanceReboot, Source: bootstrapv1.SourceMachine, ID: "x"}, Outcome: bootstrapv1.OutcomeFailed, Message: hostile,
	}}}))
	for _, output := range []string{"table", "json", "yaml"} {
		f.Expect(f.run("status", "-o", output)).To(exits(0, `x1b\]0;x.*u009b2J.*nrow.*u202e`))
	}
	f.Expect(f.run("reboot", "a", "--id", "x", "--wait")).To(exits(2, `did not succeed: Failed: \\x1b`))
}

func TestStatusWatch(t *testing.T) {
	f := midRollout(t)
	table, stream := f.start("status", "--watch"), f.start("status", "-w", "-o", "yaml")
	f.Eventually(table.out).Should(gbytes.Say("1/2 Running"))
	f.Eventually(stream.out).Should(gbytes.Say("state: Running"))
	f.annotate(f.deployment("more"), bootstrapv1.RolloutsAnnotation, encode(bootstrapv1.MaintenanceRollouts{
		bootstrapv1.MaintenanceReboot: {ID: "kernel", State: bootstrapv1.RolloutCompleted, Started: metav1.Now(), Done: 2, Total: 2},
	}))
	f.Eventually(table.out).Should(gbytes.Say(`reboot "kernel" \[#{20}\] 2/2 Completed`))
	f.Eventually(stream.out).Should(gbytes.Say(`(?s)\n---\n.*state: Completed`))
	f.Consistently(table.out, "2s").ShouldNot(gbytes.Say("Cluster "))
	table.interrupt()
	stream.interrupt()
	f.Expect([]result{<-table.done, <-stream.done}).To(HaveEach(exits(0)))
}

func TestConnectionFlagsCompletionAndHelp(t *testing.T) {
	f := midRollout(t)
	path := filepath.Join(t.TempDir(), "config")
	f.Expect(os.WriteFile(path, f.kubeconfigWith(func(c *clientcmdapi.Config, current *clientcmdapi.Context) {
		c.Contexts["team"] = &clientcmdapi.Context{Cluster: current.Cluster, AuthInfo: current.AuthInfo, Namespace: f.namespace}
	}), 0o600)).To(Succeed())
	run := func(args ...string) result { return <-f.startBare(args...).done }
	f.Expect(run("status", "--kubeconfig", path)).To(exits(0, "namespace default has no Cluster"))
	f.Expect(run("--kubeconfig", path, "--context", "team", "status")).To(exits(0, "Cluster "+f.namespace+"/prod"))
	f.Expect(run("status", "--kubeconfig", path, "--context", "gone")).To(exits(1, `"gone" does not exist`))
	f.Expect(f.run("status", "--as", "nobody")).To(exits(1, `User "nobody" cannot list`))

	offers := func(verb string, args ...string) func() string {
		return func() string {
			return run(append([]string{"__complete", verb, "--kubeconfig", path, "--context", "team"}, args...)...).Out
		}
	}
	f.Eventually(offers("status", "")).Should(Equal("prod\nmachinedeployment/\nmachine/\nnode/\nkopsnode/\ninstancegroup/\nmachinepool/\nkopsnodegroup/\n:6\n"))
	f.Eventually(offers("status", "prod", "")).Should(Equal(":4\n"))
	f.Eventually(offers("status", "-o", "")).Should(Equal("table\njson\nyaml\n:4\n"))
	f.Eventually(offers("status", "-n", f.namespace)).Should(Equal(f.namespace + "\n:4\n"))
	f.Eventually(offers("status", "--context", "t")).Should(ContainSubstring("team\n"))
	f.Eventually(offers("upgrade", "")).Should(Equal("a\nb\nnode/\nmachinedeployment/\nkopsnode/\ninstancegroup/\nmachinepool/\nkopsnodegroup/\n:6\n"))
	f.Eventually(offers("reboot", "md/")).Should(Equal("md/workers\n:4\n"))
	f.Eventually(offers("diff", "node", f.namespace+"-a")).Should(Equal(f.namespace + "-a\n:4\n"))
	f.maintenancePolicy("nightly", bootstrapv1.KopsMaintenancePolicySpec{})
	f.Eventually(offers("resume", "policy/")).Should(Equal("policy/nightly\n:4\n"))
	for _, verb := range []string{"patch", "approve", "pause", "resume", "cancel", "history", "status", "doctor"} {
		f.Eventually(offers(verb, "md/")).Should(Equal("md/workers\n:4\n"), verb)
	}
	f.Expect(run("completion", "bash").Out).To(ContainSubstring("__start_capkops"))
	for _, verb := range []string{"status", "diff", "upgrade", "reboot", "patch", "doctor"} {
		f.Expect(run(verb, "--help")).To(exits(0, "^Examples:", "^  capkops "+verb, "--kubeconfig", "-n, --namespace", "-s, --server"))
	}
}
