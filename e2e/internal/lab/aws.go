package lab

import (
	"context"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	// Region is the one region of the lab's AWS.
	Region = "us-east-1"
	// HostedCluster is the README's cluster, and the only one on AWS whose instances get hosts.
	HostedCluster = "prod.example.com"

	awsBucket = "my-state-store"
	awsDir    = "/lab/aws"
)

// e2e/images/aws-host and e2e/manifests/capa have these too.
const (
	awsPort, stsPort, metadataPort = "5000", "5443", "5080"

	awsEndpoint = "http://" + Address + ":" + awsPort
)

// Caller is an access key. moto accepts any, so each client has its own, which names it in Requests.
type Caller string

// The clients of the lab's AWS.
const (
	ByKops     Caller = "kops"
	ByProvider Caller = "capa"
	ByCLI      Caller = "capkops"
	byLab      Caller = "lab"
)

func (c Caller) environment() []string {
	return []string{"AWS_ENDPOINT_URL=" + awsEndpoint, "AWS_ACCESS_KEY_ID=" + string(c), "AWS_SECRET_ACCESS_KEY=secret"}
}

// kops-controller reads its region from the metadata service, and reaches STS only over HTTPS.
var kopsControllerOnAWS = []string{
	"AWS_ACCESS_KEY_ID=kops-controller",
	"AWS_EC2_METADATA_DISABLED=false", "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://" + Address + ":" + metadataPort,
	"AWS_ENDPOINT_URL_STS=https://" + Address + ":" + stsPort, "SSL_CERT_FILE=" + awsDir + "/sts.crt",
}

// StartAWS starts moto and the other stand-ins, unless this run has done so.
func (l *Lab) StartAWS(ctx context.Context) error {
	if l.awsClusters != nil {
		return nil
	}
	return timed("AWS", func() error {
		sts, err := issue(nil, pkix.Name{CommonName: "sts"})
		if err != nil {
			return err
		}
		settings := []string{"MOTO_EC2_LOAD_DEFAULT_AMIS=false", "MOTO_ENABLE_AMI_VALIDATION=true", "MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION=true"}
		err = errors.Join(
			writeFiles(awsDir, map[string][]byte{"sts.crt": sts.certificate, "sts.key": sts.key}),
			startService(ctx, "moto", settings, "/lab/cached/moto/conda/bin/python", "/lab/src/moto/serve.py", "/lab/manifests/stable", Address),
			startService(ctx, "aws", nil, "lab-services", "aws"))
		if err != nil {
			return err
		}
		l.awsClusters = &sync.Map{}
		return until(ctx, "moto", func() error {
			_, err := CallAWS(ctx, "ec2", "DescribeRegions", nil)
			return err
		})
	})
}

// AWSCluster describes a cluster for kops to create in three zones.
type AWSCluster struct {
	Name string
	// Flags are further flags of kops create cluster.
	Flags []string
	// Groups holds the spec, in YAML, of each further instance group.
	Groups map[string]string
}

// CreateOnAWS has kops create and apply a cluster, unless this run has done so. It follows StartAWS.
func (l *Lab) CreateOnAWS(ctx context.Context, spec AWSCluster) (KopsCluster, error) {
	// Without the flag kops would ask a registry for the digest of every image.
	cluster := KopsCluster{Name: spec.Name, bucket: awsBucket, cloud: append(ByKops.environment(), "KOPS_FEATURE_FLAGS=-ImageDigest")}
	if _, created := l.awsClusters.LoadOrStore(spec.Name, true); created {
		return cluster, nil
	}
	return cluster, timed("the kOps cluster "+spec.Name, func() error {
		_, err := cluster.Kops(ctx, slices.Concat([]string{
			"create", "cluster", "--name", spec.Name, "--cloud=aws", "--zones=us-east-1a,us-east-1b,us-east-1c",
			"--channel=" + FilesURL + "/" + channelPath, "--kubernetes-version=" + ReleaseURL + "/" + OldKubernetesVersion,
			"--set=spec.assets.fileRepository=" + FilesURL, "--set=spec.cloudProvider.aws.binariesLocation=" + FilesURL + "/" + awsBinariesPath,
			"--set=spec.containerd.skipInstall=true",
		}, hostSettings, spec.Flags)...)
		if err != nil {
			return err
		}
		for name, group := range spec.Groups {
			if err := cluster.AddGroup(ctx, name, group); err != nil {
				return err
			}
		}
		return cluster.Update(ctx)
	})
}

// AddGroup has kops create a worker group of size 0, given the rest of its spec as the items of a YAML flow mapping.
func (k KopsCluster) AddGroup(ctx context.Context, name, spec string) error {
	return k.Submit(ctx, "create", fmt.Sprintf(`apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: %s, labels: {kops.k8s.io/cluster: %s}}
spec: {role: Node, minSize: 0, maxSize: 3, %s}
`, name, k.Name, spec))
}

