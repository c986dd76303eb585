package kopsconfig

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/internal/packages"
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopspackages,verbs=get;list;watch

// awaitPackages has a Machine that a KopsPackage selects join with the packages taint. Its mark is
// stored before its data, and stays until the maintenance controller admits the node.
func (r *Reconciler) awaitPackages(ctx context.Context, s *scope, blueprint *target.Blueprint) error {
	if s.machine == nil || !blueprint.HasAgent() {
		return nil
	}
	if !metav1.HasAnnotation(s.machine.ObjectMeta, node.AwaitsPackagesAnnotation) {
		list := &bootstrapv1.KopsPackageList{}
		if err := r.Client.List(ctx, list, client.InNamespace(s.machine.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return fmt.Errorf("listing KopsPackages: %w", err)
		}
		if !slices.ContainsFunc(list.Items, func(p bootstrapv1.KopsPackage) bool {
			return p.Spec.ClusterName == s.cluster.Name && packages.Selects(&p, s.machine)
		}) {
			return nil
		}
		before := s.machine.DeepCopy()
		metav1.SetMetaDataAnnotation(&s.machine.ObjectMeta, node.AwaitsPackagesAnnotation, "true")
		if err := r.patch(ctx, s, s.machine, before); err != nil {
			return fmt.Errorf("marking the Machine as awaiting packages: %w", err)
		}
	}
	blueprint.AwaitPackages()
	return nil
}
