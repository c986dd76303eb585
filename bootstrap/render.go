package bootstrap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/kops/upup/pkg/fi"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap/internal/nodeconfig"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/userdata"
)

// Node is a rendered node. It shares no memory with its Group.
type Node struct {
	// UserData is what the machine boots with.
	UserData []byte
	// KopsUserData is kOps's part of that.
	KopsUserData []byte
	// NodeupConfig is the configuration that nodeup will read.
	NodeupConfig  []byte
	InstanceGroup string
	// Labels are the group's applied node labels, with the role and kops.k8s.io/instancegroup.
	Labels map[string]string
	// Taints are the group's and the KopsConfig's.
	Taints []bootstrapv1.Taint
	// SigningCA is the CA keypair that the node asks kops-controller to sign with.
	SigningCA string
	// TrustedCAs are the CA keypairs that the node trusts, oldest first.
	TrustedCAs []string
	// Authorities names the same by fingerprint.
	Authorities node.Authorities
	// Configuration is the same result in the form that an upgrade needs.
	Configuration node.Configuration
	Warnings      []Error
}

// Render makes a node. The same Request always gives the same bytes.
func (g *Group) Render(request Request) (*Node, error) {
	rendered, err := g.Describe(request)
	if err != nil {
		return nil, err
	}
	if request.Spec.MaxUserDataBytes < 0 {
		return nil, invalid("spec.maxUserDataBytes is negative: give a size, or leave it out")
	}
	part, configuration := g.part(request.Spec), rendered.Configuration
	boot := userdata.Boot{
		Proxy: g.kops.Proxy, Files: slices.Clip(configuration.Files),
		PreCommands: request.Spec.PreNodeupCommands, PostCommands: request.Spec.PostNodeupCommands,
		KopsScript: part.Script, Nodeup: g.nodeup, Agent: configuration.Agent,
	}
	if request.AwaitPackages {
		if boot.Files, err = g.filesAwaitingPackages(request); err != nil {
			return nil, err
		}
	}
	if host := request.Host; host != nil {
		if err := host.check(g.state.BareMetal()); err != nil {
			return nil, err
		}
		boot.Hostname = host.Name
		boot.Files = append(boot.Files, privateFile(userdata.HostKeyPath, host.PrivateKey))
	}
	if len(configuration.Agent) > 0 {
		settings, err := g.agentSettings(configuration)
		if err != nil {
			return nil, err
		}
		boot.Files = append(boot.Files, settings)
	}
	if rendered.UserData, err = g.kops.UserData(boot, int(request.Spec.MaxUserDataBytes)); err != nil {
		return nil, err
	}
	rendered.KopsUserData = slices.Clone(part.UserData)
	return rendered, nil
}

// Describe is [Group.Render] without the user data, for a node that already runs. It needs no Host
// and knows no limit on size.
func (g *Group) Describe(request Request) (*Node, error) {
	spec := request.Spec
	files, filesErr := request.files()
	agent, agentErr := request.agent()
	if err := cmp.Or(checkSpec(spec), filesErr, agentErr); err != nil {
		return nil, err
	}
	config, nodeupFiles, err := g.nodeupInput(spec)
	if err != nil {
		return nil, err
	}
	configuration := node.Configuration{
		KubernetesVersion: g.KubernetesVersion(),
		KopsVersion:       g.state.Kops.String(),
		BootConfig:        slices.Clone(g.part(spec).BootConfig),
		Environment:       slices.Clone(g.kops.Environment),
		Files:             append(files, nodeupFiles...),
		NodeupPaths:       slices.Clone(g.config.Paths),
		Nodeup:            cloneArtifacts(g.nodeup),
		Assets:            cloneArtifacts(g.config.Assets),
		Signer:            node.Signer{Address: g.controller.Address, CA: slices.Clone(g.controller.CA)},
	}
	if agent != nil {
		configuration.Agent, configuration.TrustedKeys = cloneArtifacts(agent.Binaries), slices.Clone(agent.TrustedKeys)
	}
	// The nodeup configuration holds the labels. Appending to nil makes an empty list equal to none.
	configuration.Digest, err = digestOf(configuration, config,
		append([]string(nil), spec.PreNodeupCommands...), append([]string(nil), spec.PostNodeupCommands...))
	if err != nil {
		return nil, err
	}
	if spec.ConfigSource != bootstrapv1.ConfigSourceServed {
		// Only after the digest: the first release left the hook in, and its nodes are none the worse for it.
		config = nodeconfig.WithoutLifecycleHook(config)
		configuration.Files[len(configuration.Files)-1].Content = slices.Clone(config)
	}
	return &Node{
		NodeupConfig: slices.Clone(config), InstanceGroup: g.name, Labels: maps.Clone(g.config.Labels), Taints: g.config.TaintsWith(spec.Taints),
		SigningCA: g.signer, TrustedCAs: slices.Clone(g.trustedCAs),
		Authorities:   node.Authorities{Issuer: g.authorities.Issuer, Trusted: slices.Clone(g.authorities.Trusted)},
		Configuration: configuration, Warnings: slices.Clone(g.warnings),
	}, nil
}

