package host

import (
	"cmp"

	"github.com/capkops/capkops/internal/yamlinput"
)

// KubeletConfig is the kubelet's configuration file.
const KubeletConfig = "/var/lib/kubelet/kubelet.conf"

// ManifestDir is where the kubelet finds its static pods.
func (d Disk) ManifestDir() string {
	var config struct {
		StaticPodPath string `json:"staticPodPath"`
	}
	content, _ := d.Read(KubeletConfig)
	_ = yamlinput.Unmarshal(content, &config) // A kubelet that cannot read it shows that itself.
	return cmp.Or(config.StaticPodPath, "/etc/kubernetes/manifests")
}
