package infracluster_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/scripted"
)

// topology loads the flavor from a provider repository, in which clusterctl finds the ClusterClass by its name.
func (f *fixture) topology(version string) *fixture {
	dir := f.t.TempDir()
	repository, config := filepath.Join(dir, "infrastructure-kops/v0.1.0"), filepath.Join(dir, "clusterctl.yaml")
	f.Expect(os.CopyFS(repository, os.DirFS(templates))).To(Succeed())
	provider := fmt.Appendf(nil, "providers: [{name: kops, type: InfrastructureProvider, url: %s/components.yaml}]", repository)
	f.Expect(os.WriteFile(config, provider, 0o600)).To(Succeed())
	f.generateCluster(awsStore, awsVariables(), awsStore.ClusterName,
		"--config", config, "--infrastructure", "kops:v0.1.0", "--flavor", "aws-topology", "--kubernetes-version", version)
	f.patchBeforeCreation(f.object("Cluster"), fmt.Sprintf("spec: {controlPlaneEndpoint: {host: %s, port: %d}}", api.Endpoint().Host, api.Endpoint().Port))
	return f
}

// hasTheObjectsOfTheAWSFlavor keeps the class from differing from that flavor, which other tests compare with kOps.
func (f *fixture) hasTheObjectsOfTheAWSFlavor() {
	deployment, err := f.deployment()
	f.Expect(err).NotTo(HaveOccurred())
	flavor := newFixture(f.t).flavor("aws", awsStore, awsVariables()...)
	for kind, name := range map[string]string{
		"AWSCluster":         awsStore.ClusterName,
		"AWSMachineTemplate": deployment.Spec.Template.Spec.InfrastructureRef.Name,
		"KopsConfigTemplate": deployment.Spec.Template.Spec.Bootstrap.ConfigRef.Name,
	} {
		want, got := flavor.object(kind), &unstructured.Unstructured{}
		f.Expect(api.Client.Create(f.ctx, want, client.DryRunAll)).To(Succeed())
		got.SetGroupVersionKind(want.GroupVersionKind())
		f.Expect(api.Client.Get(f.ctx, f.key(name), got)).To(Succeed())
		f.Expect(got.Object["spec"]).To(BeComparableTo(want.Object["spec"]), kind)
		if kind == "AWSCluster" {
			f.Expect(got.GetAnnotations()).To(HaveKeyWithValue(clusterv1.ManagedByAnnotation, "capkops"))
		}
	}
}

func (f *fixture) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: f.namespace, Name: name}
}

func (f *fixture) deployment() (*clusterv1.MachineDeployment, error) {
	deployment := &clusterv1.MachineDeployment{}
	return deployment, api.Client.Get(f.ctx, f.key(awsStore.ClusterName+"-workers"), deployment)
}

func (f *fixture) controlPlane() (*controlplanev1.KopsManagedControlPlane, error) {
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	return controlPlane, api.Client.Get(f.ctx, f.key(awsStore.ClusterName), controlPlane)
}

func (f *fixture) versionReached() (*metav1.Condition, error) {
	controlPlane, err := f.controlPlane()
	return conditions.Get(controlPlane, controlplanev1.VersionReachedCondition), err
}

func (f *fixture) machines() ([]clusterv1.Machine, error) {
	list := &clusterv1.MachineList{}
	err := api.Client.List(f.ctx, list, client.InNamespace(f.namespace))
	return list.Items, err
}

// bootstrapData returns each Machine's, by its version.
func (f *fixture) bootstrapData() (map[string]string, error) {
	machines, err := f.machines()
	data := map[string]string{}
	for _, machine := range machines {
		secret := &corev1.Secret{}
		if err := api.Client.Get(f.ctx, f.key(machine.Spec.Bootstrap.ConfigRef.Name), secret); err != nil {
			return nil, err
		}
		data[machine.Spec.Version] = string(secret.Data["value"])
	}
	return data, err
}

