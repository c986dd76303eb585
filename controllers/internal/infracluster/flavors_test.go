package infracluster_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

const templates = "../../../templates"

// flavor loads what the real clusterctl makes of a template, for a Cluster named as the manual advises.
func (f *fixture) flavor(name string, store *teststore.Store, variables ...string) *fixture {
	cluster := "main"
	if strings.HasPrefix(name, "aws") {
		cluster = store.ClusterName
	}
	return f.flavorNamed(cluster, name, store, variables...)
}

func (f *fixture) flavorNamed(cluster, name string, store *teststore.Store, variables ...string) *fixture {
	f.generateCluster(store, variables, cluster, "--from", filepath.Join(templates, "cluster-template-"+name+".yaml")).dryRun()
	return f
}

func (f *fixture) generateCluster(store *teststore.Store, variables []string, args ...string) *fixture {
	home := f.t.TempDir()
	command := exec.Command("clusterctl", slices.Concat([]string{"generate", "cluster"}, args,
		[]string{"--target-namespace", f.namespace, "--worker-machine-count", "1", "--kubeconfig", api.KubeconfigPath()})...)
	command.Env = append([]string{
		"HOME=" + home, "XDG_CONFIG_HOME=" + home, "CLUSTERCTL_DISABLE_VERSIONCHECK=true",
		"KOPS_STATE_STORE=" + store.URL(), "KOPS_CLUSTER_NAME=" + store.ClusterName, "KOPS_INSTANCE_GROUP=nodes",
	}, variables...)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	out, err := command.Output()
	f.Expect(err).NotTo(HaveOccurred(), stderr.String())
	f.Expect(string(out)).NotTo(ContainSubstring("${"))
	return f.load(out)
}

func awsVariables() []string {
	return []string{
		"AWS_REGION=us-test-1", "AWS_ZONE=us-test-1a", "AWS_SUBNET=subnet-1", "AWS_NODE_SECURITY_GROUP=sg-1", "AWS_AMI=ami-1",
		"AWS_NODE_MACHINE_TYPE=m7i.large", "AWS_INSTANCE_PROFILE=nodes.minimal.example.com",
	}
}

func TestFlavors(t *testing.T) {
	t.Parallel()
	flavors := map[string]func(*fixture){
		"aws": func(f *fixture) {
			f.flavor("aws", awsStore, awsVariables()...).create()
			f.readyAndValid()
			f.replacesADeadNode(10 * time.Minute)
		},
		"aws-topology": func(f *fixture) {
			f.topology("v1.34.0").create()
			f.readyAndValid()
			f.hasTheObjectsOfTheAWSFlavor()
			f.replacesADeadNode(10 * time.Minute)
		},
		"gce": func(f *fixture) {
			f.flavor("gce", gceStore, "GCP_PROJECT=testproject", "GCP_REGION=us-test1", "GCP_ZONE=us-test1-a", "GCP_NETWORK_NAME=minimal-gce-example-com",
				"GCP_SUBNET=us-test1-minimal-gce-example-com", "GCP_NODE_NETWORK_TAG=minimal-gce-example-com-k8s-io-role-node", "GCP_SERVICE_ACCOUNT=default",
				"GCP_NODE_MACHINE_TYPE=e2-medium", "GCP_IMAGE=projects/p/global/images/i").create()
			f.readyAndValid()
			f.replacesADeadNode(10 * time.Minute)
		},
		"aws-machinepool": func(f *fixture) {
			f.flavor("aws-machinepool", awsStore, awsVariables()...).create()
			config := f.readyAndValid()

			// A pool that has data keeps it, and is told of a later mistake.
			f.patch(f.object("AWSMachinePool"), "spec: {awsLaunchTemplate: {iamInstanceProfile: null}}")
			f.Eventually(f.condition(config, bootstrapv1.InfrastructureValidCondition)).Should(is(metav1.ConditionFalse,
				bootstrapv1.InfrastructureCannotJoinReason, "under spec.awsLaunchTemplate put `iamInstanceProfile: nodes.minimal.example.com`"))
			f.Expect(f.condition(f.ready(), bootstrapv1.UpToDateCondition)()).To(HaveField("Status", metav1.ConditionTrue))
		},
		// The flavor also works for the clouds that generate does not know.
		"metal": func(f *fixture) {
			f.flavor("metal", awsStore, "MACHINE_TEMPLATE_KIND="+testenv.PlaceholderMachineTemplate, "MACHINE_TEMPLATE_NAME=hosts")
			hosts, _ := testenv.Placeholder(testenv.PlaceholderMachineTemplate, f.namespace, "hosts")
			f.Expect(api.Create(f.ctx, hosts)).To(Succeed())
			f.create()
			f.ready()
		},
	}
	g := NewWithT(t)
	g.Expect(filepath.Glob(filepath.Join(templates, "cluster-template-*"))).To(HaveLen(len(flavors)), "every flavor needs a test")
	for name, test := range flavors {
		t.Run(name, func(t *testing.T) { test(withProviders(t)) })
	}
}

