package testenv

import (
	"context"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Infrastructure kinds that no controller reconciles, so that a test decides when a machine exists.
const (
	PlaceholderMachine         = "PlaceholderMachine"
	PlaceholderMachineTemplate = "PlaceholderMachineTemplate"
	PlaceholderMachinePool     = "PlaceholderMachinePool"

	placeholderGroup   = "infrastructure.cluster.x-k8s.io"
	placeholderVersion = "v1alpha1"
)

func placeholderCRDs() []*apiextensionsv1.CustomResourceDefinition {
	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, kind := range []string{PlaceholderMachine, PlaceholderMachineTemplate, PlaceholderMachinePool} {
		plural := strings.ToLower(kind) + "s"
		crds = append(crds, &apiextensionsv1.CustomResourceDefinition{
			ObjectMeta: metav1.ObjectMeta{
				Name:   plural + "." + placeholderGroup,
				Labels: map[string]string{clusterv1.GroupVersion.String(): placeholderVersion},
			},
			Spec: apiextensionsv1.CustomResourceDefinitionSpec{
				Group: placeholderGroup,
				Scope: apiextensionsv1.NamespaceScoped,
				Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
				Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
					Name: placeholderVersion, Served: true, Storage: true,
					Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
					Schema: &apiextensionsv1.CustomResourceValidation{
						OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
					},
				}},
			},
		})
	}
	return crds
}

// Placeholder returns an object of a placeholder kind, ready to create, and a reference to it.
func Placeholder(kind, namespace, name string) (*unstructured.Unstructured, clusterv1.ContractVersionedObjectReference) {
	object := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{}}}
	if kind == PlaceholderMachineTemplate {
		object.Object["spec"] = map[string]any{"template": map[string]any{"spec": map[string]any{}}}
	}
	object.SetAPIVersion(placeholderGroup + "/" + placeholderVersion)
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return object, clusterv1.ContractVersionedObjectReference{APIGroup: placeholderGroup, Kind: kind, Name: name}
}

// Provision does an infrastructure provider's part: it reports that the Machine's instance exists.
func (s *APIServer) Provision(ctx context.Context, machine *clusterv1.Machine, providerID string) error {
	object, _ := Placeholder(PlaceholderMachine, machine.Namespace, machine.Spec.InfrastructureRef.Name)
	patch := client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"providerID":%q},"status":{"initialization":{"provisioned":true}}}`, providerID))
	if err := s.Client.Patch(ctx, object, patch); err != nil {
		return err
	}
	return s.Client.Status().Patch(ctx, object, patch)
}
