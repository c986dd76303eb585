// Package drain moves pods off a node by Cluster API's rules, and tells when they are healthy again.
// No call waits for a pod.
package drain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	capidrain "sigs.k8s.io/cluster-api/core/reconcilers/machine/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Pods returns the pods on a node that have not finished, in a fixed order.
func Pods(ctx context.Context, c client.Reader, nodeName string) ([]corev1.Pod, error) {
	list := &corev1.PodList{}
	if err := c.List(ctx, list, client.MatchingFields{"spec.nodeName": nodeName}); err != nil {
		return nil, fmt.Errorf("listing the pods of Node %s: %w", nodeName, err)
	}
	return unfinished(list.Items), nil
}

// PodsByNode is Pods for every node, in one request.
func PodsByNode(ctx context.Context, c client.Reader, options ...client.ListOption) (map[string][]corev1.Pod, error) {
	list := &corev1.PodList{}
	if err := c.List(ctx, list, options...); err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	byNode := map[string][]corev1.Pod{}
	for _, pod := range unfinished(list.Items) {
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], pod)
	}
	return byNode, nil
}

func unfinished(pods []corev1.Pod) []corev1.Pod {
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return cmp.Compare(name(&a), name(&b)) })
	return pods
}

func name(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// Node is a node to drain.
type Node struct {
	Cluster *clusterv1.Cluster
	// Labels are those of its Machine or its KopsNode, by which MachineDrainRules select.
	Labels map[string]string
	// Pods are as the function of that name returns them.
	Pods []corev1.Pod
	// GiveUp leaves out each terminating pod whose grace period ended before then. The zero time gives up on none.
	GiveUp time.Time
	// Management has the MachineDrainRules, and Workload the Namespaces and the DaemonSets.
	Management client.Client
	Workload   client.Reader
}

// Remaining are the pods that a drain waits for. Its zero value has none.
type Remaining struct{ list capidrain.PodDeleteList }

// Remaining sorts out the node's pods by their cluster.x-k8s.io/drain labels and by the MachineDrainRules.
func (n Node) Remaining(ctx context.Context) (Remaining, error) {
	pods := slices.DeleteFunc(slices.Clone(n.Pods), func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil && pod.DeletionTimestamp.Time.Before(n.GiveUp)
	})
	helper := capidrain.Helper{Client: n.Management, RemoteClient: listedPods{others: n.Workload, pods: pods}}
	list, err := helper.GetPodsForEviction(ctx, n.Cluster, &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: n.Cluster.Namespace, Labels: n.Labels}}, "")
	if err != nil {
		return Remaining{}, err
	}
	return Remaining{list: *list}, nil
}

// listedPods spares Cluster API's helper a second list of the node's pods. It can only read.
type listedPods struct {
	client.Client
	others client.Reader
	pods   []corev1.Pod
}

func (l listedPods) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	return l.others.Get(ctx, key, object, options...)
}

func (l listedPods) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if pods, ok := list.(*corev1.PodList); ok {
		pods.Items = l.pods
		return nil
	}
	return l.others.List(ctx, list, options...)
}

// Count says how many there are.
func (r Remaining) Count() int { return len(r.list.Pods()) }

// Evict asks once for each pod to go whose turn it is, and says of each pod why it cannot or what it waits for.
func (r Remaining) Evict(ctx context.Context, c client.Client) (blocked, leaving []string) {
	helper := capidrain.Helper{RemoteClient: newEvictor(c)}
	// The helper logs every call.
	result := helper.EvictPods(logr.NewContext(ctx, logr.FromContextOrDiscard(ctx).V(4)), &r.list)
	for _, why := range slices.Sorted(maps.Keys(result.PodsFailedEviction)) {
		blocked = append(blocked, describe(result.PodsFailedEviction[why], why)...)
	}
	return blocked, slices.Concat(
		describe(result.PodsToWaitCompletedNow, "is left to complete"),
		describe(result.PodsDeletionTimestampSet, "is terminating"),
		describe(slices.Concat(result.PodsToTriggerEvictionLater, result.PodsToWaitCompletedLater), "comes later in the order of the MachineDrainRules"))
}

func describe(pods []*corev1.Pod, state string) (described []string) {
	for _, pod := range pods {
		described = append(described, "pod "+name(pod)+" "+state)
	}
	return described
}

// Delete removes them all, whatever their order and their PodDisruptionBudgets say. They still get their grace periods.
func (r Remaining) Delete(ctx context.Context, c client.Client) (blocked, leaving []string) {
	for _, pod := range r.list.Pods() {
		if err := Delete(ctx, c, pod); err != nil {
			blocked = append(blocked, err.Error())
		} else {
			leaving = append(leaving, fmt.Sprintf("pod %s is terminating", name(pod)))
		}
	}
	return blocked, leaving
}

// Delete removes a pod, unless it is terminating already.
func Delete(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	if err := ignoreGone(c.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})); err != nil {
		return fmt.Errorf("pod %s cannot be deleted: %w", name(pod), err)
	}
	return nil
}

// ignoreGone also ignores a conflict, which means that another pod has taken the name.
func ignoreGone(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
