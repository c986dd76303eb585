package noderun

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// heldLists answers one list for each value sent to it, and all once it is closed.
type heldLists struct {
	client.Reader
	answer chan struct{}
	begun  atomic.Int32
}

func (h *heldLists) List(context.Context, client.ObjectList, ...client.ListOption) error {
	h.begun.Add(1)
	<-h.answer
	return nil
}

func TestRunsOfOneClusterTakeTurnsToListPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		var lists podLists
		slow, quick := &heldLists{answer: make(chan struct{})}, &heldLists{answer: make(chan struct{})}
		close(quick.answer)
		results := make(chan error)
		for range maxPodLists + 2 {
			go func() {
				_, err := lists.list(t.Context(), slow, client.ObjectKey{Name: "slow"}, "node")
				results <- err
			}()
		}
		synctest.Wait()
		g.Expect(slow.begun.Load()).To(BeEquivalentTo(maxPodLists))
		g.Expect(lists.list(t.Context(), quick, client.ObjectKey{Name: "quick"}, "node")).To(BeEmpty())

		slow.answer <- struct{}{}
		g.Expect(<-results).To(Succeed())
		g.Expect(<-results).To(MatchError(errSlowPodLists))
		g.Expect(slow.begun.Load()).To(BeEquivalentTo(maxPodLists + 1))

		close(slow.answer)
		for range maxPodLists {
			g.Expect(<-results).To(Succeed())
		}
		g.Expect(lists.clusters).To(BeEmpty())
	})
}
