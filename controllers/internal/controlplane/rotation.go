package controlplane

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/rotation"
)

// reportRotation never leaves an old answer standing: someone may promote a CA on its word.
func (r *Reconciler) reportRotation(ctx context.Context, s *scope) {
	if s.storeErr != nil {
		markRotationUnknown(s.controlPlane, s.storeErr.Error())
		return
	}
	key := client.ObjectKeyFromObject(s.cluster)
	if s.probe.Pending() || s.probe.Err != nil || r.Workload.Do(ctx, key, func(ctx context.Context, remote client.Client) error {
		cluster, err := rotation.Gather(ctx, r.Client, remote, key, s.view.Cluster.CA)
		if err == nil {
			cluster.Serving = s.controlPlane.Status.ServingKeypairID
			cluster.Accepting = rotation.KeypairsOf(s.view.Cluster.CA).IDs(s.probe.Value.ClientCAs)
			conditions.Set(s.controlPlane, rotation.Judge(cluster))
		}
		return err
	}) != nil {
		markRotationUnknown(s.controlPlane, "the workload cluster cannot be read just now: the Available condition says why")
	}
}

func markRotationUnknown(controlPlane *controlplanev1.KopsManagedControlPlane, why string) {
	conditions.Set(controlPlane, metav1.Condition{
		Type: controlplanev1.CARotationSafeCondition, Status: metav1.ConditionUnknown, Reason: controlplanev1.CAUnknownReason, Message: why,
	})
}
