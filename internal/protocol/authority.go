package protocol

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"

	"k8s.io/client-go/util/cert"
)

// CAFingerprints names each certificate of a PEM bundle. A damaged bundle has none.
func CAFingerprints(bundle []byte) []string {
	certificates, _ := cert.ParseCertsPEM(bundle)
	var fingerprints []string
	for _, certificate := range certificates {
		fingerprints = append(fingerprints, fingerprint(certificate))
	}
	return fingerprints
}

// IssuingCA names the CA in a PEM bundle that signed leaf, or is empty if none did.
func IssuingCA(leaf *x509.Certificate, bundle []byte) string {
	certificates, _ := cert.ParseCertsPEM(bundle)
	for _, certificate := range certificates {
		if leaf.CheckSignatureFrom(certificate) == nil {
			return fingerprint(certificate)
		}
	}
	return ""
}

func fingerprint(certificate *x509.Certificate) string {
	sum := sha256.Sum256(certificate.Raw)
	return hex.EncodeToString(sum[:])
}
