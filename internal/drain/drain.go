// Package drain moves pods off a node, and tells when they are healthy again. No call waits for a pod.
package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// evictionTimeout cuts short client-go, which sleeps and retries when told to come back later.
const evictionTimeout = 2 * time.Second

// Pods returns the pods on a node that have not finished, in a fixed order.
func Pods(ctx context.Context, c client.Reader, nodeName string) ([]corev1.Pod, error) {
	list := &corev1.PodList{}
	if err := c.List(ctx, list, client.MatchingFields{"spec.nodeName": nodeName}); err != nil {
		return nil, fmt.Errorf("listing the pods of Node %s: %w", nodeName, err)
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return cmp.Compare(Name(&a), Name(&b)) })
	return pods, nil
}

// Name is namespace/name.
func Name(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// MustLeave returns the pods that a drain waits for. A terminating pod whose grace period ended
// before giveUp is not among them; the zero time gives up on none.
func MustLeave(pods []corev1.Pod, giveUp time.Time) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
		return stays(&pod) || (pod.DeletionTimestamp != nil && pod.DeletionTimestamp.Time.Before(giveUp))
	})
}

func stays(pod *corev1.Pod) bool {
	return ownerOf(pod).Kind == daemonSet || metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) ||
		strings.EqualFold(pod.Labels[clusterv1.PodDrainLabel], string(clusterv1.MachineDrainRuleDrainBehaviorSkip))
}

// Evict asks once for each pod to go, and says of each why it cannot or that it is leaving.
func Evict(ctx context.Context, c client.Client, pods []corev1.Pod) (blocked, leaving []string) {
	budgets := budgetFinder{client: c, byNamespace: map[string][]policyv1.PodDisruptionBudget{}}
	refusing := map[string]bool{}
	for i := range pods {
		pod := &pods[i]
		if pod.DeletionTimestamp != nil {
			leaving = append(leaving, fmt.Sprintf("pod %s is terminating", Name(pod)))
			continue
		}
		// A PodDisruptionBudget that has refused one ready pod refuses the rest, and each refusal may be slow.
		var budget string
		if len(refusing) > 0 {
			budget = budgets.of(ctx, pod)
		}
		if !refusing[budget] || !ready(pod) {
			err := evict(ctx, c, pod)
			if err == nil {
				leaving = append(leaving, fmt.Sprintf("pod %s is terminating", Name(pod)))
				continue
			}
			if budget = budgets.of(ctx, pod); budget == "" || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
				blocked = append(blocked, fmt.Sprintf("pod %s cannot be evicted: %v", Name(pod), err))
				continue
			}
			refusing[budget] = true
		}
		blocked = append(blocked, fmt.Sprintf("pod %s is held by PodDisruptionBudget %s", Name(pod), budget))
	}
	return blocked, leaving
}

func evict(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, evictionTimeout)
	defer cancel()
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}}
	return ignoreGone(c.SubResource("eviction").Create(ctx, pod, eviction))
}

// Delete removes pods whatever their PodDisruptionBudgets say. They still get their grace periods.
func Delete(ctx context.Context, c client.Client, pods []corev1.Pod) (blocked, leaving []string) {
	for i := range pods {
		pod := &pods[i]
		if pod.DeletionTimestamp == nil {
			if err := ignoreGone(c.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})); err != nil {
				blocked = append(blocked, fmt.Sprintf("pod %s cannot be deleted: %v", Name(pod), err))
				continue
			}
		}
		leaving = append(leaving, fmt.Sprintf("pod %s is terminating", Name(pod)))
	}
	return blocked, leaving
}

// ignoreGone also ignores a conflict, which means that another pod has taken the name.
func ignoreGone(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

type budgetFinder struct {
	client      client.Reader
	byNamespace map[string][]policyv1.PodDisruptionBudget
}

// of names the PodDisruptionBudgets that cover a pod. It only explains a refusal: the API server decides.
func (f budgetFinder) of(ctx context.Context, pod *corev1.Pod) string {
	budgets, listed := f.byNamespace[pod.Namespace]
	if !listed {
		list := &policyv1.PodDisruptionBudgetList{}
		if err := f.client.List(ctx, list, client.InNamespace(pod.Namespace)); err != nil {
			return ""
		}
		budgets, f.byNamespace[pod.Namespace] = list.Items, list.Items
	}
	var names []string
	for _, budget := range budgets {
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
			names = append(names, budget.Namespace+"/"+budget.Name)
		}
	}
	return strings.Join(names, " and ")
}

func ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
