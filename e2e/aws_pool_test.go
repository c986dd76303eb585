//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"net/url"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/e2e/internal/lab"
)

func testPool(c awsCluster) {
	c.mustRun(strictly(withFlags(c.readme.create, "--pools --instance-group "+mixedGroup)))
	c.scalePool("2")
	c.step("launch", testPoolLaunch)
	c.step("new user data", testPoolUserData)
}

func (c awsCluster) scalePool(replicas string) {
	c.mustRun("kubectl scale machinepool " + c.deployment(mixedGroup) + " --replicas " + replicas)
}

func (c awsCluster) poolTemplate(g Gomega) launch {
	return launchOf(lastSent(g, lab.ByProvider, forInstancesNamed(c.deployment(mixedGroup)), templateActions...))
}

// mixOf is the mixed instances policy in a request for an Auto Scaling group.
func mixOf(request url.Values) launch {
	mix := launch{}
	for name := range request {
		if field, found := strings.CutPrefix(name, "MixedInstancesPolicy."); found {
			mix[field] = request.Get(name)
		}
	}
	return mix
}

func testPoolLaunch(c awsCluster) {
	g, name := NewWithT(c.t), c.deployment(mixedGroup)
	g.Eventually(func(g Gomega) {
		instances, err := lab.Instances(c.t.Context(), lab.Filter("tag:aws:autoscaling:groupName", name))
		g.Expect(instances, err).To(HaveLen(2))
		g.Expect(get[clusterv1.MachinePool](g, c.cluster, name).Spec.ProviderIDList).To(
			ConsistOf(HaveSuffix(*instances[0].InstanceId), HaveSuffix(*instances[1].InstanceId)))
		expectCondition(g, get[bootstrapv1.KopsConfig](g, c.cluster, name).Status.Conditions, bootstrapv1.InfrastructureValidCondition, metav1.ConditionTrue)
	}).Should(Succeed())
	g.Expect(unlisted(c.kopsTemplate(mixedGroup), c.poolTemplate(g), poolDifferences)).To(BeEmpty())

	group := lastSent(g, lab.ByProvider, withParameter("AutoScalingGroupName", name), "CreateAutoScalingGroup").Parameters
	g.Expect(strings.Split(group.Get("VPCZoneIdentifier"), ", ")).To(ConsistOf(c.kopsSubnets(mixedGroup)))
	g.Expect(mixOf(group)).To(HaveKeyWithValue("InstancesDistribution.OnDemandPercentageAboveBaseCapacity", "0"))
	g.Expect(unlisted(mixOf(c.kopsGroup(mixedGroup)), mixOf(group), mixDifferences)).To(BeEmpty())

	hook := lastSent(g, lab.ByKops, withParameter("AutoScalingGroupName", mixedGroup+"."+c.kops.Name), "PutLifecycleHook").Parameters
	for _, field := range []string{"LifecycleHookName", "LifecycleTransition", "DefaultResult", "HeartbeatTimeout"} {
		g.Expect(group).To(HaveKeyWithValue("LifecycleHookSpecificationList.member.1."+field, hook[field]))
	}
}

func testPoolUserData(c awsCluster) {
	g, name := NewWithT(c.t), c.deployment(mixedGroup)
	secret := func(g Gomega) []byte {
		return get[corev1.Secret](g, c.cluster, get[bootstrapv1.KopsConfig](g, c.cluster, name).Status.DataSecretName).Data["value"]
	}
	old := secret(g)
	g.Expect(userData(g, c.poolTemplate(g))).To(Equal(old))

	c.editWithKops("instancegroup", mixedGroup, "--set=spec.kubelet.maxPods=55")
	c.readStoreAgain()
	g.Eventually(secret).ShouldNot(Equal(old))
	rendered := time.Now()
	// Left alone, the provider would not notice: it watches no Secrets.
	g.Eventually(func(g Gomega) { g.Expect(userData(g, c.poolTemplate(g))).To(Equal(secret(g))) }, "1m").Should(Succeed())
	c.t.Log("From the new Secret to the new launch template:", time.Since(rendered).Round(time.Second))

	upToDate := func(status metav1.ConditionStatus) func(Gomega) string {
		return func(g Gomega) string {
			return expectCondition(g, get[bootstrapv1.KopsConfig](g, c.cluster, name).Status.Conditions, bootstrapv1.UpToDateCondition, status).Reason
		}
	}
	// New user data replaces no instance, so the pool is up to date only once its two have gone.
	g.Eventually(upToDate(metav1.ConditionFalse)).Should(Equal(bootstrapv1.DriftedReason))
	c.scalePool("0")
	g.Eventually(upToDate(metav1.ConditionTrue)).Should(Equal(bootstrapv1.UpToDateReason))
}

// userData is that of a launch, as cloud-init would read it.
func userData(g Gomega, fields launch) []byte {
	data, err := base64.StdEncoding.DecodeString(fields["UserData"])
	g.Expect(err).NotTo(HaveOccurred())
	if compressed, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		data, err = io.ReadAll(compressed)
		g.Expect(err).NotTo(HaveOccurred())
	}
	return data
}
