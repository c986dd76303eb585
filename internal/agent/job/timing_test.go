package job

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
)

func TestRetryKeepsTheCauseOfATryThatRanToItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause, tries := errors.New("not Ready"), 0
		NewWithT(t).Expect(Retry(t.Context(), time.Minute, time.Second, func(ctx context.Context) error {
			if tries++; tries == 1 {
				return cause
			}
			<-ctx.Done()
			return ctx.Err()
		})).To(MatchError(cause))
	})
}
