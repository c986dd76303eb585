package generate_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/cloud/aws"
	"github.com/capkops/capkops/internal/cloud/gce"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

// block is a Terraform block or map, as kOps formats them: one entry on each line.
type block struct {
	values map[string]string
	blocks map[string][]*block
}

func (b *block) one(name string) *block {
	if found := b.blocks[name]; len(found) > 0 {
		return found[0]
	}
	return &block{}
}

func (b *block) number(name string) int64 {
	n, _ := strconv.ParseInt(b.values[name], 10, 64)
	return n
}

func (b *block) list(name string) []string {
	return strings.Split(strings.NewReplacer("[", "", "]", "", `"`, "").Replace(b.values[name]), ", ")
}

// terraform is the output that kOps's own tests expect for a case.
type terraform struct{ *block }

func readTerraform(g *WithT, c teststore.Case) terraform {
	content, err := os.ReadFile(filepath.Join(string(c), "kubernetes.tf"))
	g.Expect(err).NotTo(HaveOccurred())
	newBlock := func() *block { return &block{values: map[string]string{}, blocks: map[string][]*block{}} }
	unquote := func(text string) string { return strings.Trim(strings.TrimSpace(text), `"`) }
	stack := []*block{newBlock()}
	for line := range strings.Lines(string(content)) {
		line, top := strings.TrimSpace(line), stack[len(stack)-1]
		if name, opens := strings.CutSuffix(line, "{"); opens {
			name = strings.ReplaceAll(strings.TrimPrefix(strings.TrimRight(name, "= "), "resource "), `" "`, ".")
			stack = append(stack, newBlock())
			top.blocks[unquote(name)] = append(top.blocks[unquote(name)], stack[len(stack)-1])
		} else if line == "}" {
			stack = stack[:len(stack)-1]
		} else if key, value, found := strings.Cut(line, " = "); found {
			top.values[unquote(key)] = unquote(value)
		}
	}
	return terraform{stack[0]}
}

var reference = regexp.MustCompile(`^((?:aws|google)_\w+\.[-\w]+)\.\w+$`)

// resource follows a reference. It returns nil for a literal.
func (t terraform) resource(value string) *block {
	if match := reference.FindStringSubmatch(value); match != nil {
		return t.one(match[1])
	}
	return nil
}

// field follows a reference to one of its resource's fields, and leaves a literal as it is.
func (t terraform) field(value, name string) string {
	if resource := t.resource(value); resource != nil {
		return resource.values[name]
	}
	return value
}

func (t terraform) all(kind string) []*block {
	var found []*block
	for name, blocks := range t.blocks {
		if strings.HasPrefix(name, kind+".") {
			found = append(found, blocks...)
		}
	}
	return found
}

// Every worker group of every AWS and GCE cluster in kOps's own tests must get what kOps gives it.
func TestTemplatesMatchKops(t *testing.T) {
	cases, err := teststore.Cases("")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	compared := map[string]int{}
	for _, c := range cases {
		t.Run(c.Name(), func(t *testing.T) {
			g := NewWithT(t)
			store := lay(t, c)
			snapshot, err := bootstrap.Read(t.Context(), bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName})
			g.Expect(err).NotTo(HaveOccurred())
			cloud := snapshot.Cluster().CloudProvider
			result, err := generate.Generate(t.Context(), read(t, store), generate.Options{})
			if cloud != "aws" && cloud != "gce" {
				g.Expect(err).To(MatchError(And(ContainSubstring("is on "+cloud), ContainSubstring("supports aws and gce"), ContainSubstring("cluster-template-metal.yaml"))))
				return
			}
			if c.Name() == "minimal_gce_ipv6" {
				g.Expect(err).To(MatchError(ContainSubstring("IPv6 range, and the GCP provider cannot give an instance one")))
				return
			}
			g.Expect(err).NotTo(HaveOccurred())
			m, tf := parse(g, result), readTerraform(g, c)
			g.Expect(m.deployments).NotTo(BeEmpty())
			g.Expect(m.Warnings).NotTo(ContainElement(Or(ContainSubstring("configSource Served"), MatchRegexp("left out.*cannot be used"))))
			for _, deployment := range m.deployments {
				if cloud == "aws" {
					compareAWS(g, tf, m, deployment)
				} else {
					compareGCE(g, tf, m, deployment)
				}
				compared[cloud]++
			}
		})
	}
	t.Log("MachineDeployments compared:", compared)
}

