package state

import (
	"encoding/json"
	"reflect"
	"slices"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/capkops/capkops/bootstrap/internal/release"
	"github.com/capkops/capkops/internal/yamlinput"
)

// inherited are the parts of a published configuration that kOps copies from the cluster, and then
// overrides with the group's.
type inherited struct {
	Kubelet    *kops.KubeletConfigSpec `json:"KubeletConfig"`
	KubeProxy  *kops.KubeProxyConfig   `json:"KubeProxy"`
	Containerd *kops.ContainerdConfig  `json:"containerdConfig"`
}

// computed are the fields among them that kOps works out for each group.
var computed = []string{"taints", "nodeLabels"}

// Behind reports whether kOps has applied the cluster and not yet this worker group, as it does for
// as long as kops reconcile cluster rolls the control plane. A published configuration does not name
// its kOps, but a new kOps shows in the defaults that it completes the cluster with.
func (s *State) Behind(group *Group) bool {
	var published map[string]any
	if group.Published == nil || yamlinput.Unmarshal(plain(group.Published), &published) != nil {
		return false
	}
	if version, err := release.ParseKopsKubernetes(group.Applied.KubernetesVersion); err == nil && version.Tag() != s.Kubernetes.Tag() {
		return true
	}
	cluster, own := s.Cluster.Spec, group.Declared.Spec
	return contradicts(published,
		inherited{cluster.Kubelet, cluster.KubeProxy, cluster.Containerd}.fields(),
		inherited{Kubelet: own.Kubelet, Containerd: own.Containerd}.fields())
}

func (i inherited) fields() (fields map[string]any) {
	content, _ := json.Marshal(i) // They were decoded from YAML.
	_ = json.Unmarshal(content, &fields)
	return fields
}

// contradicts looks for a field that published has with another value than cluster, and that the group leaves to the cluster.
func contradicts(published, cluster, group map[string]any) bool {
	for key, want := range cluster {
		if want == nil || published[key] == nil || slices.Contains(computed, key) {
			continue
		}
		if wantFields, isMap := want.(map[string]any); isMap {
			publishedFields, _ := published[key].(map[string]any)
			groupFields, _ := group[key].(map[string]any)
			if contradicts(publishedFields, wantFields, groupFields) {
				return true
			}
		} else if group[key] == nil && !reflect.DeepEqual(published[key], want) {
			return true
		}
	}
	return false
}
