package teststore

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"time"

	"sigs.k8s.io/yaml"
)

const caName = "kubernetes-ca"

type keyset struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		Keys      []keypair `json:"keys"`
		PrimaryID string    `json:"primaryId"`
		Type      string    `json:"type"`
	} `json:"spec"`
}

type keypair struct {
	ID          string     `json:"id"`
	Distrusted  *time.Time `json:"distrustTimestamp,omitempty"`
	PrivateKey  []byte     `json:"privateMaterial,omitempty"`
	Certificate []byte     `json:"publicMaterial"`
}

// CA returns the primary CA's certificate and key.
func (s *Store) CA() (certPEM, keyPEM []byte, err error) {
	set, err := s.keyset()
	if err != nil {
		return nil, nil, err
	}
	for _, key := range set.Spec.Keys {
		if key.ID == set.Spec.PrimaryID {
			return key.Certificate, key.PrivateKey, nil
		}
	}
	return nil, nil, errors.New("the keyset has no primary keypair")
}

// StageCA adds a CA to the keyset and returns its ID, as kops create keypair does.
func (s *Store) StageCA() (string, error) {
	id := new(big.Int).Lsh(big.NewInt(time.Now().UnixNano()), 32).String()
	key, err := newKeypair(id)
	if err != nil {
		return "", err
	}
	return id, s.changeKeyset(func(set *keyset) { set.Spec.Keys = append(set.Spec.Keys, key) })
}

// PromoteCA does what kops promote keypair does.
func (s *Store) PromoteCA(id string) error {
	return s.changeKeyset(func(set *keyset) { set.Spec.PrimaryID = id })
}

// DistrustCA does what kops distrust keypair does.
func (s *Store) DistrustCA(id string) error {
	return s.changeKeyset(func(set *keyset) {
		for i := range set.Spec.Keys {
			if set.Spec.Keys[i].ID == id {
				set.Spec.Keys[i].Distrusted = new(time.Now().UTC().Truncate(time.Second))
			}
		}
	})
}

// ApplyCA carries the keyset into the groups' configurations, as kops update cluster --yes does on a cloud.
func (s *Store) ApplyCA() error {
	set, err := s.keyset()
	if err != nil {
		return err
	}
	var trusted []byte
	for _, key := range set.Spec.Keys {
		if key.Distrusted == nil {
			trusted = append(trusted, key.Certificate...)
		}
	}
	var errs []error
	for _, config := range s.configs("*") {
		errs = append(errs, s.Set(config, set.Spec.PrimaryID, "KeypairIDs", caName))
	}
	for _, config := range s.configs("control-plane") {
		errs = append(errs, s.Set(config, string(trusted), "CAs", caName))
	}
	return errors.Join(errs...)
}

func (s *Store) configs(role string) []string {
	pattern := filepath.Join("igconfig", role, "*", "nodeupconfig.yaml")
	matches, _ := fs.Glob(os.DirFS(s.Path("")), pattern) // The pattern is well formed.
	return matches
}

// renewCA replaces the keyset by one new keypair under the primary's ID.
func (s *Store) renewCA() error {
	set, err := s.keyset()
	if err != nil {
		return err
	}
	key, err := newKeypair(set.Spec.PrimaryID)
	if err != nil {
		return err
	}
	if err := s.changeKeyset(func(set *keyset) { set.Spec.Keys = []keypair{key} }); err != nil {
		return err
	}
	return s.ApplyCA()
}

// adoptPublishedCA makes a keyset of the certificates in a control-plane configuration.
func (s *Store) adoptPublishedCA() error {
	configs := s.configs("control-plane")
	if len(configs) == 0 {
		return fmt.Errorf("%s has no control-plane configuration", s.ClusterName)
	}
	content, err := s.Read(configs[0])
	if err != nil {
		return err
	}
	var config struct{ CAs, KeypairIDs map[string]string }
	if err := yaml.Unmarshal(content, &config); err != nil {
		return fmt.Errorf("parsing %s: %w", configs[0], err)
	}
	set := keyset{APIVersion: "kops.k8s.io/v1alpha2", Kind: "Keyset"}
	set.Metadata.Name, set.Spec.Type, set.Spec.PrimaryID = caName, "Keypair", config.KeypairIDs[caName]
	for block, rest := pem.Decode([]byte(config.CAs[caName])); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return fmt.Errorf("parsing a CA in %s: %w", configs[0], err)
		}
		set.Spec.Keys = append(set.Spec.Keys, keypair{ID: certificate.SerialNumber.String(), Certificate: pem.EncodeToMemory(block)})
	}
	return s.writeYAML(CAKeyset, set)
}

func (s *Store) keyset() (*keyset, error) {
	content, err := s.Read(CAKeyset)
	if err != nil {
		return nil, err
	}
	set := &keyset{}
	return set, yaml.Unmarshal(content, set)
}

func (s *Store) changeKeyset(change func(*keyset)) error {
	set, err := s.keyset()
	if err != nil {
		return err
	}
	change(set)
	return s.writeYAML(CAKeyset, set)
}

func newKeypair(id string) (keypair, error) {
	serial, ok := new(big.Int).SetString(id, 10)
	if !ok {
		return keypair{}, fmt.Errorf("keypair ID %q is not a number", id)
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return keypair{}, err
	}
	template := &x509.Certificate{
		SerialNumber: serial, Subject: pkix.Name{CommonName: caName},
		NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return keypair{}, err
	}
	return keypair{
		ID:          id,
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		PrivateKey:  pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
	}, nil
}