func compareAWS(g *WithT, tf terraform, m manifests, deployment clusterv1.MachineDeployment) {
	group, spec := m.group(deployment), m.aws[deployment.Spec.Template.Spec.InfrastructureRef.Name]
	scalers := tf.all("aws_autoscaling_group")
	i := slices.IndexFunc(scalers, func(b *block) bool { return b.values["name"] == group+"."+m.controlPlane.Spec.ClusterName })
	g.Expect(i).NotTo(BeNumerically("<", 0), group)
	scaler := scalers[i]
	mixed := scaler.one("mixed_instances_policy").one("launch_template")
	want := tf.resource(scaler.one("launch_template").values["id"] + mixed.one("launch_template_specification").values["launch_template_id"])
	nic := want.one("network_interfaces")

	tags := map[string]string{}
	for key, value := range want.one("tag_specifications").one("tags").values {
		if key != "Name" {
			tags[key] = value
		}
	}
	g.Expect(spec.AdditionalTags).To(Equal(tags))
	types := []string{want.values["instance_type"]}
	for _, override := range mixed.blocks["override"] {
		types = append(types, override.values["instance_type"])
	}
	g.Expect(spec.InstanceType).To(BeElementOf(types))
	g.Expect(spec.IAMInstanceProfile).To(Equal(tf.field(want.one("iam_instance_profile").values["name"], "name")))
	g.Expect(spec.SSHKeyName).To(Equal(tf.field(want.values["key_name"], "key_name")))
	g.Expect(strconv.FormatBool(spec.PublicIP)).To(Equal(nic.values["associate_public_ip_address"]))
	g.Expect(spec.AssignPrimaryIPv6 == "enabled").To(Equal(nic.number("ipv6_address_count") > 0))
	g.Expect(spec.AssignPrimaryIPv6 == "" || m.awsCluster.Network.VPC.IPv6 != nil).To(BeTrue())
	g.Expect(spec.CloudInit.InsecureSkipSecretsManager).To(BeTrue())
	options := want.one("metadata_options")
	g.Expect(spec.InstanceMetadataOptions).To(Equal(aws.MetadataOptions{
		HTTPEndpoint: options.values["http_endpoint"], HTTPTokens: options.values["http_tokens"],
		HTTPPutResponseHopLimit: options.number("http_put_response_hop_limit"),
		HTTPProtocolIPv6:        strings.TrimPrefix(options.values["http_protocol_ipv6"], "disabled"),
	}))

	var volumes []aws.Volume
	for _, mapping := range want.blocks["block_device_mappings"] {
		if ebs := mapping.one("ebs"); ebs.values != nil {
			volumes = append(volumes, aws.Volume{
				DeviceName: mapping.values["device_name"], Size: ebs.number("volume_size"), Type: ebs.values["volume_type"],
				IOPS: ebs.number("iops"), Throughput: ebs.number("throughput"), Encrypted: ebs.values["encrypted"] == "true", EncryptionKey: ebs.values["kms_key_id"],
			})
		}
	}
	volumes[0].DeviceName = ""
	g.Expect(append([]aws.Volume{spec.RootVolume}, spec.NonRootVolumes...)).To(Equal(volumes))

	// What kOps makes has no ID before it exists, so the variable must ask for it by name.
	var groups, wantGroups []string
	for _, reference := range spec.AdditionalSecurityGroups {
		groups = append(groups, m.resolve(reference.ID))
	}
	for _, id := range nic.list("security_groups") {
		wantGroups = append(wantGroups, tf.field(id, "name"))
	}
	g.Expect(groups).To(ConsistOf(wantGroups))
	var subnets []string
	for _, id := range scaler.list("vpc_zone_identifier") {
		if subnet := tf.resource(id); subnet == nil {
			subnets = append(subnets, id)
		} else if subnet.values["availability_zone"] == deployment.Spec.Template.Spec.FailureDomain {
			subnets = append(subnets, subnet.one("tags").values["Name"])
			g.Expect(subnet.one("tags").values).To(HaveKeyWithValue("KubernetesCluster", m.controlPlane.Spec.ClusterName))
		}
	}
	if spec.Subnet.ID == "" {
		g.Expect(spec.Subnet.Filters[0].Values[0]).To(BeElementOf(subnets))
	} else {
		g.Expect(m.resolve(spec.Subnet.ID)).To(BeElementOf(subnets))
	}
	if spec.PublicIP {
		g.Expect(m.awsCluster.Network.Subnets).To(ContainElement(And(HaveField("ID", spec.Subnet.ID), HaveField("IsPublic", true))))
	}
	g.Expect(m.total(group, clusterv1.AutoscalerMinSizeAnnotation)).To(Equal(scaler.number("min_size")))
	g.Expect(m.total(group, clusterv1.AutoscalerMaxSizeAnnotation)).To(Equal(scaler.number("max_size")))
}

