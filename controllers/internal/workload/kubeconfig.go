package workload

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// RESTConfig reads a kubeconfig that a tenant may have written. It refuses one that would have
// the manager run a program, or send one of its own files to the tenant's server.
func RESTConfig(kubeconfig []byte) (*rest.Config, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		// The parser's message may quote the credentials.
		return nil, errors.New("it is not a kubeconfig")
	}
	for _, user := range config.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil {
			return nil, errors.New("it uses an exec or auth-provider plugin, which Cluster API refuses")
		}
		if user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "" {
			return nil, errors.New("it takes credentials from files")
		}
	}
	for _, cluster := range config.Clusters {
		if cluster.CertificateAuthority != "" {
			return nil, errors.New("it takes its certificate authority from a file")
		}
	}
	restConfig, err := clientcmd.NewNonInteractiveClientConfig(*config, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, errors.New("it has no current context with a server and a user")
	}
	return restConfig, nil
}

// checkedKubeconfigs gives the ClusterCache only kubeconfig Secrets that RESTConfig accepts.
type checkedKubeconfigs struct{ client.Reader }

func (c checkedKubeconfigs) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	if err := c.Reader.Get(ctx, key, object, opts...); err != nil {
		return err
	}
	if kubeconfig, ok := object.(*corev1.Secret); ok {
		if _, err := RESTConfig(kubeconfig.Data[secret.KubeconfigDataName]); err != nil {
			return fmt.Errorf("refusing Secret %s: %w", key, err)
		}
	}
	return nil
}