// Submit gives a manifest to kops create or kops replace.
func (k KopsCluster) Submit(ctx context.Context, verb, manifest string) error {
	command := k.kops(verb, "--filename=-")
	command.stdin = []byte(manifest)
	_, err := command.run(ctx)
	return err
}

// Update runs kops update cluster, which then asks nothing of the API server.
func (k KopsCluster) Update(ctx context.Context) error {
	_, err := k.Kops(ctx, "update", "cluster", "--yes", "--create-kube-config=false", "--ignore-kubelet-version-skew")
	return err
}

// connectLoadBalancer leads the private addresses of the cluster's load balancer, and of no
// other, to the control plane. It returns them with the load balancer's name.
func (k KopsCluster) connectLoadBalancer(ctx context.Context) ([]string, error) {
	vpc, err := k.VPC(ctx)
	if err != nil {
		return nil, err
	}
	var described struct {
		Balancers []struct {
			DNSName string
			VPC     string `xml:"VpcId"`
		} `xml:"DescribeLoadBalancersResult>LoadBalancers>member"`
	}
	if err := queryAWS(ctx, "elasticloadbalancing", "DescribeLoadBalancers", url.Values{}, &described); err != nil {
		return nil, err
	}
	var addresses []string
	for _, balancer := range described.Balancers {
		if balancer.VPC == vpc {
			addresses = append(addresses, balancer.DNSName)
		}
	}
	interfaces, err := EC2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{
		Filters: []ec2types.Filter{Filter("vpc-id", vpc), Filter("interface-type", "network_load_balancer")},
	})
	if err != nil {
		return nil, err
	}
	rules := []string{"*nat", ":LOAD-BALANCER -"}
	for _, described := range interfaces.NetworkInterfaces {
		if address := netip.MustParseAddr(*described.PrivateIpAddress); address.Is4() {
			addresses = append(addresses, address.String())
			rules = append(rules, fmt.Sprintf("-A LOAD-BALANCER -d %s -p tcp -m multiport --dports 443,3988 -j DNAT --to-destination %s", address, Address))
		}
	}
	const jump = "PREROUTING -t nat -j LOAD-BALANCER"
	_, err = invocation{
		command: []string{"sh", "-c", "iptables-restore --noflush && { iptables -C " + jump + " || iptables -A " + jump + "; }"},
		stdin:   []byte(strings.Join(rules, "\n") + "\nCOMMIT\n"),
	}.run(ctx)
	return addresses, err
}

// VPC returns the ID of the VPC that kops made for the cluster.
func (k KopsCluster) VPC(ctx context.Context) (string, error) {
	described, err := EC2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{Filters: []ec2types.Filter{Filter("tag:KubernetesCluster", k.Name)}})
	if err != nil {
		return "", err
	}
	if len(described.Vpcs) != 1 {
		return "", fmt.Errorf("%s has %d VPCs", k.Name, len(described.Vpcs))
	}
	return *described.Vpcs[0].VpcId, nil
}

// InstallOnAWS runs a script that ends in clusterctl init, with credentials for capkops and for the
// AWS provider, and waits for both. It does nothing if they are installed.
func (l *Lab) InstallOnAWS(ctx context.Context, script string) error {
	if l.installedAWS {
		return nil
	}
	return timed("the providers", func() error {
		profile := fmt.Sprintf("[default]\naws_access_key_id = %s\naws_secret_access_key = secret\nregion = %s\n", ByProvider, Region)
		variables := append([]string{"AWS_B64ENCODED_CREDENTIALS=" + base64.StdEncoding.EncodeToString([]byte(profile)), "EXP_MACHINE_POOL=true"}, managerKeys...)
		if err := l.Uninstall(ctx); err != nil {
			return err
		}
		if err := l.runInit(ctx, scriptAsUser(script).with(variables...)); err != nil {
			return err
		}
		if err := errors.Join(WaitForRollout(ctx, Manager), WaitForRollout(ctx, capa)); err != nil {
			return err
		}
		l.installedAWS = true
		return waitForWebhook(ctx, `{"apiVersion":"infrastructure.cluster.x-k8s.io/v1beta2","kind":"AWSCluster","metadata":{"name":"probe"},"spec":{}}`)
	})
}

// Shell runs a script as a user would who has AWS credentials, and a kubeconfig for one namespace
// of the management cluster.
func Shell(ctx context.Context, namespace, script string) (string, error) {
	config, err := clientcmd.LoadFromFile(ManagementKubeconfig)
	if err != nil {
		return "", err
	}
	config.Contexts[config.CurrentContext].Namespace = namespace
	kubeconfig := awsDir + "/" + namespace + ".kubeconfig"
	if err := clientcmd.WriteToFile(*config, kubeconfig); err != nil {
		return "", err
	}
	return scriptAsUser(script).with(slices.Concat(s3Environment, ByCLI.environment(), []string{"KUBECONFIG=" + kubeconfig})...).run(ctx)
}
