package infracluster_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

// copyOf makes a store that a test may change, where the manager may read it.
func (f *fixture) copyOf(store *teststore.Store) *teststore.Store {
	copied := &teststore.Store{Dir: filepath.Join(filepath.Dir(store.Dir), f.namespace), ClusterName: store.ClusterName}
	f.Expect(os.CopyFS(copied.Dir, os.DirFS(store.Dir))).To(Succeed())
	return copied
}

// inUse is a cluster that is updated with the real kubectl, through Cluster API's webhooks.
type inUse struct {
	*fixture
	store *teststore.Store
}

const firstGroup = "minimal-example-com-nodes-us-test-1a"

// newInUse has one group, named as kOps names its own.
func newInUse(t *testing.T) inUse {
	f := withProviders(t)
	u := inUse{f, f.copyOf(awsStore)}
	u.copyGroup("nodes", "nodes-us-test-1a")
	f.Expect(os.Remove(u.store.Path("instancegroup/nodes"))).To(Succeed())
	subnet := func(zone string) any { return map[string]any{"name": zone, "zone": zone, "type": "Public"} }
	f.Expect(u.store.Set(teststore.CompletedSpec, []any{subnet("us-test-1a"), subnet("us-test-1b")}, "spec", "subnets")).To(Succeed())
	u.set("minSize", int64(2))
	u.set("maxSize", int64(6))
	return u
}

func (u inUse) copyGroup(from, to string) {
	for _, object := range []func(string) string{teststore.WorkerConfig, func(group string) string { return "instancegroup/" + group }} {
		content, err := u.store.Read(object(from))
		u.Expect(err).NotTo(HaveOccurred())
		u.Expect(u.store.Write(object(to), content)).To(Succeed())
	}
}

func (u inUse) set(field string, value any) {
	u.Expect(u.store.Set("instancegroup/nodes-us-test-1a", value, "spec", field)).To(Succeed())
}

func (u inUse) shell(stdin []byte, command string) error {
	shell := exec.Command("bash", "-c", command)
	shell.Env = []string{"PATH=" + os.Getenv("KUBEBUILDER_ASSETS"), "KUBECONFIG=" + api.KubeconfigPath(), "HOME=" + u.t.TempDir()}
	shell.Stdin = bytes.NewReader(stdin)
	if out, err := shell.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %s: %w", command, out, err)
	}
	return nil
}

// runPatch runs a patch of managed fields that generate advises. It names an entry by its place, and
// Cluster API's first writes to a new object move the entries, so a rejected patch is asked for again.
func (u inUse) runPatch(advice func() string) {
	u.t.Helper()
	u.Eventually(func() error { return u.shell(nil, advice()) }).Should(Succeed())
}

func (u inUse) kubectl(stdin []byte, args string) {
	u.t.Helper()
	u.Expect(u.shell(stdin, "kubectl --namespace "+u.namespace+" "+args)).To(Succeed())
}

// start sends generate's plain output to a kubectl command, and scales the group up.
func (u inUse) start(verb string, options generate.Options, replicas int) {
	result, err := u.tryGenerate(u.store, options)
	u.Expect(err).NotTo(HaveOccurred())
	u.kubectl(result.YAML, verb+" -f -")
	u.idleAtEnd(u.load(result.YAML).object("Cluster"))
	// After a scale to the same count the API server holds two entries for kubectl, and the next write drops the one with the replicas.
	if replicas > 0 {
		u.kubectl(nil, fmt.Sprint("scale machinedeployment ", firstGroup, " --replicas ", replicas))
	}
}

func (u inUse) tryUpdate() (*generate.Result, error) {
	return u.tryGenerate(u.store, generate.Options{Update: true, Management: &generate.Management{Reader: api.Client, Namespace: u.namespace}})
}

func (u inUse) update(verb string) *generate.Result {
	u.t.Helper()
	result, err := u.tryUpdate()
	u.Expect(err).NotTo(HaveOccurred())
	u.Expect(string(result.YAML)).NotTo(ContainSubstring("replicas:"))
	u.kubectl(result.YAML, verb+" -f -")
	return result
}

