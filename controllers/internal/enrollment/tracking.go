package enrollment

import (
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/internal/maintenance/run"
)

// disown removes the marks by which Flux and Argo CD know an object as theirs, so that they do not prune what the manager
// has created. The requests go with them, since a pruned object is no longer in Git. Its record stays, so none is repeated.
func disown(object *metav1.ObjectMeta) {
	isTracking := func(key, _ string) bool {
		domain, _, _ := strings.Cut(key, "/")
		return strings.HasSuffix(domain, ".toolkit.fluxcd.io") || domain == "argocd.argoproj.io"
	}
	before := len(object.Labels) + len(object.Annotations)
	maps.DeleteFunc(object.Labels, isTracking)
	maps.DeleteFunc(object.Annotations, isTracking)
	if len(object.Labels)+len(object.Annotations) < before {
		for _, request := range run.Annotations() {
			delete(object.Annotations, request)
		}
	}
}
