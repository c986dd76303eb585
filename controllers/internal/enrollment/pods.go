package enrollment

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/enroll"
	"github.com/capkops/capkops/internal/maintenance/record"
)

const (
	fieldOwner = "capkops-enrollment"
	// The pods live for seconds, so they are polled and not watched.
	podPoll = time.Second
	// stuckPodPoll is for those that a kubelet which is down has yet to let go.
	stuckPodPoll = 30 * time.Second
)

func (s *scope) workloadClient(ctx context.Context) (client.Client, error) {
	workload, err := s.Clusters.GetUncachedClient(ctx, s.key)
	if err != nil {
		return nil, err
	}
	return client.WithFieldOwner(workload, fieldOwner), nil
}

func (ro *round) readPods(ctx context.Context) error {
	pods := &corev1.PodList{}
	if err := ro.workload.List(ctx, pods, client.InNamespace(enroll.PodNamespace), client.MatchingLabels(ro.settings.PodLabels())); err != nil {
		return fmt.Errorf("listing the pods that enroll nodes: %w", nodestate.Explain(err))
	}
	ro.pods = make(map[string]*corev1.Pod, len(pods.Items))
	for i := range pods.Items {
		pod := &pods.Items[i]
		if ro.pods[pod.Name] = pod; pod.DeletionTimestamp.IsZero() {
			ro.running++
		}
	}
	return nil
}

func (ro *round) pollPods() {
	for _, pod := range ro.pods {
		if deadline := pod.DeletionTimestamp; deadline == nil || ro.Clock.Now().Before(deadline.Time) {
			ro.wakeIn(podPoll)
		}
		ro.wakeIn(stuckPodPoll)
	}
}

// startPod creates the pod and notes it in the KopsNode. If the manager stops in between, the pod is deleted and made again.
func (ro *round) startPod(ctx context.Context, object *bootstrapv1.KopsNode, step enroll.Step) (*bootstrapv1.KopsNode, error) {
	if err := ro.workload.Create(ctx, step.Start); err != nil {
		ro.failures[object.Spec.NodeUID] = step.Failure.Next(step.Revision, explainRefusal(err), ro.Clock.Now())
		return nil, errStale
	}
	ro.running++
	ctrl.LoggerFrom(ctx).Info("Created a privileged pod", "node", object.Spec.NodeName, "state", object.Spec.Enrollment.State, "image", step.Start.Spec.Containers[0].Image)
	updated := object.DeepCopy()
	updated.Spec.Enrollment.Pod = bootstrapv1.KopsNodeEnrollmentPod{UID: step.Start.UID, Revision: step.Revision}
	// No lock: only this controller writes the field, and a conflict would waste the pod.
	if err := ro.Client.Patch(ctx, updated, client.MergeFrom(object)); err != nil {
		return nil, fmt.Errorf("noting the pod in the KopsNode: %w", err)
	}
	return updated, nil
}

func explainRefusal(err error) string {
	switch text := err.Error(); {
	case apierrors.IsForbidden(err) && strings.Contains(text, `cannot create resource "pods"`):
		return "the user in the cluster's kubeconfig Secret may not create pods in " + enroll.PodNamespace + ": apply workload-rbac-enroll.yaml to the workload cluster"
	case apierrors.IsAlreadyExists(err):
		return fmt.Sprintf("a pod that this manager did not create is in the way (%s): delete it", text)
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return fmt.Sprintf("the workload cluster refuses the pod (%s): allow privileged pods in %s", record.TruncateTo(text, 600), enroll.PodNamespace)
	}
	return "the pod could not be created: " + nodestate.Explain(err).Error()
}

// deletePod leaves a running pod its grace period: until the kubelet confirms its end, no other may start.
func (ro *round) deletePod(ctx context.Context, pod *corev1.Pod) error {
	if err := ro.workload.Delete(ctx, pod, client.Preconditions{UID: &pod.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting pod %s/%s: %w", pod.Namespace, pod.Name, nodestate.Explain(err))
	}
	ro.running--
	return nil
}

// deleteStrayPods deletes those that are for none of the Nodes given.
func (ro *round) deleteStrayPods(ctx context.Context, nodes map[types.UID]bool) {
	expected := make(map[string]bool, len(nodes))
	for uid := range nodes {
		expected[enroll.PodName(uid)] = true
	}
	for name, pod := range ro.pods {
		if !expected[name] && pod.DeletionTimestamp.IsZero() {
			ro.note(pod.Spec.NodeName, ro.deletePod(ctx, pod))
		}
	}
}
