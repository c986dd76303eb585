package statestore

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/problem"
)

// request is the part of a control plane's spec that decides what is read.
type request struct {
	source          bootstrap.Source
	credentialsName string
}

func requestOf(controlPlane *controlplanev1.KopsManagedControlPlane) request {
	spec := controlPlane.Spec
	return request{
		credentialsName: spec.StateStore.CredentialsSecretName,
		source: bootstrap.Source{
			StateStore:           spec.StateStore.URL,
			ClusterName:          spec.ClusterName,
			APIAddresses:         spec.APIAddresses,
			Nodeup:               spec.Nodeup,
			KubernetesReleaseURL: spec.KubernetesReleaseURL,
		},
	}
}

// authorize returns the source with the credentials that this namespace may use for it.
func (c *Cache) authorize(ctx context.Context, namespace string, req request) (bootstrap.Source, error) {
	source := req.source
	var err error
	if source.StateStore, err = bootstrap.CleanStoreURL(source.StateStore); err != nil {
		return source, err
	}
	if req.credentialsName == "" {
		if !c.allowed.permits(namespace, source.StateStore, source.ClusterName) {
			return source, problem.New(controlplanev1.StoreNotAllowedReason,
				"the manager's own credentials may not open %s/%s for namespace %s: add the store to its --allowed-state-stores, "+
					"or give an S3 key in spec.stateStore.credentialsSecretName", source.StateStore, source.ClusterName, namespace)
		}
		return source, nil
	}
	if !strings.HasPrefix(source.StateStore, "s3://") {
		return source, problem.New(controlplanev1.CredentialsInvalidReason,
			"spec.stateStore.credentialsSecretName suits only s3:// stores: remove it, and list %s in the manager's --allowed-state-stores",
			source.StateStore)
	}
	source.S3, err = c.readCredentials(ctx, client.ObjectKey{Namespace: namespace, Name: req.credentialsName})
	return source, err
}

func (c *Cache) readCredentials(ctx context.Context, key client.ObjectKey) (*bootstrap.S3Credentials, error) {
	secret := &corev1.Secret{}
	if err := c.secrets.Get(ctx, key, secret); apierrors.IsNotFound(err) {
		return nil, problem.New(controlplanev1.CredentialsInvalidReason,
			"Secret %s does not exist: create it with the keys accessKeyID and secretAccessKey", key)
	} else if err != nil {
		return nil, problem.New(bootstrapv1.StoreUnreachableReason, "the store's credentials in Secret %s cannot be read: %v", key, err)
	}
	// Secrets made with echo or from a file end in a newline.
	value := func(name string) string { return strings.TrimSpace(string(secret.Data[name])) }
	for _, name := range []string{"accessKeyID", "secretAccessKey"} {
		if value(name) == "" {
			return nil, problem.New(controlplanev1.CredentialsInvalidReason, "Secret %s has no %s: add that key", key, name)
		}
	}
	return &bootstrap.S3Credentials{
		AccessKeyID:     value("accessKeyID"),
		SecretAccessKey: value("secretAccessKey"),
		SessionToken:    value("sessionToken"),
		Region:          value("region"),
		Endpoint:        value("endpoint"),
	}, nil
}