// replacesADeadNode joins the only Machine, whose Node is kept until it has been silent for a while.
func (f *fixture) replacesADeadNode(after time.Duration) {
	first, err := f.machines()
	f.Expect(first, err).To(HaveLen(1))
	instance, err := external.GetObjectFromContractVersionedRef(f.ctx, api.Client, first[0].Spec.InfrastructureRef, f.namespace)
	f.Expect(err).NotTo(HaveOccurred())
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}, Spec: corev1.NodeSpec{ProviderID: "test://" + f.namespace}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.Now()}}
	f.Expect(api.Create(f.ctx, node)).To(Succeed())
	f.patch(instance, "spec: {providerID: '"+node.Spec.ProviderID+"'}")
	f.Expect(api.Client.Status().Patch(f.ctx, instance, f.mergePatch("status: {ready: true}"))).To(Succeed())
	kept := ConsistOf(And(HaveField("Status.NodeRef.Name", node.Name), HaveField("DeletionTimestamp", BeNil())))
	f.Eventually(f.machines).Should(kept)
	f.Consistently(f.machines).Should(kept)

	before := client.MergeFrom(node.DeepCopy())
	node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(-after))
	f.Expect(api.Client.Status().Patch(f.ctx, node, before)).To(Succeed())
	f.Eventually(f.machines, 2*time.Minute).Should(ConsistOf(Not(HaveField("UID", first[0].UID))))
}

// kopsResource returns the last value of each plain setting in a resource of kOps's own output for awsStore.
func (f *fixture) kopsResource(kind, name string) map[string]string {
	dirs, err := testenv.ModuleDirs("k8s.io/kops")
	f.Expect(err).NotTo(HaveOccurred())
	terraform, err := os.ReadFile(filepath.Join(dirs[0], "tests/integration/update_cluster/minimal-1.34/kubernetes.tf"))
	f.Expect(err).NotTo(HaveOccurred())
	_, resource, found := strings.Cut(string(terraform), `resource "`+kind+`" "`+name+`" {`)
	f.Expect(found).To(BeTrue(), name)
	resource, _, _ = strings.Cut(resource, "\n}")
	settings := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^ +(\S+) += "?(.*?)"?$`).FindAllStringSubmatch(resource, -1) {
		settings[match[1]] = match[2]
	}
	return settings
}

// flavorTags returns an instance's tags: the template's, and the cluster tag that the provider adds.
func (f *fixture) flavorTags(flavor string, variables ...string) map[string]string {
	f.flavor(flavor, awsStore, slices.Concat(awsVariables(), variables)...)
	kind, path := "AWSMachinePool", "spec.additionalTags"
	if flavor == "aws" {
		kind, path = "AWSMachineTemplate", "spec.template.spec.additionalTags"
	}
	tags, _, err := unstructured.NestedStringMap(f.object(kind).Object, strings.Split(path, ".")...)
	f.Expect(tags, err).NotTo(BeEmpty())
	tags["kubernetes.io/cluster/"+f.object("Cluster").GetName()] = "owned"
	return tags
}

func TestAWSFlavorsTagAsKopsDoes(t *testing.T) {
	f := withProviders(t)
	want := map[string]string{}
	for setting, value := range f.kopsResource("aws_launch_template", "nodes-minimal-example-com") {
		if tag, err := strconv.Unquote(setting); err == nil {
			want[tag] = value
		}
	}
	// The provider sets the first, and the second is one of this group's own nodeLabels.
	delete(want, "Name")
	delete(want, "k8s.io/cluster-autoscaler/node-template/label/kops.k8s.io/instancegroup")

	for _, flavor := range []string{"aws", "aws-machinepool"} {
		f.Expect(f.flavorTags(flavor)).To(Equal(want), flavor)
		f.Expect(f.object("AWSCluster").Object["spec"]).To(HaveKeyWithValue("controlPlaneLoadBalancer", HaveKeyWithValue("loadBalancerType", "disabled")))

		f.Expect(f.flavorTags(flavor, "AWS_TERMINATION_HANDLER_TAG=team/drain")).To(And(
			HaveKey("team/drain"), Not(HaveKey("aws-node-termination-handler/managed"))), flavor)
	}
}

func TestAFlavorUnderAnotherNameIsToldOfItsSecondClusterTag(t *testing.T) {
	f := withProviders(t).flavorNamed("main", "aws", awsStore, awsVariables()...)
	f.Expect(f.object("Cluster").GetName()).To(Equal("main"))
	f.create()
	f.Expect(f.condition(f.ready(), bootstrapv1.InfrastructureValidCondition)()).To(is(metav1.ConditionFalse,
		bootstrapv1.InfrastructureDiffersReason, "second cluster tag, kubernetes.io/cluster/main", "name the Cluster minimal.example.com"))
}

func TestThePoolFlavorHasKopssLifecycleHook(t *testing.T) {
	f := withProviders(t).flavor("aws-machinepool", awsStore, awsVariables()...)
	want := f.kopsResource("aws_autoscaling_lifecycle_hook", "nodes-NTHLifecycleHook")
	f.Expect(f.object("AWSMachinePool").Object["spec"]).To(HaveKeyWithValue("lifecycleHooks", ConsistOf(map[string]any{
		"name": want["name"], "lifecycleTransition": want["lifecycle_transition"],
		"defaultResult": want["default_result"], "heartbeatTimeout": want["heartbeat_timeout"] + "s",
	})))
}
