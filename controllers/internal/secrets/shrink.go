package secrets

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// digestPrefix makes a key that the API server refuses, so that no shrunken Secret can be stored.
const digestPrefix = "sha256/"

// Shrink replaces a Secret's values with their digests, for a cache that would otherwise hold
// every Machine's user data. [Holds] and [Secrets.Update] take either form.
func Shrink(secret *corev1.Secret) {
	if !isShrunken(secret) {
		secret.Data = digests(secret.Data)
	}
}

// Holds reports whether the Secret has just this data.
func Holds(secret *corev1.Secret, data map[string][]byte) bool {
	if isShrunken(secret) {
		data = digests(data)
	}
	return maps.EqualFunc(secret.Data, data, bytes.Equal)
}

func isShrunken(secret *corev1.Secret) bool {
	_, marked := secret.Data[digestPrefix]
	return marked
}

func digests(data map[string][]byte) map[string][]byte {
	shrunken := map[string][]byte{digestPrefix: nil}
	for key, value := range data {
		sum := sha256.Sum256(value)
		shrunken[digestPrefix+key] = slices.Clone(sum[:])
	}
	return shrunken
}
