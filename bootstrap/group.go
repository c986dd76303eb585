package bootstrap

import (
	"context"
	"fmt"

	"k8s.io/kops/pkg/wellknownports"
	"k8s.io/utils/lru"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap/internal/nodeconfig"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/bootstrap/internal/state"
	"github.com/capkops/capkops/bootstrap/internal/userdata"
	"github.com/capkops/capkops/internal/protocol"
)

// Group is a worker group at one Kubernetes version. It is safe for concurrent use.
type Group struct {
	name     string
	state    *state.State
	config   *nodeconfig.Config
	nodeup   []node.Artifact
	warnings []Error

	signer     string
	trustedCAs []string
	caBundle   []byte
	// authorities and controller say the same for the agent.
	authorities node.Authorities
	controller  node.Signer

	kops           *userdata.Kops
	served, pinned userdata.Part
	// pinnedConfigs holds a configuration for each combination of taints and kubelet settings.
	pinnedConfigs *lru.Cache
}

// Group prepares to render the nodes of a worker group. An empty name means the only one,
// and an empty version for the one that kOps last applied to it. It may fetch digests, so callers
// should keep the result. It leaves [CheckVersionSkew] to them, since the store does not know what
// the control plane runs.
func (s *Snapshot) Group(ctx context.Context, name, kubernetesVersion string) (_ *Group, err error) {
	defer problem.Recover(&err)
	worker, err := s.state.Worker(name)
	if err != nil {
		return nil, err
	}
	options := nodeconfig.Options{
		State: s.stateOf(worker), Group: worker, ReleaseURL: s.settings.ReleaseURL,
		Files: release.Files{Assets: s.state.Cluster.Spec.Assets, OwnCredentials: s.settings.OwnCredentials},
	}
	if kubernetesVersion != "" {
		version, err := release.ParseKubernetes(kubernetesVersion)
		if err != nil {
			return nil, err
		}
		options.Version = &version
	}
	g := &Group{name: worker.Name, state: options.State, signer: s.state.GroupSigner(worker), pinnedConfigs: lru.New(128)}
	g.trustedCAs, g.caBundle = s.state.CA.Trust(g.signer, s.state.Signer())
	g.describeSigner()
	g.warnings = s.warnings(g.signer)
	if g.config, err = nodeconfig.Build(ctx, options); err != nil {
		return nil, err
	}
	if g.nodeup, err = options.Files.Nodeup(ctx, g.state.Kops, s.settings.Nodeup); err != nil {
		return nil, err
	}
	if err := g.buildScripts(ctx, worker, s.settings); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Group) describeSigner() {
	g.authorities.Trusted = protocol.CAFingerprints(g.caBundle)
	if signer := g.state.CA.Find(g.signer); signer != nil {
		g.authorities.Issuer = protocol.CAFingerprints(signer.Certificate)[0]
		g.controller = node.Signer{
			Address: fmt.Sprintf("kops-controller.internal.%s:%d", g.state.Cluster.Name, wellknownports.KopsControllerPort),
			CA:      signer.Certificate,
		}
	}
}

// KubernetesVersion is the version of the group's nodes, such as v1.34.3.
func (g *Group) KubernetesVersion() string { return g.config.Version.Tag() }

func (g *Group) buildScripts(ctx context.Context, worker *state.Group, kept settings) error {
	boot, err := nodeconfig.BuildBoot(g.state, worker, g.caBundle, kept.APIAddresses)
	if err != nil {
		return err
	}
	if boot.Warning != nil {
		g.warnings = append(g.warnings, *boot.Warning)
	}
	if g.kops, err = userdata.NewKops(ctx, g.state.Cluster, worker.Definition, g.nodeup, kept.OwnCredentials); err != nil {
		return err
	}
	if g.served, err = g.kops.Part(boot.Served); err != nil {
		return err
	}
	g.pinned, err = g.kops.Part(boot.Pinned)
	return err
}
