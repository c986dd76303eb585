package run

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// podStartGrace is how long a pod that is new, or was not ready when the soak began, may take to become ready on a canary.
const podStartGrace = 5 * time.Minute

var troubleConditions = []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable}

// Health is a canary node and its unfinished pods, both read afresh.
type Health struct {
	Node *corev1.Node
	Pods []corev1.Pod
	// Peer is a node of the same group that is no canary, if there is one. Only the start of a soak needs it.
	Peer *Health
}

// Baseline is how a canary node was when its soak began.
type Baseline struct {
	Time metav1.Time `json:"time"`
	// ReadySince shows an outage that came and went between two looks, whatever the node's clock says.
	ReadySince metav1.Time `json:"readySince,omitzero"`
	// Excused names the conditions and pods that were unhealthy already, and on the peer too.
	Excused []string `json:"excused,omitempty"`
	// Awaited names those that were unhealthy on the canary alone. An earlier try of the same change may have broken them.
	Awaited []string `json:"awaited,omitempty"`
}

// Baseline begins a soak.
func (h Health) Baseline(now time.Time) Baseline {
	baseline := Baseline{Time: record.Timestamp(now), ReadySince: ReadyCondition(h.Node).LastTransitionTime}
	for _, name := range h.unhealthy(now) {
		if h.Peer != nil && slices.Contains(h.Peer.unhealthy(now), name) {
			baseline.Excused = append(baseline.Excused, name)
		} else {
			baseline.Awaited = append(baseline.Awaited, name)
		}
	}
	return baseline
}

func (h Health) unhealthy(now time.Time) []string {
	names := h.trouble()
	for i := range h.Pods {
		if pod := &h.Pods[i]; ownPodName(pod) != "" && (!PodReady(pod) || crashLooping(pod, now)) {
			names = append(names, ownPodName(pod))
		}
	}
	return names
}

// Fault says how the node is worse off than at the baseline, or nothing.
func (h Health) Fault(baseline Baseline, now time.Time) string {
	if !Ready(h.Node) {
		return "its Node is not Ready"
	}
	for _, condition := range h.trouble() {
		if !slices.Contains(baseline.Excused, condition) {
			return "its Node has " + condition
		}
	}
	for i := range h.Pods {
		pod := &h.Pods[i]
		if baseline.watches(pod) && !PodReady(pod) && !starting(pod, baseline, now) {
			return fmt.Sprintf("pod %s/%s %s", pod.Namespace, pod.Name, whyUnhealthy(pod, now))
		}
	}
	return ""
}

// Interruption says what has failed since the baseline, although it may be healthy again, or nothing.
func (h Health) Interruption(baseline Baseline) string {
	if since := ReadyCondition(h.Node).LastTransitionTime; !since.Equal(&baseline.ReadySince) {
		return "its Node was not Ready until " + since.UTC().Format(time.RFC3339)
	}
	for i := range h.Pods {
		if pod := &h.Pods[i]; baseline.watches(pod) && lastExit(pod).After(baseline.Time.Time) {
			return fmt.Sprintf("a container of pod %s/%s has restarted", pod.Namespace, pod.Name)
		}
	}
	return ""
}

// Starting reports whether a pod has yet to become ready, so that its health is not known.
func (h Health) Starting(baseline Baseline, now time.Time) bool {
	return slices.ContainsFunc(h.Pods, func(pod corev1.Pod) bool {
		return baseline.watches(&pod) && !PodReady(&pod) && starting(&pod, baseline, now)
	})
}

func starting(pod *corev1.Pod, baseline Baseline, now time.Time) bool {
	if !pod.CreationTimestamp.Before(&baseline.Time) {
		return now.Before(pod.CreationTimestamp.Add(podStartGrace))
	}
	return slices.Contains(baseline.Awaited, ownPodName(pod)) && now.Before(baseline.Time.Add(podStartGrace))
}

func (h Health) trouble() (names []string) {
	for _, condition := range h.Node.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && slices.Contains(troubleConditions, condition.Type) {
			names = append(names, string(condition.Type))
		}
	}
	return names
}

// watches leaves out the pods of applications, which fail for reasons of their own.
func (b Baseline) watches(pod *corev1.Pod) bool {
	name := ownPodName(pod)
	return name != "" && pod.DeletionTimestamp == nil && !slices.Contains(b.Excused, name)
}

// ownPodName names a static pod or a DaemonSet's pod alike on every node. It is empty for other pods.
func ownPodName(pod *corev1.Pod) string {
	if set := drift.DaemonSetOf(pod); set.Name != "" {
		return set.String()
	}
	if metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) {
		return pod.Namespace + "/" + strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)
	}
	return ""
}

// crashLooping catches a pod in the moment for which it is ready. An upgrade itself restarts kube-proxy, but only once.
func crashLooping(pod *corev1.Pod, now time.Time) bool {
	const shortRun = time.Minute
	return whyUnhealthy(pod, now) != "" && slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		ended := status.LastTerminationState.Terminated
		return ended != nil && ended.FinishedAt.Sub(ended.StartedAt.Time) < shortRun
	})
}

func lastExit(pod *corev1.Pod) (latest time.Time) {
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.LastTerminationState.Terminated; ended != nil && ended.FinishedAt.After(latest) {
			latest = ended.FinishedAt.Time
		}
	}
	return latest
}
