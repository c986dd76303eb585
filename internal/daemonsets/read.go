// Package daemonsets reads a workload cluster's DaemonSets, for the manager and the CLI alike.
package daemonsets

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/drift"
)

// RootCA is where the controller manager publishes the CAs that pods trust. Every namespace has the same.
var RootCA = client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "kube-root-ca.crt"}

// Read reads what a new node's DaemonSet pods would be made from.
func Read(ctx context.Context, reader client.Reader) (drift.DaemonSets, error) {
	sets, revisions, published := &appsv1.DaemonSetList{}, &appsv1.ControllerRevisionList{}, &corev1.ConfigMap{}
	if err := reader.List(ctx, sets, client.UnsafeDisableDeepCopy); err != nil {
		return drift.DaemonSets{}, fmt.Errorf("listing DaemonSets: %w", err)
	}
	if err := reader.List(ctx, revisions, client.HasLabels{appsv1.DefaultDaemonSetUniqueLabelKey}, client.UnsafeDisableDeepCopy); err != nil {
		return drift.DaemonSets{}, fmt.Errorf("listing ControllerRevisions: %w", err)
	}
	if err := reader.Get(ctx, RootCA, published); client.IgnoreNotFound(err) != nil {
		return drift.DaemonSets{}, fmt.Errorf("reading ConfigMap %s: %w", RootCA, err)
	}
	return drift.NewDaemonSets(sets.Items, revisions.Items, published), nil
}
