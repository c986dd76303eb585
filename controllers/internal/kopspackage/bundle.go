package kopspackage

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/packages"
)

// reportBundle says on the control plane whether its bundle is the newest.
func (r *Reconciler) reportBundle(ctx context.Context, scope *nodestate.Scope) error {
	updated := scope.ControlPlane.DeepCopy()
	updated.Status.NewerPackageBundleName = ""
	if name := updated.Spec.PackageBundleName; name == "" {
		meta.RemoveStatusCondition(&updated.Status.Conditions, controlplanev1.PackageBundleUpToDateCondition)
	} else {
		list := &bootstrapv1.KopsPackageBundleList{}
		if err := r.State.Cached.List(ctx, list, client.InNamespace(updated.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return fmt.Errorf("listing KopsPackageBundles: %w", err)
		}
		judgeBundle(updated, list.Items)
	}
	if equality.Semantic.DeepEqual(updated.Status, scope.ControlPlane.Status) {
		return nil
	}
	if err := scope.PatchStatus(ctx, updated, scope.ControlPlane); err != nil {
		return fmt.Errorf("reporting on the active bundle: %w", err)
	}
	return nil
}

func judgeBundle(controlPlane *controlplanev1.KopsManagedControlPlane, all []bootstrapv1.KopsPackageBundle) {
	name := controlPlane.Spec.PackageBundleName
	condition := metav1.Condition{
		Type: controlplanev1.PackageBundleUpToDateCondition, Status: metav1.ConditionFalse, ObservedGeneration: controlPlane.Generation,
		Reason: controlplanev1.PackageBundleNotFoundReason, Message: fmt.Sprintf("KopsPackageBundle %s does not exist: create it or name another", name),
	}
	if i := slices.IndexFunc(all, func(b bootstrapv1.KopsPackageBundle) bool { return b.Name == name }); i >= 0 {
		active := &all[i]
		if newer := packages.Newer(active, all); newer == nil {
			condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, controlplanev1.PackageBundleUpToDateReason, ""
		} else {
			controlPlane.Status.NewerPackageBundleName, condition.Reason = newer.Name, controlplanev1.NewerPackageBundleReason
			condition.Message = fmt.Sprintf("%s (%s) is newer than %s (%s): to move to it, set spec.packageBundleName", newer.Name, newer.Spec.Version, name, active.Spec.Version)
		}
	}
	meta.SetStatusCondition(&controlPlane.Status.Conditions, condition)
}
