package nodeconfig

import (
	"context"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/model"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/model/components"
	"k8s.io/kops/pkg/nodemodel/wellknownassets"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/architectures"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
)

var oldestKubernetes = release.Kubernetes{Version: semver.MustParse(cloudup.OldestSupportedKubernetesVersion)}

// retargeting changes the fields of a configuration that depend on the Kubernetes version.
type retargeting struct {
	fields  document
	cluster *kops.Cluster
	files   release.Files
	// from is the version that the assets are at.
	from, to release.Kubernetes
	// base holds the files of the version, and releaseFiles finds them there.
	base         string
	releaseFiles release.Files
}

func (c *Config) retarget(ctx context.Context, options Options, from release.Kubernetes) error {
	if c.Version.Minor < oldestKubernetes.Minor || c.Version.Minor > release.Linked.Minor {
		return problem.New(bootstrapv1.KubernetesVersionInvalidReason, "kOps %s runs Kubernetes 1.%d to 1.%d, not %s: ask for a version in that range",
			release.Linked, oldestKubernetes.Minor, release.Linked.Minor, c.Version.Tag())
	}
	r := retargeting{fields: c.fields, cluster: options.State.Cluster, files: options.Files, releaseFiles: options.Files, from: from, to: c.Version}
	if err := r.findRelease(c, options); err != nil {
		return err
	}
	r.fields["KubernetesVersion"] = kopsSpelling(r.to)
	for _, architecture := range release.Architectures {
		if err := r.setAssets(ctx, architecture); err != nil {
			return err
		}
	}
	if c.Retargeted() {
		if err := r.setKubeProxyImage(ctx); err != nil {
			return err
		}
	}
	return r.setKubeletDefaults()
}

// findRelease sets base. A cluster that runs a build, whose images come as tar files, gets its
// other versions in that form too.
func (r *retargeting) findRelease(c *Config, options Options) error {
	build := strings.TrimSuffix(options.State.Kubernetes.BaseURL, "/")
	switch {
	case !c.Retargeted() && build != "":
		r.base = build
		return nil
	case c.Retargeted() && options.ReleaseURL != "":
		r.base, r.releaseFiles.Assets = strings.TrimRight(options.ReleaseURL, "/")+"/"+r.to.Tag(), nil
	case build == "":
		r.base = "https://dl.k8s.io/release/" + r.to.Tag()
	case strings.HasPrefix(path.Base(build), "v1."):
		r.base = strings.TrimSuffix(build, path.Base(build)) + r.to.Tag()
	default:
		return problem.New(bootstrapv1.KubernetesVersionInvalidReason,
			"the cluster's Kubernetes version is a URL that does not show where %s is: set the KopsManagedControlPlane's spec.kubernetesReleaseURL", r.to.Tag())
	}
	if build != "" {
		r.to.BaseURL = r.base
	}
	return nil
}

func (r *retargeting) setAssets(ctx context.Context, architecture string) error {
	oldCNI, err := r.defaultCNI(r.from, architecture)
	if err != nil {
		return err
	}
	binaries := r.base + "/bin/linux/" + architecture + "/"
	err = r.fields.section("Assets").replaceItems(architecture, func(asset string) (string, error) {
		if asset == oldCNI {
			return r.defaultCNI(r.to, architecture)
		}
		_, urls := splitAsset(asset)
		if name := path.Base(urls[0]); name == "kubelet" || name == "kubectl" {
			location, digest, err := r.releaseFiles.Locate(ctx, binaries+name)
			return digest + "@" + location, err
		}
		return asset, nil
	})
	if err != nil || r.to.BaseURL == "" {
		return err
	}
	location, digest, err := r.releaseFiles.Locate(ctx, binaries+"kube-proxy.tar")
	r.fields.section("images")[architecture] = []any{map[string]any{"hash": digest, "sources": []any{location}}}
	return err
}

