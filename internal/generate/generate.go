// Package generate writes the Cluster API objects that represent a kOps cluster and its worker groups.
package generate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/cloud/supported"
	"github.com/capkops/capkops/internal/launch"
)

// Options say what to generate.
type Options struct {
	// Groups are the worker groups to write, or the groups of any role to enroll. None means all that can be used.
	Groups    []string
	Namespace string
	// CredentialsSecret is the Secret with which the manager opens the store.
	CredentialsSecret string
	// Values fill in variables, by name.
	Values map[string]string
	// LookUp asks the cloud for what the store cannot tell.
	LookUp bool
	// TemplatesOnly leaves out all but the machine templates.
	TemplatesOnly bool
	// Pools makes a MachinePool of each group that only a pool can represent.
	Pools bool
	// Enroll writes only the Cluster and its control plane, which enrolls kOps's own nodes.
	Enroll bool
	// Update writes what is safe to apply over objects that are in use.
	Update bool
	// Management, if set, is where an update finds those objects.
	Management *Management
}

// Management is a namespace of a management cluster.
type Management struct {
	client.Reader
	Namespace string
}

// Result is a set of manifests, and what their reader must know.
type Result struct {
	YAML []byte
	// Unset are the variables that remain in YAML as ${NAME}.
	Unset    []cloud.Variable
	Warnings []string
	// Notes say what the objects grant, and what to do next.
	Notes []string
}

// Generate writes the manifests. The same store, cloud, existing objects and options give the same bytes.
func Generate(ctx context.Context, store *Store, options Options) (*Result, error) {
	if options.Enroll {
		return enroll(ctx, store, options)
	}
	cluster := store.snapshot.Cluster()
	provider, known := supported.Named(cluster.CloudProvider)
	if !known {
		return nil, unsupported(cluster)
	}
	if err := options.check(store.url); err != nil {
		return nil, err
	}
	b := &builder{options: options, store: store, kinds: provider.Kinds(), kopsName: cluster.Name, name: provider.ClusterName(cluster.Name)}
	b.warnOfCluster(cluster)
	if err := b.readExisting(ctx); err != nil {
		return nil, err
	}
	all, chosen, err := b.groups()
	if err != nil {
		return nil, err
	}
	variables := cloud.NewVariables(options.Values)
	b.input = cloud.Input{All: all, Chosen: chosen, Variables: variables, LookUp: options.LookUp, Warn: b.warn}
	b.generator, b.names = provider.NewGenerator(ctx, b.input), assignNames(b.name, all, b.existing)
	if err := b.addCluster(ctx); err != nil {
		return nil, err
	}
	if err := cmp.Or(b.addGroups(ctx, chosen), variables.Check()); err != nil {
		return nil, err
	}
	return b.result(variables)
}

func unsupported(cluster bootstrap.Cluster) error {
	fix := "and add the tags that docs/reference/clouds.md lists for this cloud to your machine template"
	if cluster.BareMetal {
		fix = "which suits any infrastructure provider"
	}
	return fmt.Errorf("cluster %s is on %s, and generate supports %s: start from the bare-metal flavor "+
		"(clusterctl generate cluster --from cluster-template-metal.yaml), %s; to maintain the nodes that it has, give --enroll",
		cluster.Name, cluster.CloudProvider, strings.Join(supported.Names(), " and "), fix)
}

func (o Options) check(storeURL string) error {
	if err := o.checkEnroll(); err != nil {
		return err
	}
	switch {
	case o.Namespace != "" && len(validation.IsDNS1123Label(o.Namespace)) > 0:
		return fmt.Errorf("%q is not a namespace's name: use lower-case letters, digits and dashes", o.Namespace)
	case o.CredentialsSecret != "" && len(validation.IsDNS1123Subdomain(o.CredentialsSecret)) > 0:
		return fmt.Errorf("%q is not a Secret's name: use lower-case letters, digits, dots and dashes", o.CredentialsSecret)
	case o.CredentialsSecret != "" && !strings.HasPrefix(storeURL, "s3://"):
		return errors.New("a credentials Secret suits only an s3:// store: leave it out, and let the manager use its own credentials")
	case slices.Contains(o.Groups, ""):
		return errors.New("an instance group's name is empty: give one, or none to get every worker group")
	case o.TemplatesOnly && (o.Update || o.Pools):
		return errors.New("--templates-only prints nothing that --update or --pools would change: leave it out")
	}
	return nil
}

func (b *builder) warnOfCluster(cluster bootstrap.Cluster) {
	b.warnings = slices.Clone(cluster.Warnings)
	if strings.HasPrefix(b.store.url, "file://") {
		b.warn("the state store is a directory: the manager must see it at the same path")
	}
	if cluster.APIHost == "" {
		b.warn("the cluster has no DNS and the store has no address for its API server: give one with --api-address")
	}
}

// groups describes the worker groups that can be described, and picks those to write.
func (b *builder) groups() (all, chosen []*launch.Group, _ error) {
	for _, name := range b.options.Groups {
		if _, err := b.store.launch(name); err != nil {
			return nil, nil, err
		}
	}
	var failures []error
	for _, name := range b.store.snapshot.Workers() {
		group, err := b.store.launch(name)
		if err == nil {
			all = append(all, group)
		}
		switch {
		case !b.isChosen(name):
		case err == nil:
			chosen = append(chosen, group)
		case !b.leaveOut(name, err):
			return nil, nil, err
		default:
			failures = append(failures, err)
		}
	}
	if len(all) == 0 {
		return nil, nil, cmp.Or(errors.Join(failures...), errors.New("the cluster has no worker group: make one of size 0 with kops create instancegroup, and apply it"))
	}
	return all, chosen, nil
}

func (b *builder) isChosen(group string) bool {
	return len(b.options.Groups) == 0 || slices.Contains(b.options.Groups, group)
}

// leaveOut skips a group that cannot be used, if it may. It may not if the group was asked for,
// or if a tool that prunes could take its absence from an update as a request to delete its nodes.
func (b *builder) leaveOut(group string, why error) bool {
	if len(b.options.Groups) > 0 || b.blind() || len(b.existing.workersOf(group)) > 0 {
		return false
	}
	b.warn("a group is left out: %v", why)
	return true
}

// addGroups adds each group whole or not at all.
func (b *builder) addGroups(ctx context.Context, groups []*launch.Group) error {
	var failures, fatal []error
	for _, group := range groups {
		objects, warnings := len(b.objects), len(b.warnings)
		if err := b.addGroup(ctx, group); err != nil {
			b.objects, b.warnings = b.objects[:objects], b.warnings[:warnings]
			err = fmt.Errorf("instance group %s cannot be used: %w", group.Name, err)
			if failures = append(failures, err); !b.leaveOut(group.Name, err) {
				fatal = append(fatal, err)
			}
		}
	}
	if len(failures) == len(groups) {
		fatal = failures
	}
	return errors.Join(fatal...)
}

func (b *builder) result(variables *cloud.Variables) (*Result, error) {
	documents, err := b.encode()
	if err != nil {
		return nil, err
	}
	unset := variables.LeftIn(documents)
	if b.options.Update {
		if err := b.reviewUpdate(unset); err != nil {
			return &Result{Unset: unset, Warnings: b.warnings}, err
		}
	}
	return &Result{YAML: append(b.header(unset), documents...), Unset: unset, Warnings: b.warnings}, nil
}
