package bootstrap

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/pki"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/bootstrap/internal/state"
	"github.com/capkops/capkops/bootstrap/internal/store"
)

// Snapshot is one consistent view of a cluster in a store. It never changes, and is safe for concurrent use.
type Snapshot struct {
	settings settings
	state    *state.State
	digest   string
	// held are the worker groups that keep an earlier kOps than the store's.
	held map[string]release.Kops
}

// Cluster is a cluster as kOps last applied it.
type Cluster struct {
	Name, CloudProvider string
	// KubernetesVersion is such as v1.34.3, even if the store has a URL.
	KubernetesVersion string
	KopsVersion       string
	// APIHost is where the API server is reached from outside. It is empty if the cluster has
	// no DNS and no address is known.
	APIHost string
	APIPort int32
	// TLSServerName is a name that the API server's certificate has, which APIHost may not be.
	TLSServerName string
	// CACertificates are all that a client must trust, in PEM.
	CACertificates []byte
	CA             CA
	BareMetal      bool
	Warnings       []string
	// InstanceGroups names the groups of every role, in order.
	InstanceGroups []string
	// NodeupConfigHashes holds, by group, the hash that nodeup checks the applied configuration against.
	// Bastions, bare metal and groups that are damaged or were never applied have none.
	NodeupConfigHashes map[string]string
	// StaticPods holds, by group, the SHA-256 digests of the manifests that nodeup copies from the store at
	// each boot, such as etcd's. That hash does not cover them.
	StaticPods   map[string][]string
	EtcdClusters []controlplanev1.EtcdCluster
}

// CA is the state of the cluster's certificate authority in a rotation, by keypair ID. A bare-metal
// store does not record what was applied, so there the applied fields follow the keyset.
type CA struct {
	// Trusted are the keypairs that the keyset trusts, oldest first.
	Trusted []Keypair
	// Primary changes at kops promote keypair.
	Primary string
	// Applied is the keypair that the control plane was last applied to sign with.
	Applied string
	// AppliedTrust are the keypairs that the control plane was last applied to trust, oldest first.
	AppliedTrust []string
	// Groups holds, by worker group, the keypair that its nodes ask kops-controller to sign with.
	Groups map[string]string
}

// Keypair is the public half of one generation of a CA.
type Keypair struct {
	ID string
	// Certificate is PEM.
	Certificate []byte
}

// Read reads a cluster, with all of its groups, from its store. It returns when ctx ends even if
// the store hangs. A group that is broken fails only the calls to [Snapshot.Group] that name it.
func Read(ctx context.Context, source Source) (*Snapshot, error) { return read(ctx, source, nil) }

func read(ctx context.Context, source Source, watch *store.Watch) (*Snapshot, error) {
	kept, err := source.settings()
	if err != nil {
		return nil, err
	}
	opened, err := store.Open(source.StateStore, (*store.S3Credentials)(source.S3))
	if err != nil {
		return nil, err
	}
	applied, err := state.Read(ctx, opened, strings.TrimSpace(source.ClusterName), watch)
	if err != nil {
		return nil, err
	}
	digest, err := digestOf(kept, applied)
	if err != nil {
		return nil, err
	}
	return &Snapshot{settings: kept, state: applied, digest: digest}, nil
}

// Digest is the same for two Snapshots if either can replace the other. Edits that kOps has not
// applied, and new credentials, leave it as it is.
func (s *Snapshot) Digest() string { return s.digest }

// Cluster describes the cluster.
func (s *Snapshot) Cluster() Cluster {
	cluster := Cluster{
		Name:              s.state.Cluster.Name,
		CloudProvider:     string(s.state.Cluster.GetCloudProvider()),
		KubernetesVersion: s.state.Kubernetes.Tag(),
		KopsVersion:       s.state.Kops.String(),
		TLSServerName:     s.state.Cluster.APIInternalName(),
		BareMetal:         s.state.BareMetal(),
		CA:                s.ca(),
		Warnings:          s.heldWarnings(),

		NodeupConfigHashes: map[string]string{},
		StaticPods:         map[string][]string{},
	}
	for _, group := range s.state.Groups {
		cluster.InstanceGroups = append(cluster.InstanceGroups, group.Name)
		if group.ConfigHash != "" {
			cluster.NodeupConfigHashes[group.Name] = group.ConfigHash
		}
		if len(group.StaticPods) > 0 {
			cluster.StaticPods[group.Name] = group.StaticPods
		}
	}
	for _, etcd := range s.state.Cluster.Spec.EtcdClusters {
		cluster.EtcdClusters = append(cluster.EtcdClusters, controlplanev1.EtcdCluster{Name: etcd.Name, Members: int32(len(etcd.Members))})
	}
	cluster.APIHost, cluster.APIPort = s.state.Endpoint(s.settings.APIAddresses)
	_, cluster.CACertificates = s.state.CA.Trust(cluster.CA.Applied)
	for _, warning := range s.warnings(cluster.CA.Applied) {
		cluster.Warnings = append(cluster.Warnings, warning.Message)
	}
	return cluster
}

func (s *Snapshot) ca() CA {
	ca := CA{Primary: s.state.CA.Primary, Applied: s.state.Signer(), AppliedTrust: s.state.AppliedTrust(), Groups: map[string]string{}}
	for _, keypair := range s.state.CA.Keypairs {
		if !keypair.Distrusted {
			ca.Trusted = append(ca.Trusted, Keypair{ID: keypair.ID, Certificate: slices.Clone(keypair.Certificate)})
		}
	}
	for _, group := range s.state.Groups {
		if group.Role == kops.InstanceGroupRoleNode && group.Err == nil {
			ca.Groups[group.Name] = s.state.GroupSigner(group)
		}
	}
	return ca
}

func (s *Snapshot) warnings(signer string) []Error {
	var warnings []Error
	if warning := s.state.Kops.Warning(); warning != nil {
		warnings = append(warnings, *warning)
	}
	if s.state.CA.Find(signer) == nil {
		warnings = append(warnings, Error{Reason: bootstrapv1.KeysetInvalidReason, Message: fmt.Sprintf(
			"the cluster was applied with CA keypair %s, which its keyset lacks: restore the keyset from a version that has it", signer)})
	}
	return warnings
}

// IssueClientCertificate makes a key, and a certificate for it from the CA that the control plane
// was last applied with. A CA that is only promoted may not be trusted yet.
func (s *Snapshot) IssueClientCertificate(commonName string, groups []string, notBefore, notAfter time.Time) (certPEM, keyPEM []byte, err error) {
	unusable := problem.New(bootstrapv1.KeysetInvalidReason,
		"the keyset has no usable private key for CA keypair %s, which the cluster was applied with: restore the keyset, or supply a kubeconfig", s.state.Signer())
	signer := s.state.CA.Find(s.state.Signer())
	if signer == nil {
		return nil, nil, unusable
	}
	caCertificate, err := pki.ParsePEMCertificate(signer.Certificate)
	if err != nil {
		return nil, nil, unusable
	}
	caKey, err := pki.ParsePEMPrivateKey(signer.PrivateKey)
	if err != nil || caKey == nil {
		return nil, nil, unusable
	}
	key, keyPEM, err := newKey()
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:   pkix.Name{CommonName: commonName, Organization: groups},
		NotBefore: notBefore, NotAfter: notAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}, caCertificate.Certificate, key.Public(), caKey.Key)
	if err != nil {
		return nil, nil, unusable
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM, nil
}

func digestOf(values ...any) (string, error) {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(values); err != nil {
		return "", fmt.Errorf("computing a digest: %w", err)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
