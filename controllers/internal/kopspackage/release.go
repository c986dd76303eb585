package kopspackage

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// releaseIfConfirmed makes sure that no stale cache has hidden a node that has the package, or is getting it.
func (r *Reconciler) releaseIfConfirmed(ctx context.Context, p *progress, scope *nodestate.Scope, asked *bootstrapv1.KopsPackage) error {
	if !controllerutil.ContainsFinalizer(asked, bootstrapv1.PackageFinalizer) {
		return nil
	}
	holders, err := nodestate.ListHolders(ctx, r.State.Live, scope.Key())
	if err != nil {
		return err
	}
	for _, fresh := range holders {
		if !concerns(fresh, asked.Spec.PackageName) {
			continue
		}
		if stale, err := isStale(ctx, scope, fresh); stale || err != nil {
			p.retryIn(statusDelay)
			return err
		}
	}
	return r.release(ctx, asked)
}

func concerns(holder capi.Holder, name bootstrapv1.PackageName) bool {
	r, _ := record.Read(holder)
	if r.Run != nil && r.Run.Packages != nil && slices.ContainsFunc(r.Run.Packages.Changes, func(c bootstrapv1.PackageChange) bool { return c.Name == name }) {
		return true
	}
	return slices.ContainsFunc(r.Packages.Installed, func(i bootstrapv1.InstalledPackage) bool { return i.Name == name })
}

func isStale(ctx context.Context, scope *nodestate.Scope, fresh capi.Holder) (bool, error) {
	seen := scope.Holders[capi.Key(fresh)]
	if seen == nil || scope.NodeName(seen) != scope.NodeName(fresh) || !maps.Equal(seen.GetLabels(), fresh.GetLabels()) || nodestate.AnnotationsDiffer(seen, fresh, bootstrapv1.MaintenanceAnnotation) {
		return true, nil
	}
	nodeName := scope.NodeName(fresh)
	if nodeName == "" || scope.Nodes[nodeName] != nil || !fresh.GetDeletionTimestamp().IsZero() {
		return false, nil
	}
	n, err := scope.ReadNode(ctx, nodeName, true)
	return n != nil, err
}

func (r *Reconciler) release(ctx context.Context, asked *bootstrapv1.KopsPackage) error {
	updated := asked.DeepCopy()
	if !controllerutil.RemoveFinalizer(updated, bootstrapv1.PackageFinalizer) {
		return nil
	}
	if err := r.State.Cached.Patch(ctx, updated, nodestate.LockedPatch(asked)); err != nil {
		return fmt.Errorf("releasing KopsPackage %s: %w", asked.Name, err)
	}
	return nil
}
