package generate_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cloud/aws"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

type (
	object = map[string]any
	list   = []any
)

const hint = "k8s.io/cluster-autoscaler/node-template/"

// plainValues are all the variables of the case minimal-1.34.
func plainValues() map[string]string {
	return map[string]string{"AWS_AMI": "ami-1", "AWS_NODE_SECURITY_GROUP": "sg-1", "AWS_SUBNET_US_TEST_1A": "subnet-1"}
}

// threeZones is an AWS cluster whose group of workers has three public subnets.
func threeZones(t *testing.T) fixture {
	f := newFixture(t, "ha")
	f.set(nodes, list{"us-test-1a", "us-test-1b", "us-test-1c"}, "spec", "subnets")
	return f
}

func TestRollingUpdateIsSharedOut(t *testing.T) {
	f := threeZones(t)
	limits := func() (all []string) {
		for _, deployment := range f.generate(generate.Options{}).deployments {
			strategy := deployment.Spec.Rollout.Strategy
			all = append(all, fmt.Sprint(strategy.Type, " +", strategy.RollingUpdate.MaxSurge, " -", strategy.RollingUpdate.MaxUnavailable))
		}
		return all
	}
	f.Expect(f.generate(generate.Options{}).deployments).To(HaveEach(HaveField("Spec.Rollout", BeZero())))
	f.set(teststore.CompletedSpec, object{"maxSurge": "25%", "maxUnavailable": "10%"}, "spec", "rollingUpdate")
	f.Expect(limits()).To(HaveEach("RollingUpdate +25% -10%"))
	f.set(nodes, object{"maxSurge": int64(0), "maxUnavailable": int64(2)}, "spec", "rollingUpdate")
	f.Expect(limits()).To(Equal([]string{"RollingUpdate +0 -1", "RollingUpdate +0 -1", "RollingUpdate +1 -0"}))
	f.set(nodes, object{"drainAndTerminate": false}, "spec", "rollingUpdate")
	f.Expect(limits()).To(HaveEach(HavePrefix("OnDelete ")))
}

func TestAutoscaleAndItsHints(t *testing.T) {
	f := threeZones(t)
	f.set(nodes, "g5g.xlarge", "spec", "machineType")
	f.set(nodes, int64(10), "spec", "autoscalePriority")
	f.set(teststore.WorkerConfig("nodes"), list{"own=:NoSchedule"}, "KubeletConfig", "taints")
	f.set(nodes, object{
		hint + "label/team": "batch", hint + "taint/spot": "true:PreferNoSchedule", hint + "autoscaling-options/scaledownunneededtime": "20m",
		hint + "resources/ephemeral-storage": "100G", hint + "resources/nvidia.com/gpu": "1", hint + "resources/hugepages-2Mi": "1Gi",
		hint + "label/injected": "a=b",
	}, "spec", "cloudLabels")
	m := f.generate(generate.Options{})
	f.Expect(m.deployments[1].Annotations).To(Equal(map[string]string{
		clusterv1.AutoscalerMinSizeAnnotation: "1", clusterv1.AutoscalerMaxSizeAnnotation: "1",
		"cluster.x-k8s.io/autoscaling-options-scaledownunneededtime": "20m",
		capacity + "ephemeral-disk":                                  "100G", capacity + "gpu-type": "nvidia.com/gpu", capacity + "gpu-count": "1",
		capacity + "taints": "own=:NoSchedule,spot=true:PreferNoSchedule",
		capacity + "labels": "kops.k8s.io/instancegroup=nodes,kubernetes.io/arch=arm64,node-role.kubernetes.io/node=,node.kubernetes.io/instance-type=g5g.xlarge," +
			"team=batch,topology.ebs.csi.aws.com/zone=us-test-1b,topology.kubernetes.io/region=us-test-1,topology.kubernetes.io/zone=us-test-1b",
	}))
	f.Expect(m.Warnings).To(ContainElements(
		ContainSubstring("resources/hugepages-2Mi"), ContainSubstring("label/injected"), ContainSubstring("number of GPUs of g5g.xlarge is unknown"),
		ContainSubstring("add /ha-example-com-nodes-us-test-1b$ under 10"),
		ContainSubstring("leaves none for MachineDeployment ha-example-com-nodes-us-test-1c"),
	))

	f.set(nodes, false, "spec", "autoscale")
	f.Expect(f.generate(generate.Options{}).deployments).To(HaveEach(HaveField("Annotations",
		Not(Or(HaveKey(clusterv1.AutoscalerMinSizeAnnotation), HaveKey(clusterv1.AutoscalerMaxSizeAnnotation))))))
}

