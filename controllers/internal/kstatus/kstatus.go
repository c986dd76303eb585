// Package kstatus sums an object's conditions up in the two that kstatus reads, and with it Flux's
// health checks: Reconciling while the object waits, and Stalled while only a person can help.
// Neither is present otherwise.
package kstatus

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// terminalReasons end a health check at once. They leave out whatever an object of the same commit, a run of
// kOps or the end of an outage may fix, such as a missing Secret, bundle or instance group.
var terminalReasons = sets.New(
	// The state store and the control plane.
	bootstrapv1.InvalidSourceReason, bootstrapv1.StoreObjectInvalidReason, bootstrapv1.StoreObjectTooLargeReason, bootstrapv1.KeysetInvalidReason,
	bootstrapv1.KopsVersionUnsupportedReason, controlplanev1.StoreNotAllowedReason, controlplanev1.EndpointUnknownReason,
	controlplanev1.SigningKeyMissingReason, controlplanev1.SigningKeyInvalidReason,
	// A node's configuration.
	bootstrapv1.InvalidConfigReason, bootstrapv1.InstanceGroupAmbiguousReason, bootstrapv1.InstanceGroupNotWorkerReason, bootstrapv1.KubernetesVersionInvalidReason,
	bootstrapv1.ServedConflictReason, bootstrapv1.DockerConfigUndecidedReason, bootstrapv1.UserDataTooLargeReason, controlplanev1.NodeupVersionMismatchReason,
	bootstrapv1.ControlPlaneUnsupportedReason, bootstrapv1.OwnerUnsupportedReason, bootstrapv1.SecretConflictReason,
	// Maintenance.
	bootstrapv1.PolicyInvalidReason, controlplanev1.MaintenanceHaltedReason, controlplanev1.MaintenanceNodeBrokenReason,
	// Packages.
	string(bootstrapv1.PackageFailed), bootstrapv1.PackageSelectorInvalidReason, bootstrapv1.PackageValuesInvalidReason, bootstrapv1.PackageInvalidReason,
	bootstrapv1.PackageVersionUnsuitableReason, bootstrapv1.PackageDependencyCycleReason, bootstrapv1.PackagePathConflictReason, bootstrapv1.PackageNodeUnsupportedReason,
)

// SetForControlPlane leaves out maintenance and CA rotation, during which the control plane is as usable as ever.
func SetForControlPlane(controlPlane *controlplanev1.KopsManagedControlPlane) {
	set(&controlPlane.Status.Conditions, controlPlane.Generation, func(c metav1.Condition) bool {
		return c.Status != metav1.ConditionTrue && slices.Contains([]string{
			controlplanev1.AvailableCondition, controlplanev1.StoreReadableCondition, controlplanev1.KubeconfigReadyCondition,
			controlplanev1.SigningKeyReadyCondition, controlplanev1.VersionReachedCondition,
		}, c.Type)
	})
}

// SetForConfig leaves out drift, which lasts until someone asks for an upgrade. A spec that can no longer be rendered counts.
func SetForConfig(config *bootstrapv1.KopsConfig) {
	set(&config.Status.Conditions, config.Generation, func(c metav1.Condition) bool {
		return isFalse(c, bootstrapv1.ReadyCondition) || (c.Type == bootstrapv1.UpToDateCondition && isTerminal(c))
	})
}

// SetForPolicy leaves out runs and their waits, which may last for days and come and go without a commit.
func SetForPolicy(status *bootstrapv1.KopsMaintenancePolicyStatus, generation int64) {
	set(&status.Conditions, generation, func(c metav1.Condition) bool {
		return isFalse(c, bootstrapv1.PolicyValidCondition) ||
			(c.Type == controlplanev1.MaintainingCondition && (isTerminal(c) || c.Status == metav1.ConditionUnknown))
	})
}

// SetForPackage waits until every selected node has the package.
func SetForPackage(status *bootstrapv1.KopsPackageStatus, generation int64) {
	set(&status.Conditions, generation, func(c metav1.Condition) bool { return isFalse(c, bootstrapv1.ReadyCondition) })
}

func isFalse(c metav1.Condition, conditionType string) bool {
	return c.Type == conditionType && c.Status == metav1.ConditionFalse
}

func isTerminal(c metav1.Condition) bool { return terminalReasons.Has(c.Reason) }

// set repeats the reason and the message of the first obstacle that is terminal, or else of the first.
func set(conditions *[]metav1.Condition, generation int64, isObstacle func(metav1.Condition) bool) {
	wanted, unwanted := bootstrapv1.StalledCondition, bootstrapv1.ReconcilingCondition
	i := slices.IndexFunc(*conditions, func(c metav1.Condition) bool { return isObstacle(c) && isTerminal(c) })
	if i < 0 {
		wanted, unwanted, i = unwanted, wanted, slices.IndexFunc(*conditions, isObstacle)
	}
	if i < 0 {
		meta.RemoveStatusCondition(conditions, wanted)
	} else {
		cause := (*conditions)[i]
		meta.SetStatusCondition(conditions, metav1.Condition{
			Type: wanted, Status: metav1.ConditionTrue, Reason: cause.Reason, Message: cause.Message, ObservedGeneration: generation,
		})
	}
	meta.RemoveStatusCondition(conditions, unwanted)
}
