package nodestatus

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	ctrl "sigs.k8s.io/controller-runtime"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/summary"
)

// SummaryInterval lets the nodes of a burst share one attempt at their summary.
const SummaryInterval = 10 * time.Second

// Summaries keeps those of the configurations that nodes should have. Its zero value is ready to use.
type Summaries struct {
	mu    sync.Mutex
	tried *cache.Expiring
}

// Publish keeps the summary that upgrades and capkops diff compare. No node waits for that, so
// it only reports whether to try again after SummaryInterval.
func (s *Summaries) Publish(ctx context.Context, keeper summary.Keeper, cluster string, controlPlane *controlplanev1.KopsManagedControlPlane, in summary.Input) (retry bool) {
	if !s.isFirst(string(controlPlane.UID) + in.Configuration.Digest) {
		return false
	}
	err := keeper.Keep(ctx, cluster, controlPlane, in)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot keep the summary of a configuration")
	}
	return err != nil
}

func (s *Summaries) isFirst(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tried == nil {
		s.tried = cache.NewExpiring()
	}
	if _, tried := s.tried.Get(key); tried {
		return false
	}
	s.tried.Set(key, true, SummaryInterval)
	return true
}
