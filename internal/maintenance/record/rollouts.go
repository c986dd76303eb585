package record

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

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
	if err := ValidateRollouts(rollouts); errors.Is(err, ErrNewerFormat) {
		return nil, fmt.Errorf("annotation %s of %s %w", bootstrapv1.RolloutsAnnotation, object.GetName(), err)
	} else if err != nil {
		return nil, damaged(bootstrapv1.RolloutsAnnotation, object, err)
	}
	for kind, rollout := range rollouts {
		rollout.Format = 0
		rollouts[kind] = rollout
	}
	return rollouts, nil
}

// ValidateRollouts refuses what no release would have written.
func ValidateRollouts(rollouts bootstrapv1.MaintenanceRollouts) error {
	for kind, rollout := range rollouts {
		if err := CheckFormat(rollout.Format); err != nil {
			return err
		}
		if !slices.Contains(rolloutStates, rollout.State) || rollout.Started.IsZero() {
			return fmt.Errorf("rollout %s lacks its state or its start", Quote(string(kind)))
		}
	}
	return nil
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

// Withdraw returns a rollout as it is once its request is gone.
func Withdraw(rollout bootstrapv1.MaintenanceRollout) bootstrapv1.MaintenanceRollout {
	if Unfinished(rollout) {
		rollout.State, rollout.Reason, rollout.Message, rollout.HaltedAt = bootstrapv1.RolloutWithdrawn, "", "", ""
	}
	return rollout
}

// CompletedEarlier reports whether the group had completed the ID before this rollout.
func CompletedEarlier(rollout bootstrapv1.MaintenanceRollout, id string) bool {
	return slices.Contains(strings.Fields(rollout.Earlier), digestOfID(id))
}

// EarlierAfter returns the Earlier of the rollout that follows this one.
func EarlierAfter(rollout bootstrapv1.MaintenanceRollout) string {
	if rollout.State != bootstrapv1.RolloutCompleted {
		return rollout.Earlier
	}
	latest := digestOfID(rollout.ID)
	digests := append(slices.DeleteFunc(strings.Fields(rollout.Earlier), func(digest string) bool { return digest == latest }), latest)
	return strings.Join(digests[max(0, len(digests)-maxResults):], " ")
}

// digestOfID is short, since one annotation of the control plane holds the rollouts of all groups.
func digestOfID(id string) string { return fmt.Sprintf("%.5x", sha256.Sum256([]byte(id))) }

// HeldVersion is the version of an unfinished upgrade, or nothing. One that halted before any node
// had that version holds none, so that a mistaken version does not stop scale-up.
func HeldVersion(rollouts bootstrapv1.MaintenanceRollouts) string {
	rollout := rollouts[bootstrapv1.MaintenanceUpgrade]
	if rollout.State == bootstrapv1.RolloutRunning || (rollout.State == bootstrapv1.RolloutHalted && rollout.Done > 0) {
		return rollout.Version
	}
	return ""
}
