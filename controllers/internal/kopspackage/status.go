package kopspackage

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/kstatus"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/packages"
)

func (r *Reconciler) writeStatus(ctx context.Context, asked *bootstrapv1.KopsPackage, report packages.Report) error {
	updated := asked.DeepCopy()
	status := report.Status
	status.Conditions, status.ObservedGeneration = updated.Status.Conditions, asked.Generation
	ready := metav1.Condition{Type: bootstrapv1.ReadyCondition, Status: metav1.ConditionFalse, Reason: report.Reason, Message: status.Detail, ObservedGeneration: asked.Generation}
	if status.State == bootstrapv1.PackageInstalled {
		ready.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, ready)
	kstatus.SetForPackage(&status, asked.Generation)
	if updated.Status = status; equality.Semantic.DeepEqual(asked.Status, status) {
		return nil
	}
	if err := r.State.Cached.Status().Update(ctx, updated); err != nil {
		return fmt.Errorf("writing the status of KopsPackage %s: %w", asked.Name, err)
	}
	return nil
}

// block keeps what was last known of the nodes.
func (r *Reconciler) block(ctx context.Context, asked *bootstrapv1.KopsPackage, reason, detail string) error {
	report := packages.Report{Status: asked.Status, Reason: reason}
	report.Status.State, report.Status.Detail = bootstrapv1.PackageBlocked, detail
	return r.writeStatus(ctx, asked, report)
}

func (r *Reconciler) blockAll(ctx context.Context, p *progress, scope *nodestate.Scope, cause error) {
	for i := range scope.Packages {
		p.note(r.block(ctx, &scope.Packages[i], controlplanev1.MaintenanceStalledReason, record.Truncate(cause.Error())))
	}
}

// withoutCluster answers the KopsPackages of a Cluster that is not maintained.
func (r *Reconciler) withoutCluster(ctx context.Context, p *progress, key client.ObjectKey) error {
	all, err := nodestate.ListPackages(ctx, r.State.Cached, key)
	if err != nil || len(all) == 0 {
		return err
	}
	cluster := &clusterv1.Cluster{}
	if err = r.State.Live.Get(ctx, key, cluster); client.IgnoreNotFound(err) != nil {
		return err
	} else if err == nil {
		if ptr.Deref(cluster.Spec.Paused, false) || !r.State.Watches(cluster) {
			return nil
		}
		// It may be only the cache that lacks them.
		if controlPlane, err := capi.ControlPlane(ctx, r.State.Live, cluster); controlPlane != nil || client.IgnoreNotFound(err) != nil {
			p.retryIn(statusDelay)
			return err
		}
	}
	for i := range all {
		if asked := &all[i]; !asked.DeletionTimestamp.IsZero() {
			p.note(r.release(ctx, asked))
		} else {
			p.note(r.block(ctx, asked, bootstrapv1.PackageClusterNotFoundReason,
				fmt.Sprintf("there is no Cluster %s with a KopsManagedControlPlane in this namespace: create it", key.Name)))
		}
	}
	return nil
}

// withoutNodes answers the KopsPackages of a cluster that cannot be reached.
func (r *Reconciler) withoutNodes(ctx context.Context, p *progress, scope *nodestate.Scope) {
	if scope.Paused() {
		return
	}
	// Nothing tells this controller when the control plane notices, nor when enough time has passed.
	p.retryIn(time.Minute)
	available := meta.FindStatusCondition(scope.ControlPlane.Status.Conditions, controlplanev1.AvailableCondition)
	down, vanished := available != nil && available.Status == metav1.ConditionFalse, !scope.Cluster.DeletionTimestamp.IsZero()
	if !down && !vanished {
		return
	}
	vanished = vanished || r.State.Clock.Since(available.LastTransitionTime.Time) >= schedule.VanishedAfter
	for i := range scope.Packages {
		asked := &scope.Packages[i]
		if !asked.DeletionTimestamp.IsZero() && vanished {
			scope.Event(asked, record.Event{Warning: true, Reason: bootstrapv1.PackageClusterUnreachableReason,
				Message: "the cluster cannot be reached, so any of its nodes that are left keep the package"})
			p.note(r.release(ctx, asked))
			continue
		}
		p.note(r.block(ctx, asked, bootstrapv1.PackageClusterUnreachableReason,
			"the workload cluster's API server cannot be reached: see the KopsManagedControlPlane's Available condition"))
	}
}
