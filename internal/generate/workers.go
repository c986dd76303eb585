package generate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

const (
	deploymentKind     = "MachineDeployment"
	poolKind           = "MachinePool"
	configKind         = "KopsConfig"
	configTemplateKind = "KopsConfigTemplate"
)

func (b *builder) addGroup(ctx context.Context, group *launch.Group) error {
	if err := b.checkBlindUpdate(group); err != nil {
		return err
	}
	for _, field := range group.Ignored {
		b.input.Lose(group, field, "kOps does not use it here either")
	}
	name := b.names.of[part{group: group.Name}]
	if pool := b.existing.find(poolKind, name); b.isPool(group, pool) {
		return b.addPool(ctx, group, name, pool)
	}
	// This error waits, so that a value for one of the group's variables is not taken for a mistake.
	spec, configErr := b.config(ctx, group, b.existing.configTemplates[name])
	config := b.add(bootstrapv1.GroupVersion.WithKind(configTemplateKind), name, group.Name, templateOf(spec))
	// A MachineDeployment has only one failure domain.
	for i := range group.Placements {
		if err := b.addDeployment(ctx, group, share{i, len(group.Placements)}, config.reference()); err != nil {
			return err
		}
	}
	return configErr
}

func (b *builder) addDeployment(ctx context.Context, group *launch.Group, own share, config clusterv1.ContractVersionedObjectReference) error {
	placement := group.Placements[own.index]
	name := b.names.of[part{group.Name, placement.Name}]
	workers, err := b.generator.Machine(ctx, group, placement)
	if err != nil {
		return err
	}
	content, err := json.Marshal(workers.Spec)
	if err != nil {
		return fmt.Errorf("encoding a machine template: %w", err)
	}
	// The providers refuse changes to a template, so other content gets another name.
	machines := b.add(b.kinds.MachineTemplate, name+"-"+cloud.Digest(content), group.Name, templateOf(workers.Spec))
	if b.options.TemplatesOnly {
		return nil
	}
	selector := metav1.LabelSelector{MatchLabels: map[string]string{clusterv1.ClusterNameLabel: b.name, clusterv1.MachineDeploymentNameLabel: name}}
	labels := b.labels(group.Name)
	maps.Copy(labels, selector.MatchLabels)
	spec := clusterv1.MachineDeploymentSpec{
		ClusterName: b.name, Replicas: b.replicas(), Selector: selector, Rollout: rollout(group.RollingUpdate, own),
		Template: clusterv1.MachineTemplateSpec{ObjectMeta: clusterv1.ObjectMeta{Labels: labels}, Spec: clusterv1.MachineSpec{
			ClusterName: b.name, FailureDomain: workers.Zone, Bootstrap: clusterv1.Bootstrap{ConfigRef: config}, InfrastructureRef: machines.reference(),
		}},
	}
	existing := b.existing.find(deploymentKind, name)
	if existing != nil {
		b.keepOwnSettings(&spec, existing)
		b.warnOfHealthCheck(existing, !workers.KeepUnhealthy)
	}
	deployment := b.add(clusterv1.GroupVersion.WithKind(deploymentKind), name, group.Name, spec)
	sizes, err := b.annotate(deployment, group, own, workers, existing)
	if !workers.KeepUnhealthy {
		b.add(clusterv1.GroupVersion.WithKind("MachineHealthCheck"), name, group.Name, healthCheck(b.name, selector, workers.Spot, sizes))
	}
	return err
}

// addPool adds no MachineHealthCheck: the cloud's own group heals a pool.
func (b *builder) addPool(ctx context.Context, group *launch.Group, name string, existing *existingWorkers) error {
	var before existingWorkers
	if existing != nil {
		before = *existing
	}
	workers, err := b.generator.Pool(ctx, group, before.infrastructure)
	if err != nil {
		return err
	}
	spec, err := b.config(ctx, group, before.config)
	if err != nil {
		return err
	}
	config := b.add(bootstrapv1.GroupVersion.WithKind(configKind), name, group.Name, spec)
	machines := b.add(b.kinds.Pool, name, group.Name, workers.Spec)
	template := clusterv1.MachineTemplateSpec{ObjectMeta: clusterv1.ObjectMeta{Labels: b.labels(group.Name)}, Spec: clusterv1.MachineSpec{
		ClusterName: b.name, Bootstrap: clusterv1.Bootstrap{ConfigRef: config.reference()}, InfrastructureRef: machines.reference(),
	}}
	if existing != nil {
		template = existing.templateFor(template)
	}
	pool := b.add(clusterv1.GroupVersion.WithKind(poolKind), name, group.Name, clusterv1.MachinePoolSpec{ClusterName: b.name, Replicas: b.replicas(), Template: template})
	_, err = b.annotate(pool, group, share{0, 1}, workers, existing)
	return err
}

func (b *builder) replicas() *int32 {
	if b.options.Update {
		return nil
	}
	return new(int32(0))
}

// share is one of several nearly equal parts, the larger ones first.
type share struct{ index, parts int }

func (s share) of(total int32) int32 { return (total + int32(s.parts-1-s.index)) / int32(s.parts) }

// rollout shares out the counts, since a group's MachineDeployments roll at the same time. One that
// may then do nothing gets to add a Machine, which takes no capacity away.
func rollout(update *launch.RollingUpdate, own share) (spec clusterv1.MachineDeploymentRolloutSpec) {
	if update == nil {
		return spec
	}
	if update.Manual {
		spec.Strategy.Type = clusterv1.OnDeleteMachineDeploymentStrategyType
		return spec
	}
	part := func(limit intstr.IntOrString) (_ *intstr.IntOrString, zero bool) {
		if limit.Type == intstr.Int {
			limit.IntVal = own.of(limit.IntVal)
		}
		n, _ := intstr.GetScaledValueFromIntOrPercent(&limit, 100, true)
		return &limit, n == 0
	}
	surge, noSurge := part(update.MaxSurge)
	unavailable, noneUnavailable := part(update.MaxUnavailable)
	if noSurge && noneUnavailable {
		surge = new(intstr.FromInt32(1))
	}
	spec.Strategy.Type = clusterv1.RollingUpdateMachineDeploymentStrategyType
	spec.Strategy.RollingUpdate = clusterv1.MachineDeploymentRolloutStrategyRollingUpdate{MaxSurge: surge, MaxUnavailable: unavailable}
	return spec
}

// healthCheck replaces what the cloud's group would: an instance that is gone or silent. Cluster API
// does so at once when the Node is deleted. A kubelet that reports Ready=False is left alone, since
// that is how a failing network plugin looks on every node at once, and a new node would not help.
func healthCheck(cluster string, selector metav1.LabelSelector, spot bool, sizes *limits) clusterv1.MachineHealthCheckSpec {
	const (
		startupSeconds    = 20 * 60
		silentSeconds     = 10 * 60
		spotSilentSeconds = 5 * 60
	)
	silent := clusterv1.UnhealthyNodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: new(int32(spotSilentSeconds))}
	spec := clusterv1.MachineHealthCheckSpec{ClusterName: cluster, Selector: selector}
	// All the spot instances of a zone may be reclaimed together. Many others that fall silent are an outage.
	if !spot {
		most := int32(2)
		if sizes != nil {
			most = max(most, sizes.max*2/5)
		}
		silent.TimeoutSeconds, spec.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo = new(int32(silentSeconds)), new(intstr.FromInt32(most))
	}
	spec.Checks = clusterv1.MachineHealthCheckChecks{
		NodeStartupTimeoutSeconds: new(int32(startupSeconds)), UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{silent},
	}
	return spec
}
