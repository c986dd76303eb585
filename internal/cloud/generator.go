package cloud

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capkops/capkops/internal/launch"
)

// Input is what a Generator works from.
type Input struct {
	// All are the cluster's worker groups, and Chosen those of them to write.
	All, Chosen []*launch.Group
	Variables   *Variables
	// LookUp allows read-only calls to the cloud, with the caller's credentials.
	LookUp bool
	// Warn tells the user of something that the output lacks or does differently.
	Warn func(format string, args ...any)
}

// Generator writes the specs of a provider's objects. An existing object is the one of that name in
// the management cluster, or nil. An error for a group says why its instances could not launch or join.
type Generator interface {
	// Cluster covers all groups, so that adding one later changes nothing in it.
	Cluster(ctx context.Context, existing *unstructured.Unstructured) (Spec, error)
	// Machine is the content of a machine template.
	Machine(ctx context.Context, group *launch.Group, placement launch.Placement) (Workers, error)
	// WantsPool says whether only a pool would keep all of the group's behavior.
	WantsPool(group *launch.Group) bool
	// Pool is called only for a group that wants one or has one.
	Pool(ctx context.Context, group *launch.Group, existing *unstructured.Unstructured) (Workers, error)
}

// Spec is a struct of the cloud's package that encodes as the spec of a provider's object.
type Spec any

// Workers describes a set of like instances.
type Workers struct {
	Spec Spec
	// Zone is empty for a pool that spans several.
	Zone string
	Spot bool
	// KeepUnhealthy says that kOps's group replaces no unhealthy instance.
	KeepUnhealthy bool
	Node          Node
}

// Node is what the autoscaler must be told of a node that does not exist yet, beyond what the
// group's kubelet settings say. Empty fields are unknown.
type Node struct {
	Labels map[string]string
	Taints []string

	CPU, Memory, Disk, MaxPods string
	GPUType, GPUCount          string
	// Options are the autoscaler's settings for this group alone.
	Options map[string]string
}

// NvidiaGPU is the resource that NVIDIA's device plugin offers.
const NvidiaGPU = "nvidia.com/gpu"

// Lose warns of a setting that the group's new nodes lack.
func (i Input) Lose(group *launch.Group, field, effect string) {
	i.Warn("the nodes of group %s go without %s: %s", group.Name, field, effect)
}
