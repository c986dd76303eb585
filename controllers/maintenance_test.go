package controllers_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/test/scripted"
)

func (f *fixture) withAgent() *fixture {
	f.controlPlane.Spec.Agent = []controlplanev1.Binary{{Architecture: "amd64", URLs: []string{releases.URL + "/agent"}, SHA256: strings.Repeat("a", 64)}}
	return f
}

// joinWithAgent gives the Machine a Node whose agent moves when the test tells it to.
func (f *fixture) joinWithAgent(w *worker) (*corev1.Node, *scripted.Agent) {
	f.t.Helper()
	f.boot(w)
	n := scripted.NewNode(f.namespace+"-"+w.machine.Name, w.machine.Spec.Version)
	n.Spec.ProviderID = w.machine.Spec.ProviderID
	f.create(n)
	f.Eventually(f.latest(w.machine)).Should(HaveField("Status.NodeRef.Name", n.Name))
	f.Expect(f.get(f.controlPlane)).To(Succeed())
	return n, &scripted.Agent{Client: api.Client, Node: n.Name, Trusted: secrets.TrustedKeys(f.controlPlane), Now: time.Now}
}

// shell runs a script with the real kubectl.
func (f *fixture) shell(script string) (string, error) {
	command := exec.CommandContext(f.ctx, "sh", "-ec", `kubectl() { "$KUBECTL" --namespace "$NAMESPACE" "$@"; }`+"\n"+script)
	command.Env = []string{
		"HOME=" + api.Dir, "KUBECONFIG=" + api.KubeconfigPath(), "NAMESPACE=" + f.namespace,
		"KUBECTL=" + filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"),
	}
	out, err := command.CombinedOutput()
	return string(out), err
}

// upgradeByTheManual runs the manual's commands, and the channel gives what they printed.
func (f *fixture) upgradeByTheManual(id string) <-chan string {
	page, err := os.ReadFile("../docs/reference/kopsconfig.md")
	f.Expect(err).NotTo(HaveOccurred())
	script := regexp.MustCompile("(?s)```sh\n(kubectl annotate .*?)```").FindSubmatch(page)
	f.Expect(script).NotTo(BeNil())
	printed := make(chan string, 1)
	go func() {
		out, err := f.shell(strings.ReplaceAll(string(script[1]), "june", id))
		if err != nil {
			out += err.Error()
		}
		printed <- out
	}()
	return printed
}

func TestKubectlFollowsARequest(t *testing.T) {
	f := prepare(t, cloudStore).withAgent().adopt()
	w := f.plainWorker("worker-1")
	_, agent := f.joinWithAgent(w)
	maintaining := f.condition(w.config, bootstrapv1.MaintainingCondition)
	f.Expect(maintaining()).To(is(metav1.ConditionFalse, "Idle"))
	finish := func(printed <-chan string) string {
		var out string
		f.Eventually(func() (<-chan string, error) {
			_, err := agent.Step(f.ctx)
			return printed, err
		}).Should(Receive(&out))
		return out
	}
	f.Expect(finish(f.upgradeByTheManual("first"))).To(HaveSuffix("\nSucceeded"))
	f.Expect(f.shell("kubectl get kopsconfigs")).To(MatchRegexp(`(?s)MAINTENANCE .* Succeeded `))

	t.Log("The first request's success does not end the wait for the second")
	printed := f.upgradeByTheManual("v1.34.0")
	f.Eventually(maintaining).Should(And(isTrue(), HaveField("Message", ContainSubstring(`upgrade "v1.34.0" is Preparing`))))
	f.Expect(printed).NotTo(Receive())
	agent.Ending, agent.Reason = node.StateRolledBack, "no kubelet"
	f.Expect(finish(printed)).To(HaveSuffix("\nRolledBack"))
	f.Expect(maintaining()).To(is(metav1.ConditionFalse, "RolledBack", "no kubelet"))
	f.Consistently(f.condition(w.machine, clusterv1.MachineBootstrapConfigReadyCondition)).Should(isTrue())
}

func TestNoUpgradeIsAdvisedThatWouldBeRefused(t *testing.T) {
	f := prepare(t, cloudStore).withAgent().adopt()
	w := f.worker("worker", "v1.33.4", bootstrapv1.KopsConfigSpec{})
	n, _ := f.joinWithAgent(w)
	upToDate := f.condition(w.config, bootstrapv1.UpToDateCondition)
	advice := HaveField("Message", ContainSubstring(node.UpgradeAnnotation))
	f.change(w.machine, func() { w.machine.Spec.Version = storeVersion })
	f.Eventually(upToDate).Should(And(is(metav1.ConditionFalse, bootstrapv1.DriftedReason), advice))

	f.change(n, func() {
		n.Annotations[node.CertificatesExpireAnnotation] = time.Now().Add(time.Hour).Format(time.RFC3339)
	})
	certificates := f.condition(w.config, bootstrapv1.CertificatesValidCondition)
	f.Eventually(certificates).Should(advice)

	f.change(w.machine, func() { w.machine.Spec.Version = "v1.33.1" })
	f.Eventually(upToDate).Should(And(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "is a downgrade"), Not(advice)))
	f.Expect(certificates()).To(And(is(metav1.ConditionFalse, bootstrapv1.CertificatesExpiringReason, "is a downgrade"), Not(advice)))

	f.change(w.machine, func() { w.machine.Spec.Version = storeVersion })
	f.Eventually(upToDate).Should(advice)
	f.change(n, func() { delete(n.Annotations, run.AgentAnnotation) })
	f.Eventually(upToDate).Should(And(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "no capkops-agent"), Not(advice)))
}
