package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"
)

// keypair is in PEM.
type keypair struct{ certificate, key []byte }

// keyset is one of the store's, as a control plane that started now would use it.
type keyset struct {
	primaryID string
	primary   keypair
	trusted   []byte
}

func (k KopsCluster) readKeyset(ctx context.Context, name string) (keyset, error) {
	content, err := k.read(ctx, "pki/private/"+name+"/keyset.yaml")
	if err != nil {
		return keyset{}, err
	}
	var stored struct {
		Spec struct {
			PrimaryID string
			Keys      []struct {
				ID, DistrustTimestamp           string
				PublicMaterial, PrivateMaterial []byte
			}
		}
	}
	if err := yaml.Unmarshal(content, &stored); err != nil {
		return keyset{}, fmt.Errorf("parsing the keyset %s: %w", name, err)
	}
	set := keyset{primaryID: stored.Spec.PrimaryID}
	for _, key := range stored.Spec.Keys {
		if key.DistrustTimestamp == "" {
			set.trusted = append(set.trusted, key.PublicMaterial...)
		}
		if key.ID == set.primaryID {
			set.primary = keypair{key.PublicMaterial, key.PrivateMaterial}
		}
	}
	return set, nil
}

// issue makes a keypair for a client or a server. Without an issuer it signs itself.
func issue(issuer *keypair, subject pkix.Name, hosts ...string) (keypair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keypair{}, err
	}
	template := &x509.Certificate{
		Subject: subject, IPAddresses: []net.IP{net.ParseIP(Address)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != nil {
		if signer, err = tls.X509KeyPair(issuer.certificate, issuer.key); err != nil {
			return keypair{}, err
		}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return keypair{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return keypair{pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), keyPEM}, err
}

func kubeconfig(ca keyset, user keypair) ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: "https://" + Address, CertificateAuthorityData: ca.trusted}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {ClientCertificateData: user.certificate, ClientKeyData: user.key}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	})
}
