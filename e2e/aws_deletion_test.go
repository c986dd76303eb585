//go:build e2e

package e2e

import (
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"

	"github.com/google/go-cmp/cmp"
	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/e2e/internal/lab"
)

var (
	readOnlyAction = regexp.MustCompile(`^(Describe|Get|List)`)
	resourceID     = regexp.MustCompile(`^(ResourceId|InstanceId|NetworkInterfaceId)(\.\d+)?$`)
	// volatile is what changes in a description when only another's instance comes or goes.
	volatile = regexp.MustCompile(`(?i)<(requestId|availableIpAddressCount)>[^<]*`)
)

// kopsResources describes what kOps made, by the action that lists it or its name in the store.
func (c awsCluster) kopsResources() map[string]string {
	c.t.Helper()
	g, ctx := NewWithT(c.t), c.t.Context()
	resources, err := c.kops.StoreDigests(ctx)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(resources).To(HaveKey(c.kops.Name + "/config"))
	describe := func(service, action string, parameters url.Values) {
		answer, err := lab.CallAWS(ctx, service, action, parameters)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(answer).To(MatchRegexp(`prod.example.com`), action)
		resources[action] = volatile.ReplaceAllString(answer, "")
	}
	for service, actions := range map[string][]string{
		"ec2": {
			"DescribeVpcs", "DescribeSubnets", "DescribeRouteTables", "DescribeInternetGateways", "DescribeDhcpOptions",
			"DescribeSecurityGroups", "DescribeLaunchTemplates",
		},
		"autoscaling":          {"DescribeAutoScalingGroups"},
		"elasticloadbalancing": {"DescribeLoadBalancers", "DescribeTargetGroups"},
		"iam":                  {"ListRoles", "ListInstanceProfiles"},
	} {
		for _, action := range actions {
			describe(service, action, nil)
		}
	}
	describe("ec2", "DescribeInstances", url.Values{"Filter.1.Name": {"tag-key"}, "Filter.1.Value.1": {"aws:autoscaling:groupName"}})
	describe("ec2", "DescribeVolumes", url.Values{"Filter.1.Name": {"tag-key"}, "Filter.1.Value.1": {"k8s.io/etcd/main"}})
	return resources
}

func testAWSDeletion(c awsCluster) {
	g, ctx := NewWithT(c.t), c.t.Context()
	var machines clusterv1.MachineList
	g.Expect(env.Management.List(ctx, &machines, client.InNamespace(c.name))).To(Succeed())
	var instances []string
	for _, machine := range machines.Items {
		if machine.Spec.ProviderID != "" {
			instances = append(instances, path.Base(machine.Spec.ProviderID))
		}
	}
	g.Expect(lab.Instances(ctx, lab.Filter("instance-id", instances...))).To(HaveLen(4))
	before := c.kopsResources()

	c.mustRun("kubectl delete cluster " + c.kops.Name + " --timeout=4m")
	g.Expect(lab.Instances(ctx, lab.Filter("instance-id", instances...))).To(BeEmpty())
	g.Expect(cmp.Diff(before, c.kopsResources())).To(BeEmpty())

	c.t.Log("Before that too, capkops generate only read, and the provider changed only what it had launched")
	g.Expect(lab.Requests(lab.ByCLI)).To(HaveEach(HaveField("Action", MatchRegexp(readOnlyAction.String()))))
	requests, err := lab.Requests(lab.ByProvider)
	g.Expect(err).NotTo(HaveOccurred())
	ofKops := slices.Collect(maps.Values(before))
	for _, request := range requests {
		if readOnlyAction.MatchString(request.Action) {
			continue
		}
		g.Expect(request.Action).To(BeElementOf("RunInstances", "TerminateInstances", "CreateTags", "ModifyNetworkInterfaceAttribute"))
		for name := range request.Parameters {
			if id := request.Parameters.Get(name); resourceID.MatchString(name) {
				g.Expect(slices.ContainsFunc(ofKops, regexp.MustCompile(">"+id+"<").MatchString)).To(BeFalse(), "%s on kOps's %s", request.Action, id)
			}
		}
	}
}
