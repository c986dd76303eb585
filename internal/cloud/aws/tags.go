package aws

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

const (
	// hintPrefix begins the tags from which the autoscaler's AWS provider learns about a group.
	hintPrefix     = "k8s.io/cluster-autoscaler/node-template/"
	labelTagPrefix = hintPrefix + "label/"

	// EC2 allows 50 tags, and the provider adds 4 to a machine and 5 to a pool's instances.
	machineTags = 46
	poolTags    = 45

	longestKey, longestValue = 128, 256
)

// tagText is what the provider's webhook admits in a tag.
var tagText = regexp.MustCompile(`^[a-zA-Z0-9\s_.:=+\-@/]*$`)

// tags are those of the group's that the provider accepts.
func (g *generator) tags(group *launch.Group, limit int) (map[string]string, error) {
	tags := maps.Clone(group.Tags)
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		value := tags[key]
		if key == "" || len(key) > longestKey || len(value) > longestValue || strings.HasPrefix(key, "aws:") || !tagText.MatchString(key+value) {
			delete(tags, key)
			g.Warn("the AWS provider refuses the tag %q of group %s, so its instances lack it: in cloudLabels keep to letters, digits, spaces and _.:/=+-@, "+
				"with at most %d in a key and %d in a value", key, group.Name, longestKey, longestValue)
		}
	}
	if len(tags) > limit {
		return nil, fmt.Errorf("it has %d tags, and EC2 allows only %d beside the provider's own: remove some of its cloudLabels or nodeLabels", len(tags), limit)
	}
	return tags, nil
}

// addAutoscalerHints carries over what the group's tags told the autoscaler.
func (g *generator) addAutoscalerHints(group *launch.Group, node *cloud.Node) {
	node.Options = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(group.Tags)) {
		if hint, isHint := strings.CutPrefix(key, hintPrefix); isHint && !addHint(node, hint, group.Tags[key]) {
			g.Lose(group, "the autoscaler's hint "+key+" in cloudLabels", "its Cluster API provider has no annotation that can hold this, and will not count on it at size zero")
		}
	}
}

// addHint reports whether the hint could be expressed.
func addHint(node *cloud.Node, hint, value string) bool {
	kind, name, _ := strings.Cut(hint, "/")
	if len(validation.IsQualifiedName(name)) > 0 {
		return false
	}
	switch taintValue, effect, _ := strings.Cut(value, ":"); {
	case kind == "label" && len(validation.IsValidLabelValue(value)) == 0:
		node.Labels[name] = value
	case kind == "taint" && len(validation.IsValidLabelValue(taintValue)) == 0 && slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect):
		node.Taints = append(node.Taints, strings.TrimSuffix(name+"="+taintValue, "=")+":"+effect)
	case kind == "autoscaling-options" && !strings.Contains(name, "/"):
		node.Options[name] = value
	case kind == "resources":
		return addResource(node, corev1.ResourceName(name), value)
	default:
		return false
	}
	return true
}

func addResource(node *cloud.Node, name corev1.ResourceName, value string) bool {
	quantity, err := resource.ParseQuantity(value)
	count, whole := quantity.AsInt64()
	switch {
	case err != nil:
		return false
	case name == corev1.ResourceCPU:
		node.CPU = value
	case name == corev1.ResourceMemory:
		node.Memory = value
	case name == corev1.ResourceEphemeralStorage:
		node.Disk = value
	case name == corev1.ResourcePods && whole:
		node.MaxPods = fmt.Sprint(count)
	// The annotations for GPUs can hold any one extended resource.
	case whole && strings.Contains(string(name), "/") && (node.GPUType == "" || node.GPUType == string(name)):
		node.GPUType, node.GPUCount = string(name), fmt.Sprint(count)
	default:
		return false
	}
	return true
}