func TestATopologysVersionFollowsKops(t *testing.T) {
	f := withProviders(t)
	// Every Cluster in this package sees this Node. It holds no other back, since it is newer than their stores.
	node := scripted.NewNode("control-plane", "v1.34.1")
	node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	f.Expect(api.Create(f.ctx, node)).To(Succeed())
	t.Cleanup(func() { f.Expect(api.Client.Delete(context.Background(), node)).To(Succeed()) })

	f.topology("v1.33.5").create()
	f.Eventually(f.bootstrapData).Should(HaveKeyWithValue("v1.33.5", ContainSubstring("/v1.33.5/bin/linux/amd64/kubelet")))
	f.Expect(f.versionReached()).To(is(metav1.ConditionTrue, controlplanev1.ControlPlaneAheadReason, "runs v1.34.1"))

	_, err := f.tryGenerate(awsStore, generate.Options{Update: true, Management: &generate.Management{Reader: api.Client, Namespace: f.namespace}})
	f.Expect(err).To(MatchError(ContainSubstring("has the ClusterClass kops-aws")))

	controlPlane, err := f.controlPlane()
	f.Expect(err).NotTo(HaveOccurred())
	f.patch(controlPlane, "spec: {startupTaints: [example.com/starting]}")
	deployment, err := f.deployment()
	f.Expect(err).NotTo(HaveOccurred())
	f.patch(deployment, "metadata: {annotations: {kops.cluster.x-k8s.io/reboot: once}}")

	f.patch(f.object("Cluster"), "spec: {topology: {version: v1.34.2}}")
	f.Eventually(f.versionReached).Should(is(metav1.ConditionFalse, controlplanev1.WaitingForKopsReason, "from v1.34.1 to v1.34.2", "kops reconcile cluster"))

	// While it waits, a lost Machine is replaced at the old version.
	lost, err := f.machines()
	f.Expect(lost, err).To(HaveLen(1))
	f.Expect(api.Client.Delete(f.ctx, &lost[0])).To(Succeed())
	f.Eventually(f.machines).Should(ConsistOf(Not(HaveField("UID", lost[0].UID))))
	f.Eventually(f.bootstrapData).Should(And(HaveLen(1), HaveKey("v1.33.5")))
	f.Expect(f.deployment()).To(HaveField("Spec.Template.Spec.Version", "v1.33.5"))

	f.Expect(api.Client.Status().Patch(f.ctx, node, f.mergePatch("status: {nodeInfo: {kubeletVersion: v1.34.2}}"))).To(Succeed())
	f.Eventually(f.bootstrapData).Should(HaveKeyWithValue("v1.34.2", ContainSubstring("/v1.34.2/bin/linux/amd64/kubelet")))
	f.Expect(f.versionReached()).To(is(metav1.ConditionTrue, controlplanev1.VersionReachedReason))

	// The topology controller has applied both objects again, and has left what the manager and the user wrote.
	f.Expect(f.controlPlane()).To(And(
		HaveField("Spec.ControlPlaneEndpoint", api.Endpoint()),
		HaveField("Spec.StartupTaints", ConsistOf("example.com/starting")),
		HaveField("Annotations", HaveKeyWithValue(controlplanev1.TrustedKeysAnnotation, controlPlane.Annotations[controlplanev1.TrustedKeysAnnotation]))))
	f.Expect(f.deployment()).To(HaveField("Annotations", And(HaveKey("kops.cluster.x-k8s.io/reboot"), HaveKey("kops.cluster.x-k8s.io/rollouts"))))
}

func TestTheControlPlaneTemplateHasEveryFieldThatClustersCanShare(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	specOf := func(plural string) apiextensionsv1.JSONSchemaProps {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		g.Expect(api.Client.Get(t.Context(), client.ObjectKey{Name: plural + "." + controlplanev1.GroupVersion.Group}, crd)).To(Succeed())
		return crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
	}
	want, got := specOf("kopsmanagedcontrolplanes"), specOf("kopsmanagedcontrolplanetemplates").Properties["template"].Properties["spec"]
	for _, ofOneCluster := range []string{"clusterName", "version", "controlPlaneEndpoint", "apiAddresses"} {
		delete(want.Properties, ofOneCluster)
	}
	store := got.Properties["stateStore"]
	store.Description = want.Properties["stateStore"].Description
	got.Properties["stateStore"] = store
	g.Expect(got.Properties).To(BeComparableTo(want.Properties))
	g.Expect(got.XValidations).To(Equal(want.XValidations))
}
