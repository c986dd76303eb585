package generate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/cloud/supported"
)

// enroll writes a Cluster that needs no infrastructure provider, and whose nodes stay kOps's own.
func enroll(ctx context.Context, store *Store, options Options) (*Result, error) {
	cluster := store.snapshot.Cluster()
	if err := cmp.Or(options.check(store.url), checkGroupsExist(options.Groups, cluster.InstanceGroups)); err != nil {
		return nil, err
	}
	b := &builder{options: options, store: store, kopsName: cluster.Name, name: labelValue(cluster.Name)}
	// Machines can then be added later, to the same Cluster.
	if provider, known := supported.Named(cluster.CloudProvider); known {
		b.name = provider.ClusterName(cluster.Name)
	}
	b.warnOfCluster(cluster)
	if err := b.readExisting(ctx); err != nil {
		return nil, err
	}
	spec := b.controlPlaneSpec()
	spec.Enroll.InstanceGroups = groupsToEnroll(spec.Enroll.InstanceGroups, options.Groups)
	controlPlane := b.add(controlPlaneKind, b.name, "", spec).reference()
	// Cluster API never reports a Cluster Available that has no infrastructureRef.
	infrastructure := controlPlane
	if own := b.existing.infrastructureRef; own.IsDefined() && own != controlPlane {
		infrastructure = own
		b.warn("the output lacks %s %s and the objects of Machines: do not commit it in place of a file that has them, or Flux or Argo CD may prune their nodes", own.Kind, own.Name)
	}
	b.add(clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind), b.name, "", clusterv1.ClusterSpec{InfrastructureRef: infrastructure, ControlPlaneRef: controlPlane})
	documents, err := b.encode()
	if err != nil {
		return nil, err
	}
	return &Result{YAML: append(b.header(nil), documents...), Warnings: b.warnings, Notes: b.enrollmentNotes(spec.Enroll.InstanceGroups)}, nil
}

func (o Options) checkEnroll() error {
	switch {
	case !o.Enroll:
	case o.Pools || o.TemplatesOnly:
		return errors.New("--enroll prints no pools and no machine templates: leave out --pools and --templates-only")
	case len(o.Values) > 0:
		return errors.New("--enroll looks nothing up, so it has no variables: leave out --set")
	case o.Update && o.Management == nil:
		return errors.New("--enroll --update keeps what the Cluster and its control plane have, so it must read them: " + giveManagement)
	}
	return nil
}

func checkGroupsExist(wanted, known []string) error {
	for _, name := range wanted {
		if name != "" && name != controlplanev1.AllInstanceGroups && !slices.Contains(known, name) {
			return fmt.Errorf("the cluster has no instance group %q: give one of %s", name, cloud.OneLine(strings.Join(known, ", ")))
		}
	}
	return nil
}

// groupsToEnroll only adds, since a group that is left out loses its agent.
func groupsToEnroll(enrolled, wanted []string) []string {
	groups := slices.Compact(slices.Sorted(slices.Values(slices.Concat(enrolled, wanted))))
	if len(groups) == 0 || slices.Contains(groups, controlplanev1.AllInstanceGroups) {
		return []string{controlplanev1.AllInstanceGroups}
	}
	return groups
}

func (b *builder) enrollmentNotes(groups []string) []string {
	which, apply, namespace := "of "+strings.Join(groups, ", "), "kubectl create -f -", ""
	if groups[0] == controlplanev1.AllInstanceGroups {
		which = "of the cluster, the control plane's included"
	}
	if b.options.Update {
		apply = "kubectl apply -f -"
	}
	if b.options.Namespace != "" {
		namespace = " -n " + b.options.Namespace
	}
	return []string{
		"Enrolling runs one privileged pod on each node " + which + ", and leaves an agent there that runs as root. No node is restarted or replaced.",
		"The manager can then run commands as root on those nodes. So can whoever may edit the KopsManagedControlPlane, read the namespace's Secrets or, on workers, create and activate a KopsPackageBundle there. " +
			"Whoever may annotate a KopsNode can reboot and patch its node.",
		fmt.Sprintf("Next: pipe the output into %s on the management cluster, then run capkops status %[2]s%[3]s and capkops doctor %[2]s%[3]s.", apply, b.name, namespace),
	}
}
