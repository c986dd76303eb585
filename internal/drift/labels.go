package drift

import (
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
)

// RecordedLabels returns those that the manager has noted on a Node or a bootstrap Secret, or nil.
func RecordedLabels(annotations map[string]string) map[string]string {
	var labels map[string]string
	if json.Unmarshal([]byte(annotations[node.LabelsAnnotation]), &labels) != nil {
		return nil
	}
	return labels
}

// SetLabels sets each label once, when it is new or has changed, and removes what is no longer wanted.
// Putting labels back would fight kops-controller, which enforces the instance's tags.
func SetLabels(n *corev1.Node, wanted map[string]string) {
	recorded := RecordedLabels(n.Annotations)
	if maps.Equal(recorded, wanted) {
		return
	}
	for key, value := range recorded {
		if _, keep := wanted[key]; !keep && n.Labels[key] == value {
			delete(n.Labels, key)
		}
	}
	for key, value := range wanted {
		if old, ok := recorded[key]; !ok || old != value {
			metav1.SetMetaDataLabel(&n.ObjectMeta, key, value)
		}
	}
	text, _ := json.Marshal(wanted) // Strings always encode.
	metav1.SetMetaDataAnnotation(&n.ObjectMeta, node.LabelsAnnotation, string(text))
}
