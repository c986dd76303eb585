package controlplane

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/rotation"
)

// reportRotation never leaves an old answer standing: someone may promote a CA on its word.
func (r *Reconciler) reportRotation(ctx context.Context, s *scope) {
	var cluster rotation.Cluster
	err := s.storeErr
	if err == nil {
		key := client.ObjectKeyFromObject(s.cluster)
		err = r.Workload.Do(ctx, key, func(ctx context.Context, remote client.Client) (err error) {
			cluster, err = rotation.Gather(ctx, r.Client, remote, key, s.view.Cluster.CA, s.controlPlane.Status.ServingKeypairID)
			return err
		})
		if err != nil {
			err = errors.New("the Nodes cannot be read: the Available condition says why")
		}
	}
	condition := metav1.Condition{Type: controlplanev1.CARotationSafeCondition, Status: metav1.ConditionUnknown, Reason: controlplanev1.CAUnknownReason}
	if err != nil {
		condition.Message = err.Error()
	} else {
		condition = rotation.Judge(cluster)
	}
	conditions.Set(s.controlPlane, condition)
}