// defaultCNI is the asset that kOps picks for a version. Plugins that the cluster's owner chose differ from it, and stay.
func (r *retargeting) defaultCNI(version release.Kubernetes, architecture string) (string, error) {
	if !r.cluster.InstallCNIAssets() {
		return "", nil
	}
	group, err := model.ForInstanceGroup(atVersion(r.cluster, version), nil)
	if err != nil {
		return "", fmt.Errorf("modelling Kubernetes %s: %w", version.Tag(), err)
	}
	file, err := wellknownassets.FindCNIAssets(group, r.files.Builder(), architectures.Architecture(architecture))
	if err != nil {
		return "", fmt.Errorf("finding the CNI plugins for Kubernetes %s: %w", version.Tag(), err)
	}
	return assets.BuildMirroredAsset(file).CompactString(), nil
}

// setKubeProxyImage names the image by tag alone: the store's digest belongs to the store's version.
func (r *retargeting) setKubeProxyImage(ctx context.Context) error {
	if r.fields["KubeProxy"] == nil {
		return nil
	}
	image, err := r.kubeProxyImage(ctx)
	if err != nil {
		return err
	}
	proxy := r.fields.section("KubeProxy")
	old := proxy.text("image")
	proxy["image"] = image
	oldTagged, _, _ := strings.Cut(old, "@")
	return r.fields.replaceItems("warmPoolImages", func(pulled string) (string, error) {
		if pulled == old || pulled == oldTagged {
			return image, nil
		}
		return pulled, nil
	})
}

func (r *retargeting) kubeProxyImage(ctx context.Context) (string, error) {
	if r.to.BaseURL == "" {
		return components.Image("kube-proxy", &atVersion(r.cluster, r.to).Spec, r.files.Builder())
	}
	// nodeup turns amd64 into the host's architecture.
	tag, err := r.files.ImageTag(ctx, r.base, "kube-proxy")
	return "registry.k8s.io/kube-proxy-amd64:" + tag, err
}

// setKubeletDefaults gives each setting whose default varies by version the default of the new
// one, unless it holds a value that no version would have given it.
func (r *retargeting) setKubeletDefaults() error {
	wanted, err := kubeletDefaults(r.cluster, r.to)
	if err != nil {
		return err
	}
	var all []document
	for minor := oldestKubernetes.Minor; minor <= release.Linked.Minor; minor++ {
		defaults, err := kubeletDefaults(r.cluster, release.Kubernetes{Version: semver.Version{Major: 1, Minor: minor}})
		if err != nil {
			return err
		}
		all = append(all, defaults)
	}
	kubelet := r.fields.section("KubeletConfig")
	for _, defaults := range all {
		for key := range defaults {
			if !slices.ContainsFunc(all, func(other document) bool { return reflect.DeepEqual(other[key], kubelet[key]) }) {
				continue
			}
			if kubelet[key] = wanted[key]; wanted[key] == nil {
				delete(kubelet, key)
			}
		}
	}
	return nil
}

func kubeletDefaults(cluster *kops.Cluster, version release.Kubernetes) (document, error) {
	cluster = atVersion(cluster, version)
	cluster.Spec.Kubelet, cluster.Spec.ControlPlaneKubelet = nil, nil
	options, err := components.NewOptionsContext(cluster, nil, "")
	if err == nil {
		err = (&components.KubeletOptionsBuilder{OptionsContext: options}).BuildOptions(cluster)
	}
	if err != nil {
		return nil, fmt.Errorf("making the kubelet's defaults for Kubernetes %s: %w", version.Tag(), err)
	}
	return documentOf(cluster.Spec.Kubelet)
}

func atVersion(cluster *kops.Cluster, version release.Kubernetes) *kops.Cluster {
	cluster = cluster.DeepCopy()
	cluster.Spec.KubernetesVersion = version.String()
	return cluster
}

func kopsSpelling(version release.Kubernetes) string {
	if version.BaseURL != "" {
		return version.BaseURL
	}
	return version.String()
}