// sizes has each MachineDeployment's replicas and limits, by its name less the cluster's.
func (u inUse) sizes() map[string]string {
	deployments, sizes := &clusterv1.MachineDeploymentList{}, map[string]string{}
	u.Expect(api.Client.List(u.ctx, deployments, client.InNamespace(u.namespace))).To(Succeed())
	for _, d := range deployments.Items {
		sizes[strings.TrimPrefix(d.Name, "minimal-example-com-")] = fmt.Sprintf("%d in %s..%s",
			*d.Spec.Replicas, d.Annotations[clusterv1.AutoscalerMinSizeAnnotation], d.Annotations[clusterv1.AutoscalerMaxSizeAnnotation])
	}
	return sizes
}

func TestAnUpdateCarriesChangesOverAndKeepsReplicas(t *testing.T) {
	t.Parallel()
	for _, apply := range []string{"apply", "apply --server-side --force-conflicts"} {
		t.Run(apply, func(t *testing.T) {
			u := newInUse(t)
			u.start("create", generate.Options{}, 1)
			template := u.field("MachineDeployment", "spec", "template", "spec", "infrastructureRef", "name")
			first, err := template()
			u.Expect(err).NotTo(HaveOccurred())
			u.update(apply)
			u.Expect(template()).To(Equal(first))

			// The group moves, and then gets a subnet, another type and a sibling, and is rolled by hand.
			u.copyGroup("nodes-us-test-1a", "second")
			u.copyGroup("nodes-us-test-1a", "fixed")
			u.Expect(u.store.Set("instancegroup/fixed", false, "spec", "autoscale")).To(Succeed())
			for field, value := range map[string]any{
				"minSize": int64(0), "maxSize": int64(0), "autoscale": false, "subnets": []any{"us-test-1a", "us-test-1b"},
				"machineType": "m7i.large", "rollingUpdate": map[string]any{"drainAndTerminate": false},
			} {
				u.set(field, value)
			}
			u.Expect(u.update(apply).Warnings).To(ContainElements(
				ContainSubstring(firstGroup+" gets the new machine template"), ContainSubstring("second-us-test-1a is new, and starts with no nodes: once you have scaled it up, set its min-size annotation to the group's 2")))
			want := map[string]string{
				"nodes-us-test-1a": "1 in 2..6", "nodes-us-test-1a-us-test-1b": "0 in 0..6", "second-us-test-1a": "0 in 0..6", "fixed-us-test-1a": "0 in 0..0",
			}
			u.Expect(u.sizes()).To(Equal(want))
			u.Expect(template()).NotTo(Equal(first))
			u.Expect(u.field("AWSCluster", "spec", "network", "subnets")()).To(HaveLen(2))

			u.kubectl(nil, "scale machinedeployment minimal-example-com-second-us-test-1a --replicas 2")
			u.set("subnets", []any{"us-test-1b"})
			u.Expect(u.update(apply).Warnings).To(ContainElement(ContainSubstring(firstGroup + " of group nodes-us-test-1a is not in the output")))
			want["second-us-test-1a"] = "2 in 0..6"
			u.Expect(u.sizes()).To(Equal(want))
			// An update keeps the endpoint, once the manager has filled it in.
			u.Eventually(u.field("KopsManagedControlPlane", "spec", "controlPlaneEndpoint")).ShouldNot(BeNil())
			u.Expect(string(u.update(apply).YAML)).To(And(Equal(string(u.update(apply).YAML)), ContainSubstring("controlPlaneEndpoint")))

			u.Expect(u.store.Write("instancegroup/second", []byte("{"))).To(Succeed())
			u.Expect(u.tryUpdate()).Error().To(MatchError(ContainSubstring("instancegroup/second is damaged")), "pruning would delete a group that is left out")
		})
	}
}

func TestAnUpdateRefusesToUnsetReplicas(t *testing.T) {
	t.Parallel()
	// Scaling would take the field from a server-side apply, but not from the client's.
	for apply, replicas := range map[string]int{"apply": 1, "apply --server-side --force-conflicts": 0} {
		t.Run(apply, func(t *testing.T) {
			u := newInUse(t)
			u.start(apply, generate.Options{}, replicas)
			before := u.sizes()
			u.runPatch(func() string {
				_, err := u.tryUpdate()
				u.Expect(err).To(MatchError(ContainSubstring("was last applied with a replica count")))
				_, fix, _ := strings.Cut(err.Error(), "first run ")
				return fix
			})
			u.update(apply)
			u.Expect(u.sizes()).To(Equal(before))
		})
	}
}