func (g *Group) filesAwaitingPackages(request Request) ([]node.File, error) {
	if request.Spec.ConfigSource != bootstrapv1.ConfigSourceServed {
		request.Spec.Taints = append(slices.Clip(request.Spec.Taints), bootstrapv1.Taint{Key: node.PackagesTaint, Effect: "NoSchedule"})
	}
	tainted, err := g.Describe(request)
	if err != nil {
		return nil, err
	}
	return tainted.Configuration.Files, nil
}

func (g *Group) part(spec bootstrapv1.KopsConfigSpec) userdata.Part {
	if spec.ConfigSource == bootstrapv1.ConfigSourceServed {
		return g.served
	}
	return g.pinned
}

// nodeupInput returns nodeup's configuration, and the files that it needs on the host, of which a pinned configuration is the last.
func (g *Group) nodeupInput(spec bootstrapv1.KopsConfigSpec) ([]byte, []node.File, error) {
	if spec.ConfigSource == bootstrapv1.ConfigSourceServed {
		return g.config.Content, nil, g.checkServed(spec)
	}
	config, err := g.pinnedConfig(spec)
	if err != nil {
		return nil, nil, err
	}
	files, err := g.dockerConfig(spec.DockerConfig)
	return config, append(files, privateFile(nodeconfig.PinnedPath(g.name), config)), err
}

func (g *Group) checkServed(spec bootstrapv1.KopsConfigSpec) error {
	switch {
	case g.config.Retargeted():
		return problem.New(bootstrapv1.ServedConflictReason,
			"kops-controller serves Kubernetes %s to instance group %s, not %s: ask for that version, or use configSource Pinned",
			g.config.OwnVersion.Tag(), g.name, g.config.Version.Tag())
	case len(spec.Taints) > 0 || spec.Kubelet != nil:
		return problem.New(bootstrapv1.ServedConflictReason,
			"taints and kubelet cannot take effect with configSource Served: use Pinned, or set them on the kOps instance group")
	case spec.DockerConfig == bootstrapv1.DockerConfigOmit && g.state.DockerConfig != nil:
		return problem.New(bootstrapv1.ServedConflictReason,
			"kops-controller gives the dockerconfig secret to every Served node, so it cannot be omitted: use configSource Pinned, or unset dockerConfig")
	}
	return nil
}

func (g *Group) pinnedConfig(spec bootstrapv1.KopsConfigSpec) ([]byte, error) {
	key, err := digestOf(spec.Taints, spec.Kubelet)
	if err != nil {
		return nil, err
	}
	if config, found := g.pinnedConfigs.Get(key); found {
		return config.([]byte), nil
	}
	if err := checkTaints(spec.Taints); err != nil {
		return nil, err
	}
	config, err := g.config.Pin(g.caBundle, spec.Taints, spec.Kubelet)
	if err == nil {
		g.pinnedConfigs.Add(key, config)
	}
	return config, err
}

// dockerConfig returns the file from which a pinned nodeup takes the registry credentials, if it is to have them.
func (g *Group) dockerConfig(policy bootstrapv1.DockerConfigPolicy) ([]node.File, error) {
	unknown, isUnknown := errors.AsType[*Error](g.state.DockerConfigErr)
	switch {
	case policy == bootstrapv1.DockerConfigOmit:
		return nil, nil
	case isUnknown:
		return nil, problem.New(unknown.Reason,
			"%s. Until its dockerconfig secret can be read, set spec.dockerConfig to Omit or use configSource Served", unknown.Message)
	case g.state.DockerConfig == nil:
		return nil, nil
	case policy == "":
		return nil, problem.New(bootstrapv1.DockerConfigUndecidedReason,
			"cluster %s has a dockerconfig secret, which a Pinned node would not get: set spec.dockerConfig to Embed (it becomes readable in the user data) or Omit, or use configSource Served",
			g.state.Cluster.Name)
	}
	secret, err := json.Marshal(fi.Secret{Data: g.state.DockerConfig})
	if err != nil {
		return nil, fmt.Errorf("encoding the dockerconfig secret: %w", err)
	}
	return []node.File{privateFile(nodeconfig.DockerConfigPath, append(secret, '\n'))}, nil
}

func (g *Group) agentSettings(configuration node.Configuration) (node.File, error) {
	settings := node.AgentSettings{
		Format: node.Format, TrustedKeys: configuration.TrustedKeys, KopsVersion: configuration.KopsVersion, Proxy: g.kops.Proxy,
		Configuration: configuration.Digest, NodeupPaths: configuration.NodeupPaths,
	}
	for _, file := range configuration.Files {
		settings.Files = append(settings.Files, file.Path)
	}
	content, err := json.Marshal(settings)
	if err != nil {
		return node.File{}, fmt.Errorf("encoding the agent's settings: %w", err)
	}
	return privateFile(node.AgentSettingsPath, append(content, '\n')), nil
}

func privateFile(path string, content []byte) node.File {
	return node.File{Path: path, Owner: "root:root", Mode: 0o600, Content: slices.Clone(content)}
}

func cloneArtifacts(artifacts []node.Artifact) []node.Artifact {
	artifacts = slices.Clone(artifacts)
	for i := range artifacts {
		artifacts[i].URLs = slices.Clone(artifacts[i].URLs)
	}
	return artifacts
}
