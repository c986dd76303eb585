package nodestate

import (
	"errors"
	"fmt"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/cluster-api/controllers/clustercache"

	"github.com/capkops/capkops/controllers/internal/workload"
)

// ErrUnreachable says that the manager has no connection to the workload cluster.
var ErrUnreachable = errors.New("the workload cluster's API server cannot be reached; maintenance goes on when it can")

// Explain adds the fix to an error from a workload cluster, where one is known.
func Explain(err error) error {
	_, overNetwork := errors.AsType[*url.Error](err)
	switch {
	case errors.Is(err, clustercache.ErrClusterNotConnected):
		return ErrUnreachable
	case overNetwork:
		return fmt.Errorf("the workload cluster's API server did not answer: %w", workload.Steady(err))
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: allow that to the user in the cluster's kubeconfig Secret", err)
	}
	return err
}
