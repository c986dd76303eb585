package capi

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

const clusterIndex = "capkops.cluster"

// IndexedClient returns the manager's client, changed to use an index for a list that selects by the
// cluster-name label. That covers the kinds of which there is one for each node.
func IndexedClient(ctx context.Context, mgr ctrl.Manager) (client.Client, error) {
	for _, kind := range []client.Object{&clusterv1.Machine{}, &bootstrapv1.KopsConfig{}, &bootstrapv1.KopsNode{}, &corev1.Secret{}} {
		err := mgr.GetFieldIndexer().IndexField(ctx, kind, clusterIndex, func(object client.Object) []string {
			return []string{object.GetLabels()[clusterv1.ClusterNameLabel]}
		})
		if err != nil {
			return nil, fmt.Errorf("indexing %T: %w", kind, err)
		}
	}
	return byCluster{mgr.GetClient()}, nil
}

type byCluster struct{ client.Client }

func (c byCluster) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	switch list.(type) {
	case *clusterv1.MachineList, *bootstrapv1.KopsConfigList, *bootstrapv1.KopsNodeList, *corev1.SecretList:
		if asked := (&client.ListOptions{}).ApplyOptions(options); asked.LabelSelector != nil && asked.FieldSelector == nil {
			if cluster, exact := asked.LabelSelector.RequiresExactMatch(clusterv1.ClusterNameLabel); exact {
				options = append(slices.Clip(options), client.MatchingFields{clusterIndex: cluster})
			}
		}
	}
	return c.Client.List(ctx, list, options...)
}
