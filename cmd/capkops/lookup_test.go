package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/test/teststore"
)

// ec2 gives the answers that a test sets. The lab runs the same lookups against moto.
type ec2 struct {
	*httptest.Server
	mu      sync.Mutex
	answers map[string]string
	calls   []string
}

func newEC2(t *testing.T) *ec2 {
	image := func(id, date string) string {
		return "<item><imageId>" + id + "</imageId><creationDate>" + date + "T00:00:00.000Z</creationDate><architecture>x86_64</architecture></item>"
	}
	e := &ec2{answers: map[string]string{
		"DescribeSubnets": "<subnetSet><item><subnetId>subnet-found</subnetId><mapPublicIpOnLaunch>false</mapPublicIpOnLaunch>" +
			"<tagSet><item><key>Name</key><value>us-test-1a.minimal.example.com</value></item></tagSet></item></subnetSet>",
		"DescribeSecurityGroups": "<securityGroupInfo><item><groupId>sg-found</groupId></item></securityGroupInfo>",
		"DescribeImages":         "<imagesSet>" + image("ami-old", "2025-01-01") + image("ami-newest", "2026-01-01") + image("ami-older", "2024-01-01") + "</imagesSet>",
		"DescribeInstanceTypes": "<instanceTypeSet><item><processorInfo><supportedArchitectures><item>x86_64</item></supportedArchitectures></processorInfo>" +
			"<vCpuInfo><defaultVCpus>48</defaultVCpus></vCpuInfo><memoryInfo><sizeInMiB>196608</sizeInMiB></memoryInfo>" +
			"<gpuInfo><gpus><item><manufacturer>NVIDIA</manufacturer><count>4</count></item></gpus></gpuInfo>" +
			"<instanceStorageInfo><nvmeSupport>unsupported</nvmeSupport></instanceStorageInfo></item></instanceTypeSet>",
		"DescribeLaunchTemplateVersions": "<launchTemplateVersionSet><item><launchTemplateData><imageId>ami-chosen</imageId>" +
			"<instanceType>t3.medium</instanceType></launchTemplateData></item></launchTemplateVersionSet>",
	}}
	e.Server = httptest.NewServer(e)
	t.Cleanup(e.Close)
	return e
}

// hang, as an answer, is none.
const hang = "hang"

// ServeHTTP takes an answer that is not XML for the code of an error.
func (e *ec2) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	action := r.FormValue("Action")
	e.mu.Lock()
	answer := e.answers[action]
	e.calls = append(e.calls, action)
	e.mu.Unlock()
	switch {
	case r.Header.Get("X-Amz-Target") == "AmazonSSM.GetParameter":
		_, _ = io.WriteString(w, `{"Parameter":{"Value":"ami-parameter"}}`)
	case answer == hang:
		<-r.Context().Done()
	case answer == "" || answer[0] != '<':
		http.Error(w, "<Response><Errors><Error><Code>"+answer+"</Code></Error></Errors></Response>", http.StatusForbidden)
	default:
		fmt.Fprintf(w, "<%sResponse>%s</%[1]sResponse>", action, answer)
	}
}

func (e *ec2) answer(action, answer string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.answers[action], e.calls = answer, nil
}

func (e *ec2) called() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.calls
}

type lookupFixture struct {
	*WithT
	*ec2
	store *teststore.Store
}

func newLookupFixture(t *testing.T) lookupFixture {
	t.Parallel()
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.34")
	f := lookupFixture{NewWithT(t), newEC2(t), store}
	f.Expect(err).NotTo(HaveOccurred())
	return f
}

func (f lookupFixture) set(field string, value any) {
	f.Expect(f.store.Set("instancegroup/nodes", value, "spec", field)).To(Succeed())
}

