package infrastructure

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cluster-api/util/annotations"

	"github.com/capkops/capkops/internal/infra"
	"github.com/capkops/capkops/internal/launch"
)

const awsRoleLabelTag = "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node"

func (f *findings) compareAWS(machine, cluster *unstructured.Unstructured) error {
	clusterSpec, err := specOf[infra.AWSClusterSpec](cluster)
	if err != nil {
		return err
	}
	if clusterSpec.Region != f.group.Region {
		f.fatal("kops-controller admits only its own region", put("the AWSCluster's spec", "region: %s", f.group.Region))
	}
	if machine.GroupVersionKind() == infra.AWSMachinePool {
		pool, err := specOf[infra.AWSMachinePoolSpec](machine)
		if err != nil {
			return err
		}
		f.awsInstance("spec.awsLaunchTemplate", pool.LaunchTemplate, pool.Ignition != nil)
		f.awsTags(clusterSpec.AdditionalTags, pool.AdditionalTags)
		if annotations.IsExternallyManaged(cluster) && clusterSpec.Network.SecurityGroupOverrides["node"] == "" {
			f.fatal("a pool takes its security group from the AWSCluster",
				put("the AWSCluster's spec.network", "securityGroupOverrides: {node: %s}", f.awsSecurityGroup()))
		}
		f.unfilled(clusterSpec.Network.SecurityGroupOverrides["node"])
		return nil
	}

	spec, err := specOf[infra.AWSMachineSpec](machine)
	if err != nil {
		return err
	}
	f.awsInstance("spec", spec.AWSInstance, spec.Ignition != nil)
	f.awsTags(clusterSpec.AdditionalTags, spec.AdditionalTags)
	f.unfilled(spec.Subnet.ID)
	if !spec.CloudInit.InsecureSkipSecretsManager {
		f.add(f.group.AWS.StockRole && spec.IAMInstanceProfile == f.group.AWS.InstanceProfile,
			"the instance would fetch its user data from Secrets Manager or SSM, which kOps does not let it read",
			put("spec", "cloudInit: {insecureSkipSecretsManager: true}"))
	}
	if annotations.IsExternallyManaged(cluster) && len(spec.NetworkInterfaces) == 0 {
		f.awsSecurityGroups(spec.AdditionalSecurityGroups)
	}
	return nil
}

func (f *findings) awsInstance(under string, instance infra.AWSInstance, ignition bool) {
	want := f.group.AWS
	f.unfilled(instance.AMI.ID, instance.InstanceType)
	for _, group := range instance.AdditionalSecurityGroups {
		f.unfilled(group.ID)
	}
	// Another profile may hold a role that kops-controller admits.
	if instance.IAMInstanceProfile != want.InstanceProfile {
		f.add(instance.IAMInstanceProfile == "", "kops-controller admits only the roles of kOps's groups", put(under, "iamInstanceProfile: %s", want.InstanceProfile))
	}
	if ignition {
		f.fatal("the bootstrap data is for cloud-init", "remove spec.ignition")
	}
	if instance.InstanceMetadataOptions.HTTPEndpoint == "disabled" {
		f.fatal("user data and credentials come from the metadata service", put(under+".instanceMetadataOptions", "httpEndpoint: enabled"))
	}
	if want.IPBasedNodeNames && instance.PrivateDNSName.HostnameType == "resource-name" {
		f.fatal("the cluster has useIPBasedNodeNames", put(under, "privateDnsName: {hostnameType: ip-name}"))
	}
	if want.HTTPTokens == "required" && instance.InstanceMetadataOptions.HTTPTokens != "required" {
		f.warn("the node's credentials would be open to IMDSv1", put(under+".instanceMetadataOptions", "httpTokens: required"))
	}
	if instance.AMI.ID == "" {
		f.warn("the provider would pick an image made for kubeadm", put(under, "ami: {id: <ID of %s>}", cmp.Or(f.group.Image, "an image that kOps supports")))
	}
}

func (f *findings) awsTags(ofCluster, own map[string]string) {
	// The provider adds this one by itself.
	tags := map[string]string{"kubernetes.io/cluster/" + f.Cluster.Name: "owned"}
	maps.Copy(tags, ofCluster)
	maps.Copy(tags, own)
	need := func(key string, fatal bool, cause string) {
		if value, found := tags[key]; !found || value != f.group.Tags[key] {
			f.add(fatal, cause, put("spec.additionalTags", "%s: %q", key, f.group.Tags[key]))
		}
	}
	need(launch.AWSGroupTag, f.Served, "kops-controller knows an instance's group by a tag")
	need("KubernetesCluster", false, "EBS volumes attach only to instances with the cluster's tag")
	need("kubernetes.io/cluster/"+f.group.ClusterName, false, "the cloud controller knows the cluster's instances by a tag")
	need(awsRoleLabelTag, false, "kops-controller would remove the Node's role label")
	if _, found := tags["Name"]; found {
		f.warn("the provider finds a new instance by its own Name tag, and may launch a second", "remove Name from additionalTags")
	}
}

func (f *findings) awsSecurityGroups(groups []infra.AWSReference) {
	mend := put("spec.additionalSecurityGroups", "- id: %s", f.awsSecurityGroup())
	switch {
	case len(groups) == 0:
		f.fatal("the control plane admits only the nodes' security group", mend)
	case !slices.ContainsFunc(groups, func(group infra.AWSReference) bool { return group.ID != "" }):
		f.warn("the provider launches the instance without the security groups that filters name", mend)
	}
}

func (f *findings) awsSecurityGroup() string {
	return cmp.Or(f.group.AWS.SecurityGroup, "<ID of "+f.group.AWS.SecurityGroupName+">")
}
