package maintenance

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/packages"
)

// reportBundle says on the control plane whether its bundle is the newest, and returns that bundle.
func (p *pass) reportBundle(ctx context.Context) (active *bootstrapv1.KopsPackageBundle, err error) {
	updated := p.controlPlane.DeepCopy()
	updated.Status.NewerPackageBundleName = ""
	if name := updated.Spec.PackageBundleName; name == "" {
		meta.RemoveStatusCondition(&updated.Status.Conditions, controlplanev1.PackageBundleUpToDateCondition)
	} else {
		list := &bootstrapv1.KopsPackageBundleList{}
		if err := p.Client.List(ctx, list, client.InNamespace(updated.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing KopsPackageBundles: %w", err)
		}
		active = judgeBundle(updated, list.Items)
	}
	if equality.Semantic.DeepEqual(updated.Status, p.controlPlane.Status) {
		return active, nil
	}
	if err := p.Client.Status().Patch(ctx, updated, lockedPatch(p.controlPlane)); err != nil {
		return nil, fmt.Errorf("reporting on the active bundle: %w", err)
	}
	p.controlPlane = updated
	return active, nil
}

func judgeBundle(controlPlane *controlplanev1.KopsManagedControlPlane, all []bootstrapv1.KopsPackageBundle) (active *bootstrapv1.KopsPackageBundle) {
	name := controlPlane.Spec.PackageBundleName
	condition := metav1.Condition{
		Type: controlplanev1.PackageBundleUpToDateCondition, Status: metav1.ConditionFalse, ObservedGeneration: controlPlane.Generation,
		Reason: controlplanev1.PackageBundleNotFoundReason, Message: fmt.Sprintf("KopsPackageBundle %s does not exist: create it or name another", name),
	}
	if i := slices.IndexFunc(all, func(b bootstrapv1.KopsPackageBundle) bool { return b.Name == name }); i >= 0 {
		active = &all[i]
		if newer := packages.Newer(active, all); newer == nil {
			condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, controlplanev1.PackageBundleUpToDateReason, ""
		} else {
			controlPlane.Status.NewerPackageBundleName, condition.Reason = newer.Name, controlplanev1.NewerPackageBundleReason
			condition.Message = fmt.Sprintf("%s (%s) is newer than %s (%s): to move to it, set spec.packageBundleName", newer.Name, newer.Spec.Version, name, active.Spec.Version)
		}
	}
	meta.SetStatusCondition(&controlPlane.Status.Conditions, condition)
	return active
}

// clustersWithBundles finds the clusters to which a bundle that comes or goes may be news.
func (r *Reconciler) clustersWithBundles(ctx context.Context, bundle client.Object) (requests []ctrl.Request) {
	list := &controlplanev1.KopsManagedControlPlaneList{}
	if err := r.Client.List(ctx, list, client.InNamespace(bundle.GetNamespace())); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Finding the users of a bundle")
	}
	for i := range list.Items {
		if key, owned := capi.ClusterKey(&list.Items[i]); owned && list.Items[i].Spec.PackageBundleName != "" {
			requests = append(requests, ctrl.Request{NamespacedName: key})
		}
	}
	return requests
}
