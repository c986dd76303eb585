package infrastructure_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/testenv"
	"github.com/capkops/capkops/internal/teststore"
)

const templates = "../../../templates"

// flavor loads what the real clusterctl makes of a template.
func (f *fixture) flavor(name string, store *teststore.Store, variables ...string) *fixture {
	home := f.t.TempDir()
	command := exec.Command("clusterctl", "generate", "cluster", "main", "--from", filepath.Join(templates, "cluster-template-"+name+".yaml"),
		"--target-namespace", f.namespace, "--worker-machine-count", "1", "--kubeconfig", api.KubeconfigPath())
	command.Env = append([]string{
		"HOME=" + home, "XDG_CONFIG_HOME=" + home, "CLUSTERCTL_DISABLE_VERSIONCHECK=true",
		"KOPS_STATE_STORE=" + store.URL(), "KOPS_CLUSTER_NAME=" + store.ClusterName, "KOPS_INSTANCE_GROUP=nodes",
	}, variables...)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	out, err := command.Output()
	f.Expect(err).NotTo(HaveOccurred(), stderr.String())
	f.Expect(string(out)).NotTo(ContainSubstring("${"))
	f.load(out).dryRun()
	return f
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
		},
		"gce": func(f *fixture) {
			f.flavor("gce", gceStore, "GCP_PROJECT=testproject", "GCP_REGION=us-test1", "GCP_ZONE=us-test1-a", "GCP_NETWORK_NAME=minimal-gce-example-com",
				"GCP_SUBNET=us-test1-minimal-gce-example-com", "GCP_NODE_NETWORK_TAG=minimal-gce-example-com-k8s-io-role-node", "GCP_SERVICE_ACCOUNT=default",
				"GCP_NODE_MACHINE_TYPE=e2-medium", "GCP_IMAGE=projects/p/global/images/i").create()
			f.readyAndValid()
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
		// The flavor also serves the clouds that generate does not know.
		"metal": func(f *fixture) {
			f.flavor("metal", awsStore, "MACHINE_TEMPLATE_KIND="+testenv.PlaceholderMachineTemplate, "MACHINE_TEMPLATE_NAME=hosts")
			hosts, _ := testenv.Placeholder(testenv.PlaceholderMachineTemplate, f.namespace, "hosts")
			f.Expect(api.Create(f.ctx, hosts)).To(Succeed())
			f.create()
			f.ready()
		},
	}
	g := NewWithT(t)
	g.Expect(os.ReadDir(templates)).To(HaveLen(len(flavors)), "every flavor needs a test")
	for name, test := range flavors {
		t.Run(name, func(t *testing.T) { test(withProviders(t)) })
	}
}
