package generate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	nodeapi "github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

const (
	capacityPrefix = "capacity.cluster-autoscaler.kubernetes.io/"
	optionPrefix   = "cluster.x-k8s.io/autoscaling-options-"
)

// limits are the sizes between which the autoscaler may scale. It ignores a maximum of 0.
type limits struct{ min, max int32 }

// limitsOf returns nil for an object that the autoscaler does not manage.
func limitsOf(annotations map[string]string) *limits {
	least, minErr := strconv.ParseInt(annotations[clusterv1.AutoscalerMinSizeAnnotation], 10, 32)
	most, maxErr := strconv.ParseInt(annotations[clusterv1.AutoscalerMaxSizeAnnotation], 10, 32)
	if minErr != nil || maxErr != nil {
		return nil
	}
	return &limits{int32(least), int32(most)}
}

// annotate tells the autoscaler of a MachineDeployment or pool, and returns the limits that it has given it.
func (b *builder) annotate(o *object, group *launch.Group, own share, workers cloud.Workers, existing *existingWorkers) (*limits, error) {
	var sizes *limits
	if group.Autoscale {
		sizes = &limits{own.of(group.MinSize), own.of(group.MaxSize)}
	}
	if b.options.Management != nil {
		sizes = b.limitsForUpdate(o, group, sizes, existing)
	}
	o.Metadata.Annotations = capacityAnnotations(group, workers)
	if sizes != nil {
		o.Metadata.Annotations[clusterv1.AutoscalerMinSizeAnnotation] = fmt.Sprint(sizes.min)
		o.Metadata.Annotations[clusterv1.AutoscalerMaxSizeAnnotation] = fmt.Sprint(sizes.max)
	}
	b.warnOfAutoscaling(o, group, sizes)
	if existing == nil {
		return sizes, nil
	}
	existing.reviseCapacity(o.Metadata.Annotations)
	// Without this, new Machines would get the store's version.
	if version, held := existing.Annotations[nodeapi.VersionAnnotation]; held {
		o.Metadata.Annotations[nodeapi.VersionAnnotation] = version
	}
	return sizes, b.checkReplicasStay(existing, sizes)
}

func (b *builder) warnOfAutoscaling(o *object, group *launch.Group, sizes *limits) {
	if group.AutoscalePriority != 0 {
		b.input.Lose(group, "autoscalePriority", fmt.Sprintf("the autoscaler reads priorities from its ConfigMap cluster-autoscaler-priority-expander, so add /%s$ under %d there",
			o.Metadata.Name, group.AutoscalePriority))
	}
	switch {
	case !group.Autoscale || sizes == nil || sizes.max > 0:
	case group.MaxSize == 0:
		b.warn("group %s has maxSize 0: raise the max-size annotation before the autoscaler can use it", group.Name)
	default:
		b.warn("the maxSize of group %s, %d, leaves none for %s %s: raise its max-size annotation, or no node is ever added for a pod whose volume is in that zone",
			group.Name, group.MaxSize, o.Kind, o.Metadata.Name)
	}
}

// capacityAnnotations let the autoscaler plan for workers that have no node yet.
func capacityAnnotations(group *launch.Group, workers cloud.Workers) map[string]string {
	node := workers.Node
	labels := map[string]string{corev1.LabelTopologyRegion: group.Region}
	if workers.Zone != "" {
		labels[corev1.LabelTopologyZone] = workers.Zone
	}
	maps.Copy(labels, node.Labels)
	maps.Copy(labels, group.Labels)
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	taints := slices.Clone(group.Taints)
	for _, taint := range node.Taints {
		if !slices.ContainsFunc(taints, func(other string) bool { return strings.Replace(other, "=:", ":", 1) == taint }) {
			taints = append(taints, taint)
		}
	}
	if node.MaxPods == "" && group.MaxPods > 0 {
		node.MaxPods = fmt.Sprint(group.MaxPods)
	}
	annotations := map[string]string{}
	for key, value := range map[string]string{
		"labels": strings.Join(pairs, ","), "taints": strings.Join(taints, ","),
		"cpu": node.CPU, "memory": node.Memory, "maxPods": node.MaxPods, "gpu-type": node.GPUType, "gpu-count": node.GPUCount,
		"ephemeral-disk": cmp.Or(node.Disk, fmt.Sprintf("%dGi", group.RootVolume.SizeGiB)),
	} {
		if value != "" {
			annotations[capacityPrefix+key] = value
		}
	}
	for name, value := range node.Options {
		annotations[optionPrefix+name] = value
	}
	return annotations
}

// reviseCapacity decides on the annotations that the object has and the new ones lack. What an earlier
// lookup or the owner knew of the instance type stays while that type does. The rest is blanked,
// since kubectl apply removes only what it has applied itself.
func (w *existingWorkers) reviseCapacity(annotations map[string]string) {
	instanceType := func(annotations map[string]string) string {
		_, rest, _ := strings.Cut(annotations[capacityPrefix+"labels"], corev1.LabelInstanceTypeStable+"=")
		name, _, _ := strings.Cut(rest, ",")
		return name
	}
	sameType := instanceType(w.Annotations) == instanceType(annotations)
	for name, blank := range map[string]string{"cpu": "0", "memory": "0", "gpu-count": "0", "gpu-type": "", "taints": "", "maxPods": "0"} {
		key := capacityPrefix + name
		if before, had := w.Annotations[key]; had && annotations[key] == "" {
			if annotations[key] = blank; sameType && name != "taints" {
				annotations[key] = before
			}
		}
	}
}
