package kopsconfig

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	configchange "github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/problem"
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigtemplates,verbs=get;list;watch

// clonedFrom names the template that Cluster API last copied into a KopsConfig, if there is one.
func clonedFrom(config *bootstrapv1.KopsConfig) string {
	if config.Annotations[clusterv1.TemplateClonedFromGroupKindAnnotation] != bootstrapv1.GroupVersion.WithKind("KopsConfigTemplate").GroupKind().String() {
		return ""
	}
	return config.Annotations[clusterv1.TemplateClonedFromNameAnnotation]
}

// templateDifference says that a new Machine would get another configuration than the KopsConfig
// asks for, or nothing. A MachineSet copies its template only when it creates a Machine.
func (r *Reconciler) templateDifference(ctx context.Context, s *scope, version string, own *bootstrap.Node) (string, error) {
	name, template := clonedFrom(s.config), &bootstrapv1.KopsConfigTemplate{}
	if name == "" {
		return "", nil
	}
	// Cluster API itself reports a Machine whose template has been succeeded by another.
	if found, err := r.find(ctx, s.config.Namespace, name, template); !found {
		return "", err
	}
	fresh := &bootstrapv1.KopsConfig{ObjectMeta: s.config.ObjectMeta, Spec: template.Spec.Template.Spec}
	if equality.Semantic.DeepEqual(fresh.Spec, s.config.Spec) {
		return "", nil
	}
	if same, err := r.describesAs(ctx, s, fresh, version, own); same || err != nil {
		return "", err
	}
	fix := "copy the template's spec.template.spec into this KopsConfig and upgrade the Machine, or replace the Machine"
	if reasons := configchange.CompareSpecs(s.config.Spec, fresh.Spec); len(reasons) > 0 {
		fix = configchange.ReplacementAdvice(reasons)
	}
	return fmt.Sprintf("this KopsConfig differs from KopsConfigTemplate %s, whose edits Cluster API gives only to new Machines: %s", name, fix), nil
}

// describesAs lets two specs differ in what no node sees, such as a default that is spelled out.
func (r *Reconciler) describesAs(ctx context.Context, s *scope, config *bootstrapv1.KopsConfig, version string, own *bootstrap.Node) (bool, error) {
	var described *bootstrap.Node
	blueprint, err := r.Targets.Blueprint(ctx, s.controlPlane, config, version)
	if err == nil {
		described, err = blueprint.Describe()
	}
	if known := problem.From(err); known != nil && !known.Waiting {
		return false, nil
	}
	return err == nil && described.Configuration.Digest == own.Configuration.Digest, err
}

func (r *Reconciler) configsOfTemplate(ctx context.Context, template client.Object) (requests []ctrl.Request) {
	configs := &bootstrapv1.KopsConfigList{}
	if err := r.Client.List(ctx, configs, client.InNamespace(template.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list the KopsConfigs of a template", "KopsConfigTemplate", client.ObjectKeyFromObject(template))
		return nil
	}
	for i := range configs.Items {
		if config := &configs.Items[i]; clonedFrom(config) == template.GetName() {
			requests = append(requests, request(config.Namespace, config.Name)...)
		}
	}
	return requests
}
