// Package bootstrap turns a kOps state store into the configuration and user data of worker nodes.
//
// [Read] does all the reading of the store. [Snapshot.Group] does the work that an instance group's
// nodes share, and may fetch digests. [Group.Render] is pure and quick.
package bootstrap

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/bootstrap/internal/store"
	"github.com/capkops/capkops/bootstrap/internal/userdata"
)

// Error is a failure that a user can fix. It has a Reason, from the bootstrap API, and a Message
// that names the cause and the fix, is the same each time and holds no secret. Errors of this
// type are returned as *Error.
type Error = problem.Error

// CleanStoreURL returns the one spelling of a state store's URL: no trailing slash, and file://
// before a bare path. It refuses credentials, and whatever could lead out of a directory.
func CleanStoreURL(raw string) (string, error) { return store.CleanURL(raw) }

// CheckVersionSkew fails for a worker that is newer than the control plane, or more than three
// minors behind it.
func CheckVersionSkew(worker, controlPlane string) error {
	workerVersion, err := release.ParseKubernetes(worker)
	if err != nil {
		return err
	}
	controlPlaneVersion, err := release.ParseKubernetes(controlPlane)
	if err != nil {
		return err
	}
	return release.CheckSkew(workerVersion, controlPlaneVersion)
}

// RunsOnce reports whether user data, as a bootstrap Secret holds it, leaves a host alone when it runs
// again. The first release's does not: on Flatcar it takes the node back to its first configuration at each boot.
func RunsOnce(userData []byte) bool { return userdata.RunsOnce(userData) }

// NewHostKey makes the key with which a bare-metal machine signs in to kops-controller.
// The public half belongs in the machine's Host.
func NewHostKey() (privatePEM, publicPEM []byte, err error) {
	key, privatePEM, err := newKey()
	if err != nil {
		return nil, nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, nil, fmt.Errorf("encoding a public key: %w", err)
	}
	return privatePEM, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), nil
}

func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, fmt.Errorf("making a key: %w", err)
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, nil, fmt.Errorf("encoding a key: %w", err)
	}
	return key, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), nil
}
