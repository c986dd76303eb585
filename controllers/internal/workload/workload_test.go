package workload

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestReleasesAreSortedAndPlain(t *testing.T) {
	NewWithT(t).Expect(releases([]string{"v1.34.10", "v1.34.9-dirty", "v1.33.4+vendor.1", "v1.34.9"})).
		To(Equal([]string{"v1.33.4", "v1.34.9", "v1.34.10"}))
}

func TestGateTurnsAwayCallersOfABusyClusterOnly(t *testing.T) {
	g := NewWithT(t)
	busy, other := client.ObjectKey{Name: "busy"}, client.ObjectKey{Name: "other"}
	gate := &Gate{Clusters: connectedToAll{}, Limit: 1}
	nothing := func(context.Context, client.Client) error { return nil }
	g.Expect(gate.Do(t.Context(), busy, func(ctx context.Context, _ client.Client) error {
		g.Expect(gate.Do(ctx, busy, nothing)).To(MatchError(ErrBusy))
		return gate.Do(ctx, other, nothing)
	})).To(Succeed())
	g.Expect(gate.Do(t.Context(), busy, nothing)).To(Succeed())
}

type connectedToAll struct{ clustercache.ClusterCache }

func (connectedToAll) GetClient(context.Context, client.ObjectKey) (client.Client, error) {
	return nil, nil
}
