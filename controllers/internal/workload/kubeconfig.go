package workload

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/capi"
)

// checkedKubeconfigs gives the ClusterCache only kubeconfig Secrets that RESTConfig accepts.
type checkedKubeconfigs struct{ client.Reader }

func (c checkedKubeconfigs) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	if err := c.Reader.Get(ctx, key, object, opts...); err != nil {
		return err
	}
	if source, ok := object.(*corev1.Secret); ok {
		if _, err := capi.RESTConfig(source.Data[secret.KubeconfigDataName]); err != nil {
			return fmt.Errorf("refusing Secret %s: %w", key, err)
		}
	}
	return nil
}
