package protocol

import (
	"crypto/ed25519"
	"slices"
)

const recordDomain = "capkops record\n"

// SignRecord seals what the manager leaves on a Node for itself. No agent reads it.
func SignRecord(payload []byte, key ed25519.PrivateKey) string {
	return join(payload, ed25519.Sign(key, slices.Concat([]byte(recordDomain), payload)))
}

// VerifyRecord returns the payload if one of the keys signed it.
func VerifyRecord(sealed string, trusted []ed25519.PublicKey) ([]byte, bool) {
	payload, signature, ok := split(sealed)
	if !ok || !signedByAny(trusted, slices.Concat([]byte(recordDomain), payload), signature) {
		return nil, false
	}
	return payload, true
}
