package statestore

import (
	"encoding/json"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
)

// heldAnnotation on a control plane holds the publications of the worker groups that the store's
// kOps has yet to apply. The store has forgotten their kOps, and so would a manager that restarts.
const heldAnnotation = node.Prefix + "held-groups"

type publications = map[string]bootstrap.Publication

func notedPublications(controlPlane *controlplanev1.KopsManagedControlPlane) (noted publications) {
	// Without a readable note, every group takes the store's kOps.
	_ = json.Unmarshal([]byte(controlPlane.Annotations[heldAnnotation]), &noted)
	return noted
}

// NoteHeldGroups writes in a control plane's annotations what the next manager must know of this View.
func (v *View) NoteHeldGroups(controlPlane *controlplanev1.KopsManagedControlPlane) {
	held := v.Snapshot.Publications()
	maps.DeleteFunc(held, func(_ string, p bootstrap.Publication) bool { return p.KopsVersion == v.Cluster.KopsVersion })
	if len(held) == 0 {
		delete(controlPlane.Annotations, heldAnnotation)
		return
	}
	note, _ := json.Marshal(held) // It holds only strings.
	metav1.SetMetaDataAnnotation(&controlPlane.ObjectMeta, heldAnnotation, string(note))
}
