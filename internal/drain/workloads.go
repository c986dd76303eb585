package drain

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/run"
)

const daemonSet = "DaemonSet"

// Workload is a controller of pods, and how healthy it was before the drain.
type Workload = bootstrapv1.MaintenanceWorkload

func ownerOf(pod *corev1.Pod) Workload {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Workload{}
	}
	return Workload{Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name}
}

func find(workloads []Workload, owner Workload) int {
	return slices.IndexFunc(workloads, func(w Workload) bool { w.Ready = 0; return w == owner })
}

// Workloads adds to known the controllers of the pods. What is unhealthy before a drain is noted as
// such, so that it is not held against the node afterwards.
func Workloads(ctx context.Context, c client.Reader, pods []corev1.Pod, known []Workload) ([]Workload, error) {
	workloads := slices.Clone(known)
	for i := range pods {
		owner := ownerOf(&pods[i])
		if find(workloads, owner) >= 0 {
			continue
		}
		if owner.Kind == daemonSet {
			if run.PodReady(&pods[i]) {
				owner.Ready = 1
			}
			workloads = append(workloads, owner)
			continue
		}
		readyPods, desired, err := replicas(ctx, c, owner)
		if err != nil {
			return nil, err
		}
		if desired > 0 {
			owner.Ready = readyPods
			workloads = append(workloads, owner)
		}
	}
	return workloads, nil
}

// UnreadyDaemonPods names the node's DaemonSet pods that are not ready, unless they were not before.
func UnreadyDaemonPods(pods []corev1.Pod, before []Workload) []string {
	var unready []string
	for i := range pods {
		owner := ownerOf(&pods[i])
		if known := find(before, owner); owner.Kind == daemonSet && !run.PodReady(&pods[i]) && (known < 0 || before[known].Ready > 0) {
			unready = append(unready, fmt.Sprintf("DaemonSet pod %s is not ready", name(&pods[i])))
		}
	}
	return unready
}

// UnreadyWorkloads names the workloads that have fewer ready pods than they had, and want more.
func UnreadyWorkloads(ctx context.Context, c client.Reader, before []Workload) ([]string, error) {
	var unready []string
	for _, workload := range before {
		readyPods, desired, err := replicas(ctx, c, workload)
		if err != nil {
			return nil, err
		}
		if want := min(desired, workload.Ready); readyPods < want {
			unready = append(unready, fmt.Sprintf("%s %s/%s has %d of %d pods ready", workload.Kind, workload.Namespace, workload.Name, readyPods, want))
		}
	}
	return unready, nil
}

// replicas gives zeros for a workload that is gone, or of a kind that keeps no count of pods.
func replicas(ctx context.Context, c client.Reader, workload Workload) (readyPods, desired int32, err error) {
	key := client.ObjectKey{Namespace: workload.Namespace, Name: workload.Name}
	switch workload.Kind {
	case "ReplicaSet":
		set := &appsv1.ReplicaSet{}
		err = c.Get(ctx, key, set)
		readyPods, desired = set.Status.ReadyReplicas, ptr.Deref(set.Spec.Replicas, 0)
	case "StatefulSet":
		set := &appsv1.StatefulSet{}
		err = c.Get(ctx, key, set)
		readyPods, desired = set.Status.ReadyReplicas, ptr.Deref(set.Spec.Replicas, 0)
	case "ReplicationController":
		controller := &corev1.ReplicationController{}
		err = c.Get(ctx, key, controller)
		readyPods, desired = controller.Status.ReadyReplicas, ptr.Deref(controller.Spec.Replicas, 0)
	}
	if client.IgnoreNotFound(err) != nil {
		return 0, 0, fmt.Errorf("reading %s %s: %w", workload.Kind, key, err)
	}
	return readyPods, desired, nil
}
