// Package change says what it takes to bring a node from one configuration to another: an upgrade,
// or a new Machine. nodeup is written for a host's first boot and never undoes anything, so each
// field is judged by what its builders in kOps's nodeup/pkg/model leave on a worker. It does no I/O.
package change

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/summary"
)

// Change is the way from one configuration to another.
type Change struct {
	// NeedsReplacement has the reasons why no upgrade would give what a new Machine gets.
	NeedsReplacement []string

	Upgrade node.Upgrade
	// OldTaints are those of the installed configuration, and DroppedTaints those of them that the target lacks.
	OldTaints, DroppedTaints []bootstrapv1.Taint
	// RemovesStaticPods says that a static pod's manifest goes or changes, and the pod's name may with it.
	RemovesStaticPods bool
	// Installs names what nodeup will get from the host's package manager.
	Installs []string
	// RejectsServed says that until the upgrade the node's nodeup rejects what kops-controller serves.
	RejectsServed bool
}

// Compare judges an upgrade of a node that has the installed configuration.
func Compare(installed, target summary.Summary) Change {
	from, fromErr := parse(installed)
	to, toErr := parse(target)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return Change{NeedsReplacement: []string{"the summary of a configuration is damaged, so what would change is not known"}}
	}
	c := Change{OldTaints: from.taints(), RejectsServed: from.served() && to.served() && from.boot["NodeupConfigHash"] != to.boot["NodeupConfigHash"]}
	for _, taint := range c.OldTaints {
		if !slices.Contains(to.taints(), taint) {
			c.DroppedTaints = append(c.DroppedTaints, taint)
		}
	}
	if from.served() != to.served() {
		changesSource(&c, "configSource", nil, nil)
	}
	specFields.compare(&c, "", installed.Commands(), target.Commands())
	if installed.HasAgent() && !target.HasAgent() {
		c.replace("capkops-agent is dropped, and it does not remove itself")
	}
	if installed.Proxy() != target.Proxy() {
		c.replace("the egress proxy changes, which only kOps's first-boot script gives to systemd and the package manager")
	}
	if to.served() && to.EnableLifecycleHook {
		c.replace("the group's warmPool.enableLifecycleHook makes nodeup fail outside kOps's autoscaling group, unless configSource is Pinned")
	}
	bootFields.compare(&c, "", from.boot, to.boot)
	configFields.compare(&c, "", from.fields, to.fields)
	c.compareHooks(from.hooks(), to.hooks())
	c.comparePaths(from, to)
	return c
}

func (c *Change) replace(format string, args ...any) {
	if why := fmt.Sprintf(format, args...); !slices.Contains(c.NeedsReplacement, why) {
		c.NeedsReplacement = append(c.NeedsReplacement, why)
	}
}

// configuration is one side of a comparison. Its exported fields are those of kOps's nodeup.Config
// that decide which files and units a node has.
type configuration struct {
	Assets              map[string][]string
	EnableLifecycleHook bool
	FileAssets          []struct{ Name, Path, Content string }
	Hooks               [][]hook
	KubeletConfig       struct {
		PodManifestPath string
		Taints          []string
	}
	ContainerdConfig struct {
		ConfigOverride  *string
		RegistryMirrors map[string]any
		SkipInstall     bool
	}

	fields, boot map[string]any
	files        []string
	// fileDigests are those of the files, by path.
	fileDigests map[string]string
}

func parse(s summary.Summary) (*configuration, error) {
	c := &configuration{fields: s.NodeupConfig(), boot: s.BootConfig(), files: slices.Sorted(maps.Keys(s.Files())), fileDigests: s.Files()}
	if c.fields == nil || c.boot == nil {
		return nil, summary.ErrMissing
	}
	return c, convert(c.fields, c)
}

func convert(from, to any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, to)
}

// served is false for a node that reads its configuration from its own disk.
func (c *configuration) served() bool {
	base, _ := c.boot["ConfigBase"].(string)
	return !strings.HasPrefix(base, "file://")
}

// taints leaves out the one that Cluster API removes from every new Node.
func (c *configuration) taints() (taints []bootstrapv1.Taint) {
	for _, text := range c.KubeletConfig.Taints {
		keyAndValue, effect, _ := strings.Cut(text, ":")
		if key, value, _ := strings.Cut(keyAndValue, "="); key != clusterv1.NodeUninitializedTaint.Key {
			taints = append(taints, bootstrapv1.Taint{Key: key, Value: value, Effect: effect})
		}
	}
	return taints
}
