package controlplane

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/cluster-api/util/conditions"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

func reportVersion(controlPlane *controlplanev1.KopsManagedControlPlane) {
	if controlPlane.Spec.Version == "" {
		conditions.Delete(controlPlane, controlplanev1.VersionReachedCondition)
		return
	}
	condition := judgeVersion(controlPlane.Spec, controlPlane.Status)
	condition.Type = controlplanev1.VersionReachedCondition
	conditions.Set(controlPlane, condition)
}

// judgeVersion goes by the status, as Cluster API does, so the two agree on when the wait is over.
func judgeVersion(spec controlplanev1.KopsManagedControlPlaneSpec, status controlplanev1.KopsManagedControlPlaneStatus) metav1.Condition {
	switch {
	case status.Version == "":
		return metav1.Condition{
			Status: metav1.ConditionUnknown, Reason: controlplanev1.WaitingForAPIServerReason,
			Message: "the API server has not reported its version yet: see the Available condition",
		}
	case isOlder(status.Version, spec.Version):
		return metav1.Condition{
			Status: metav1.ConditionFalse, Reason: controlplanev1.WaitingForKopsReason,
			Message: fmt.Sprintf("waiting for kOps to upgrade the control plane from %s to %s: %s", status.Version, spec.Version, nextKopsStep(spec, status.StoreVersion)),
		}
	case isOlder(spec.Version, status.Version):
		return metav1.Condition{
			Status: metav1.ConditionTrue, Reason: controlplanev1.ControlPlaneAheadReason,
			Message: fmt.Sprintf("the control plane runs %s, which is newer than %s: if the Cluster has a ClusterClass, raise its spec.topology.version to upgrade the workers",
				status.Version, spec.Version),
		}
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: controlplanev1.VersionReachedReason}
}

func nextKopsStep(spec controlplanev1.KopsManagedControlPlaneSpec, storeVersion string) string {
	reconcile := fmt.Sprintf("`kops reconcile cluster %s --yes`", spec.ClusterName)
	if storeVersion != "" && !isOlder(storeVersion, spec.Version) {
		return fmt.Sprintf("kOps has applied %s, so let %s finish, or run it again", storeVersion, reconcile)
	}
	return fmt.Sprintf("run `kops edit cluster %s --set spec.kubernetesVersion=%s`, then %s", spec.ClusterName, strings.TrimPrefix(spec.Version, "v"), reconcile)
}

// isOlder ignores suffixes such as -rc.1, which the versions in the status have lost.
func isOlder(a, b string) bool {
	first, errA := version.ParseGeneric(a)
	second, errB := version.ParseGeneric(b)
	return errA == nil && errB == nil && first.LessThan(second)
}
