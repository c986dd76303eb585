package infracluster_test

import (
	"path"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/cloud/aws"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// This is the only test that is not parallel, so it runs before any other installs the CRDs.
func TestProvidersMayComeLater(t *testing.T) {
	other := newFixture(t)
	cluster, controlPlane := testenv.NewCluster(other.namespace, "other", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore: controlplanev1.StateStore{URL: awsStore.URL()}, ClusterName: awsStore.ClusterName, ControlPlaneEndpoint: api.Endpoint(),
	})
	deployment, templates := testenv.NewDeployment(cluster, "other", 1, bootstrapv1.KopsConfigSpec{})
	other.Expect(api.Create(other.ctx, append(templates, controlPlane, cluster, deployment)...)).To(Succeed())
	other.idleAtEnd(cluster)
	other.Expect(conditions.Has(other.ready(), bootstrapv1.InfrastructureValidCondition)).To(BeFalse())
	other.Expect(providerRequests.Load()).To(BeZero(), "Machines of other kinds must cost no read and no informer")

	f := newFixture(t).generate(gceStore)
	f.create("KopsManagedControlPlane", "Cluster")
	f.Eventually(providerRequests.Load).ShouldNot(BeZero())
	f.Expect(installProviders()).To(Succeed())
	f.create("GCPCluster")
	f.Eventually(f.field("GCPCluster", "status")).Should(Equal(map[string]any{
		"ready": true, "failureDomains": map[string]any{"us-test1-a": map[string]any{}, "us-test1-b": map[string]any{}},
	}))
}

func TestGeneratedManifestsReachASecret(t *testing.T) {
	t.Parallel()
	for cloud, store := range map[string]*teststore.Store{"aws": awsStore, "gce": gceStore} {
		t.Run(cloud, func(t *testing.T) {
			f := withProviders(t).generate(store)
			f.create()
			zone, err := f.field("MachineDeployment", "spec", "template", "spec", "failureDomain")()
			f.Expect(err).NotTo(HaveOccurred())
			f.Eventually(f.field("Cluster", "status", "initialization", "infrastructureProvisioned")).Should(Equal(true))
			f.Expect(f.field("Cluster", "status", "failureDomains")()).To(ContainElement(HaveKeyWithValue("name", zone)))
			f.Expect(f.field("MachineDeployment", "spec", "replicas")()).To(BeZero())
			f.patch(f.object("MachineDeployment"), "spec: {replicas: 1}")
			f.readyAndValid()
		})
	}
}

func TestReadyOnlyIfOursAndAgainAfterAMove(t *testing.T) {
	f := withProviders(t).generate(awsStore)
	awsCluster := f.object("AWSCluster")
	awsCluster.SetAnnotations(map[string]string{clusterv1.ManagedByAnnotation: "someone-else"})
	f.create("AWSCluster", "Cluster")
	ready := f.field("AWSCluster", "status", "ready")
	f.Eventually(f.field("AWSCluster", "metadata", "ownerReferences")).Should(HaveLen(1))
	f.Consistently(ready).ShouldNot(Equal(true))

	f.patch(awsCluster, "metadata: {annotations: {cluster.x-k8s.io/managed-by: capkops}}")
	f.Eventually(ready).Should(Equal(true))
	groups := f.field("AWSCluster", "status", "networkStatus", "securityGroups")
	nodes := HaveKeyWithValue("id", "sg-id-AWS_NODE_SECURITY_GROUP")
	f.Expect(groups()).To(And(HaveKeyWithValue("node", nodes), HaveKeyWithValue("lb", nodes)))

	// A move makes the objects anew, paused and without status.
	f.patch(awsCluster, "metadata: {annotations: {cluster.x-k8s.io/paused: ''}}")
	f.patch(f.object("Cluster"), "spec: {paused: true}")
	f.Eventually(f.field("Cluster", "status", "conditions")).Should(ContainElement(And(HaveKeyWithValue("type", "Paused"), HaveKeyWithValue("status", "True"))))
	f.Expect(api.Client.Status().Patch(f.ctx, awsCluster, f.mergePatch("status: null"))).To(Succeed())
	f.patch(awsCluster, "{metadata: {annotations: {cluster.x-k8s.io/paused: null}}, spec: {network: {securityGroupOverrides: {lb: sg-lb}}}}")
	f.Consistently(ready).ShouldNot(Equal(true))
	f.patch(f.object("Cluster"), "spec: {paused: false}")
	f.Eventually(ready).Should(Equal(true))
	f.Expect(groups()).To(And(HaveKeyWithValue("node", nodes), HaveKeyWithValue("lb", HaveKeyWithValue("id", "sg-lb"))))
	f.Expect(awsCluster.GetFinalizers()).To(BeEmpty())
}

