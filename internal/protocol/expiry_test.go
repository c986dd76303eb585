package protocol_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/protocol"
)

func TestCertificateExpiry(t *testing.T) {
	g := NewWithT(t)
	now := time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]protocol.CertificateState{
		"2026-03-31T00:00:01Z":      protocol.CertificatesValid,
		"2026-03-31T00:00:00Z":      protocol.CertificatesExpiring,
		"2026-03-01T00:00:01Z":      protocol.CertificatesExpiring,
		"2026-03-01T01:00:00+01:00": protocol.CertificatesExpired,
	} {
		expiry, ok := protocol.CertificatesExpiry(map[string]string{node.CertificatesExpireAnnotation: text})
		g.Expect(ok).To(BeTrue(), text)
		g.Expect(expiry.Location()).To(Equal(time.UTC))
		g.Expect(protocol.CertificateStateAt(expiry, now)).To(Equal(want), text)
	}
	for _, text := range []string{"", "soon", "9999-12-31T23:00:00-02:00", "0000-01-01T00:00:00+02:00"} {
		_, ok := protocol.CertificatesExpiry(map[string]string{node.CertificatesExpireAnnotation: text})
		g.Expect(ok).To(BeFalse(), text)
	}
}