func TestWhatTheNameOfAnInstanceTypeTells(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	for instanceType, want := range map[string]struct {
		architecture  string
		instanceStore bool
	}{
		"m5.large": {"amd64", false}, "m7i-flex.large": {"amd64", false}, "t4g.small": {"arm64", false}, "c7gn.large": {"arm64", false},
		"m6gd.large": {"arm64", true}, "g4dn.xlarge": {"amd64", true}, "i3.large": {"amd64", true}, "inf2.xlarge": {"amd64", false},
	} {
		f.set(nodes, instanceType, "spec", "machineType")
		m := f.generate(generate.Options{})
		f.Expect(m.deployments[0].Annotations[capacity+"labels"]).To(ContainSubstring("kubernetes.io/arch="+want.architecture), instanceType)
		f.Expect(ContainElement(ContainSubstring("instance store")).Match(m.Warnings)).To(Equal(want.instanceStore), instanceType)
	}
}

func TestHealthChecks(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	f.set(nodes, int64(20), "spec", "maxSize")
	m := f.generate(generate.Options{})
	check := m.healthChecks[0].Spec
	f.Expect(check.Selector).To(Equal(m.deployments[0].Spec.Selector))
	f.Expect(check.Checks.UnhealthyNodeConditions).To(ConsistOf(HaveField("Status", corev1.ConditionUnknown)), "an upgrade in place reports Ready=False")
	f.Expect(check.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo).To(HaveValue(Equal(intstr.FromInt32(8))))

	f.set(nodes, "0.1", "spec", "maxPrice")
	f.Expect(f.generate(generate.Options{}).healthChecks).To(ConsistOf(HaveField("Spec.Remediation", BeZero())), "a zone may lose all its spot instances")
	f.set(nodes, list{"ReplaceUnhealthy"}, "spec", "suspendProcesses")
	f.Expect(f.generate(generate.Options{}).healthChecks).To(BeEmpty())
}

func TestSpotStaysSpot(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	f.set(nodes, object{"instances": list{"m5.large", "m5a.large"}, "onDemandAboveBase": int64(0)}, "spec", "mixedInstancesPolicy")
	m := f.generate(generate.Options{})
	f.Expect(m.aws).To(ConsistOf(And(HaveField("InstanceType", "m5.large"), HaveField("SpotMarketOptions", Equal(&aws.SpotOptions{})))))
	f.Expect(m.Warnings).To(ConsistOf(ContainSubstring("all are spot instances of m5.large; --pools keeps the mix")))

	f.set(nodes, int64(1), "spec", "mixedInstancesPolicy", "onDemandBase")
	m = f.generate(generate.Options{})
	f.Expect(m.aws).To(ConsistOf(HaveField("SpotMarketOptions", BeNil())))
	f.Expect(m.Warnings).To(ConsistOf(ContainSubstring("all are on-demand instances of m5.large, at the full price")))
}

