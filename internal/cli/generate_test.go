package cli_test

import (
	"context"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

// apply takes fields over as a GitOps tool does, so that one which the output lacks is removed.
func (f *fixture) apply(output string, kinds ...string) {
	f.t.Helper()
	var applied []string
	for _, document := range strings.Split(output, "\n---\n")[1:] {
		object := &unstructured.Unstructured{}
		f.Expect(yaml.Unmarshal([]byte(document), object)).To(Succeed())
		if kind := object.GetKind(); kind == "Cluster" || kind == "KopsManagedControlPlane" {
			f.Expect(api.Client.Apply(f.ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("test"), client.ForceOwnership)).To(Succeed())
		}
		applied = append(applied, object.GetKind())
	}
	f.Expect(applied).To(ContainElements(kinds))
}

// withProvider answers as if an infrastructure provider were installed, and had no object yet.
type withProvider struct{ client.Reader }

func (r withProvider) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	err := r.Reader.Get(ctx, key, object, options...)
	if meta.IsNoMatchError(err) {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	return err
}

func TestGenerateEnrollsAndLaterAddsMachines(t *testing.T) {
	t.Parallel()
	f := &fixture{WithT: NewWithT(t), t: t, ctx: t.Context(), namespace: "enrolling"}
	f.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}})
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.34")
	f.Expect(err).NotTo(HaveOccurred())
	run := func(args ...string) result {
		return <-f.startBare(append([]string{"generate", "--state", store.Dir, "--name", store.ClusterName, "-n", f.namespace}, args...)...).done
	}
	update := func(args ...string) result {
		return run(append(args, "--update", "--kubeconfig", api.KubeconfigPath())...)
	}
	cluster, controlPlane := &clusterv1.Cluster{ObjectMeta: f.meta(store.ClusterName)}, &controlplanev1.KopsManagedControlPlane{ObjectMeta: f.meta(store.ClusterName)}
	expect := func(infrastructure string, want controlplanev1.Enroll) {
		t.Helper()
		controlPlane.Spec.Enroll = controlplanev1.Enroll{}
		f.Expect([]error{f.get(cluster), f.get(controlPlane)}).To(HaveEach(Succeed()))
		f.Expect(cluster.Spec.InfrastructureRef.Kind).To(Equal(infrastructure))
		f.Expect(controlPlane.Spec.Enroll).To(Equal(want))
	}

	f.Expect(run("--enroll")).To(exits(0, `instanceGroups:\n +- '\*'`, "control plane's included", "as root", "^Next: .*kubectl create .*capkops status minimal.example.com -n enrolling"))
	for flag, cause := range map[string]string{
		"--pools": "leave out --pools", "--templates-only": "--templates-only", "--set=AWS_AMI=ami-1": "leave out --set",
		"--instance-group=":     "--instance-group is empty",
		"--instance-group=gone": `no instance group "gone": give one of master-us-test-1a, nodes$`,
	} {
		f.Expect(run("--enroll", flag)).To(And(exits(1, cause), HaveField("Out", "")))
	}
	first := run("--enroll", "--instance-group", "nodes")
	f.Expect(strings.Count(first.Out, "\nkind: ")).To(Equal(2))
	f.apply(first.Out, "Cluster", "KopsManagedControlPlane")
	expect("KopsManagedControlPlane", controlplanev1.Enroll{InstanceGroups: []string{"nodes"}})

	t.Log("An update only adds groups, and keeps the owner's settings")
	f.change(controlPlane, func() { controlPlane.Spec.Enroll.AllowWorkerUpgrades = true })
	both := controlplanev1.Enroll{InstanceGroups: []string{"master-us-test-1a", "nodes"}, AllowWorkerUpgrades: true}
	f.apply(update("--enroll", "--instance-group", "master-us-test-1a").Out, "Cluster")
	expect("KopsManagedControlPlane", both)
	f.Expect(update()).To(And(exits(1, "has no infrastructure provider: add --enroll .* clusterctl init"), HaveField("Out", "")))

	t.Log("With a provider, the same Cluster gets Machines and stays enrolled")
	read, err := generate.Read(f.ctx, bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName})
	f.Expect(err).NotTo(HaveOccurred())
	withMachines, err := generate.Generate(f.ctx, read, generate.Options{
		Namespace: f.namespace, Update: true, Management: &generate.Management{Reader: withProvider{api.Client}, Namespace: f.namespace},
		Values: map[string]string{"AWS_AMI": "ami-1", "AWS_NODE_SECURITY_GROUP": "sg-1", "AWS_SUBNET_US_TEST_1A": "subnet-1"},
	})
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(withMachines.Warnings).To(ContainElement(ContainSubstring("gets the AWSCluster as its infrastructureRef")))
	f.apply(string(withMachines.YAML), "AWSCluster", "MachineDeployment")
	expect("AWSCluster", both)
	again := update("--enroll")
	f.Expect(again).To(exits(0, "the output lacks AWSCluster"))
	f.apply(again.Out, "Cluster")
	expect("AWSCluster", both)
}
