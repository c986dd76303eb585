package generate

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"math/rand/v2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/launch"
)

// roomToGrow is what new user data must have to spare, in bytes that do not compress. It covers the
// second CA certificate and signing key of a rotation.
const roomToGrow = 1200

// Store is a cluster as read from its state store.
type Store struct {
	snapshot     *bootstrap.Snapshot
	sshKeys      [][]byte
	url          string
	apiAddresses []string
}

// Read reads a cluster. Its user data is rendered only to be measured, so made-up digests spare
// fetching nodeup's.
func Read(ctx context.Context, source bootstrap.Source) (_ *Store, err error) {
	s := &Store{apiAddresses: source.APIAddresses}
	if s.url, err = bootstrap.CleanStoreURL(source.StateStore); err != nil {
		return nil, err
	}
	source.Nodeup = nil
	for _, binary := range likeBinaries("nodeup") {
		source.Nodeup = append(source.Nodeup, controlplanev1.Binary{Architecture: binary.Architecture, SHA256: binary.SHA256})
	}
	if s.snapshot, err = bootstrap.Read(ctx, source); err != nil {
		return nil, err
	}
	s.sshKeys, err = bootstrap.ReadSSHKeys(ctx, source)
	return s, err
}

func (s *Store) launch(group string) (*launch.Group, error) {
	return s.snapshot.Launch(group, s.sshKeys)
}

// noise is the same for the same name, and does not compress.
func noise(name string, length int) []byte {
	var seed [32]byte
	copy(seed[:], name)
	content := make([]byte, length)
	_, _ = rand.NewChaCha8(seed).Read(content) // It cannot fail.
	return content
}

// likeBinaries take as much room in user data as a release's.
func likeBinaries(name string) (binaries []node.Artifact) {
	for _, architecture := range []string{"amd64", "arm64"} {
		binaries = append(binaries, node.Artifact{
			Architecture: architecture, SHA256: fmt.Sprintf("%x", noise(name+architecture, 32)),
			URLs: []string{"https://releases.example/capkops/capkops/releases/download/v10.10.10/" + name + "-linux-" + architecture},
		})
	}
	return binaries
}

// tryRender renders as the manager would, with spare bytes added.
func tryRender(group *bootstrap.Group, spec bootstrapv1.KopsConfigSpec, spare int) error {
	request := bootstrap.Request{Spec: spec, AwaitPackages: true, Agent: &bootstrap.Agent{
		Binaries: likeBinaries("capkops-agent"), TrustedKeys: []ed25519.PublicKey{noise("key", ed25519.PublicKeySize)},
	}}
	if spare > 0 {
		request.Spec.Files = []bootstrapv1.File{{Path: "/spare", ContentFrom: &bootstrapv1.FileSource{}}}
		request.FileContents = map[string][]byte{"/spare": noise("spare", spare)}
	}
	_, err := group.Render(request)
	return err
}

func reasonOf(err error) string {
	if known, ok := errors.AsType[*bootstrap.Error](err); ok {
		return known.Reason
	}
	return ""
}

// config picks a configuration that renders: Pinned if it can be. One that exists stays as it is
// while its source works, since a change would drift every node.
func (b *builder) config(ctx context.Context, group *launch.Group, existing *bootstrapv1.KopsConfigSpec) (bootstrapv1.KopsConfigSpec, error) {
	spec, spare := bootstrapv1.KopsConfigSpec{InstanceGroup: group.Name}, roomToGrow
	if existing != nil {
		spec, spare = *existing, 0
	}
	trial := bootstrapv1.KopsConfigSpec{DockerConfig: spec.DockerConfig, MaxUserDataBytes: spec.MaxUserDataBytes, Agent: spec.Agent}
	if spec.ConfigSource != bootstrapv1.ConfigSourceServed && group.HasDockerConfig && spec.DockerConfig == "" {
		spec.ConfigSource = bootstrapv1.ConfigSourceServed
		if existing != nil {
			b.warn("group %s changes to configSource Served, since the cluster now has a dockerconfig secret: its nodes will show as drifted", group.Name)
		}
	}
	renderer, err := b.store.snapshot.Group(ctx, group.Name, "")
	if reasonOf(err) == bootstrapv1.DigestUnavailableReason {
		b.warn("the size of the user data of group %s is not checked: %v", group.Name, err)
		return spec, nil
	} else if err != nil {
		return spec, err
	}
	if spec.ConfigSource != bootstrapv1.ConfigSourceServed {
		if err := tryRender(renderer, trial, spare); reasonOf(err) != bootstrapv1.UserDataTooLargeReason {
			return spec, err
		}
		spec.ConfigSource = bootstrapv1.ConfigSourceServed
		b.warn("group %s gets configSource Served, since its configuration leaves no room in the user data: "+
			"its nodes always have the store's Kubernetes version, taints and kubelet settings", group.Name)
	}
	trial.ConfigSource = spec.ConfigSource
	if err := tryRender(renderer, trial, 0); reasonOf(err) == bootstrapv1.UserDataTooLargeReason {
		return spec, errors.New("its user data is over the cloud's limit even with configSource Served: move some of its additionalUserData into fileAssets or hooks")
	} else if err != nil {
		return spec, err
	}
	return spec, checkServable(existing)
}

func checkServable(existing *bootstrapv1.KopsConfigSpec) error {
	if existing != nil && (len(existing.Taints) > 0 || existing.Kubelet != nil) {
		return errors.New("it needs configSource Served, which rules out the taints and kubelet settings of its KopsConfigTemplate: move those to the kOps instance group")
	}
	return nil
}
