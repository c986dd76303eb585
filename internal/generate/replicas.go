package generate

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/internal/cloud"
)

// checkReplicasStay refuses to take replicas out of a manifest that was applied with them. Applying
// would unset the field, and Cluster API would fill it in from the limits, or with 1. Flux does the
// same to a field that kubectl has set in any way, since it takes over kubectl's fields.
func (b *builder) checkReplicasStay(w *existingWorkers, sizes *limits) error {
	if sizes != nil && sizes.min <= w.replicas && w.replicas <= sizes.max || sizes == nil && w.replicas == 1 {
		return nil
	}
	release, applied := w.releaseReplicas()
	if len(release) == 0 {
		return nil
	}
	fix := cloud.Command("kubectl", "patch", "--namespace", w.Namespace, strings.ToLower(w.kind), w.Name, "--type", "json", "--patch", "["+strings.Join(release, ",")+"]")
	if applied {
		return fmt.Errorf("%s %s was last applied with a replica count, so applying it without one would change its %d replicas: first run %s", w.kind, w.Name, w.replicas, fix)
	}
	b.warn("kubectl apply keeps the %d replicas of %s %s, but Flux would reset them as it takes the object over: before you give it to Flux, run %s", w.replicas, w.kind, w.Name, fix)
	return nil
}

// releaseReplicas returns the operations of a JSON patch after which no tool that applies owns the
// field, and whether one has applied it itself.
func (w *existingWorkers) releaseReplicas() (operations []string, applied bool) {
	var last struct {
		Spec struct{ Replicas *int32 }
	}
	if json.Unmarshal([]byte(w.Annotations[corev1.LastAppliedConfigAnnotation]), &last) == nil && last.Spec.Replicas != nil {
		applied = true
		operations = append(operations, `{"op":"remove","path":"/metadata/annotations/`+strings.ReplaceAll(corev1.LastAppliedConfigAnnotation, "/", "~1")+`"}`)
	}
	for i, entry := range w.ManagedFields {
		byApply := entry.Operation == metav1.ManagedFieldsOperationApply
		byKubectl := strings.HasPrefix(entry.Manager, "kubectl") || entry.Manager == "before-first-apply"
		if entry.Subresource == "" && (byApply || byKubectl) && ownsReplicas(entry) {
			applied = applied || byApply
			operations = append(operations, fmt.Sprintf(`{"op":"remove","path":"/metadata/managedFields/%d/fieldsV1/f:spec/f:replicas"}`, i))
		}
	}
	return operations, applied
}

func ownsReplicas(entry metav1.ManagedFieldsEntry) bool {
	var owned struct {
		Spec struct {
			Replicas *struct{} `json:"f:replicas"`
		} `json:"f:spec"`
	}
	return entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil && owned.Spec.Replicas != nil
}
