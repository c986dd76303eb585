package faketargets

import (
	"cmp"
	"context"
	"crypto/ed25519"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
)

// Targets answers as a state store would.
type Targets struct {
	// Managed is the version of every Machine. If it is empty, each has the one in its spec.
	Managed string
	Cloud   string
	// Err is what Configuration fails with.
	Err error
}

// Version returns the version that the Machine should have.
func (t *Targets) Version(_ context.Context, _ *controlplanev1.KopsManagedControlPlane, machine *clusterv1.Machine) (string, bool, error) {
	return cmp.Or(t.Managed, machine.Spec.Version), t.Managed != "", nil
}

// Configuration returns the version and the config's files.
func (t *Targets) Configuration(_ context.Context, _ *controlplanev1.KopsManagedControlPlane, config *bootstrapv1.KopsConfig, version string) (node.Configuration, error) {
	configuration := node.Configuration{KubernetesVersion: version, Digest: "digest-" + version}
	for _, file := range config.Spec.Files {
		configuration.Files = append(configuration.Files, node.File{Path: file.Path, Content: []byte(file.Content)})
	}
	return configuration, t.Err
}

// CloudProvider returns Cloud.
func (t *Targets) CloudProvider(context.Context, *controlplanev1.KopsManagedControlPlane) (string, error) {
	return t.Cloud, nil
}

// CreateSigningKey gives a control plane its key, and returns what its agents trust.
func CreateSigningKey(ctx context.Context, c client.Client, controlPlane *controlplanev1.KopsManagedControlPlane) ([]ed25519.PublicKey, error) {
	data, err := secrets.GenerateSigningKey()
	if err != nil {
		return nil, err
	}
	name := secrets.SigningKeyName(controlPlane)
	if err := c.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, Data: data}); err != nil {
		return nil, err
	}
	key, err := secrets.LoadSigningKey(ctx, c, controlPlane)
	if err != nil {
		return nil, err
	}
	return []ed25519.PublicKey{key.Public().(ed25519.PublicKey)}, nil
}