// Flux takes over the fields that kubectl has set, and then applies on the server's side.
func TestAnUpdateSaysHowToKeepReplicasUnderFlux(t *testing.T) {
	u := newInUse(t)
	u.start("create", generate.Options{}, 0)
	u.Eventually(u.field("MachineDeployment", "status", "observedGeneration")).ShouldNot(BeNil())
	var manifests []byte
	u.runPatch(func() string {
		result, err := u.tryUpdate()
		u.Expect(err).NotTo(HaveOccurred())
		var warning string
		u.Expect(result.Warnings).To(ContainElement(ContainSubstring("Flux would reset them"), &warning))
		_, fix, _ := strings.Cut(warning, "Flux, run ")
		manifests = result.YAML
		return fix
	})

	deployment := u.object("MachineDeployment")
	u.Eventually(func() error {
		u.Expect(api.Client.Get(u.ctx, client.ObjectKeyFromObject(deployment), deployment)).To(Succeed())
		entries := deployment.GetManagedFields()
		i := slices.IndexFunc(entries, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "kubectl-create" })
		entries[i].Manager, entries[i].Operation = "flux", metav1.ManagedFieldsOperationApply
		deployment.SetManagedFields(entries)
		return api.Client.Update(u.ctx, deployment)
	}).Should(Succeed())
	u.kubectl(manifests, "apply --server-side --force-conflicts --field-manager flux -f -")
	u.Expect(u.sizes()).To(Equal(map[string]string{"nodes-us-test-1a": "0 in 2..6"}))
}

func TestAnUpdateKeepsWhatWasAddedToTheManifests(t *testing.T) {
	u := newInUse(t)
	u.copyGroup("nodes-us-test-1a", "other")
	u.start("create", generate.Options{}, 2)
	u.kubectl(nil, "delete machinehealthcheck "+firstGroup)
	u.patch(u.object("KopsConfigTemplate"), "spec: {template: {spec: {preNodeupCommands: [own-command]}}}")
	u.patch(u.object("KopsManagedControlPlane"), "spec: {kubernetesReleaseURL: 'https://own.example'}")
	u.patch(u.object("MachineDeployment"), "{metadata: {annotations: {kops.cluster.x-k8s.io/version: v1.33.4}}, "+
		"spec: {rollout: {strategy: {type: OnDelete}}, template: {metadata: {labels: {own: label}}, spec: {minReadySeconds: 77}}}}")
	u.set("rollingUpdate", map[string]any{"maxSurge": int64(2)})
	u.set("mixedInstancesPolicy", map[string]any{"onDemandAboveBase": int64(100)})
	u.Expect(u.store.Write(teststore.DockerConfig, []byte(`{"Data":"e30="}`))).To(Succeed())

	management := &generate.Management{Reader: api.Client, Namespace: u.namespace}
	result, err := u.tryGenerate(u.store, generate.Options{Update: true, Pools: true, Groups: []string{"nodes-us-test-1a"}, Management: management})
	u.Expect(err).NotTo(HaveOccurred())
	for _, line := range []string{"- own-command", "https://own.example", "version: v1.33.4", "type: OnDelete", "own: label", "minReadySeconds: 77"} {
		u.Expect(string(result.YAML)).To(ContainSubstring(line))
	}
	for _, text := range []string{
		"keeps its strategy OnDelete", "keeps its MachineDeployments", "changes to configSource Served", "gets a MachineHealthCheck", "other groups are in use",
	} {
		u.Expect(result.Warnings).To(ContainElement(ContainSubstring(text)))
	}
	u.kubectl(result.YAML, "apply -f -")
	u.set("suspendProcesses", []any{"HealthCheck"})
	u.Expect(u.update("apply").Warnings).To(ContainElement(ContainSubstring("kubectl apply leaves it, so delete it")))
}

