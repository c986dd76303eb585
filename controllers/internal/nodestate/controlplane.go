package nodestate

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// ControlPlaneWait reads the control plane's Nodes and pods afresh, and says why it cannot do without one of them.
func (s *Scope) ControlPlaneWait(ctx context.Context, nodeName string) (record.Wait, error) {
	workload, err := s.Workload(ctx)
	if err != nil {
		return record.Wait{}, err
	}
	seen := run.ControlPlane{Etcd: s.ControlPlane.Status.EtcdClusters}
	components, err := labels.NewRequirement(run.ComponentLabel, selection.In, run.Components(seen.Etcd))
	if err != nil {
		return record.Wait{}, fmt.Errorf("selecting the pods of etcd: %w", err)
	}
	seen.Pods, err = drain.PodsByNode(ctx, workload, client.InNamespace(metav1.NamespaceSystem), client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*components)})
	if err != nil {
		return record.Wait{}, Explain(err)
	}
	// A Node that the cache lacks is missed among etcd's members.
	cached, err := s.listNodes(ctx)
	if err != nil {
		return record.Wait{}, err
	}
	var names []string
	for i := range cached {
		if n := &cached[i]; run.IsControlPlane(n) || len(seen.Pods[n.Name]) > 0 {
			names = append(names, n.Name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		var n *corev1.Node
		if n, err = s.ReadNode(ctx, name, true); err != nil {
			return record.Wait{}, err
		} else if n != nil {
			seen.Nodes = append(seen.Nodes, n)
		}
	}
	return seen.Wait(nodeName, s.client.Clock.Now()), nil
}
