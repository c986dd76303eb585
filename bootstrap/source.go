package bootstrap

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
)

// Source says where a cluster is kept, and where its nodes get their binaries.
type Source struct {
	StateStore, ClusterName string
	// S3 opens the store. If it is nil the process's own credentials do.
	S3 *S3Credentials
	// APIAddresses replace the store's, for nodes that find the API server without DNS.
	APIAddresses []string
	// Nodeup replaces the digests, and perhaps the URLs, of the store's version of nodeup.
	// If it has any entry, only the architectures in it are served.
	Nodeup []controlplanev1.Binary
	// KubernetesReleaseURL holds the Kubernetes releases other than the store's.
	KubernetesReleaseURL string
}

// S3Credentials open an s3:// store. The last three fields are optional.
type S3Credentials struct{ AccessKeyID, SecretAccessKey, SessionToken, Region, Endpoint string }

var (
	// downloadURL is strict about buckets' names, which kOps puts into its script as they are.
	downloadURL = regexp.MustCompile(`^(https?://[^\s\x00]+|file:///[^\s\x00]+|(s3|gs|azureblob)://[-\w.]+/[^\s\x00]+)$`)
	releaseURL  = regexp.MustCompile(`^https?://[^\s,?#]+$`)
)

// settings is what a Snapshot keeps of its Source.
type settings struct {
	OwnCredentials bool
	APIAddresses   []string
	Nodeup         []controlplanev1.Binary
	ReleaseURL     string
}

func (s Source) settings() (settings, error) {
	kept := settings{OwnCredentials: s.S3 == nil, ReleaseURL: strings.TrimRight(s.KubernetesReleaseURL, "/")}
	if s.KubernetesReleaseURL != "" && !releaseURL.MatchString(kept.ReleaseURL) {
		return kept, problem.New(bootstrapv1.InvalidSourceReason,
			"the Kubernetes release URL is invalid: give an http or https URL without a comma or a query")
	}
	for _, address := range s.APIAddresses {
		ip, err := netip.ParseAddr(address)
		if err != nil || ip.Zone() != "" {
			return kept, problem.New(bootstrapv1.InvalidSourceReason, "API address %q is not an IP address: give it without a port or a prefix length", address)
		}
		kept.APIAddresses = append(kept.APIAddresses, ip.String())
	}
	for _, binary := range s.Nodeup {
		if err := checkBinary("nodeup", binary.Architecture, binary.SHA256, binary.URLs); err != nil {
			return kept, err
		}
		if slices.ContainsFunc(kept.Nodeup, func(other controlplanev1.Binary) bool { return other.Architecture == binary.Architecture }) {
			return kept, problem.New(bootstrapv1.InvalidSourceReason, "nodeup is given twice for %s: keep one", binary.Architecture)
		}
		kept.Nodeup = append(kept.Nodeup, *binary.DeepCopy())
	}
	return kept, nil
}

func checkBinary(binary, architecture, digest string, urls []string) error {
	switch {
	case !slices.Contains(release.Architectures, architecture):
		return problem.New(bootstrapv1.InvalidSourceReason, "%s is given for %q: the architectures are amd64 and arm64", binary, architecture)
	case !release.SHA256.MatchString(digest):
		return problem.New(bootstrapv1.InvalidSourceReason, "the digest of %s for %s is invalid: give its SHA-256 as 64 hex digits", binary, architecture)
	case slices.ContainsFunc(urls, func(url string) bool { return !downloadURL.MatchString(url) }):
		return problem.New(bootstrapv1.InvalidSourceReason, "a URL of %s for %s is invalid: give an http, https, file, s3, gs or azureblob URL without spaces", binary, architecture)
	}
	return nil
}
