package workload

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// peekTimeout ends only the wait for a cache to fill. A filled cache answers regardless.
const peekTimeout = 5 * time.Millisecond

// PeekNode reads a Node from the cluster's cache, and fails with a timeout if that is still filling.
func (g *Gate) PeekNode(ctx context.Context, cluster client.ObjectKey, name string) (*corev1.Node, error) {
	remote, err := g.Clusters.GetClient(ctx, cluster)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, peekTimeout)
	defer cancel()
	node := &corev1.Node{}
	if err := remote.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
		return nil, err
	}
	return node, nil
}

// Node reads a Node from the cluster's cache. It counts as a caller only while that is filling.
func (g *Gate) Node(ctx context.Context, cluster client.ObjectKey, name string) (*corev1.Node, error) {
	node, err := g.PeekNode(ctx, cluster, name)
	if !apierrors.IsTimeout(err) {
		return node, err
	}
	node = &corev1.Node{}
	return node, g.Do(ctx, cluster, func(ctx context.Context, remote client.Client) error {
		return remote.Get(ctx, client.ObjectKey{Name: name}, node)
	})
}