func compareGCE(g *WithT, tf terraform, m manifests, deployment clusterv1.MachineDeployment) {
	group, spec := m.group(deployment), m.gcp[deployment.Spec.Template.Spec.InfrastructureRef.Name]
	managers := tf.all("google_compute_instance_group_manager")
	i := slices.IndexFunc(managers, func(b *block) bool {
		return b.values["base_instance_name"] == group && b.values["zone"] == deployment.Spec.Template.Spec.FailureDomain
	})
	g.Expect(i).NotTo(BeNumerically("<", 0), group)
	g.Expect(deployment.Annotations).To(HaveKeyWithValue(clusterv1.AutoscalerMinSizeAnnotation, managers[i].values["target_size"]))
	want := tf.resource(managers[i].one("version").values["instance_template"])
	disk, nic, account := want.one("disk"), want.one("network_interface"), want.one("service_account")

	expected := gce.MachineSpec{
		InstanceType: want.values["machine_type"], Image: disk.values["source_image"],
		RootDeviceSize: disk.number("disk_size_gb"), RootDeviceType: disk.values["disk_type"],
		Subnet: tf.field(nic.values["subnetwork"], "name"), PublicIP: len(nic.blocks["access_config"]) > 0,
		IPForwarding:          map[string]string{"true": "Enabled", "false": "Disabled"}[want.values["can_ip_forward"]],
		AdditionalNetworkTags: want.list("tags"), AdditionalLabels: want.one("labels").values,
		ServiceAccount:         gce.ServiceAccount{Email: account.values["email"], Scopes: account.list("scopes")},
		ShieldedInstanceConfig: gce.Shielding{VTPM: "Enabled"},
	}
	// kOps asks for these two labels, and GCE would refuse them.
	delete(expected.AdditionalLabels, "k8s.io/cluster-autoscaler/node-template/taint/a")
	if len(expected.AdditionalLabels["k8s-io-cluster-name"]) > 63 {
		delete(expected.AdditionalLabels, "k8s-io-cluster-name")
		g.Expect(m.Warnings).To(ContainElement(ContainSubstring(`GCE refuses the label "k8s-io-cluster-name"`)))
	}
	if made := tf.resource(account.values["email"]); made != nil {
		expected.ServiceAccount.Email = made.values["account_id"] + "@" + made.values["project"] + ".iam.gserviceaccount.com"
	}
	for _, key := range []string{"cluster-name", "kops-k8s-io-instance-group-name", "ssh-keys"} {
		expected.AdditionalMetadata = append(expected.AdditionalMetadata, gce.MetadataItem{Key: key, Value: want.one("metadata").values[key]})
	}
	for _, alias := range nic.blocks["alias_ip_range"] {
		expected.AliasIPRanges = append(expected.AliasIPRanges, gce.AliasRange{IPCidrRange: alias.values["ip_cidr_range"], SubnetworkRangeName: alias.values["subnetwork_range_name"]})
	}
	if want.one("scheduling").values["provisioning_model"] == "SPOT" {
		expected.ProvisioningModel, expected.OnHostMaintenance = "Spot", "Terminate"
	}
	g.Expect(spec).To(BeComparableTo(expected))
	g.Expect(m.gcpCluster.Network.Name).To(Equal(tf.field(nic.values["network"], "name")))
	g.Expect(m.gcpCluster.Project).To(Equal(tf.one("locals").values["project"]))
	g.Expect(m.gcpCluster.Region).To(Equal(tf.one("locals").values["region"]))
	g.Expect(m.gcpCluster.FailureDomains).To(ContainElement(deployment.Spec.Template.Spec.FailureDomain))
	// The provider makes a label, a network tag and instances' names from these.
	for _, name := range []string{"capg-cluster-" + m.cluster.Name, m.cluster.Name + "-node", deployment.Name + "-xxxxx-xxxxx"} {
		g.Expect(name).To(MatchRegexp(`^[a-z][-a-z0-9]{0,61}[a-z0-9]$`))
	}
}
