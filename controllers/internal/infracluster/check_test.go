package infracluster_test

import (
	"cmp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/controllers/internal/infracluster"
	"github.com/capkops/capkops/internal/launch"
	"github.com/capkops/capkops/internal/test/teststore"
)

// mistake is a change to generated manifests, and what the check must say of it.
type mistake struct {
	// machine and cluster are merge patches of the specs.
	machine, cluster string
	change           func(*infracluster.Subject, *launch.Group)
	// onCloud is the cloud that the kOps cluster is on, if not the store's.
	onCloud string
	fatal   bool
	// says is empty if the check must find nothing.
	says string
	// others counts the findings beside that one.
	others int
}

func served(s *infracluster.Subject, _ *launch.Group) { s.Served = true }

func renamed(s *infracluster.Subject, _ *launch.Group) { s.Cluster.Name = "main" }

func startupScript(_ *infracluster.Subject, g *launch.Group) { g.GCE.StartupScript = true }

func TestAWSMistakes(t *testing.T) {
	const group = "under spec.additionalTags put `kops.k8s.io/instancegroup: \"nodes\"`"
	const profile = "`iamInstanceProfile: nodes.minimal.example.com`"
	const ipv6Subnet = "{id: subnet-id-AWS_SUBNET_US_TEST_1A, isPublic: true, isIpv6: true}"
	withProviders(t).mistakes(awsStore, "AWS", []mistake{
		{},
		{machine: "additionalTags: {kops.k8s.io/instancegroup: null}", says: group},
		{machine: "additionalTags: {kops.k8s.io/instancegroup: null}", change: served, fatal: true, says: group},
		{machine: "additionalTags: {kops.k8s.io/instancegroup: other}", change: served, fatal: true, says: group},
		{machine: "additionalTags: {kops.k8s.io/instancegroup: null}", cluster: "additionalTags: {kops.k8s.io/instancegroup: nodes}", change: served},
		{machine: "additionalTags: {kubernetes.io/cluster/minimal.example.com: null}"},
		{
			machine: "additionalTags: {kubernetes.io/cluster/minimal.example.com: null}", says: "`kubernetes.io/cluster/minimal.example.com: \"owned\"`",
			change: renamed, others: 1,
		},
		{change: renamed, says: "second cluster tag"},
		{machine: "additionalTags: {k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: null}", says: "node-role.kubernetes.io/node: \"\"`"},
		{machine: "additionalTags: {Name: nodes}", says: "remove Name"},
		{machine: "iamInstanceProfile: null", fatal: true, says: profile},
		{machine: "iamInstanceProfile: other", says: profile},
		{machine: "cloudInit: null", fatal: true, says: "insecureSkipSecretsManager: true"},
		{machine: "cloudInit: null", change: func(_ *infracluster.Subject, g *launch.Group) { g.AWS.StockRole = false }, says: "insecureSkipSecretsManager: true"},
		{machine: "ignition: {version: '3.4'}", fatal: true, says: "remove spec.ignition"},
		{machine: "instanceMetadataOptions: {httpEndpoint: disabled}", fatal: true, says: "`httpEndpoint: enabled`"},
		{machine: "instanceMetadataOptions: null", says: "`httpTokens: required`"},
		{machine: "additionalSecurityGroups: null", fatal: true, says: "`- id: <ID of nodes.minimal.example.com>`"},
		{machine: "additionalSecurityGroups: [{filters: [{name: group-name, values: [nodes]}]}]", says: "that filters name"},
		{machine: "privateDnsName: {hostnameType: resource-name}"},
		{
			machine: "privateDnsName: {hostnameType: resource-name}", fatal: true, says: "hostnameType: ip-name",
			change: func(_ *infracluster.Subject, g *launch.Group) { g.AWS.IPBasedNodeNames = true },
		},
		{machine: "ami: null", says: "ami: {id: <ID of "},
		{machine: "ami: {id: '${AWS_AMI}'}", fatal: true, says: "--set AWS_AMI=VALUE"},
		{cluster: "region: eu-test-2", fatal: true, says: "`region: us-test-1`"},
		{onCloud: "gce", fatal: true, says: "its own cloud"},
		{cluster: "network: {subnets: null}", fatal: true, says: "capkops generate --update | kubectl apply -f -`, or under the AWSCluster's spec.network.subnets put `- {id: subnet-id-"},
		{cluster: "network: {subnets: [{id: '${AWS_SUBNET_US_TEST_1A}', isPublic: true}]}", fatal: true, says: "isPublic: true"},
		{cluster: "network: {subnets: [{id: subnet-id-AWS_SUBNET_US_TEST_1A, isPublic: false}]}", fatal: true, says: "isPublic: true"},
		{cluster: "network: {subnets: [{id: any-name, resourceID: subnet-id-AWS_SUBNET_US_TEST_1A, isPublic: true}]}"},
		{cluster: "network: {subnets: null}", machine: "subnet: null", fatal: true, says: "isPublic: true"},
		{cluster: "network: {subnets: null}", machine: "publicIP: false"},
		{machine: "publicIP: false", says: "`publicIP: true`"},
		{machine: "assignPrimaryIPv6: enabled", cluster: "network: {vpc: {ipv6: {}}}", fatal: true, says: "isIpv6: true"},
		{machine: "assignPrimaryIPv6: enabled", cluster: "network: {subnets: [" + ipv6Subnet + "]}", fatal: true, says: "`ipv6: {}`"},
		{machine: "assignPrimaryIPv6: enabled", cluster: "network: {vpc: {ipv6: {}}, subnets: [" + ipv6Subnet + "]}"},
		{
			change: func(s *infracluster.Subject, _ *launch.Group) {
				s.Cluster.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{}
			}, fatal: true, says: "of kind AWSCluster",
		},
	})
}

