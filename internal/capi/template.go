package capi

import (
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// A KopsConfig's UpToDate message starts with TemplateDiffers if it does, and goes on to other drift after TemplateBesides.
const (
	TemplateDiffers = "the KopsConfig differs from KopsConfigTemplate "
	TemplateBesides = "; besides, "
)

// ClonedFrom names the template that Cluster API last copied into a KopsConfig, if there is one.
func ClonedFrom(config *bootstrapv1.KopsConfig) string {
	if config.Annotations[clusterv1.TemplateClonedFromGroupKindAnnotation] != bootstrapv1.GroupVersion.WithKind("KopsConfigTemplate").GroupKind().String() {
		return ""
	}
	return config.Annotations[clusterv1.TemplateClonedFromNameAnnotation]
}

// TemplateEdited reports whether a difference from the template may be the template's doing, which no upgrade follows.
func TemplateEdited(template *bootstrapv1.KopsConfigTemplate) bool { return template.Generation > 1 }
