package protocol

import (
	"time"

	"github.com/capkops/capkops/api/node"
)

// ExpiryWarning is how long before their expiry a node's certificates count as expiring.
const ExpiryWarning = 30 * 24 * time.Hour

// CertificateState says how near a node's certificates are to their expiry.
type CertificateState string

// The states of a node's certificates.
const (
	CertificatesValid    CertificateState = "Valid"
	CertificatesExpiring CertificateState = "Expiring"
	CertificatesExpired  CertificateState = "Expired"
)

// CertificatesExpiry reads a Node's annotations for when the first of its certificates expires, in UTC.
func CertificatesExpiry(annotations map[string]string) (time.Time, bool) {
	expiry, err := time.Parse(time.RFC3339, annotations[node.CertificatesExpireAnnotation])
	// An offset can move the year out of the range that JSON can hold.
	if expiry = expiry.UTC(); err != nil || expiry.Year() < 0 || expiry.Year() > 9999 {
		return time.Time{}, false
	}
	return expiry, true
}

// CertificateStateAt judges an expiry.
func CertificateStateAt(expiry, now time.Time) CertificateState {
	switch left := expiry.Sub(now); {
	case left <= 0:
		return CertificatesExpired
	case left <= ExpiryWarning:
		return CertificatesExpiring
	}
	return CertificatesValid
}
