// Package generate writes the Cluster API objects that stand for a kOps cluster and its worker groups.
package generate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/launch"
)

// Options say what to generate.
type Options struct {
	// Groups are the worker groups to write. None means all that can be used.
	Groups    []string
	Namespace string
	// StateStore, CredentialsSecret and APIAddresses go into the KopsManagedControlPlane.
	StateStore, CredentialsSecret string
	APIAddresses                  []string
	SSHKeys                       [][]byte
	// Values fill in variables, by name.
	Values map[string]string
	// TemplatesOnly leaves out all but the machine templates.
	TemplatesOnly bool
}

// Result is a set of manifests, and what their reader must know.
type Result struct {
	YAML []byte
	// Unset are the variables that stand in YAML as ${NAME}.
	Unset    []Variable
	Warnings []string
}

// cloud is what differs between the infrastructure providers.
type cloud interface {
	clusterName(kopsName string) string
	// cluster gives the infrastructure cluster's kind and spec.
	cluster() (schema.GroupVersionKind, any)
	machine(group *launch.Group, placement launch.Placement) machine
}

// machine is the content of a machine template.
type machine struct {
	kind         schema.GroupVersionKind
	spec         any
	zone         string
	instanceType string
	// capacity and labels are what the autoscaler cannot learn from the provider.
	capacity, labels map[string]string
}

// Generate writes the manifests. The same store and options give the same bytes.
func Generate(snapshot *bootstrap.Snapshot, options Options) (*Result, error) {
	cluster := snapshot.Cluster()
	if err := cmp.Or(checkCloud(cluster), options.check()); err != nil {
		return nil, err
	}
	result := &Result{Warnings: clusterWarnings(cluster, options)}
	all, chosen, err := result.groups(snapshot, options)
	if err != nil {
		return nil, err
	}

	// The infrastructure cluster covers all groups, so that adding a group later changes nothing in it.
	vars := &variables{values: options.Values, used: map[string]Variable{}}
	var provider cloud = gce{vars, all}
	if all[0].AWS != nil {
		provider = aws{vars, all}
	}
	b := &builder{options: options, cloud: provider, kopsName: cluster.Name, name: provider.clusterName(cluster.Name)}
	b.addCluster()
	for _, group := range chosen {
		if err := b.addGroup(group); err != nil {
			return nil, err
		}
		result.Warnings = append(result.Warnings, groupWarnings(group)...)
	}
	if result.Unset, err = vars.unset(); err != nil {
		return nil, err
	}
	if result.YAML, err = b.encode(result.Unset); err != nil {
		return nil, err
	}
	return result, nil
}

func checkCloud(cluster bootstrap.Cluster) error {
	if cluster.CloudProvider == "aws" || cluster.CloudProvider == "gce" {
		return nil
	}
	mend := "and add the markers that docs/clouds.md lists for this cloud to your machine template"
	if cluster.BareMetal {
		mend = "which suits any infrastructure provider"
	}
	return fmt.Errorf("cluster %s is on %s, and generate supports aws and gce: start from the bare-metal flavour "+
		"(clusterctl generate cluster --from cluster-template-metal.yaml), %s", cluster.Name, cluster.CloudProvider, mend)
}

func (o Options) check() error {
	if o.Namespace != "" && len(validation.IsDNS1123Label(o.Namespace)) > 0 {
		return fmt.Errorf("%q is not a namespace's name: use lower-case letters, digits and dashes", o.Namespace)
	}
	if o.CredentialsSecret != "" && len(validation.IsDNS1123Subdomain(o.CredentialsSecret)) > 0 {
		return fmt.Errorf("%q is not a Secret's name: use lower-case letters, digits, dots and dashes", o.CredentialsSecret)
	}
	if o.CredentialsSecret != "" && !strings.HasPrefix(o.StateStore, "s3://") {
		return errors.New("a credentials Secret suits only an s3:// store: leave it out, and let the manager use its own credentials")
	}
	return nil
}

// groups fails for a group that was asked for and cannot be used, and passes over any other.
func (r *Result) groups(snapshot *bootstrap.Snapshot, options Options) (all, chosen []*launch.Group, err error) {
	for _, name := range options.Groups {
		if name == "" {
			return nil, nil, errors.New("an instance group's name is empty: give one, or none to get every worker group")
		}
		if _, err := snapshot.Launch(name, options.SSHKeys); err != nil {
			return nil, nil, err
		}
	}
	var failures []error
	for _, name := range snapshot.Workers() {
		group, err := snapshot.Launch(name, options.SSHKeys)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		all = append(all, group)
		if len(options.Groups) == 0 || slices.Contains(options.Groups, name) {
			chosen = append(chosen, group)
		}
	}
	if len(all) == 0 && len(failures) == 0 {
		return nil, nil, errors.New("the cluster has no worker group: make one of size 0 with kops create instancegroup, and apply it")
	}
	if len(all) == 0 {
		return nil, nil, errors.Join(failures...)
	}
	if len(options.Groups) == 0 {
		for _, failure := range failures {
			r.Warnings = append(r.Warnings, "a group is left out: "+failure.Error())
		}
	}
	return all, chosen, nil
}

func clusterWarnings(cluster bootstrap.Cluster, options Options) []string {
	warnings := slices.Clone(cluster.Warnings)
	if strings.HasPrefix(options.StateStore, "file://") {
		warnings = append(warnings, "the state store is a folder: the manager must see it at the same path")
	}
	if cluster.APIHost == "" {
		warnings = append(warnings, "the cluster has no DNS and the store has no address for its API server: give one with --api-address")
	}
	return warnings
}

func groupWarnings(group *launch.Group) []string {
	var warnings []string
	if len(group.Dropped) > 0 {
		warnings = append(warnings, fmt.Sprintf("the machines of group %s go without %s", group.Name, strings.Join(group.Dropped, ", ")))
	}
	if group.MaxSize == 0 {
		warnings = append(warnings, fmt.Sprintf("group %s has maxSize 0: raise the max-size annotation before the autoscaler can use it", group.Name))
	}
	if group.AWS != nil {
		for _, key := range slices.Sorted(maps.Keys(group.Tags)) {
			if !awsTagText.MatchString(key + group.Tags[key]) {
				warnings = append(warnings, fmt.Sprintf("the AWS provider refuses the tag %q of group %s: keep to letters, digits, spaces and _.:/=+-@", key, group.Name))
			}
		}
	}
	return warnings
}