func TestPools(t *testing.T) {
	f := threeZones(t)
	f.copyGroup("plain")
	f.set(nodes, false, "spec", "associatePublicIp")
	f.set(nodes, int64(10), "spec", "maxSize")
	f.set(nodes, true, "spec", "capacityRebalance")
	f.set(nodes, list{"AZRebalance"}, "spec", "suspendProcesses")
	f.set(nodes, object{"maxSurge": int64(2), "maxUnavailable": "10%"}, "spec", "rollingUpdate")
	f.set(nodes, object{
		"instances": list{"m5.large", "m5a.large"}, "onDemandBase": int64(1), "onDemandAboveBase": int64(0), "spotAllocationStrategy": "capacity-optimized",
	}, "spec", "mixedInstancesPolicy")
	pools := generate.Options{Pools: true, Groups: []string{"nodes"}}
	f.Expect(f.generate(generate.Options{Pools: true}).deployments).To(HaveEach(HaveField("Labels", HaveKeyWithValue(groupLabel, "plain"))))

	m := f.generate(pools)
	f.Expect(m.kinds[3:]).To(Equal([]string{"KopsConfig", "AWSMachinePool", "MachinePool"}))
	f.Expect(m.Warnings).To(BeEmpty())
	f.Expect(m.pools[0].Spec.Replicas).To(HaveValue(BeZero()))
	f.Expect(m.pools[0].Annotations).To(And(HaveKeyWithValue(clusterv1.AutoscalerMaxSizeAnnotation, "10"), HaveKeyWithValue(capacity+"labels", Not(ContainSubstring("zone")))))
	pool := m.awsPools[0]
	f.Expect(pool).To(And(HaveField("MinSize", BeZero()), HaveField("MaxSize", BeEquivalentTo(10)), HaveField("CapacityRebalance", true)))
	f.Expect(pool.MixedInstancesPolicy).To(Equal(&aws.MixedInstancesPolicy{
		Distribution: aws.Distribution{SpotStrategy: "capacity-optimized", OnDemandBase: 1},
		Overrides:    []aws.Override{{InstanceType: "m5.large"}, {InstanceType: "m5a.large"}},
	}))
	f.Expect(pool.LifecycleHooks).To(ConsistOf(aws.LifecycleHook{
		Name: "nodes-NTHLifecycleHook", Transition: "autoscaling:EC2_INSTANCE_TERMINATING", HeartbeatTimeout: "5m0s", DefaultResult: "CONTINUE",
	}))
	f.Expect(pool.AdditionalTags).To(HaveKey("aws-node-termination-handler/managed"))
	f.Expect(pool.SuspendProcesses.Processes).To(Equal(map[string]bool{"azRebalance": true}))
	f.Expect(pool.RefreshPreferences).To(Equal(aws.RefreshPreferences{MinHealthyPercentage: 90, MaxHealthyPercentage: 120}))
	f.Expect(pool.Subnets).To(ConsistOf(HaveField("Filters", ContainElement(aws.Filter{
		Name: "tag:Name", Values: []string{"us-test-1a.ha.example.com", "us-test-1b.ha.example.com", "us-test-1c.ha.example.com"},
	}))))

	f.refuses(generate.Options{Update: true, Groups: []string{"nodes"}}, "may be in use as a pool")
	f.set(nodes, int64(0), "spec", "maxSize")
	f.set(nodes, object{"maxUnavailable": int64(1)}, "spec", "rollingUpdate")
	f.Expect(f.generate(pools).awsPools).To(ConsistOf(HaveField("RefreshPreferences.MinHealthyPercentage", 90)))
	f.set(nodes, int64(10), "spec", "maxSize")

	f.set(teststore.CompletedSpec, false, "spec", "nodeTerminationHandler", "enabled")
	m = f.generate(pools)
	f.Expect(m.awsPools).To(ConsistOf(And(HaveField("LifecycleHooks", BeEmpty()), HaveField("RefreshPreferences.Disable", true))))
	f.Expect(m.Warnings).To(ConsistOf(ContainSubstring("nothing drains")))
	f.set(nodes, "dedicated", "spec", "tenancy")
	f.refuses(pools, "cannot give a pool a tenancy")
}

