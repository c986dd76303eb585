package record

import (
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

var rolloutStates = []bootstrapv1.RolloutState{bootstrapv1.RolloutRunning, bootstrapv1.RolloutHalted, bootstrapv1.RolloutCompleted, bootstrapv1.RolloutWithdrawn}

// ReadRollouts returns the object's rollouts, or an error if they are not what a release would have written.
func ReadRollouts(object metav1.Object) (bootstrapv1.MaintenanceRollouts, error) {
	rollouts, err := bootstrapv1.RolloutsOf(object)
	if err != nil {
		return nil, err
	}
	for kind, rollout := range rollouts {
		if err := CheckFormat(rollout.Format); err != nil {
			return nil, fmt.Errorf("annotation %s of %s %w", bootstrapv1.RolloutsAnnotation, object.GetName(), err)
		}
		if !slices.Contains(rolloutStates, rollout.State) || rollout.Started.IsZero() {
			return nil, damaged(bootstrapv1.RolloutsAnnotation, object, fmt.Errorf("rollout %s lacks its state or its start", Quote(string(kind))))
		}
		rollout.Format = 0
		rollouts[kind] = rollout
	}
	return rollouts, nil
}

// EncodeRollouts returns the value of the annotation, or nothing if there are none.
func EncodeRollouts(rollouts bootstrapv1.MaintenanceRollouts) (string, error) {
	if len(rollouts) == 0 {
		return "", nil
	}
	numbered := bootstrapv1.MaintenanceRollouts{}
	for kind, rollout := range rollouts {
		rollout.Format = Format
		numbered[kind] = rollout
	}
	text, err := json.Marshal(numbered)
	return string(text), err
}

// Unfinished reports whether a rollout is running or halted.
func Unfinished(rollout bootstrapv1.MaintenanceRollout) bool {
	return rollout.State == bootstrapv1.RolloutRunning || rollout.State == bootstrapv1.RolloutHalted
}

// HeldVersion is the version of an unfinished upgrade, or nothing. One that halted before any node
// had that version holds none, so that a mistaken version does not stop scale-up.
func HeldVersion(rollouts bootstrapv1.MaintenanceRollouts) string {
	rollout := rollouts[bootstrapv1.MaintenanceUpgrade]
	if rollout.State == bootstrapv1.RolloutRunning || (rollout.State == bootstrapv1.RolloutHalted && rollout.Done > 0) {
		return rollout.Version
	}
	return ""
}
