package state

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"

	"github.com/capkops/capkops/bootstrap/internal/store"
	"github.com/capkops/capkops/internal/yamlinput"
)

// readStaticPods returns the digests of the manifests that nodeup copies unchanged from the store at each boot.
// A published configuration has only their locations, so its hash does not cover them.
func readStaticPods(ctx context.Context, view *store.View, published []byte) ([]string, error) {
	var config struct {
		EtcdManifests    []string
		ChannelsManifest string
		ContainerdConfig struct{ SELinuxEnabled bool }
	}
	if err := yamlinput.Unmarshal(plain(published), &config); err != nil {
		return nil, malformed(err)
	}
	var objects, digests []string
	for _, location := range config.EtcdManifests {
		objects = append(objects, "manifests/etcd/"+path.Base(location))
	}
	// With SELinux nodeup edits this one.
	if config.ChannelsManifest != "" && !config.ContainerdConfig.SELinuxEnabled {
		objects = append(objects, "manifests/channels/"+path.Base(config.ChannelsManifest))
	}
	for _, object := range objects {
		content, err := view.Get(ctx, object)
		if err != nil {
			return nil, err
		}
		digests = append(digests, fmt.Sprintf("%x", sha256.Sum256(content)))
	}
	return digests, nil
}
