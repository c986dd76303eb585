// Package protocol seals and opens what the manager and the agent pass each other in Node annotations.
//
// A sealed message is base64url(JSON) "." base64url(proof). The proof covers a prefix that names
// the kind of message, so that one kind cannot pass for another.
package protocol

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/capkops/capkops/api/node"
)

const (
	planDomain   = "capkops plan\n"
	reportDomain = "capkops report\n"
)

var encoding = base64.RawURLEncoding.Strict()

// Sign returns the value of the plan annotation.
func Sign(p node.Plan, key ed25519.PrivateKey) (string, error) {
	payload, err := json.Marshal(p)
	if err != nil {
		return "", fmt.Errorf("encoding the plan: %w", err)
	}
	return join(payload, ed25519.Sign(key, slices.Concat([]byte(planDomain), payload))), nil
}

// Verify returns the plan if one of the keys signed it. It parses nothing that is unsigned.
func Verify(sealed string, trusted []ed25519.PublicKey) (node.Plan, error) {
	payload, signature, ok := split(sealed)
	if !ok {
		return node.Plan{}, errors.New("the plan is not signed")
	}
	if !signedByAny(trusted, slices.Concat([]byte(planDomain), payload), signature) {
		return node.Plan{}, errors.New("the plan was altered, or signed by a key that this node does not trust")
	}
	var p node.Plan
	if err := json.Unmarshal(payload, &p); err != nil {
		return node.Plan{}, fmt.Errorf("decoding the plan: %w", err)
	}
	if p.Format != node.Format {
		return node.Plan{}, fmt.Errorf("the plan has format %d and this agent reads format %d: replace the Machine", p.Format, node.Format)
	}
	return p, nil
}

func signedByAny(trusted []ed25519.PublicKey, message, signature []byte) bool {
	return slices.ContainsFunc(trusted, func(key ed25519.PublicKey) bool {
		return len(key) == ed25519.PublicKeySize && ed25519.Verify(key, message, signature)
	})
}

// SealReport returns the value of the applied annotation.
func SealReport(r node.Report, reportKey []byte) (string, error) {
	payload, err := json.Marshal(r)
	if err != nil {
		return "", fmt.Errorf("encoding the report: %w", err)
	}
	return join(payload, reportMAC(payload, reportKey)), nil
}

// OpenReport returns the report if it was sealed with the key.
func OpenReport(sealed string, reportKey []byte) (node.Report, error) {
	payload, mac, ok := split(sealed)
	if !ok || len(reportKey) == 0 || !hmac.Equal(mac, reportMAC(payload, reportKey)) {
		return node.Report{}, errors.New("the report does not come from this run's agent")
	}
	var r node.Report
	if err := json.Unmarshal(payload, &r); err != nil {
		return node.Report{}, fmt.Errorf("decoding the report: %w", err)
	}
	return r, nil
}

func reportMAC(payload, key []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(reportDomain))
	mac.Write(payload)
	return mac.Sum(nil)
}

func join(payload, proof []byte) string {
	return encoding.EncodeToString(payload) + "." + encoding.EncodeToString(proof)
}

func split(sealed string) (payload, proof []byte, ok bool) {
	left, right, found := strings.Cut(sealed, ".")
	payload, payloadErr := encoding.DecodeString(left)
	proof, proofErr := encoding.DecodeString(right)
	return payload, proof, found && payloadErr == nil && proofErr == nil
}
