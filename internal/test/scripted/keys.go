package scripted

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// TrustedKeys returns the keys that a control plane has its agents trust.
func TrustedKeys(ctx context.Context, reader client.Reader, name client.ObjectKey) (keys []ed25519.PublicKey, err error) {
	controlPlane := &controlplanev1.KopsManagedControlPlane{}
	if err := reader.Get(ctx, name, controlPlane); err != nil {
		return nil, err
	}
	for encoded := range strings.SplitSeq(controlPlane.Annotations[controlplanev1.TrustedKeysAnnotation], ",") {
		key, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || len(key) != ed25519.PublicKeySize {
			return nil, fmt.Errorf("the control plane's trusted key %q is not a key", encoded)
		}
		keys = append(keys, key)
	}
	return keys, nil
}
