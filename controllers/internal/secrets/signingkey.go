package secrets

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/problem"
)

// The Secret's entries, each an Ed25519 key as PKCS #8 PEM. Agents are told to trust both, and
// only the first signs, which is what lets a key be replaced without a gap.
const (
	signingEntry = "key"
	standbyEntry = "standby"
)

// SigningKeyName names the Secret that holds the control plane's signing key.
func SigningKeyName(controlPlane client.Object) client.ObjectKey {
	return client.ObjectKey{Namespace: controlPlane.GetNamespace(), Name: controlPlane.GetName() + "-signing-key"}
}

// LoadSigningKey returns the key that signs the cluster's plans.
func LoadSigningKey(ctx context.Context, reader client.Reader, controlPlane *controlplanev1.KopsManagedControlPlane) (ed25519.PrivateKey, error) {
	secret := &corev1.Secret{}
	err := reader.Get(ctx, SigningKeyName(controlPlane), secret)
	if apierrors.IsNotFound(err) {
		return nil, SigningKeyMissing(controlPlane)
	} else if err != nil {
		return nil, fmt.Errorf("reading the signing key: %w", err)
	}
	return parseSigningKey(secret, signingEntry)
}

// SigningKeyMissing is the problem of a signing key that is gone.
func SigningKeyMissing(controlPlane client.Object) *problem.Problem {
	return problem.New(controlplanev1.SigningKeyMissingReason,
		"Secret %s, which holds the key that the nodes' agents trust, is missing: restore it from a backup, "+
			"or annotate KopsManagedControlPlane %s with %s=%s to make a new key and then replace the Machines",
		SigningKeyName(controlPlane).Name, controlPlane.GetName(), controlplanev1.TrustedKeysAnnotation, controlplanev1.TrustedKeysNew)
}

// GenerateSigningKey returns the data of a Secret with a new key.
func GenerateSigningKey() (map[string][]byte, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return map[string][]byte{signingEntry: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})}, nil
}

// TrustedKeysAnnotation returns the public halves of the Secret's keys as the trusted-keys annotation holds them.
func TrustedKeysAnnotation(secret *corev1.Secret) (string, error) {
	entries := []string{signingEntry}
	if _, ok := secret.Data[standbyEntry]; ok {
		entries = append(entries, standbyEntry)
	}
	var keys []string
	for _, entry := range entries {
		key, err := parseSigningKey(secret, entry)
		if err != nil {
			return "", err
		}
		keys = append(keys, base64.StdEncoding.EncodeToString(key.Public().(ed25519.PublicKey)))
	}
	return strings.Join(keys, ","), nil
}

// TrustedKeys returns the keys in the control plane's annotation, or none if it is not well formed.
func TrustedKeys(controlPlane client.Object) []ed25519.PublicKey {
	var keys []ed25519.PublicKey
	for encoded := range strings.SplitSeq(controlPlane.GetAnnotations()[controlplanev1.TrustedKeysAnnotation], ",") {
		key, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || len(key) != ed25519.PublicKeySize {
			return nil
		}
		keys = append(keys, key)
	}
	return keys
}

func parseSigningKey(secret *corev1.Secret, entry string) (ed25519.PrivateKey, error) {
	if block, _ := pem.Decode(secret.Data[entry]); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, problem.New(controlplanev1.SigningKeyInvalidReason,
		"%q in Secret %s is not an Ed25519 key in PEM, as `openssl genpkey -algorithm ed25519` makes: restore or correct it", entry, secret.Name)
}
