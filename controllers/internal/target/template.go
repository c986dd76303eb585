package target

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/problem"
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigtemplates,verbs=get;list;watch

// Template is a KopsConfig to compare with its template.
type Template struct {
	Reader       client.Reader
	ControlPlane *controlplanev1.KopsManagedControlPlane
	Config       *bootstrapv1.KopsConfig
	// Digest is that of the configuration which Config gives at Version.
	Version, Digest string
}

// TemplateDifference says that a new Machine would get another configuration than the KopsConfig asks for, or
// nothing, and whether that is so of an edited template. A MachineSet copies its template only when it creates a Machine.
func (r *Resolver) TemplateDifference(ctx context.Context, t Template) (difference string, edited bool, err error) {
	name, template := capi.ClonedFrom(t.Config), &bootstrapv1.KopsConfigTemplate{}
	if name == "" {
		return "", false, nil
	}
	// Cluster API itself reports a Machine whose template has been succeeded by another.
	if err := t.Reader.Get(ctx, client.ObjectKey{Namespace: t.Config.Namespace, Name: name}, template); apierrors.IsNotFound(err) {
		return "", false, nil
	} else if err != nil {
		return "", false, fmt.Errorf("reading KopsConfigTemplate %s: %w", name, err)
	}
	fresh := &bootstrapv1.KopsConfig{ObjectMeta: t.Config.ObjectMeta, Spec: template.Spec.Template.Spec}
	if equality.Semantic.DeepEqual(fresh.Spec, t.Config.Spec) {
		return "", false, nil
	}
	if same, err := r.describesAs(ctx, t, fresh); same || err != nil {
		return "", false, err
	}
	fix := "copy the template's spec.template.spec into the KopsConfig and upgrade the Machine, or replace the Machine"
	if reasons := change.CompareSpecs(t.Config.Spec, fresh.Spec); len(reasons) > 0 {
		fix = change.ReplacementAdvice(reasons)
	}
	return fmt.Sprintf(capi.TemplateDiffers+"%s, whose edits Cluster API gives only to new Machines: %s", name, fix), capi.TemplateEdited(template), nil
}

// describesAs lets two specs differ in what no node sees, such as a default that is spelled out.
func (r *Resolver) describesAs(ctx context.Context, t Template, config *bootstrapv1.KopsConfig) (bool, error) {
	var described *bootstrap.Node
	blueprint, err := r.Blueprint(ctx, t.ControlPlane, config, t.Version)
	if err == nil {
		described, err = blueprint.Describe()
	}
	if known := problem.From(err); known != nil && !known.Waiting {
		return false, nil
	}
	return err == nil && described.Configuration.Digest == t.Digest, err
}
