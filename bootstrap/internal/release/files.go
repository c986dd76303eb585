package release

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/assets/assetdata"
	"k8s.io/kops/util/pkg/hashing"
	"k8s.io/kops/util/pkg/vfs"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

// Architectures are those that kOps supports. kOps's own list shrinks if KOPS_ARCH is set.
var Architectures = []string{"amd64", "arm64"}

// SHA256 matches a digest in hex.
var SHA256 = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

var imageTag = regexp.MustCompile(`^\w[-\w.]{0,127}$`)

// Files finds the release files of one cluster, and their digests.
type Files struct {
	// Assets are the cluster's repositories, if it has any.
	Assets *kops.AssetsSpec
	// OwnCredentials says that the process's credentials may be used for this cluster.
	OwnCredentials bool
}

// Builder returns an asset builder that shares no client with another cluster's.
func (f Files) Builder() *assets.AssetBuilder {
	return assets.NewAssetBuilder(vfs.NewVFSContext(), f.Assets, false)
}

// Nodeup locates a version of nodeup. If any binaries are given, only their architectures are served.
func (f Files) Nodeup(ctx context.Context, version Kops, given []controlplanev1.Binary) ([]node.Artifact, error) {
	var artifacts []node.Artifact
	for _, architecture := range Architectures {
		artifact, wanted := node.Artifact{Architecture: architecture}, len(given) == 0
		for _, binary := range given {
			if binary.Architecture == architecture {
				artifact.URLs, artifact.SHA256, wanted = binary.URLs, strings.ToLower(binary.SHA256), true
			}
		}
		if !wanted {
			continue
		}
		if err := f.completeNodeup(ctx, version, &artifact); err != nil {
			return nil, err
		}
		if len(artifacts) > 0 && artifacts[0].XZ != artifact.XZ {
			return nil, problem.New(bootstrapv1.InvalidSourceReason,
				"nodeup is compressed for one architecture and not for the other: make all of its URLs end in .xz, or none")
		}
		artifacts = append(artifacts, artifact)
	}
	return artifacts, nil
}

func (f Files) completeNodeup(ctx context.Context, version Kops, artifact *node.Artifact) (err error) {
	if len(artifact.URLs) == 0 {
		if artifact.URLs, err = f.nodeupURLs(version, artifact.Architecture); err != nil {
			return err
		}
	}
	path, _, _ := strings.Cut(artifact.URLs[0], "?")
	artifact.XZ = strings.HasSuffix(path, ".xz")
	if artifact.SHA256 == "" {
		artifact.SHA256, err = f.digest(ctx, artifact.URLs,
			"give nodeup's digests in the KopsManagedControlPlane's spec.nodeup, or to capkops render with --nodeup-sha256")
	}
	return err
}

// nodeupURLs repeats kOps's rule, whose own code can name only the linked version.
func (f Files) nodeupURLs(version Kops, architecture string) ([]string, error) {
	extension := ".xz"
	if version.Minor <= 36 {
		extension = ""
	}
	canonical := fmt.Sprintf("https://artifacts.k8s.io/binaries/kops/%s/linux/%s/nodeup%s", version, architecture, extension)
	location, err := f.remap(canonical)
	if err != nil || location != canonical {
		return []string{location}, err
	}
	mirror := fmt.Sprintf("https://github.com/kubernetes/kops/releases/download/v%s/nodeup-linux-%s%s", version, architecture, extension)
	return []string{canonical, mirror}, nil
}

// Locate returns where nodes download a file of a Kubernetes release, and its digest.
func (f Files) Locate(ctx context.Context, canonical string) (location, digest string, err error) {
	if location, err = f.remap(canonical); err != nil {
		return "", "", err
	}
	parsed, _ := url.Parse(canonical) // remap has parsed it.
	embedded, found, err := assetdata.GetHash(parsed)
	if err != nil {
		return "", "", fmt.Errorf("looking up a digest in kOps: %w", err)
	}
	if found {
		return location, embedded.Hex(), nil
	}
	digest, err = f.digest(ctx, []string{location}, fixRelease)
	return location, digest, err
}

const fixRelease = "check that this Kubernetes version exists, or name a host that has it in the KopsManagedControlPlane's spec.kubernetesReleaseURL"

// ImageTag returns the tag of an image that a build publishes as a tar file.
func (f Files) ImageTag(ctx context.Context, baseURL, component string) (string, error) {
	location := strings.TrimSuffix(baseURL, "/") + "/bin/linux/amd64/" + component + ".docker_tag"
	tag, err := f.fetchWord(ctx, []string{location}, imageTag)
	if err != nil {
		return "", unavailable(location, err, fixRelease)
	}
	return tag, nil
}

func (f Files) digest(ctx context.Context, mirrors []string, fix string) (string, error) {
	var urls []string
	for _, mirror := range mirrors {
		urls = append(urls, mirror+".sha256")
	}
	digest, err := f.fetchWord(ctx, urls, SHA256)
	if err != nil {
		return "", unavailable(urls[0], err, fix)
	}
	return strings.ToLower(digest), nil
}

func unavailable(location string, cause error, fix string) error {
	return problem.New(bootstrapv1.DigestUnavailableReason, "cannot fetch %s: %v; %s", redacted(location), cause, fix)
}

// remap moves a URL into the cluster's file repository.
func (f Files) remap(canonical string) (string, error) {
	parsed, err := url.Parse(canonical)
	if err != nil {
		return "", problem.New(bootstrapv1.InvalidSourceReason, "the URL of a release is malformed: correct the Kubernetes release URL")
	}
	// Given a digest, kOps does not look for one.
	file, err := f.Builder().RemapFile(parsed, &hashing.Hash{})
	if err != nil {
		return "", problem.New(bootstrapv1.StoreObjectInvalidReason,
			"the cluster's spec.assets.fileRepository is not a URL: correct it with kops edit cluster, and apply it")
	}
	return file.DownloadURL.String(), nil
}
