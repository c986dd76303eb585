package controlplane

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/problem"
)

func (r *Reconciler) reconcileSigningKey(ctx context.Context, s *scope) error {
	trusted, err := r.ensureSigningKey(ctx, s)
	if p := problem.From(err); p != nil {
		r.markProblem(s, controlplanev1.SigningKeyReadyCondition, p)
		return nil
	} else if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&s.controlPlane.ObjectMeta, controlplanev1.TrustedKeysAnnotation, trusted)
	markTrue(s, controlplanev1.SigningKeyReadyCondition, controlplanev1.SigningKeyPresentReason, "")
	return nil
}

// ensureSigningKey returns the value of the trusted-keys annotation.
func (r *Reconciler) ensureSigningKey(ctx context.Context, s *scope) (string, error) {
	secret, err := r.Secrets.Get(ctx, secrets.SigningKeyName(s.controlPlane))
	if err != nil {
		return "", err
	}
	if secret == nil {
		if secret, err = r.createSigningKey(ctx, s); err != nil {
			return "", err
		}
	}
	trusted, err := secrets.TrustedKeysAnnotation(secret)
	if err != nil {
		return "", err
	}
	// A key that another controller keeps, such as one synced from a vault, stays that controller's.
	if metav1.GetControllerOfNoCopy(secret) == nil || s.owner().Controls(secret) {
		_, err = r.Secrets.Update(ctx, s.owner(), secret, secrets.Content{})
	} else if secret.Labels[clusterv1.ClusterNameLabel] != s.cluster.Name {
		err = problem.New(controlplanev1.SigningKeyInvalidReason,
			"Secret %s belongs to another controller: have that label it %s=%s", secret.Name, clusterv1.ClusterNameLabel, s.cluster.Name)
	}
	return trusted, err
}

func (r *Reconciler) createSigningKey(ctx context.Context, s *scope) (*corev1.Secret, error) {
	lost, err := r.keyWasLost(ctx, s)
	if err != nil {
		return nil, err
	}
	if lost {
		return nil, secrets.SigningKeyMissing(s.controlPlane)
	}
	data, err := secrets.GenerateSigningKey()
	if err != nil {
		return nil, fmt.Errorf("making a signing key: %w", err)
	}
	secret, err := r.Secrets.Create(ctx, s.owner(), secrets.SigningKeyName(s.controlPlane).Name, secrets.Content{Data: data})
	if err != nil {
		return nil, err
	}
	r.Recorder.Eventf(s.controlPlane, secret, corev1.EventTypeNormal, "SigningKeyCreated", "Adopt",
		"Made the key that signs plans for this cluster's nodes: back up Secret %s", secret.Name)
	return secret, nil
}

// keyWasLost also looks for nodes, because a control plane that was deleted and made again has
// lost the annotation along with the key.
func (r *Reconciler) keyWasLost(ctx context.Context, s *scope) (bool, error) {
	if trusted, ok := s.controlPlane.Annotations[controlplanev1.TrustedKeysAnnotation]; ok {
		return trusted != controlplanev1.TrustedKeysNew, nil
	}
	list := &corev1.SecretList{}
	if err := r.Client.List(ctx, list, client.InNamespace(s.cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: s.cluster.Name}); err != nil {
		return false, fmt.Errorf("looking for the cluster's bootstrap data: %w", err)
	}
	return slices.ContainsFunc(list.Items, func(secret corev1.Secret) bool {
		return secret.DeletionTimestamp.IsZero() && metav1.HasAnnotation(secret.ObjectMeta, node.ConfigurationAnnotation)
	}), nil
}