func (f lookupFixture) generate(wantStatus int, args ...string) (stdout, stderr string) {
	env := []string{"AWS_ENDPOINT_URL=" + f.URL, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=not-to-be-shown"}
	stdout, stderr, status := capkopsWith(env, append([]string{"generate", "--state", f.store.Dir, "--name", f.store.ClusterName}, args...)...)
	f.Expect(status).To(Equal(wantStatus), stderr)
	f.Expect(stdout + stderr).NotTo(ContainSubstring("not-to-be-shown"))
	return stdout, stderr
}

func hasAll(texts ...string) OmegaMatcher {
	var matchers []OmegaMatcher
	for _, text := range texts {
		matchers = append(matchers, ContainSubstring(text))
	}
	return And(matchers...)
}

func TestGenerateLooksUp(t *testing.T) {
	f := newLookupFixture(t)
	stdout, stderr := f.generate(0)
	f.Expect(stdout).To(And(Not(ContainSubstring("${")),
		hasAll("id: ami-newest", "id: sg-found", "id: subnet-found", `/cpu: "48"`, "/memory: 196608Mi", `/gpu-count: "4"`, "/gpu-type: nvidia.com/gpu")))
	f.Expect(stderr).To(And(ContainSubstring("its disks are not attached"), Not(ContainSubstring("--set"))))
	f.Expect(f.called()).To(HaveEach(HavePrefix("Describe")))

	stdout, _ = f.generate(0, "--set", "AWS_AMI=ami-given", "--set", "AWS_SUBNET_US_TEST_1A=subnet-given")
	f.Expect(stdout).To(And(hasAll("id: ami-given", "id: subnet-given", "id: sg-found"), Not(ContainSubstring("subnet-found"))))
	stdout, _ = f.generate(0, "--set", "AWS_AMI_NODES=ami-own")
	f.Expect(stdout).To(ContainSubstring("id: ami-own"))

	f.set("image", "ssm:/image")
	stdout, _ = f.generate(0)
	f.Expect(stdout).To(ContainSubstring("id: ami-parameter"))
	f.set("image", "")
	f.set("machineType", "")
	stdout, _ = f.generate(0)
	f.Expect(stdout).To(hasAll("id: ami-chosen", "instanceType: t3.medium"))
}

func TestGenerateRefusesWhatEC2Would(t *testing.T) {
	f := newLookupFixture(t)
	f.set("mixedInstancesPolicy", map[string]any{"onDemandAboveBase": int64(0)})
	_, stderr := f.generate(1, "--pools")
	f.Expect(stderr).To(hasAll("a pool cannot ask for public addresses", "--subnet-id subnet-found --map-public-ip-on-launch"))

	for image, says := range map[string]string{
		"<architecture>arm64</architecture>": "image ami-1 is for arm64",
		"<architecture>x86_64</architecture><rootDeviceName>/dev/sda1</rootDeviceName><blockDeviceMapping><item><deviceName>/dev/sda1</deviceName>" +
			"<ebs><volumeSize>200</volumeSize></ebs></item></blockDeviceMapping>": "needs a root volume of 200 GiB",
	} {
		f.answer("DescribeImages", "<imagesSet><item><imageId>ami-1</imageId>"+image+"</item></imagesSet>")
		stdout, stderr := f.generate(1)
		f.Expect(stdout).To(BeEmpty())
		f.Expect(stderr).To(ContainSubstring(says))
	}
}

func TestGenerateFallsBackOnVariables(t *testing.T) {
	f := newLookupFixture(t)
	f.answer("DescribeImages", "UnauthorizedOperation")
	f.answer("DescribeSecurityGroups", "<securityGroupInfo/>")
	stdout, stderr := f.generate(0)
	f.Expect(stdout).To(hasAll("id: ${AWS_AMI}", "id: ${AWS_NODE_SECURITY_GROUP}", "id: subnet-found"))
	f.Expect(stderr).To(hasAll("need the permission ec2:DescribeImages", "the account has none in us-test-1", "--set AWS_AMI="))
	stdout, stderr = f.generate(1, "--update")
	f.Expect(stdout).To(BeEmpty())
	f.Expect(stderr).To(hasAll("--set AWS_AMI=", "Error: an update with variables"))

	fallsBack := func(cause string) {
		stdout, stderr := f.generate(0)
		f.Expect(stdout).To(hasAll("id: ${AWS_AMI}", "id: ${AWS_NODE_SECURITY_GROUP}", "id: ${AWS_SUBNET_US_TEST_1A}"))
		f.Expect(stderr).To(ContainSubstring("nothing can be looked up, because " + cause))
	}
	for answer, cause := range map[string]string{"AuthFailure": "AWS refuses the credentials", hang: "AWS does not answer in time"} {
		f.answer("DescribeSubnets", answer)
		fallsBack(cause)
		f.Expect(f.called()).To(HaveLen(1), "the first failure must end the lookups")
	}
	f.Close()
	fallsBack("AWS ")
}
