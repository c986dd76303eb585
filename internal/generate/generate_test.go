package generate_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cloud/aws"
	"github.com/capkops/capkops/internal/cloud/gce"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	nodes    = "instancegroup/nodes"
	capacity = "capacity.cluster-autoscaler.kubernetes.io/"
)

type fixture struct {
	*WithT
	t     *testing.T
	store *teststore.Store
}

func newFixture(t *testing.T, caseName string) fixture {
	t.Parallel()
	store, err := teststore.Cloud(t.TempDir(), caseName)
	f := fixture{NewWithT(t), t, store}
	f.Expect(err).NotTo(HaveOccurred())
	return f
}

func (f fixture) set(object string, value any, path ...string) {
	f.Expect(f.store.Set(object, value, path...)).To(Succeed())
}

func (f fixture) copyGroup(name string) {
	for from, to := range map[string]string{nodes: "instancegroup/" + name, teststore.WorkerConfig("nodes"): teststore.WorkerConfig(name)} {
		content, err := f.store.Read(from)
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(f.store.Write(to, content)).To(Succeed())
	}
}

func (f fixture) try(options generate.Options) (*generate.Result, error) {
	return generate.Generate(f.t.Context(), read(f.t, f.store), options)
}

func (f fixture) generate(options generate.Options) manifests {
	result, err := f.try(options)
	f.Expect(err).NotTo(HaveOccurred())
	return parse(f.WithT, result)
}

func (f fixture) refuses(options generate.Options, text string) {
	f.Expect(f.try(options)).Error().To(MatchError(ContainSubstring(text)))
}

func TestObjectsReferToEachOther(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	m := f.generate(generate.Options{Namespace: "prod", CredentialsSecret: "store"})
	f.Expect(m.kinds).To(Equal([]string{"AWSCluster", "KopsManagedControlPlane", "Cluster", "KopsConfigTemplate", "AWSMachineTemplate", "MachineDeployment", "MachineHealthCheck"}))
	f.Expect(strings.Count(string(m.YAML), "\n  namespace: prod\n")).To(Equal(len(m.kinds)))
	f.Expect(m.managedBy).To(Equal("capkops"))
	f.Expect(m.cluster.Name).To(Equal("minimal.example.com"))
	f.Expect(m.controlPlane.Spec.StateStore).To(And(HaveField("URL", HavePrefix("s3://")), HaveField("CredentialsSecretName", "store")))
	deployment := m.deployments[0]
	f.Expect(deployment.Name).To(Equal("minimal-example-com-nodes-us-test-1a"))
	f.Expect(deployment.Spec.Replicas).To(HaveValue(BeZero()))
	f.Expect(deployment.Spec.Template.Spec).To(And(HaveField("FailureDomain", "us-test-1a"), HaveField("Version", "")))
	f.Expect(m.configs).To(ConsistOf(bootstrapv1.KopsConfigSpec{InstanceGroup: "nodes"}))
	f.Expect(m.Warnings).To(BeEmpty())
	f.Expect(f.generate(generate.Options{Namespace: "prod", CredentialsSecret: "store"}).YAML).To(Equal(m.YAML))
}

func TestDockerConfigMakesNodesServed(t *testing.T) {
	f := newFixture(t, "minimal_gce")
	f.Expect(f.store.Write(teststore.DockerConfig, []byte(`{"Data":"c2VjcmV0"}`))).To(Succeed())
	m := f.generate(generate.Options{})
	f.Expect(m.configs).To(ConsistOf(HaveField("ConfigSource", bootstrapv1.ConfigSourceServed)))
	f.Expect(string(m.YAML)).NotTo(ContainSubstring("c2VjcmV0"))
}

