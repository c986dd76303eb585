package target

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/problem"
)

// Users' Secrets are not watched, which would mean holding all of them in memory. Remembering
// each for a moment lets a burst of Machines share one read.
const fileSecretLifetime = 2 * time.Second

func (r *Resolver) fileContents(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, config *bootstrapv1.KopsConfig) (map[string][]byte, error) {
	contents := map[string][]byte{}
	for _, file := range config.Spec.Files {
		if file.ContentFrom == nil {
			continue
		}
		ref := file.ContentFrom.Secret
		if slices.Contains(guardedSecrets(controlPlane), ref.Name) {
			return nil, problem.New(bootstrapv1.FileSecretInvalidReason,
				"file %s may not come from Secret %s, which gives control of the whole cluster: use a Secret of its own", file.Path, ref.Name)
		}
		data, err := r.secretData(ctx, client.ObjectKey{Namespace: config.Namespace, Name: ref.Name})
		if apierrors.IsNotFound(err) {
			return nil, problem.New(bootstrapv1.FileSecretInvalidReason,
				"file %s comes from Secret %s, which does not exist: create it in namespace %s", file.Path, ref.Name, config.Namespace)
		} else if err != nil {
			return nil, fmt.Errorf("reading Secret %s for file %s: %w", ref.Name, file.Path, err)
		}
		content, ok := data[ref.Key]
		if !ok {
			return nil, problem.New(bootstrapv1.FileSecretInvalidReason,
				"file %s comes from key %q of Secret %s, which has only %q: add the key or correct its name",
				file.Path, ref.Key, ref.Name, slices.Sorted(maps.Keys(data)))
		}
		contents[file.Path] = content
	}
	return contents, nil
}

func guardedSecrets(controlPlane *controlplanev1.KopsManagedControlPlane) []string {
	cluster, _ := capi.ClusterKey(controlPlane)
	return []string{
		secrets.SigningKeyName(controlPlane).Name,
		secret.Name(cluster.Name, secret.Kubeconfig),
		controlPlane.Spec.StateStore.CredentialsSecretName,
	}
}

// ForgetFileSecrets lets a request see an edit that was made a moment before it.
func (r *Resolver) ForgetFileSecrets() { r.fileEpoch.Add(1) }

func (r *Resolver) secretData(ctx context.Context, key client.ObjectKey) (map[string][]byte, error) {
	entry := [...]any{key, r.fileEpoch.Load()}
	if data, ok := r.fileSecrets.Get(entry); ok {
		return data.(map[string][]byte), nil
	}
	source := &corev1.Secret{}
	if err := r.liveSecrets.Get(ctx, key, source); err != nil {
		return nil, err
	}
	r.fileSecrets.Set(entry, source.Data, fileSecretLifetime)
	return source.Data, nil
}