func TestGCEMistakes(t *testing.T) {
	const (
		cluster = "{key: cluster-name, value: \"minimal-gce.example.com\"}"
		group   = "{key: kops-k8s-io-instance-group-name, value: \"nodes\"}"
		another = "additionalMetadata: [" + cluster + ", {key: kops-k8s-io-instance-group-name, value: other}]"
	)
	withProviders(t).mistakes(gceStore, "GCP", []mistake{
		{},
		{machine: "additionalMetadata: [" + group + "]", fatal: true, says: cluster},
		{machine: "additionalMetadata: [" + cluster + "]", fatal: true, says: group},
		{machine: another, says: group},
		{machine: another, change: served, fatal: true, says: group},
		{machine: "shieldedInstanceConfig: null"},
		{machine: "shieldedInstanceConfig: {virtualizedTrustedPlatformModule: Disabled}", fatal: true, says: "`virtualizedTrustedPlatformModule: Enabled`"},
		{machine: "additionalNetworkTags: [web]", fatal: true, says: "`- minimal-gce-example-com-k8s-io-role-node`"},
		{machine: "serviceAccounts: {email: other@example.com}", says: "email: default"},
		{machine: "subnet: null", says: "`subnet: us-test1-minimal-gce-example-com`"},
		{machine: "image: null", says: "`image: https://"},
		{machine: "instanceType: g2-standard-4", fatal: true, says: "`onHostMaintenance: Terminate`"},
		{machine: "{instanceType: g2-standard-4, onHostMaintenance: Terminate}"},
		{machine: "additionalLabels: {a/b: 'c:NoSchedule'}", fatal: true, says: `GCE refuses the label "a/b"`},
		{machine: "image: projects/rocky-linux-cloud/global/images/rocky-linux-9", fatal: true, says: "the image has no cloud-init"},
		{machine: "{image: null, imageFamily: projects/debian-cloud/global/images/family/debian-13}", fatal: true, says: "the image has no cloud-init"},
		{machine: "{image: projects/rhel-cloud/global/images/rhel-9, additionalMetadata: [" + cluster + ", " + group + ", {key: startup-script, value: mine}]}"},
		{machine: "image: projects/mine/global/images/own"},
		{machine: "image: projects/mine/global/images/own", change: startupScript, says: "useStartupScript"},
		{change: startupScript},
		{change: func(_ *infracluster.Subject, g *launch.Group) { g.GCE.IPv6 = true }, fatal: true, says: "IPv6"},
		{machine: "ipForwarding: Disabled", says: "`ipForwarding: Enabled`"},
		{
			change: func(_ *infracluster.Subject, g *launch.Group) { g.GCE.AliasRange, g.GCE.AliasSize = "pods", "/24" },
			says:   "`- {subnetworkRangeName: pods, ipCidrRange: /24}`",
		},
		{cluster: "project: other", fatal: true, says: "`project: testproject`"},
		{cluster: "region: other", fatal: true, says: "`region: us-test1`"},
		{cluster: "network: {name: other}", says: "`name: minimal-gce-example-com`"},
		{cluster: "failureDomains: null", fatal: true, says: "`failureDomain: us-test1-a`"},
		{change: func(s *infracluster.Subject, _ *launch.Group) { s.Cluster.Name = "a.b" }, fatal: true, says: "name the Cluster a-b"},
	})
}

