package kopsconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/protocol"
)

// reconcileNodes gives Nodes their group's labels, which nodeup never sets and kops-controller
// sets only on some clouds, and reads what their agents say.
func (r *Reconciler) reconcileNodes(ctx context.Context, s *scope) error {
	names := nodeNames(s)
	if len(names) == 0 || !s.owner.GetDeletionTimestamp().IsZero() {
		return nil
	}
	errs := []error{r.watchNodes(ctx, s.clusterKey())}
	for _, name := range names {
		err := client.IgnoreNotFound(r.reconcileNode(ctx, s, name))
		// Each further Node of a pool would wait as long for a cluster that does not answer.
		if errs = append(errs, err); apierrors.IsTimeout(err) || errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	// Connecting starts another reconcile.
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, clustercache.ErrClusterNotConnected) })...)
}

func nodeNames(s *scope) []string {
	if s.machine != nil && s.machine.Status.NodeRef.IsDefined() {
		return []string{s.machine.Status.NodeRef.Name}
	}
	var names []string
	if s.pool != nil {
		for _, ref := range s.pool.Status.NodeRefs {
			names = append(names, ref.Name)
		}
	}
	return names
}

func (r *Reconciler) reconcileNode(ctx context.Context, s *scope, name string) error {
	before, err := r.Workload.Node(ctx, s.clusterKey(), name)
	if err != nil {
		return fmt.Errorf("reading Node %s: %w", name, err)
	}
	if expiry, known := protocol.CertificatesExpiry(before.Annotations); known && s.machine != nil {
		reportCertificates(s, expiry, r.Clock.Now())
	}

	after := before.DeepCopy()
	if drift.SetLabels(after, wantedLabels(s, drift.RecordedLabels(before.Annotations))); maps.Equal(after.Annotations, before.Annotations) {
		return nil
	}
	var options []client.MergeFromOption
	if s.pool != nil {
		// An upgrade may have labeled the Node since the cache saw it, and nothing would put those labels back.
		options = append(options, client.MergeFromWithOptimisticLock{})
	}
	if err := r.Workload.Do(ctx, s.clusterKey(), func(ctx context.Context, remote client.Client) error {
		return remote.Patch(ctx, after, client.MergeFromWithOptions(before, options...))
	}); err != nil {
		return fmt.Errorf("labeling Node %s: %w", name, err)
	}
	return nil
}

// wantedLabels are those of the configuration that the node has. A change in the store reaches a
// running node's labels when the rest does: by an upgrade.
func wantedLabels(s *scope, recorded map[string]string) map[string]string {
	switch {
	case s.machine != nil && s.current != nil:
		return s.current.Labels
	case recorded == nil && s.secret != nil:
		return drift.RecordedLabels(s.secret.Annotations)
	}
	return recorded
}
