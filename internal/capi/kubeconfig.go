package capi

import (
	"errors"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/capkops/capkops/internal/yamlinput"
)

// RESTConfig reads a kubeconfig that a tenant may have written. It refuses one that would have
// its reader run a command, or send one of its own files to the tenant's server.
func RESTConfig(kubeconfig []byte) (*rest.Config, error) {
	config, err := yamlinput.Kubeconfig(kubeconfig)
	if errors.Is(err, yamlinput.ErrTooLarge) {
		return nil, err
	}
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