// mistakes checks objects that the API server has validated and given their defaults.
func (f *fixture) mistakes(store *teststore.Store, prefix string, mistakes []mistake) {
	f.generate(store)
	snapshot, err := bootstrap.Read(f.ctx, bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName})
	f.Expect(err).NotTo(HaveOccurred())
	spec, _, err := unstructured.NestedMap(f.object(prefix+"MachineTemplate").Object, "spec", "template", "spec")
	f.Expect(err).NotTo(HaveOccurred())
	create := func(kind string, spec any, patch string) clusterv1.ContractVersionedObjectReference {
		object := f.object(prefix + "Cluster").DeepCopy()
		object.Object["spec"] = spec
		object.SetKind(kind)
		object.SetName("")
		object.SetGenerateName(strings.ToLower(kind) + "-")
		if patch != "" {
			f.patchBeforeCreation(object, "spec:\n  "+patch)
		}
		f.Expect(api.Client.Create(f.ctx, object, strict)).To(Succeed())
		return clusterv1.ContractVersionedObjectReference{APIGroup: object.GroupVersionKind().Group, Kind: kind, Name: object.GetName()}
	}

	readers := infracluster.Readers{Live: api.Client, Cache: f.cacheThatCannotList()}
	for i, m := range mistakes {
		subject := infracluster.Subject{Cluster: &clusterv1.Cluster{}}
		subject.Cluster.Namespace, subject.Cluster.Name = f.namespace, f.object("Cluster").GetName()
		subject.Cluster.Spec.InfrastructureRef = create(prefix+"Cluster", f.object(prefix + "Cluster").Object["spec"], m.cluster)
		subject.Machine.InfrastructureRef = create(prefix+"Machine", spec, m.machine)
		group, err := snapshot.Launch("nodes", nil)
		f.Expect(err).NotTo(HaveOccurred())
		if m.change != nil {
			m.change(&subject, group)
		}
		report, err := infracluster.Check(f.ctx, readers, subject, cmp.Or(m.onCloud, snapshot.Cluster().CloudProvider), group)
		f.Expect(err).NotTo(HaveOccurred())
		if m.says == "" {
			f.Expect(report).To(BeZero(), "mistake %d", i)
			continue
		}
		f.Expect(report).To(And(HaveField("CannotJoin", m.fatal), HaveField("Message", ContainSubstring(m.says))), "mistake %d", i)
		f.Expect(strings.Count(report.Message, "\n* ")).To(Equal(1+m.others), report.Message)
	}
}

// cacheThatCannotList never fills, so a check that waited for it would not end.
func (f *fixture) cacheThatCannotList() cache.Cache {
	config := rest.CopyConfig(api.Config)
	config.Impersonate.UserName = "nobody"
	stuck, err := cache.New(config, cache.Options{Mapper: api.Client.RESTMapper()})
	f.Expect(err).NotTo(HaveOccurred())
	stopped := make(chan error)
	go func() { stopped <- stuck.Start(f.ctx) }()
	f.t.Cleanup(func() { f.Expect(<-stopped).To(Succeed()) })
	return stuck
}