func TestAnUpdateKeepsWhatWasSetBefore(t *testing.T) {
	u := newInUse(t)
	// The first release left the load balancer to the provider's default, which cannot be changed.
	u.generate(u.store)
	unstructured.RemoveNestedField(u.object("AWSCluster").Object, "spec", "controlPlaneLoadBalancer")
	u.create()
	u.patch(u.object("AWSCluster"), "spec: {network: {subnets: [{id: subnet-own, isPublic: false}, {id: '${AWS_SUBNET_US_TEST_1A}', isPublic: true}]}}")
	u.patch(u.object("KopsManagedControlPlane"), "spec: {apiAddresses: [192.0.2.1]}")
	u.patch(u.object("KopsConfigTemplate"), "spec: {template: {spec: {configSource: Served}}}")
	u.patch(u.object("MachineDeployment"), "{metadata: {annotations: {capacity.cluster-autoscaler.kubernetes.io/gpu-count: '1'}}, spec: {replicas: 1}}")
	config := &bootstrapv1.KopsConfig{}
	u.Eventually(u.condition(config, bootstrapv1.ReadyCondition)).Should(is("False", bootstrapv1.InfrastructureCannotJoinReason, "capkops generate --update"))

	printed := string(u.update("apply").YAML)
	u.readyAndValid()
	u.Expect(printed).NotTo(ContainSubstring("controlPlaneLoadBalancer"))
	for _, line := range []string{"- 192.0.2.1", "configSource: Served", `gpu-count: "1"`, "id: subnet-own"} {
		u.Expect(printed).To(ContainSubstring(line))
	}
	u.set("machineType", "m7i.large")
	u.Expect(string(u.update("apply").YAML)).To(ContainSubstring(`gpu-count: "0"`))
}

func TestAnUpdateKeepsNamesAndPools(t *testing.T) {
	u := newInUse(t)
	u.copyGroup("nodes-us-test-1a", "nodes")
	u.copyGroup("nodes-us-test-1a", "mixed")
	u.Expect(u.store.Set("instancegroup/mixed", map[string]any{"onDemandAboveBase": int64(0)}, "spec", "mixedInstancesPolicy")).To(Succeed())
	later, err := u.store.Read("instancegroup/nodes-us-test-1a")
	u.Expect(err).NotTo(HaveOccurred())
	u.Expect(os.Remove(u.store.Path("instancegroup/nodes-us-test-1a"))).To(Succeed())
	u.start("create", generate.Options{Pools: true}, 1)
	u.kubectl(nil, "scale machinepool minimal-example-com-mixed --replicas 4")

	// Among new objects this group would have had the name that the other's has.
	u.Expect(u.store.Write("instancegroup/nodes-us-test-1a", later)).To(Succeed())
	for _, size := range []string{"minSize", "maxSize"} {
		u.Expect(u.store.Set("instancegroup/mixed", int64(0), "spec", size)).To(Succeed())
	}
	refresh := ContainElement(ContainSubstring("EC2 replaces its instances"))
	u.Expect(u.update("apply").Warnings).NotTo(refresh)
	u.Expect(u.sizes()).To(And(HaveLen(2), HaveKeyWithValue("nodes-us-test-1a", "1 in 2..6"), ContainElement("0 in 0..6")))
	u.Expect(u.field("MachineDeployment", "metadata", "labels", "kops.k8s.io/instancegroup")()).To(Equal("nodes"))
	u.Expect(u.field("MachinePool", "spec", "replicas")()).To(BeEquivalentTo(4))
	u.Expect(u.field("AWSMachinePool", "spec", "maxSize")()).To(BeEquivalentTo(6))
	u.Expect(u.store.Set("instancegroup/mixed", int64(200), "spec", "rootVolumeSize")).To(Succeed())
	u.Expect(u.update("apply").Warnings).To(And(Not(refresh), ContainElement(ContainSubstring("only the volumes"))))
	u.Expect(u.store.Set("instancegroup/mixed", "ami-next", "spec", "image")).To(Succeed())
	u.Expect(u.update("apply").Warnings).To(refresh)
}
