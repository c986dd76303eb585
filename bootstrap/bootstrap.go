// Package bootstrap turns a kOps state store into the configuration and user data of worker nodes.
package bootstrap

import (
	"context"
	"crypto/ed25519"
	"errors"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

// Error is a failure that a user can mend. Find it with errors.As.
type Error = problem.Error

// Source says where a cluster is kept, and where its nodes get their programs.
type Source struct {
	StateStore, ClusterName string
	S3                      *S3Credentials
	APIAddresses            []string
	Nodeup                  []controlplanev1.Binary
	KubernetesReleaseURL    string
}

// S3Credentials open an s3:// store.
type S3Credentials struct{ AccessKeyID, SecretAccessKey, SessionToken, Region, Endpoint string }

// Cluster is what kOps last applied.
type Cluster struct {
	Name, CloudProvider, KubernetesVersion, KopsVersion, APIHost string
	APIPort                                                      int32
	TLSServerName                                                string
	CACertificates                                               []byte
	BareMetal                                                    bool
	Warnings                                                     []string
	CA                                                           CA
}

// CA is the state of the cluster's certificate authority, by keypair ID.
type CA struct {
	// Trusted are the keypairs that the keyset trusts, oldest first.
	Trusted []Keypair
	// Primary changes at kops promote keypair.
	Primary string
	// Applied is the keypair that signs since the last kops update cluster --yes.
	Applied string
	// AppliedTrust are the keypairs that the applied configuration trusts, oldest first.
	AppliedTrust []string
}

// Keypair is the public half of a CA.
type Keypair struct {
	ID          string
	Certificate []byte
}

// Request describes one node.
type Request struct {
	Spec         bootstrapv1.KopsConfigSpec
	FileContents map[string][]byte
	Host         *Host
	Agent        *Agent
}

// Host is a bare-metal machine's identity.
type Host struct {
	Name       string
	PrivateKey []byte
}

// Agent says where a node gets capkops-agent and whose plans it obeys.
type Agent struct {
	Binaries    []node.Artifact
	TrustedKeys []ed25519.PublicKey
}

// Node is a rendered node.
type Node struct {
	UserData, KopsUserData, NodeupConfig []byte
	InstanceGroup                        string
	Labels                               map[string]string
	Configuration                        node.Configuration
	Warnings                             []Error
}

// Snapshot is one view of a cluster in a store.
type Snapshot struct{}

// Group is a worker group at one Kubernetes version.
type Group struct{}

func CleanStoreURL(string) (string, error)            { return "", errors.ErrUnsupported }
func Read(context.Context, Source) (*Snapshot, error) { return nil, errors.ErrUnsupported }
func (*Snapshot) Digest() string                      { return "" }
func (*Snapshot) Cluster() Cluster                    { return Cluster{} }
func (*Snapshot) IssueClientCertificate(commonName string, groups []string, notBefore, notAfter time.Time) (certPEM, keyPEM []byte, err error) {
	return nil, nil, errors.ErrUnsupported
}
func (*Snapshot) Group(ctx context.Context, name, kubernetesVersion string) (*Group, error) {
	return nil, errors.ErrUnsupported
}
func (*Group) Render(Request) (*Node, error)                { return nil, errors.ErrUnsupported }
func NewHostKey() (privatePEM, publicPEM []byte, err error) { return nil, nil, errors.ErrUnsupported }
func CheckVersionSkew(worker, controlPlane string) error    { return errors.ErrUnsupported }
