package teststore

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// Releases stands in for the hosts of kOps's and Kubernetes's releases. It has a digest for
// every path, but no binaries.
type Releases struct {
	// URL serves as a cluster's fileRepository, and as a kubernetesReleaseURL.
	URL string

	server   *httptest.Server
	requests atomic.Int64
	down     atomic.Bool
	digests  sync.Map
}

// NewReleases starts a server on loopback.
func NewReleases() *Releases {
	r := &Releases{}
	r.server = httptest.NewServer(http.HandlerFunc(r.serve))
	r.URL = r.server.URL
	return r
}

// Close stops the server.
func (r *Releases) Close() { r.server.Close() }

// Requests counts the requests so far.
func (r *Releases) Requests() int64 { return r.requests.Load() }

// SetDown makes every request fail, or succeed again.
func (r *Releases) SetDown(down bool) { r.down.Store(down) }

// SetDigest replaces the digest of the file at a path.
func (r *Releases) SetDigest(path, hex string) { r.digests.Store(path, hex) }

// Digest is the digest that the server gives for the file at a path.
func (r *Releases) Digest(path string) string {
	if hex, set := r.digests.Load(path); set {
		return hex.(string)
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(path)))
}

var versionInPath = regexp.MustCompile(`/(v1\.[^/]+)/`)

func (r *Releases) serve(w http.ResponseWriter, request *http.Request) {
	r.requests.Add(1)
	path := request.URL.Path
	version := versionInPath.FindStringSubmatch(path)
	switch {
	case r.down.Load():
		http.Error(w, "down", http.StatusServiceUnavailable)
	case strings.HasSuffix(path, ".sha256"):
		fmt.Fprintln(w, r.Digest(strings.TrimSuffix(path, ".sha256")))
	case strings.HasSuffix(path, ".docker_tag") && version != nil:
		fmt.Fprintln(w, version[1])
	default:
		http.NotFound(w, request)
	}
}

// NodeupVersion is the kOps version in the expected outputs of the linked release.
const NodeupVersion = "1.37.0-beta.1"

// NodeupDigests are the digests of nodeup in the linked kOps's expected outputs. A Source that
// has them needs no server for nodeup.
func NodeupDigests() []controlplanev1.Binary {
	return []controlplanev1.Binary{
		{Architecture: "amd64", SHA256: "a899417ddb4fa0bba91c07c8d10b10747088a1067ca3dfa83097c1720eeda9ea"},
		{Architecture: "arm64", SHA256: "c2e424da38473c3ee1b9309e84e4167857fe8c01ea0df0328f49f6472aebac0e"},
	}
}
