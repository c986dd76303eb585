package problem

import (
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

func TestRecoverKeepsThePanicOutOfTheMessage(t *testing.T) {
	call := func() (err error) {
		defer Recover(&err)
		panic("hunter2")
	}
	NewWithT(t).Expect(call()).To(And(HaveField("Reason", bootstrapv1.StoreObjectInvalidReason), Not(MatchError(ContainSubstring("hunter2")))))
}