func TestWhatTheProviderWouldRefuse(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	f.set(nodes, list{object{"device": "/dev/xvdd", "size": int64(4)}}, "spec", "volumes")
	f.set(nodes, object{"owners": "a,b", "aws:own": "a"}, "spec", "cloudLabels")
	m := f.generate(generate.Options{})
	f.Expect(m.aws).To(ConsistOf(And(
		HaveField("NonRootVolumes", ConsistOf(HaveField("Size", BeEquivalentTo(8)))), HaveField("AdditionalTags", Not(Or(HaveKey("owners"), HaveKey("aws:own")))))))
	f.Expect(m.Warnings).To(ConsistOf(ContainSubstring("4 GiB, which becomes 8 GiB"), ContainSubstring(`"owners"`), ContainSubstring(`"aws:own"`)))

	f.copyGroup("other")
	for i := range 45 {
		f.set(nodes, "a", "spec", "cloudLabels", fmt.Sprint("tag", i))
	}
	f.refuses(generate.Options{Groups: []string{"nodes"}}, "EC2 allows only 46")
	m = f.generate(generate.Options{})
	f.Expect(m.objects[3:]).To(And(HaveLen(4), HaveEach(HaveField("Labels", HaveKeyWithValue(groupLabel, "other")))), "no part of a group that is left out")
	f.Expect(m.Warnings).To(ContainElement(HavePrefix("a group is left out: instance group nodes cannot be used")))
}

func TestServedWherePinnedCannotFit(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	text := func(length int) string {
		noise := make([]byte, length*3/4)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		return base64.StdEncoding.EncodeToString(noise)
	}
	expectServed := func() {
		m := f.generate(generate.Options{})
		f.Expect(m.configs).To(ConsistOf(HaveField("ConfigSource", bootstrapv1.ConfigSourceServed)))
		f.Expect(m.Warnings).To(ConsistOf(ContainSubstring("gets configSource Served")))
	}
	userData := func(length int) {
		f.set(nodes, list{object{"name": "own.sh", "type": "text/x-shellscript", "content": text(length)}}, "spec", "additionalUserData")
	}
	f.set(teststore.WorkerConfig("nodes"), list{object{"name": "large", "content": text(16_000)}}, "FileAssets")
	expectServed()
	f.set(teststore.WorkerConfig("nodes"), list{}, "FileAssets")
	userData(9_000)
	expectServed()
	userData(16_000)
	f.refuses(generate.Options{}, "over the cloud's limit even with configSource Served")
}

func TestIPv6SubnetsAreListedAsSuch(t *testing.T) {
	f := newFixture(t, "minimal-ipv6")
	f.set(nodes, list{"utility-us-test-1a"}, "spec", "subnets")
	m := f.generate(generate.Options{})
	f.Expect(m.aws).To(ConsistOf(And(HaveField("PublicIP", true), HaveField("AssignPrimaryIPv6", "enabled"))))
	f.Expect(m.awsCluster.Network.Subnets).To(ConsistOf(And(HaveField("IsPublic", true), HaveField("IsIPv6", true))))
}

func TestGCEMachines(t *testing.T) {
	f := newFixture(t, "minimal_gce")
	f.set(teststore.WorkerConfig("nodes"), list{"dedicated=db:NoSchedule"}, "KubeletConfig", "taints")
	for machineType, gpus := range map[string]string{
		"a2-highgpu-2g": "2", "a3-megagpu-8g": "8", "a4-highgpu-8g": "8", "a4x-highgpu-4g": "4", "g2-standard-8": "1", "g2-standard-48": "4", "g4-standard-96": "2",
	} {
		f.set(nodes, machineType, "spec", "machineType")
		m := f.generate(generate.Options{})
		f.Expect(m.gcp).To(HaveEach(And(HaveField("OnHostMaintenance", "Terminate"), HaveField("AdditionalLabels", HaveLen(3)))), machineType)
		f.Expect(m.deployments[0].Annotations).To(And(
			HaveKeyWithValue(capacity+"gpu-count", gpus), HaveKeyWithValue(capacity+"taints", "dedicated=db:NoSchedule")), machineType)
		f.Expect(m.Warnings).To(BeEmpty())
	}

	f.set(teststore.CompletedSpec, true, "spec", "cloudConfig", "gceUseStartupScript")
	f.Expect(f.generate(generate.Options{}).Warnings).To(BeEmpty(), "Ubuntu has cloud-init")
	f.set(nodes, "own-project/own-image", "spec", "image")
	f.Expect(f.generate(generate.Options{}).Warnings).To(ConsistOf(ContainSubstring("useStartupScript")))
	f.set(nodes, "rocky-linux-cloud/rocky-linux-9", "spec", "image")
	f.refuses(generate.Options{}, "the image has no cloud-init")
}

