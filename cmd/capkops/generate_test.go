package main

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/test/teststore"
)

func TestGenerate(t *testing.T) {
	g := NewWithT(t)
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.34")
	g.Expect(err).NotTo(HaveOccurred())
	generate := func(args ...string) (string, string, int) {
		return capkops(append([]string{"generate", "--state", store.Dir + "/", "--name", store.ClusterName}, args...)...)
	}

	stdout, stderr, status := generate("--instance-group", "nodes", "-n", "prod", "--set", "AWS_AMI=ami-1", "--api-address", "10.0.0.1")
	g.Expect(status).To(BeZero())
	for _, line := range []string{"url: " + store.URL(), "namespace: prod", "id: ami-1", "id: ${AWS_NODE_SECURITY_GROUP}", "- 10.0.0.1"} {
		g.Expect(stdout).To(ContainSubstring(line + "\n"))
	}
	g.Expect(stderr).To(ContainSubstring(`  --set AWS_NODE_SECURITY_GROUP="$(aws ec2 describe-security-groups `))
	g.Expect(stderr).To(And(ContainSubstring("there are no usable AWS credentials"), Not(ContainSubstring("AWS_AMI"))))

	stdout, _, _ = generate("--templates-only")
	g.Expect(stdout).To(And(ContainSubstring("kind: AWSMachineTemplate"), Not(ContainSubstring("MachineDeployment"))))

	_, stderr, status = generate("--update", "--kubeconfig", "gone")
	g.Expect(stderr).To(HavePrefix("Error: reading the kubeconfig"))
	g.Expect(status).To(Equal(1))

	_, stderr, status = capkopsWith([]string{"KUBECONFIG=gone"}, "generate", "--state", store.Dir, "--name", store.ClusterName, "--update")
	g.Expect(stderr).To(HavePrefix("Error: the kubeconfig gone is missing"))
	g.Expect(status).To(Equal(1))

	for wrong, cause := range map[string]string{
		"--context=main":        "only --update",
		"--instance-group=gone": `no instance group "gone"`, "--set=AWS_AMI": "NAME=VALUE", "--set=AMI=ami-1": `no variable "AMI"`,
		"--credentials-secret=store": "only an s3:// store", "--api-address=api": "not an IP address", "--name=gone.example.com": "has no cluster",
	} {
		stdout, stderr, status = generate(wrong)
		g.Expect(stdout).To(BeEmpty())
		g.Expect(stderr).To(And(MatchRegexp(`^Error: .+\n$`), ContainSubstring(cause)))
		g.Expect(status).To(Equal(1))
	}
}
