package infracluster_test

import (
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// patchBeforeCreation is for the fields that the GCP provider's webhooks let nobody change.
func (f *fixture) patchBeforeCreation(object *unstructured.Unstructured, patchYAML string) {
	original, err := object.MarshalJSON()
	f.Expect(err).NotTo(HaveOccurred())
	patch, err := f.mergePatch(patchYAML).Data(object)
	f.Expect(err).NotTo(HaveOccurred())
	patched, err := jsonpatch.MergePatch(original, patch)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(object.UnmarshalJSON(patched)).To(Succeed())
}

// Every GCP object in this package passes these webhooks, which proves nothing unless they can refuse.
func TestTheGCPProvidersWebhooksCanRefuse(t *testing.T) {
	f := withProviders(t).generate(gceStore)
	refusal := func(kind, why string) OmegaMatcher {
		return MatchError(And(ContainSubstring(`admission webhook "validation.`+kind+`.`), ContainSubstring(why)))
	}
	f.create("GCPCluster")
	f.Eventually(func() error {
		return api.Client.Patch(f.ctx, f.object("GCPCluster").DeepCopy(), f.mergePatch("spec: {region: other}"), client.DryRunAll)
	}).Should(refusal("gcpcluster", "field is immutable"))

	template := f.object("GCPMachineTemplate")
	f.Expect(unstructured.SetNestedField(template.Object, "Enabled", "spec", "template", "spec", "confidentialCompute")).To(Succeed())
	f.Expect(api.Client.Create(f.ctx, template.DeepCopy(), client.DryRunAll)).To(refusal("gcpmachinetemplate", "ConfidentialCompute"))

	template.SetKind("GCPMachine")
	template.Object["spec"], _, _ = unstructured.NestedFieldNoCopy(template.Object, "spec", "template", "spec")
	f.Expect(api.Client.Create(f.ctx, template, client.DryRunAll)).To(refusal("gcpmachine", "ConfidentialCompute"))
}