func TestOneVariableForEachImage(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	for _, group := range []string{"arm-a", "arm-b", "other-a", "other-b"} {
		f.copyGroup(group)
	}
	f.set("instancegroup/arm-a", "ssm:/arm", "spec", "image")
	f.set("instancegroup/arm-b", "ssm:/arm", "spec", "image")
	images := func(values map[string]string) map[string]string {
		m, byGroup := f.generate(generate.Options{Values: values}), map[string]string{}
		for _, deployment := range m.deployments {
			byGroup[m.group(deployment)] = m.aws[deployment.Spec.Template.Spec.InfrastructureRef.Name].AMI.ID
		}
		return byGroup
	}
	f.Expect(f.generate(generate.Options{}).Unset).To(HaveExactElements(
		HaveField("Name", "AWS_AMI"), HaveField("Name", "AWS_AMI_ARM_A"), HaveField("Name", "AWS_NODE_SECURITY_GROUP"), HaveField("Name", "AWS_SUBNET_US_TEST_1A")))
	f.Expect(images(map[string]string{"AWS_AMI": "ami-1", "AWS_AMI_ARM_A": "ami-2", "AWS_AMI_OTHER_B": "ami-3"})).To(Equal(
		map[string]string{"arm-a": "ami-2", "arm-b": "ami-2", "nodes": "ami-1", "other-a": "ami-1", "other-b": "ami-3"}))
	both := generate.Options{Groups: []string{"nodes"}, Values: map[string]string{"AWS_AMI": "ami-1", "AWS_AMI_NODES": "ami-2"}}
	f.Expect(f.generate(both).aws).To(ConsistOf(HaveField("AMI.ID", "ami-2")))
	f.Expect(images(map[string]string{"AWS_AMI_ARM_A": "ami-1", "AWS_AMI_ARM_B": "ami-2", "AWS_AMI_NODES": "ami-3", "AWS_AMI_OTHER_A": "ami-4", "AWS_AMI_OTHER_B": "ami-5"})).To(Equal(
		map[string]string{"arm-a": "ami-1", "arm-b": "ami-2", "nodes": "ami-3", "other-a": "ami-4", "other-b": "ami-5"}))
}

func TestAnUpdateWithoutTheManagementCluster(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	update := generate.Options{Update: true, Values: plainValues()}
	m := f.generate(update)
	f.Expect(string(m.YAML)).NotTo(ContainSubstring("replicas:"))
	f.Expect(m.names()).To(Equal(f.generate(generate.Options{Values: plainValues()}).names()))
	f.Expect(m.Warnings).To(ConsistOf(ContainSubstring("no management cluster is given")))

	result, err := f.try(generate.Options{Update: true})
	f.Expect(err).To(MatchError(ContainSubstring("an update with variables")))
	f.Expect(result).To(And(HaveField("YAML", BeEmpty()), HaveField("Unset", HaveLen(3))))
	f.set(nodes, int64(0), "spec", "maxSize")
	f.refuses(update, "only the objects that are in use know its autoscaler limits")
	f.copyGroup("broken")
	f.Expect(f.store.Write("instancegroup/broken", []byte("{"))).To(Succeed())
	f.refuses(update, "instancegroup/broken is damaged")
}
