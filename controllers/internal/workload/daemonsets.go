package workload

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/daemonsets"
	"github.com/capkops/capkops/internal/drift"
)

// Each DaemonSet's pods and revisions have these labels. A StatefulSet's pods have the second too.
const (
	daemonPodLabel      = "pod-template-generation"
	daemonRevisionLabel = appsv1.DefaultDaemonSetUniqueLabelKey
)

// cacheFilters keep the caches to what the functions in this file read.
func cacheFilters() map[client.Object]cache.ByObject {
	having := func(label string) labels.Selector {
		requirement, _ := labels.NewRequirement(label, selection.Exists, nil) // Both keys are valid.
		return labels.NewSelector().Add(*requirement)
	}
	return map[client.Object]cache.ByObject{
		&corev1.Pod{}:                {Label: having(daemonPodLabel)},
		&appsv1.ControllerRevision{}: {Label: having(daemonRevisionLabel)},
		&corev1.ConfigMap{}:          {Namespaces: map[string]cache.Config{daemonsets.RootCA.Namespace: {}}, Field: fields.OneTermEqualSelector("metadata.name", daemonsets.RootCA.Name)},
	}
}

// ReadDaemonSets reads what a new node's DaemonSet pods would be made from.
func ReadDaemonSets(ctx context.Context, reader client.Reader) (drift.DaemonSets, error) {
	return daemonsets.Read(ctx, reader)
}

// ReadDaemonPods lists the pods of all DaemonSets. Those from a cache have little but their metadata and their node's name.
func ReadDaemonPods(ctx context.Context, reader client.Reader) ([]corev1.Pod, error) {
	pods := &corev1.PodList{}
	if err := reader.List(ctx, pods, client.HasLabels{daemonPodLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing DaemonSet pods: %w", err)
	}
	return pods.Items, nil
}
