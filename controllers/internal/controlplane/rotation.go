package controlplane

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

const connecting = "the manager is connecting to the workload cluster"

// reportRotation never keeps an old answer, since someone may promote a CA because of it.
func (r *Reconciler) reportRotation(ctx context.Context, s *scope) {
	if s.storeErr != nil {
		markRotationUnknown(s.controlPlane, s.storeErr.Error())
		return
	}
	if s.probe.Pending() || s.probe.Err != nil {
		markRotationUnknown(s.controlPlane, "the workload cluster cannot be read just now: the Available condition says why")
		return
	}
	key := client.ObjectKeyFromObject(s.cluster)
	daemonPods := r.DaemonPods.State(key)
	if daemonPods == nil {
		markRotationUnknown(s.controlPlane, connecting)
		return
	}
	if daemonPods.Err != nil {
		markRotationUnknown(s.controlPlane, fmt.Sprintf("the workers' DaemonSet pods cannot be judged: %v", daemonPods.Err))
		return
	}
	err := r.Workload.Do(ctx, key, func(ctx context.Context, remote client.Client) error {
		cluster, err := gatherRotation(ctx, r.Client, remote, key, s.view.Cluster.CA, daemonPods)
		if err == nil {
			cluster.Serving = s.controlPlane.Status.ServingKeypairID
			cluster.Accepting = keypairsOf(s.view.Cluster.CA).IDs(s.probe.Value.ClientCAs)
			conditions.Set(s.controlPlane, judgeRotation(cluster))
		}
		return err
	})
	if errors.Is(err, clustercache.ErrClusterNotConnected) {
		markRotationUnknown(s.controlPlane, connecting)
	} else if err != nil {
		markRotationUnknown(s.controlPlane, fmt.Sprintf("the workers cannot be read (%v): check that the kubeconfig may list and watch Nodes", err))
	}
}

func markRotationUnknown(controlPlane *controlplanev1.KopsManagedControlPlane, why string) {
	conditions.Set(controlPlane, metav1.Condition{
		Type: controlplanev1.CARotationSafeCondition, Status: metav1.ConditionUnknown, Reason: controlplanev1.CAUnknownReason, Message: why,
	})
}
