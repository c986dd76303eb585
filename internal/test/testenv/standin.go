package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"k8s.io/client-go/util/keyutil"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// StandIn lets the API server be a workload cluster too: it has a certificate from that cluster's
// CA for api.internal.<name>, and accepts the CA's client certificates.
type StandIn struct {
	ClusterName   string
	CACert, CAKey []byte
}

// Endpoint is where the API server listens.
func (s *APIServer) Endpoint() clusterv1.APIEndpoint {
	address := s.Env.ControlPlane.GetAPIServer().ListenAddr
	port, _ := strconv.ParseInt(address.Port, 10, 32) // envtest made it from a number.
	return clusterv1.APIEndpoint{Host: address.Address, Port: int32(port)}
}

func (s *APIServer) serveAs(standIns []StandIn) error {
	for _, standIn := range standIns {
		certAndKey, err := standIn.servingCertificate()
		if err != nil {
			return fmt.Errorf("making a certificate for %s: %w", standIn.ClusterName, err)
		}
		path := filepath.Join(s.Dir, standIn.ClusterName+".pem")
		if err := os.WriteFile(path, certAndKey, 0o600); err != nil {
			return err
		}
		s.Env.ControlPlane.GetAPIServer().Configure().Append("tls-sni-cert-key", path+","+path)
	}
	return nil
}

// Trust has the API server accept clients of more CAs. It reloads them by itself.
func (s *APIServer) Trust(standIns ...StandIn) error {
	path := s.Env.ControlPlane.GetAPIServer().Configure().Get("client-ca-file").Get(nil)[0]
	file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	var errs []error
	for _, standIn := range standIns {
		_, err := file.Write(standIn.CACert)
		errs = append(errs, err)
	}
	return errors.Join(append(errs, file.Close())...)
}

func (standIn StandIn) servingCertificate() ([]byte, error) {
	ca, err := tls.X509KeyPair(standIn.CACert, standIn.CAKey)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		DNSNames:    []string{"api.internal." + standIn.ClusterName, "api." + standIn.ClusterName},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(1, 0, 0),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM...), err
}
