package nodestatus

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/preflight"
	"github.com/capkops/capkops/internal/protocol"
)

// Certificates returns the CertificatesValid condition, and when it will change by itself, if ever. advice says how to get new ones.
func Certificates(holder capi.Holder, expiry, now time.Time, advice string) (_ metav1.Condition, changesIn time.Duration) {
	condition := metav1.Condition{Type: bootstrapv1.CertificatesValidCondition, Status: metav1.ConditionFalse}
	date := expiry.UTC().Format(time.RFC3339)
	expiring, expired := " and kOps never renews them: "+advice, ": replace the Machine, since its agent can no longer be reached"
	if capi.TypeOf(holder) == bootstrapv1.NodeTypeControlPlane {
		// Without --force kOps skips a node whose configuration is current.
		expiring = ": " + preflight.ForcedUpdateAdvice
		expired = expiring
	}
	switch left := expiry.Sub(now); protocol.CertificateStateAt(expiry, now) {
	case protocol.CertificatesExpired:
		condition.Reason, condition.Message = bootstrapv1.CertificatesExpiredReason, "the node's certificates expired at "+date+expired
	case protocol.CertificatesExpiring:
		condition.Reason, condition.Message = bootstrapv1.CertificatesExpiringReason, "the node's certificates expire at "+date+expiring
		changesIn = left
	default:
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, bootstrapv1.CertificatesValidReason, "the node's certificates expire at "+date
		changesIn = left - protocol.ExpiryWarning
	}
	return condition, changesIn
}
