package kopspackage

import (
	"context"
	"fmt"
	"maps"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// releaseIfConfirmed makes sure that no stale cache has hidden a Machine that has the package, or is getting it.
func (r *Reconciler) releaseIfConfirmed(ctx context.Context, p *progress, scope *nodestate.Scope, asked *bootstrapv1.KopsPackage) error {
	if !controllerutil.ContainsFinalizer(asked, bootstrapv1.PackageFinalizer) {
		return nil
	}
	machines := &clusterv1.MachineList{}
	if err := r.State.Live.List(ctx, machines, client.InNamespace(asked.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: scope.Cluster.Name}); err != nil {
		return fmt.Errorf("listing Machines: %w", err)
	}
	for i := range machines.Items {
		fresh := &machines.Items[i]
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

func concerns(machine *clusterv1.Machine, name bootstrapv1.PackageName) bool {
	r, _ := record.Read(machine)
	if r.Run != nil && r.Run.Packages != nil && slices.ContainsFunc(r.Run.Packages.Changes, func(c bootstrapv1.PackageChange) bool { return c.Name == name }) {
		return true
	}
	return slices.ContainsFunc(r.Packages.Installed, func(i bootstrapv1.InstalledPackage) bool { return i.Name == name })
}

func isStale(ctx context.Context, scope *nodestate.Scope, fresh *clusterv1.Machine) (bool, error) {
	seen := scope.Machines[fresh.Name]
	if seen == nil || seen.Status.NodeRef != fresh.Status.NodeRef || !maps.Equal(seen.Labels, fresh.Labels) || nodestate.AnnotationsDiffer(seen, fresh, bootstrapv1.MaintenanceAnnotation) {
		return true, nil
	}
	nodeName := scope.NodeName(fresh)
	if nodeName == "" || scope.Nodes[nodeName] != nil || !fresh.DeletionTimestamp.IsZero() {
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
