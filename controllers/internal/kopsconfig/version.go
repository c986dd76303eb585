package kopsconfig

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/problem"
)

// resolvedVersion is the version that a new node would have, or why that is not known.
type resolvedVersion struct{ value, failure string }

func resolved(version target.Version, err error) *resolvedVersion {
	if err != nil {
		return &resolvedVersion{failure: err.Error()}
	}
	return &resolvedVersion{value: version.Value}
}

func (r *Reconciler) versionChanged(ctx context.Context, s *scope, was *resolvedVersion) bool {
	return was != nil && s.owner != nil && s.cluster != nil && *was != *resolved(r.version(ctx, s))
}

// blueprint returns what a new node of this config is made from, at the version it would have.
func (r *Reconciler) blueprint(ctx context.Context, s *scope) (*target.Blueprint, target.Version, error) {
	version, err := r.version(ctx, s)
	s.version = resolved(version, err)
	if err != nil {
		return nil, version, err
	}
	blueprint, err := r.Targets.Blueprint(ctx, s.controlPlane, s.config, version.Value)
	return blueprint, version, err
}

func (r *Reconciler) version(ctx context.Context, s *scope) (target.Version, error) {
	switch key, ours := capi.ControlPlaneKey(s.cluster); {
	case !ours:
		return target.Version{}, problem.New(bootstrapv1.ControlPlaneUnsupportedReason,
			"Cluster %s does not say which kOps cluster it is: set its spec.controlPlaneRef to a KopsManagedControlPlane", s.cluster.Name)
	case s.controlPlane == nil:
		return target.Version{}, problem.Wait(bootstrapv1.WaitingForControlPlaneReason, "KopsManagedControlPlane %s does not exist: create it", key.Name)
	case s.machine != nil:
		return r.Targets.Version(ctx, s.controlPlane, s.machine)
	case s.pool.Spec.Template.Spec.Version != "":
		return target.Version{Value: s.pool.Spec.Template.Spec.Version}, nil
	}
	value, err := r.Targets.DefaultVersion(ctx, s.controlPlane, s.config)
	return target.Version{Value: value}, err
}

// recordVersion gives the Machine the version that its node has or will boot with. Cluster API
// would otherwise call it out of date for life.
func (r *Reconciler) recordVersion(ctx context.Context, s *scope, version target.Version) error {
	if !version.Managed || s.machine.Spec.Version == version.Value {
		return nil
	}
	before := s.machine.DeepCopy()
	s.machine.Spec.Version = version.Value
	if controllerName(s.machine, "MachineSet") == "" {
		metav1.SetMetaDataAnnotation(&s.machine.ObjectMeta, node.VersionManagedAnnotation, "true")
	}
	if err := r.patch(ctx, s, s.machine, before); err != nil {
		return fmt.Errorf("giving the Machine version %s: %w", version.Value, err)
	}
	return nil
}

// restoreVersion is for a Machine whose node has the version. The MachineSet controller applies the
// version that it has cached, with no lock, and so can undo what an upgrade has just recorded.
func (r *Reconciler) restoreVersion(ctx context.Context, s *scope, version target.Version) error {
	if controllerName(s.machine, "MachineSet") == "" {
		return nil
	}
	return r.recordVersion(ctx, s, version)
}
