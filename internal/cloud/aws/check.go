package aws

import (
	"cmp"
	"maps"
	"slices"

	"sigs.k8s.io/cluster-api/util/annotations"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

type checker struct {
	cloud.Subject
	cloud.Findings
	cluster ClusterSpec
}

// Check compares an AWSMachine or an AWSMachinePool with what kOps launches.
func (Cloud) Check(subject cloud.Subject) (_ cloud.Findings, err error) {
	c := &checker{Subject: subject}
	if c.cluster, err = cloud.SpecOf[ClusterSpec](subject.InfraCluster); err != nil {
		return nil, err
	}
	if c.cluster.Region != c.Group.Region {
		c.Fatal("kops-controller admits only its own region", cloud.Put("the AWSCluster's spec", "region: %s", c.Group.Region))
	}
	if subject.InfraMachine.GroupVersionKind() == kinds.Pool {
		err = c.pool()
	} else {
		err = c.machine()
	}
	return c.Findings, err
}

func (c *checker) pool() error {
	spec, err := cloud.SpecOf[MachinePoolSpec](c.InfraMachine)
	if err != nil {
		return err
	}
	c.instance("spec.awsLaunchTemplate", spec.LaunchTemplate, spec.Ignition != nil)
	c.tags(c.cluster.AdditionalTags, spec.AdditionalTags)
	if annotations.IsExternallyManaged(c.InfraCluster) && c.cluster.Network.SecurityGroupOverrides[nodeRole] == "" {
		c.Fatal("a pool takes its security group from the AWSCluster",
			cloud.Put("the AWSCluster's spec.network", "securityGroupOverrides: {node: %s}", c.securityGroup()))
	}
	c.Unfilled(c.cluster.Network.SecurityGroupOverrides[nodeRole])
	for _, subnet := range spec.Subnets {
		c.Unfilled(subnet.ID)
	}
	return nil
}

func (c *checker) machine() error {
	spec, err := cloud.SpecOf[MachineSpec](c.InfraMachine)
	if err != nil {
		return err
	}
	c.instance("spec", spec.Instance, spec.Ignition != nil)
	c.tags(c.cluster.AdditionalTags, spec.AdditionalTags)
	if !spec.CloudInit.InsecureSkipSecretsManager {
		c.Add(c.Group.AWS.StockRole && spec.IAMInstanceProfile == c.Group.AWS.InstanceProfile,
			"the instance would fetch its user data from Secrets Manager or SSM, which kOps does not let it read",
			cloud.Put("spec", "cloudInit: {insecureSkipSecretsManager: true}"))
	}
	if annotations.IsExternallyManaged(c.InfraCluster) && len(spec.NetworkInterfaces) == 0 {
		c.securityGroups(spec.AdditionalSecurityGroups)
	}
	if !c.Unfilled(spec.Subnet.ID, c.FailureDomain) {
		c.addresses(spec)
	}
	return nil
}

// addresses repeats the provider's rules, which go by the AWSCluster's list of subnets and not by the cloud's.
func (c *checker) addresses(spec MachineSpec) {
	const (
		subnets = "the AWSCluster's spec.network.subnets"
		update  = "run `" + cloud.UpdateCommand + "`, or "
	)
	network := c.cluster.Network
	listed := slices.IndexFunc(network.Subnets, func(subnet Subnet) bool { return cmp.Or(subnet.ResourceID, subnet.ID) == spec.Subnet.ID })
	public := listed >= 0 && network.Subnets[listed].IsPublic
	if spec.Subnet.ID == "" {
		public = slices.ContainsFunc(network.Subnets, func(subnet Subnet) bool { return subnet.IsPublic })
	}
	switch id := cmp.Or(spec.Subnet.ID, "<the subnet's ID>"); {
	case spec.PublicIP && !public:
		c.Fatal("the provider gives a public address only in a subnet that the AWSCluster lists as public", update+cloud.Put(subnets, "- {id: %s, isPublic: true}", id))
	case !spec.PublicIP && c.Group.PublicIP && listed >= 0 && public:
		c.Warn("in a public subnet an instance without a public address can download nothing", cloud.Put("spec", "publicIP: true"))
	}
	if spec.AssignPrimaryIPv6 != enabled {
		return
	}
	if network.VPC.IPv6 == nil {
		c.Fatal("the provider gives an IPv6 address only in a VPC that it knows to have them", update+cloud.Put("the AWSCluster's spec.network.vpc", "ipv6: {}"))
	}
	if listed >= 0 && !network.Subnets[listed].IsIPv6 {
		c.Fatal("the provider gives no IPv6 address in a subnet that the AWSCluster lists without one", update+cloud.Put(subnets, "- {id: %s, isIpv6: true}", spec.Subnet.ID))
	}
}

func (c *checker) instance(under string, instance Instance, ignition bool) {
	want := c.Group.AWS
	c.Unfilled(instance.AMI.ID, instance.InstanceType)
	for _, group := range instance.AdditionalSecurityGroups {
		c.Unfilled(group.ID)
	}
	// Another profile may hold a role that kops-controller admits.
	if instance.IAMInstanceProfile != want.InstanceProfile {
		c.Add(instance.IAMInstanceProfile == "", "kops-controller admits only the roles of kOps's groups", cloud.Put(under, "iamInstanceProfile: %s", want.InstanceProfile))
	}
	if ignition {
		c.Fatal("the bootstrap data is for cloud-init", "remove spec.ignition")
	}
	if instance.InstanceMetadataOptions.HTTPEndpoint == "disabled" {
		c.Fatal("user data and credentials come from the metadata service", cloud.Put(under+".instanceMetadataOptions", "httpEndpoint: enabled"))
	}
	if want.IPBasedNodeNames && instance.PrivateDNSName.HostnameType == "resource-name" {
		c.Fatal("the cluster has useIPBasedNodeNames", cloud.Put(under, "privateDnsName: {hostnameType: ip-name}"))
	}
	if want.HTTPTokens == "required" && instance.InstanceMetadataOptions.HTTPTokens != "required" {
		c.Warn("the node's credentials would be open to IMDSv1", cloud.Put(under+".instanceMetadataOptions", "httpTokens: required"))
	}
	if instance.AMI.ID == "" {
		c.Warn("the provider would pick an image made for kubeadm", cloud.Put(under, "ami: {id: <ID of %s>}", cmp.Or(c.Group.Image, "an image that kOps supports")))
	}
}

func (c *checker) tags(ofCluster, own map[string]string) {
	// The provider adds this one by itself.
	tags := map[string]string{"kubernetes.io/cluster/" + c.Cluster.Name: "owned"}
	maps.Copy(tags, ofCluster)
	maps.Copy(tags, own)
	need := func(key string, fatal bool, cause string) {
		if value, found := tags[key]; !found || value != c.Group.Tags[key] {
			c.Add(fatal, cause, cloud.Put("spec.additionalTags", "%s: %q", key, c.Group.Tags[key]))
		}
	}
	need(launch.AWSGroupTag, c.Served, "kops-controller knows an instance's group by a tag")
	need("KubernetesCluster", false, "EBS volumes attach only to instances with the cluster's tag")
	need("kubernetes.io/cluster/"+c.Group.ClusterName, false, "the cloud controller knows the cluster's instances by a tag")
	need(labelTagPrefix+"node-role.kubernetes.io/node", false, "kops-controller would remove the Node's role label")
	if name := (Cloud{}).ClusterName(c.Group.ClusterName); name == c.Group.ClusterName && name != c.Cluster.Name {
		c.Warn("the provider gives the instance a second cluster tag, kubernetes.io/cluster/"+c.Cluster.Name+", so a cluster of that name would take it for its own",
			"name the Cluster "+name+", or keep the account free of such a cluster")
	}
	if _, found := tags["Name"]; found {
		c.Warn("the provider finds a new instance by its own Name tag, and may launch a second", "remove Name from additionalTags")
	}
}

func (c *checker) securityGroups(groups []Reference) {
	fix := cloud.Put("spec.additionalSecurityGroups", "- id: %s", c.securityGroup())
	switch {
	case len(groups) == 0:
		c.Fatal("the control plane admits only the nodes' security group", fix)
	case !slices.ContainsFunc(groups, func(group Reference) bool { return group.ID != "" }):
		c.Warn("the provider launches the instance without the security groups that filters name", fix)
	}
}

func (c *checker) securityGroup() string {
	return cmp.Or(c.Group.AWS.SecurityGroup, "<ID of "+c.Group.AWS.SecurityGroupName+">")
}
