package generate

import (
	"errors"
	"fmt"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

const giveManagement = "give the management cluster with --kubeconfig or KUBECONFIG"

// blind says that this is an update that cannot see the objects that are in use.
func (b *builder) blind() bool { return b.options.Update && b.options.Management == nil }

// checkBlindUpdate refuses a group of which the store alone does not tell enough.
func (b *builder) checkBlindUpdate(group *launch.Group) error {
	switch {
	case !b.blind():
	case group.MaxSize == 0:
		return errors.New("it has size 0, so only the objects that are in use know its autoscaler limits: " + giveManagement)
	case b.generator.WantsPool(group):
		return errors.New("it may be in use as a pool or as MachineDeployments: " + giveManagement)
	case b.names.unsure[group.Name]:
		return errors.New("its objects may be in use under other names than they would get now: " + giveManagement)
	}
	return nil
}

// limitsForUpdate leaves limits to the object that has them: a group that has moved has size 0 in
// the store. A new object gets a minimum of 0, which Cluster API takes for its replica count.
func (b *builder) limitsForUpdate(o *object, group *launch.Group, inStore *limits, existing *existingWorkers) *limits {
	var wanted limits
	if inStore != nil {
		wanted = *inStore
	}
	if existing == nil {
		for _, sibling := range b.existing.workersOf(group.Name) {
			if sizes := limitsOf(sibling.Annotations); sizes != nil && group.MaxSize == 0 {
				wanted.max = max(wanted.max, sizes.max)
			}
		}
		next := ""
		if wanted.min > 0 {
			next = fmt.Sprintf(": once you have scaled it up, set its min-size annotation to the group's %d", wanted.min)
		}
		b.warn("%s %s is new, and starts with no nodes%s", o.Kind, o.Metadata.Name, next)
		return &limits{max: wanted.max}
	}
	sizes := limitsOf(existing.Annotations)
	var has limits
	if sizes != nil {
		has = *sizes
	}
	if group.MaxSize > 0 && has.max != wanted.max {
		b.warn("%s %s keeps its max-size annotation of %d, where the sizes and autoscale of group %s would give %d: edit its annotations to change that",
			o.Kind, o.Metadata.Name, has.max, group.Name, wanted.max)
	}
	return sizes
}

// isPool leaves a group that has nodes as the kind that it is: a tool that prunes would delete the other.
func (b *builder) isPool(group *launch.Group, existing *existingWorkers) bool {
	if existing != nil || !b.options.Pools || !b.generator.WantsPool(group) {
		return existing != nil
	}
	if slices.ContainsFunc(b.existing.workersOf(group.Name), func(w *existingWorkers) bool { return w.replicas > 0 }) {
		b.warn("group %s keeps its MachineDeployments, since they have nodes: to make it a pool, first move its pods and scale them to 0", group.Name)
		return false
	}
	return true
}

// keepOwnSettings puts into a new spec what the owner has set on the MachineDeployment that exists.
// Applying would otherwise remove that, if it was applied.
func (b *builder) keepOwnSettings(spec *clusterv1.MachineDeploymentSpec, w *existingWorkers) {
	before := w.deployment
	spec.Template = w.templateFor(spec.Template)
	spec.MachineNaming, spec.Remediation, spec.Deletion = before.MachineNaming, before.Remediation, before.Deletion
	switch strategy := &spec.Rollout.Strategy; {
	case strategy.Type == "":
		*strategy = before.Rollout.Strategy
	case before.Rollout.Strategy.Type == clusterv1.OnDeleteMachineDeploymentStrategyType && strategy.Type != before.Rollout.Strategy.Type:
		*strategy = before.Rollout.Strategy
		b.warn("%s %s keeps its strategy OnDelete, although the group's rollingUpdate would replace its Machines: edit it to change that", w.kind, w.Name)
	}
	if template := spec.Template.Spec.InfrastructureRef.Name; w.replicas > 0 && w.template.Spec.InfrastructureRef.Name != template {
		b.replacements = append(b.replacements, fmt.Sprintf("%s %s gets the new machine template %s, so Cluster API replaces its Machines (%d)", w.kind, w.Name, template, w.replicas))
	}
}

// warnOfHealthCheck tells of a difference in healing that applying starts, or fails to end.
func (b *builder) warnOfHealthCheck(w *existingWorkers, wanted bool) {
	switch has := b.existing.healthChecks[w.Name]; {
	case wanted && !has && w.replicas > 0:
		b.warn("%s %s gets a MachineHealthCheck, which replaces any of its Machines that is already silent or has no Node", w.kind, w.Name)
	case has && !wanted:
		b.warn("MachineHealthCheck %s is not in the output, since its group no longer heals: kubectl apply leaves it, so delete it", w.Name)
	}
}

// reviewUpdate looks at the whole of an update before it is printed.
func (b *builder) reviewUpdate(unset []cloud.Variable) error {
	if len(unset) > 0 {
		return errors.New("an update with variables would replace working machine templates with ones that cannot launch: give the cloud's credentials, or --set each variable")
	}
	b.warnings = append(b.warnings, b.replacements...)
	if b.existing.hasNoProvider() {
		b.warn("Cluster %s gets the %s as its infrastructureRef, so that it can have Machines, and stays enrolled: to update it without that, add --enroll", b.name, b.kinds.Cluster.Kind)
	}
	if b.blind() {
		b.warn("no management cluster is given, so the output has no spec.enroll, and applying it over one that has unenrolls the nodes; "+
			"the autoscaler's limits are the store's, and a new MachineDeployment starts at its minimum size, or at 1 without one: to start at 0 and keep what is in use, %s", giveManagement)
	}
	for _, w := range b.existing.workers {
		written := slices.ContainsFunc(b.objects, func(o *object) bool { return o.Kind == w.kind && o.Metadata.Name == w.Name })
		switch {
		case written || w.group == "":
		case !b.isChosen(w.group):
			b.warn("other groups are in use than --instance-group names: do not commit this output in place of a file that has them, or Flux or Argo CD may prune their nodes")
		default:
			b.warn("%s %s of group %s is not in the output: kubectl apply leaves it, and Flux or Argo CD may prune it with its nodes (%d)", w.kind, w.Name, w.group, w.replicas)
		}
	}
	return nil
}
