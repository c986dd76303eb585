package controllers_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

func (f *fixture) clusterctl(args ...string) string {
	f.t.Helper()
	home := f.t.TempDir()
	command := exec.Command("clusterctl", args...)
	command.Env = []string{
		"HOME=" + home, "XDG_CONFIG_HOME=" + home, "CLUSTERCTL_DISABLE_VERSIONCHECK=true", "KUBECONFIG=" + api.KubeconfigPath(),
		"KOPS_STATE_STORE=" + f.store.URL(), "KOPS_CLUSTER_NAME=" + f.store.ClusterName, "KOPS_INSTANCE_GROUP=" + teststore.MetalGroup,
		"MACHINE_TEMPLATE_KIND=" + testenv.PlaceholderMachineTemplate, "MACHINE_TEMPLATE_NAME=hosts",
	}
	var stderr strings.Builder
	command.Stderr = &stderr
	out, err := command.Output()
	f.Expect(err).NotTo(HaveOccurred(), stderr.String())
	return string(out)
}

// fromMetalFlavor takes the Cluster from the template.
func fromMetalFlavor(t *testing.T) *fixture {
	f := prepare(t, &metalStore.Store)
	manifests := f.clusterctl("generate", "cluster", f.cluster.Name, "--target-namespace", f.namespace, "--from", "../templates/cluster-template-metal.yaml")
	first, _, _ := strings.Cut(manifests, "\n---\n")
	f.cluster = &clusterv1.Cluster{}
	f.Expect(yaml.UnmarshalStrict([]byte(first), f.cluster)).To(Succeed())
	return f
}

func (f *fixture) expectAvailable() {
	f.t.Helper()
	f.Eventually(f.condition(f.cluster, clusterv1.ClusterAvailableCondition)).Should(isTrue())
}

func TestTheMetalFlavorIsAvailableDrainsAndCanBeDeleted(t *testing.T) {
	f := fromMetalFlavor(t).adopt()
	f.expectAvailable()
	f.Expect(f.cluster.Spec.ControlPlaneEndpoint).To(Equal(api.Endpoint()))
	f.Expect(f.latest(f.controlPlane)()).To(HaveField("OwnerReferences", ConsistOf(HaveField("UID", f.cluster.UID))))
	f.Expect(f.clusterctl("describe", "cluster", f.cluster.Name, "--namespace", f.namespace)).To(MatchRegexp(`KopsManagedControlPlane \S+/main +True +Available`))

	drained, kept := f.plainWorker(f.namespace+"-1"), f.plainWorker(f.namespace+"-2")
	node := f.join(drained)
	f.boot(kept)
	pod := &corev1.Pod{ObjectMeta: f.meta("web"), Spec: corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Name: "web", Image: "web"}}}}
	pod.Spec.TerminationGracePeriodSeconds = new(int64(0))
	f.create(pod)
	f.Expect(api.Client.Delete(f.ctx, drained.machine)).To(Succeed())
	f.Eventually(f.exists(drained.machine)).Should(BeFalse())
	f.Expect(f.exists(pod)()).To(BeFalse(), "only an eviction removes it here")

	f.Expect(api.Client.Delete(f.ctx, f.cluster)).To(Succeed())
	f.Eventually(f.exists(f.cluster)).Should(BeFalse())
	for _, object := range []client.Object{kept.machine, host(kept.machine.Name), f.controlPlane} {
		f.Expect(f.exists(object)()).To(BeFalse(), object.GetName())
	}
}

func TestTheMetalFlavorGetsItsEndpointFromAStoreThatAnswersLate(t *testing.T) {
	f := fromMetalFlavor(t)
	f.controlPlane.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{}
	// The store's address has no API server, so this kubeconfig is the one that gets used.
	f.supplyKubeconfig(api.Kubeconfig)
	s3 := f.overS3()
	s3.SetFault(teststore.Forbid)
	f.adopt()
	f.Eventually(f.condition(f.cluster, clusterv1.ClusterInfrastructureReadyCondition)).Should(isTrue())
	f.refused(f.plainWorker(f.namespace), bootstrapv1.StoreForbiddenReason)

	s3.SetFault(teststore.NoFault)
	f.Eventually(f.latest(f.cluster)).Should(HaveField("Spec.ControlPlaneEndpoint", clusterv1.APIEndpoint{Host: "127.0.0.1", Port: 443}))
	f.expectAvailable()
}

func TestTheMetalFlavorIsAvailableAfterAMove(t *testing.T) {
	f := fromMetalFlavor(t).adopt()
	f.expectAvailable()
	before := f.cluster.UID
	// clusterctl moves only the kinds that clusterctl init has labeled.
	for _, name := range []string{"clusters.cluster.x-k8s.io", "kopsmanagedcontrolplanes.controlplane.cluster.x-k8s.io"} {
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: name}}
		f.change(crd, func() { metav1.SetMetaDataLabel(&crd.ObjectMeta, clusterctlv1.ClusterctlLabel, "") })
	}
	directory := t.TempDir()
	f.clusterctl("move", "--namespace", f.namespace, "--to-directory", directory)

	f.Expect(api.Client.Delete(f.ctx, f.cluster)).To(Succeed())
	f.Eventually(f.exists(f.cluster)).Should(BeFalse())
	f.Expect(api.Client.DeleteAllOf(f.ctx, &corev1.Secret{}, client.InNamespace(f.namespace))).To(Succeed())

	f.clusterctl("move", "--from-directory", directory, "--to-kubeconfig", api.KubeconfigPath())
	f.expectAvailable()
	f.Expect(f.cluster.UID).NotTo(Equal(before))
	f.Expect(f.latest(f.controlPlane)()).To(HaveField("OwnerReferences", ConsistOf(HaveField("UID", f.cluster.UID))))
}

func TestTheManualsPatchMakesAClusterWithoutInfrastructureAvailable(t *testing.T) {
	f := adopted(t, &metalStore.Store)
	w := f.plainWorker(f.namespace)
	data := f.boot(w)
	f.Eventually(f.condition(f.cluster, clusterv1.ClusterAvailableCondition)).Should(
		is(metav1.ConditionUnknown, clusterv1.ClusterAvailableUnknownReason, clusterv1.ClusterInfrastructureReadyCondition))

	page, err := os.ReadFile("../docs/reference/kopsmanagedcontrolplane.md")
	f.Expect(err).NotTo(HaveOccurred())
	patch := regexp.MustCompile(`kubectl patch cluster \S+ --type json -p '(.*)'`).FindSubmatch(page)
	f.Expect(patch).NotTo(BeNil())
	f.Expect(api.Client.Patch(f.ctx, f.cluster, client.RawPatch("application/json-patch+json", patch[1]))).To(Succeed())
	f.expectAvailable()
	f.Expect(f.ready(w)).To(Equal(data))
}