// withheld starts one Machine from a template that lacks a field, and waits for the refusal.
func (f *fixture) withheld(templateKind, field, fix string) *bootstrapv1.KopsConfig {
	f.t.Helper()
	unstructured.RemoveNestedField(f.object(templateKind).Object, "spec", "template", "spec", field)
	f.Expect(unstructured.SetNestedField(f.object("MachineDeployment").Object, int64(1), "spec", "replicas")).To(Succeed())
	f.create()
	config := &bootstrapv1.KopsConfig{}
	f.Eventually(f.condition(config, bootstrapv1.ReadyCondition)).Should(is(metav1.ConditionFalse, bootstrapv1.InfrastructureCannotJoinReason,
		fix, "template "+f.object(templateKind).GetName(), bootstrapv1.InfrastructureCheckAnnotation+"=warn"))
	f.Expect(f.secret(config)).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
	return config
}

func awsMachineOf(config *bootstrapv1.KopsConfig) *unstructured.Unstructured {
	machine := &unstructured.Unstructured{}
	machine.SetGroupVersionKind(aws.Cloud{}.Kinds().Machine)
	machine.SetNamespace(config.Namespace)
	machine.SetName(config.Name)
	return machine
}

func TestWithholdsUntilFixedAndLeavesARunningMachineAlone(t *testing.T) {
	f := withProviders(t).generate(awsStore)
	config := f.withheld("AWSMachineTemplate", "cloudInit", "under spec put `cloudInit: {insecureSkipSecretsManager: true}`")
	machine := awsMachineOf(config)
	f.patch(machine, "spec: {cloudInit: {insecureSkipSecretsManager: true}}")
	f.readyAndValid()

	f.patch(machine, "spec: {iamInstanceProfile: null}")
	f.patch(config, "spec: {preNodeupCommands: ['true']}")
	generation := config.Generation
	f.Eventually(f.condition(config, bootstrapv1.ReadyCondition)).Should(And(HaveField("ObservedGeneration", generation), HaveField("Status", metav1.ConditionTrue)))
}

func TestTheCheckOutlivesALostStatusWrite(t *testing.T) {
	f := withProviders(t).generate(awsStore)
	config := f.withheld("AWSMachineTemplate", "cloudInit", "insecureSkipSecretsManager")
	conflicting, edit := config.DeepCopy(), f.mergePatch("metadata: {annotations: {edited: ''}}")
	edited := make(chan error, 1)
	editOnce := sync.OnceFunc(func() { edited <- api.Client.Patch(f.ctx, conflicting, edit) })
	key := client.ObjectKeyFromObject(config)
	beforeRequest.Store(path.Join("/apis", bootstrapv1.GroupVersion.String(), "namespaces", key.Namespace, "kopsconfigs", key.Name, "status"), func() {
		if api.Client.Get(f.ctx, key, &corev1.Secret{}) == nil {
			editOnce()
		}
	})
	f.patch(awsMachineOf(config), "spec: {cloudInit: {insecureSkipSecretsManager: true}}")
	f.readyAndValid()
	f.Expect(edited).To(Receive(Succeed()))
}

func TestTheAnnotationLetsItLaunch(t *testing.T) {
	f := withProviders(t).generate(gceStore)
	const fix = "- {key: cluster-name, value: \"minimal-gce.example.com\"}"
	f.withheld("GCPMachineTemplate", "additionalMetadata", fix)
	f.patch(f.object("MachineDeployment"), "spec: {template: {metadata: {annotations: {kops.cluster.x-k8s.io/infrastructure-check: warn}}}}")
	f.Expect(f.condition(f.ready(), bootstrapv1.InfrastructureValidCondition)()).To(is(metav1.ConditionFalse, bootstrapv1.InfrastructureCannotJoinReason, fix))
}

func TestADifferenceOnlyWarns(t *testing.T) {
	f := withProviders(t).generate(awsStore)
	unstructured.RemoveNestedField(f.object("AWSMachineTemplate").Object, "spec", "template", "spec", "additionalTags", "KubernetesCluster")
	f.create()
	f.patch(f.object("MachineDeployment"), "spec: {replicas: 1}")
	f.Expect(f.condition(f.ready(), bootstrapv1.InfrastructureValidCondition)()).To(
		is(metav1.ConditionFalse, bootstrapv1.InfrastructureDiffersReason, "`KubernetesCluster: \"minimal.example.com\"`"))
}
