// Package userdata writes what a machine runs at its first boot.
package userdata

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/model/resources"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/upup/pkg/fi/utils"
	"k8s.io/kops/util/pkg/architectures"
	"k8s.io/kops/util/pkg/hashing"
	"k8s.io/kops/util/pkg/vfs"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

// Kops makes kOps's part of the user data for one group.
type Kops struct {
	// Environment is what kOps's script exports, and Proxy the egress proxy's share of that.
	Environment, Proxy []node.Variable

	script resources.NodeUpScript
	group  *kops.InstanceGroup
	xz     bool
}

// Part is kOps's part of the user data.
type Part struct {
	BootConfig []byte
	Script     string
	// UserData is the script together with the group's additional user data.
	UserData []byte
}

// NewKops prepares kOps's script. With ownCredentials it may ask S3 where nodeup's bucket is.
func NewKops(ctx context.Context, cluster *kops.Cluster, group *kops.InstanceGroup, binaries []node.Artifact, ownCredentials bool) (*Kops, error) {
	cloud, err := cloudEnvironment(cluster)
	if err != nil {
		return nil, err
	}
	k := &Kops{group: group, xz: binaries[0].XZ, Proxy: proxyEnvironment(cluster.Spec.Networking.EgressProxy)}
	k.Environment = append(append(k.Environment, cloud...), k.Proxy...)
	k.script = resources.NodeUpScript{
		NodeUpAssets:         map[architectures.Architecture]*assets.MirroredAsset{},
		CloudProvider:        string(cluster.GetCloudProvider()),
		CompressUserData:     fi.ValueOf(group.Spec.CompressUserData),
		EnvironmentVariables: func() (string, error) { return exports(cloud), nil },
	}
	k.script.WithProxyEnv(cluster)
	k.script.WithSysctls()
	for _, binary := range binaries {
		asset := &assets.MirroredAsset{}
		if asset.Hash, err = hashing.HashAlgorithmSHA256.FromString(binary.SHA256); err != nil {
			return nil, fmt.Errorf("reading nodeup's digest: %w", err)
		}
		for _, url := range binary.URLs {
			asset.Locations = append(asset.Locations, nodeupLocation(url))
		}
		k.script.NodeUpAssets[architectures.Architecture(binary.Architecture)] = asset
	}
	if !ownCredentials {
		k.script.S3Region, _ = awsup.FindRegion(cluster) // On AWS, cloudEnvironment has found it.
	} else if k.script.ResolveS3Region(ctx, vfs.NewVFSContext()) != nil {
		return nil, problem.New(bootstrapv1.DigestUnavailableReason,
			"cannot find the region of the S3 bucket that holds nodeup: allow s3:GetBucketLocation on it, or give nodeup an https URL")
	}
	return k, nil
}

// cloudEnvironment is what kOps exports for a worker. kOps's own function is shunned because one
// OpenStack cluster's setting makes it turn off TLS verification for the whole process.
func cloudEnvironment(cluster *kops.Cluster) ([]node.Variable, error) {
	switch cloud := cluster.GetCloudProvider(); {
	case cloud == kops.CloudProviderAWS:
		region, err := awsup.FindRegion(cluster)
		if err != nil {
			return nil, problem.New(bootstrapv1.StoreObjectInvalidReason, "the cluster's subnets show no region: %v; correct them with kops edit cluster, and apply it", err)
		}
		return []node.Variable{{Name: "AWS_REGION", Value: region}}, nil
	case cloud == kops.CloudProviderAzure && os.Getenv("AZURE_ENVIRONMENT") != "":
		return []node.Variable{{Name: "AZURE_ENVIRONMENT", Value: os.Getenv("AZURE_ENVIRONMENT")}}, nil
	}
	return nil, nil
}

func proxyEnvironment(proxy *kops.EgressProxySpec) []node.Variable {
	if proxy == nil || proxy.HTTPProxy.Host == "" {
		return nil
	}
	url := "http://" + strings.TrimPrefix(proxy.HTTPProxy.Host, "http://")
	if proxy.HTTPProxy.Port != 0 {
		url += ":" + strconv.Itoa(proxy.HTTPProxy.Port)
	}
	return []node.Variable{
		{Name: "http_proxy", Value: url}, {Name: "https_proxy", Value: url},
		{Name: "no_proxy", Value: proxy.ProxyExcludes}, {Name: "NO_PROXY", Value: proxy.ProxyExcludes},
	}
}

// nodeupLocation escapes a URL for kOps's script, which holds it unquoted in a list with commas.
func nodeupLocation(url string) string {
	if strings.HasPrefix(url, "s3://") || strings.HasPrefix(url, "azureblob://") {
		return url // kOps escapes these.
	}
	var escaped strings.Builder
	for _, c := range []byte(url) {
		switch {
		case c == ',' || c <= ' ' || c > '~':
			fmt.Fprintf(&escaped, "%%%02X", c)
		case isInert(rune(c)):
			escaped.WriteByte(c)
		default:
			escaped.Write([]byte{'\\', c})
		}
	}
	return escaped.String()
}

// Part renders kOps's script around a boot configuration.
func (k *Kops) Part(boot *nodeup.BootConfig) (Part, error) {
	script := k.script
	script.BootConfig = boot
	resource, err := script.Build()
	if err != nil {
		return Part{}, problem.New(bootstrapv1.InvalidSourceReason, "kOps cannot download nodeup from where it is: %v; give it an https URL", err)
	}
	var part Part
	if part.Script, err = fi.ResourceAsString(resource); err != nil {
		return Part{}, fmt.Errorf("rendering kOps's script: %w", err)
	}
	if !k.xz {
		if part.Script, err = withoutXZ(part.Script); err != nil {
			return Part{}, err
		}
	}
	if part.BootConfig, err = utils.YamlMarshal(boot); err != nil {
		return Part{}, fmt.Errorf("encoding the boot configuration: %w", err)
	}
	part.UserData, err = k.wrap(part.Script)
	return part, err
}

// withoutXZ makes kOps's script, which knows only a compressed nodeup, take one that is not.
func withoutXZ(script string) (string, error) {
	const unpack = `xz -df "${file}.xz"`
	if !strings.Contains(script, unpack) {
		return "", errors.New("the linked kOps's script does not unpack nodeup as expected")
	}
	return strings.NewReplacer(
		unpack, `mv -f "${file}.part" "${file}"`,
		`"${file}.xz"`, `"${file}.part"`,
		"a compressed archive is downloaded, validated, and decompressed", "a file is downloaded and validated",
		"compressed hash", "hash",
		"to decompress", "to install",
		" and decompressed", "",
	).Replace(script), nil
}

// wrap adds the group's additional user data to a script.
func (k *Kops) wrap(script string) ([]byte, error) {
	data, err := resources.AWSMultipartMIME(script, k.group)
	if err != nil {
		return nil, fmt.Errorf("adding the group's additional user data: %w", err)
	}
	return []byte(data), nil
}