func TestAutoscalerLearnsTheNode(t *testing.T) {
	f := newFixture(t, "minimal_gce")
	f.set(nodes, []any{"us-test1-a", "us-test1-b", "us-test1-c"}, "spec", "zones")
	f.set(nodes, int64(1), "spec", "minSize")
	f.set(nodes, int64(8), "spec", "maxSize")
	f.set(nodes, "t2a-standard-4", "spec", "machineType")
	f.set(nodes, "SPOT", "spec", "gcpProvisioningModel")
	f.set(nodes, []any{map[string]any{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": int64(2)}}, "spec", "guestAccelerators")
	f.set(nodes, "no", "spec", "nodeLabels", "unapplied")
	f.set(teststore.WorkerConfig("nodes"), "batch", "KubeletConfig", "nodeLabels", "team")
	f.set(teststore.WorkerConfig("nodes"), []any{"a=b:NoSchedule", "c:NoExecute"}, "KubeletConfig", "taints")
	f.set(teststore.WorkerConfig("nodes"), int64(60), "KubeletConfig", "maxPods")
	m := f.generate(generate.Options{})

	f.Expect(m.deployments).To(HaveLen(3))
	f.Expect(m.deployments[0].Annotations).To(And(
		HaveKeyWithValue(clusterv1.AutoscalerMinSizeAnnotation, "1"), HaveKeyWithValue(clusterv1.AutoscalerMaxSizeAnnotation, "3")))
	f.Expect(m.deployments[2].Annotations).To(Equal(map[string]string{
		clusterv1.AutoscalerMinSizeAnnotation: "0", clusterv1.AutoscalerMaxSizeAnnotation: "2",
		capacity + "cpu": "4", capacity + "memory": "16384Mi", capacity + "ephemeral-disk": "128Gi", capacity + "maxPods": "60",
		capacity + "gpu-type": "nvidia.com/gpu", capacity + "gpu-count": "2", capacity + "taints": "a=b:NoSchedule,c:NoExecute",
		capacity + "labels": "kops.k8s.io/instancegroup=nodes,kubernetes.io/arch=arm64,node-role.kubernetes.io/node=," +
			"node.kubernetes.io/instance-type=t2a-standard-4,team=batch,topology.gke.io/zone=us-test1-c," +
			"topology.kubernetes.io/region=us-test1,topology.kubernetes.io/zone=us-test1-c",
	}))
	spec := m.gcp[m.deployments[2].Spec.Template.Spec.InfrastructureRef.Name]
	f.Expect(spec.GuestAccelerators).To(ConsistOf(gce.Accelerator{Type: "projects/testproject/zones/us-test1-c/acceleratorTypes/nvidia-tesla-t4", Count: 2}))
	f.Expect(spec).To(And(HaveField("ProvisioningModel", "Spot"), HaveField("OnHostMaintenance", "Terminate")))

	for machineType, shape := range map[string]string{
		"e2-medium": "2 4096Mi", "n1-standard-2": "2 7680Mi", "n2-custom-6-20480": "6 20480Mi", "custom-2-5120-ext": "2 5120Mi",
		"m3-ultramem-32": "${GCE_CPUS_M3_ULTRAMEM_32} ${GCE_MEMORY_MIB_M3_ULTRAMEM_32}Mi",
	} {
		f.set(nodes, machineType, "spec", "machineType")
		annotations := f.generate(generate.Options{}).deployments[2].Annotations
		f.Expect(annotations[capacity+"cpu"] + " " + annotations[capacity+"memory"]).To(Equal(shape))
	}
}

func TestSettingsThatKopsTestsLack(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	f.set(nodes, "ami-0abc", "spec", "image")
	f.set(nodes, "0.07", "spec", "maxPrice")
	f.set(nodes, "dedicated", "spec", "tenancy")
	f.set(nodes, true, "spec", "rootVolumeEncryption")
	f.set(nodes, "alias/disks", "spec", "rootVolumeEncryptionKey")
	f.set(nodes, "io2", "spec", "rootVolumeType")
	f.set(nodes, "unlimited", "spec", "cpuCredits")
	f.set(nodes, "a,b", "spec", "cloudLabels", "owners")
	f.set(nodes, int64(0), "spec", "maxSize")
	f.set(teststore.CompletedSpec, true, "spec", "cloudConfig", "useIPBasedNodeNames")
	m := f.generate(generate.Options{})
	f.Expect(m.aws).To(ConsistOf(And(
		HaveField("AMI.ID", "ami-0abc"), HaveField("SpotMarketOptions.MaxPrice", "0.07"), HaveField("Tenancy", "dedicated"),
		HaveField("PrivateDNSName.HostnameType", "ip-name"),
		HaveField("RootVolume", aws.Volume{Size: 128, Type: "io2", IOPS: 100, Encrypted: true, EncryptionKey: "alias/disks"}),
	)))
	f.Expect(m.Warnings).To(ConsistOf(ContainSubstring("go without cpuCredits"), ContainSubstring("maxSize 0"), ContainSubstring(`refuses the tag "owners"`)))
}

func TestVariables(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	unset := f.generate(generate.Options{})
	values := plainValues()
	f.Expect(unset.Unset).To(HaveLen(len(values)))
	for name := range values {
		f.Expect(string(unset.YAML)).To(And(ContainSubstring("# VARIABLE "+name+" is the ID of"), ContainSubstring("id: ${"+name+"}")))
	}

	set := f.generate(generate.Options{Values: values})
	f.Expect(set.Unset).To(BeEmpty())
	f.Expect(string(set.YAML)).NotTo(ContainSubstring("${"))
	f.Expect(set.awsCluster.Network.SecurityGroupOverrides).To(Equal(map[string]string{"node": "sg-1"}))

	values["AWS_AMI"] = "ami-2"
	next := f.generate(generate.Options{Values: values, TemplatesOnly: true})
	f.Expect(next.kinds).To(ConsistOf("AWSMachineTemplate"))
	f.Expect(next.aws).NotTo(HaveKey(set.deployments[0].Spec.Template.Spec.InfrastructureRef.Name), "a template cannot change, so new content needs a new name")

	f.refuses(generate.Options{Values: map[string]string{"AWS_IMAGE": "ami-1"}}, `no variable "AWS_IMAGE": these manifests have [AWS_AMI `)
	for _, failedLookup := range []string{"", "None", "sg-1\tsg-2", "subnet-1"} {
		f.refuses(generate.Options{Values: map[string]string{"AWS_NODE_SECURITY_GROUP": failedLookup}}, "make it the ID of the security group nodes.minimal.example.com")
	}
}

func TestTextFromTheStoreStaysText(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	f.set(nodes, "ssm:/it's $(echo run) `x`\nkind: Secret", "spec", "image")
	m := f.generate(generate.Options{})
	f.Expect(string(m.YAML)).NotTo(ContainSubstring("\nkind: Secret"))

	// A function stands in for the AWS CLI, and prints its fourth argument.
	script := filepath.Join(t.TempDir(), "lookup")
	f.Expect(os.WriteFile(script, []byte("aws() { printf %s \"$4\"; }\n"+m.Unset[0].Lookup), 0o600)).To(Succeed())
	f.Expect(exec.Command("bash", script).Output()).To(BeEquivalentTo("/it's $(echo run) `x` kind: Secret"))
}

func TestChoosingGroups(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	f.copyGroup("nodes-us-test-1a2")
	f.copyGroup("b-us-test-1a")
	f.set("instancegroup/b-us-test-1a", "ssm:/other", "spec", "image")
	f.Expect(f.store.Write("instancegroup/broken", []byte("{"))).To(Succeed())

	all := f.generate(generate.Options{})
	f.Expect(all.deployments).To(HaveLen(3))
	f.Expect(all.Warnings).To(ConsistOf(ContainSubstring("instancegroup/broken is damaged")))
	one := f.generate(generate.Options{Groups: []string{"b-us-test-1a"}})
	f.Expect(one.deployments).To(ConsistOf(HaveField("Name", "minimal-example-com-b-us-test-1a")))
	f.Expect(one.awsCluster).To(Equal(all.awsCluster))
	f.Expect(one.Unset).To(ContainElement(And(HaveField("Name", "AWS_AMI"), HaveField("Lookup", HavePrefix("aws ssm get-parameter --name /other ")))))

	f.refuses(generate.Options{Groups: []string{"broken"}}, "is damaged")
	f.refuses(generate.Options{Groups: []string{"absent"}}, `no instance group "absent"`)
	f.refuses(generate.Options{Groups: []string{"master-us-test-1a"}}, "makes only workers")
	f.refuses(generate.Options{Namespace: "No"}, "not a namespace's name")
	f.set(nodes, "Karpenter", "spec", "manager")
	f.refuses(generate.Options{Groups: []string{"nodes"}}, "is Karpenter's")
	f.set("instancegroup/b-us-test-1a", []any{"nowhere"}, "spec", "subnets")
	f.refuses(generate.Options{Groups: []string{"b-us-test-1a"}}, `subnet not found: "nowhere"`)
}

// kOps's own functions would end the process on these.
func TestWhatKopsCannotName(t *testing.T) {
	f := newFixture(t, "minimal_gce")
	f.set(nodes, "a/b/c", "spec", "image")
	f.refuses(generate.Options{}, "its image is not PROJECT/NAME")
	long := strings.Repeat("s", 53)
	f.Expect(f.store.Replace(teststore.CompletedSpec, "name: us-test1\n", "name: "+long+"\n")).To(Succeed())
	f.set(nodes, []any{long}, "spec", "subnets")
	f.refuses(generate.Options{}, "its subnet's name is too long")
}
