package nodeconfig

import (
	"context"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/model"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/nodemodel"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/architectures"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/bootstrap/internal/state"
	"github.com/capkops/capkops/bootstrap/internal/store"
)

// buildMetal makes what kops-controller makes for each request of a bare-metal worker. It calls the
// parts of kOps's builder and not the whole, which also fetches the control plane's digests, heeds
// no context and keeps what it fetched forever. For that reason too, the assets are first made
// for a version whose digests kOps embeds, and then retargeted.
func (c *Config) buildMetal(ctx context.Context, options Options) error {
	if err := options.State.Kops.CheckLinked("a bare-metal node", ""); err != nil {
		return err
	}
	cluster, group := options.State.Cluster.DeepCopy(), options.Group.Definition.DeepCopy()
	group.Spec.Image = "unused" // Without one, kOps wants a channel to choose from.
	group, err := cloudup.PopulateInstanceGroupSpec(cluster, group, nil, nil)
	if err != nil {
		return problem.New(bootstrapv1.StoreObjectInvalidReason,
			"kOps rejects instance group %s: %v; correct it with kops edit instancegroup", options.Group.Name, err)
	}
	config, _ := nodeup.NewConfig(cluster, group)
	config.Packages = slices.Concat(cluster.Spec.Packages, group.Spec.Packages)
	config.KeypairIDs[fi.CertificateIDCA] = options.State.CA.Primary
	if cilium := options.State.CiliumCA; cilium != nil {
		_, bundle := cilium.Trust()
		config.CAs[state.CiliumCA], config.KeypairIDs[state.CiliumCA] = string(bundle), cilium.Primary
	}
	if config.Assets, err = metalAssets(ctx, options.Files, atVersion(cluster, oldestKubernetes)); err != nil {
		return err
	}
	if c.fields, err = documentOf(config); err != nil {
		return err
	}
	return c.retarget(ctx, options, oldestKubernetes)
}

func metalAssets(ctx context.Context, files release.Files, cluster *kops.Cluster) (map[architectures.Architecture][]string, error) {
	if files.Assets != nil && !files.OwnCredentials {
		if repository := fi.ValueOf(files.Assets.FileRepository); repository != "" && !strings.HasPrefix(repository, "http") {
			return nil, problem.New(bootstrapv1.DigestUnavailableReason,
				"only http and https are read for a store that has credentials of its own: change the cluster's spec.assets.fileRepository")
		}
	}
	built, err := store.Abandon(ctx, func() (*nodemodel.KubernetesFileAssets, error) {
		group, err := model.ForInstanceGroup(cluster, nil)
		if err != nil {
			return nil, err
		}
		return nodemodel.BuildKubernetesFileAssets(group, files.Builder())
	})
	if err != nil && ctx.Err() != nil {
		return nil, problem.New(bootstrapv1.DigestUnavailableReason,
			"kOps did not find the digests of containerd, runc and the CNI plugins in time: see that their hosts answer, and that this process is not short of CPU")
	}
	if err != nil {
		return nil, problem.New(bootstrapv1.DigestUnavailableReason,
			"kOps cannot find the URL or digest of containerd, runc or the CNI plugins: check their versions, or give URLs and digests in the cluster's spec.containerd.packages and spec.containerd.runc.packages")
	}
	assets := map[architectures.Architecture][]string{}
	for architecture, files := range built.KubernetesFileAssets {
		for _, file := range files {
			assets[architecture] = append(assets[architecture], file.CompactString())
		}
	}
	return assets, nil
}
