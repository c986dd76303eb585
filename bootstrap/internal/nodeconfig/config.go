package nodeconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/pkg/systemd"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/bootstrap/internal/state"
	"github.com/capkops/capkops/internal/yamlinput"
)

// Options say which configuration to make.
type Options struct {
	State *state.State
	Group *state.Group
	Files release.Files
	// Version is nil for the group's own.
	Version *release.Kubernetes
	// ReleaseURL holds the Kubernetes releases other than the group's own. It may be empty.
	ReleaseURL string
}

// Config is a worker group's nodeup configuration at one Kubernetes version.
type Config struct {
	// Version is the configuration's, and OwnVersion the one that kops-controller serves.
	Version, OwnVersion release.Kubernetes
	// Content is the configuration before pinning.
	Content []byte
	Labels  map[string]string
	Assets  []node.Artifact
	// Paths are where nodeup may write the file assets and hooks, on any distribution.
	Paths []string

	fields document
	taints []string
}

// Build makes a configuration. It may fetch digests.
func Build(ctx context.Context, options Options) (*Config, error) {
	c := &Config{OwnVersion: options.State.Kubernetes}
	var err error
	if !options.State.BareMetal() {
		if c.OwnVersion, err = release.ParseKopsKubernetes(options.Group.Applied.KubernetesVersion); err != nil {
			return nil, err
		}
	}
	c.Version = c.OwnVersion
	if options.Version != nil && options.Version.Tag() != c.OwnVersion.Tag() {
		c.Version = *options.Version
	}
	if options.State.BareMetal() {
		err = c.buildMetal(ctx, options)
	} else {
		err = c.adoptPublished(ctx, options)
	}
	if err != nil {
		return nil, err
	}
	if c.Content == nil {
		if c.Content, err = yaml.Marshal(c.fields); err != nil {
			return nil, fmt.Errorf("encoding the nodeup configuration: %w", err)
		}
	}
	return c, c.describe(options.Group.Name)
}

// Retargeted says that the configuration is not at the version that kops-controller serves.
func (c *Config) Retargeted() bool { return c.Version.Tag() != c.OwnVersion.Tag() }

func (c *Config) adoptPublished(ctx context.Context, options Options) (err error) {
	if c.fields, err = parse(options.Group.Published); err != nil {
		return unreadable(options.Group.Name)
	}
	// nodeup would retry such a configuration forever. Only the linked minor's types are known.
	if options.State.Kops.Minor == release.Linked.Minor && yamlinput.Unmarshal(options.Group.Published, &nodeup.Config{}) != nil {
		return unreadable(options.Group.Name)
	}
	if !c.Retargeted() {
		c.Content = options.Group.Published
		return nil
	}
	need := fmt.Sprintf("Kubernetes %s, in a group that is at %s,", c.Version.Tag(), c.OwnVersion.Tag())
	if err := options.State.Kops.CheckLinked(need, ", or ask for "+c.OwnVersion.Tag()); err != nil {
		return err
	}
	return c.retarget(ctx, options, c.OwnVersion)
}

func unreadable(group string) error {
	return problem.New(bootstrapv1.StoreObjectInvalidReason,
		"the applied configuration of instance group %s has a field of the wrong type: run kops update cluster --yes, which writes it", group)
}

// describe takes from the configuration what the manager and the agent must know of it.
func (c *Config) describe(group string) error {
	var known struct {
		Assets        map[string][]string
		Images        map[string][]nodeup.Image
		FileAssets    []struct{ Name, Path string }
		Hooks         [][]struct{ Name string }
		KubeletConfig struct {
			NodeLabels map[string]string
			Taints     []string
		}
	}
	// A configuration that was put together here can be larger than any of its sources.
	if err := yamlinput.Unmarshal(c.Content, &known); errors.Is(err, yamlinput.ErrTooLarge) {
		return problem.New(bootstrapv1.StoreObjectTooLargeReason, "the configuration of instance group %s is too large: %v; shorten it with kops edit", group, err)
	} else if err != nil {
		return unreadable(group)
	}
	c.Labels = map[string]string{nodelabels.RoleLabelNode16: "", kops.NodeLabelInstanceGroup: group}
	maps.Copy(c.Labels, known.KubeletConfig.NodeLabels)
	c.taints = known.KubeletConfig.Taints

	for _, architecture := range release.Architectures {
		for _, asset := range known.Assets[architecture] {
			digest, urls := splitAsset(asset)
			c.Assets = append(c.Assets, node.Artifact{Architecture: architecture, URLs: urls, SHA256: digest})
		}
		for _, image := range known.Images[architecture] {
			c.Assets = append(c.Assets, node.Artifact{Architecture: architecture, URLs: image.Sources, SHA256: image.Hash})
		}
	}
	for _, asset := range known.FileAssets {
		c.Paths = append(c.Paths, fileAssetPaths(asset.Name, asset.Path)...)
	}
	for list, hooks := range known.Hooks {
		for i, hook := range hooks {
			c.Paths = append(c.Paths, hookPaths(hook.Name, i, list == 0)...)
		}
	}
	slices.Sort(c.Paths)
	c.Paths = slices.Compact(c.Paths)
	return nil
}

func fileAssetPaths(name, given string) []string {
	if given != "" {
		return []string{path.Join("/", given)}
	}
	return []string{path.Join("/srv/kubernetes/assets", name), path.Join("/etc/srv/kubernetes/assets", name)}
}

func hookPaths(name string, index int, ofGroup bool) []string {
	if name == "" {
		name = "kops-hook-" + strconv.Itoa(index)
		if ofGroup {
			name += "-ig"
		}
	}
	if !systemd.UnitFileExtensionValid(name) {
		name += ".service"
	}
	return []string{path.Join("/etc/systemd/system", name), path.Join("/lib/systemd/system", name), path.Join("/usr/lib/systemd/system", name)}
}
