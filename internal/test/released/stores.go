package released

import (
	"crypto/ed25519"
	"testing"

	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// Store is a kOps state store, and what the release made of it.
type Store struct {
	Name string `json:"-"`
	// Source is a bootstrap.Source. This package does not import that, so that its users need not link kOps.
	Source struct {
		StateStore, ClusterName, KubernetesReleaseURL string
		S3                                            *struct{}
		APIAddresses                                  []string
		Nodeup                                        []controlplanev1.Binary
	} `json:"source"`
	// Objects are the cluster's, by key.
	Objects map[string]string `json:"objects"`
	// Downloads are the digests and image tags that the release fetched, by URL.
	Downloads map[string]string `json:"downloads"`
	Nodes     []Node            `json:"nodes"`
}

// Node is one request to a Store, and the release's answer.
type Node struct {
	Name         string                     `json:"name"`
	Version      string                     `json:"version"`
	Spec         bootstrapv1.KopsConfigSpec `json:"spec"`
	FileContents map[string][]byte          `json:"fileContents"`
	Agent        struct {
		Binaries    []node.Artifact
		TrustedKeys []ed25519.PublicKey
	} `json:"agent"`

	Digest string `json:"digest"`
	// Parts hold the first four bytes of the SHA-256 of each field of the configuration's JSON, and of nodeupConfig.
	Parts map[string]string `json:"parts"`
	// Summary is kept for some nodes only. It belongs to the Cluster and control plane default/prod, whose UID is 1.
	Summary *corev1.Secret `json:"summary"`
}

// Stores returns a new copy of every store, in the order of their names.
func Stores(t testing.TB) []Store {
	t.Helper()
	var stores []Store
	for _, name := range names(t, "stores") {
		store := Store{Name: name}
		load(t, "stores", name, &store)
		stores = append(stores, store)
	}
	return stores
}
