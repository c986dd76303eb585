package maintenance

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
	"github.com/capkops/capkops/internal/problem"
)

// gather reads the world. What is few is read afresh. Machines and Nodes are many, so they come
// from the caches, uncopied, except those that hold a slot or have halted a rollout.
func (p *pass) gather(ctx context.Context) error {
	key := client.ObjectKeyFromObject(p.cluster)
	if err := p.watchNodes(ctx, key); err != nil {
		return err
	}
	workload, err := p.Clusters.GetUncachedClient(ctx, key)
	if err != nil {
		return err
	}
	p.workload = client.WithFieldOwner(workload, fieldOwner)

	p.world = &decide.World{Now: p.Clock.Now(), Paused: annotations.IsPaused(p.cluster, p.controlPlane), Packages: p.packages}
	if text, ok := p.controlPlane.Annotations[ledgerAnnotation]; ok {
		if err := json.Unmarshal([]byte(text), &p.world.Ledger); err != nil {
			return problem.New(controlplanev1.MaintenanceStalledReason,
				"annotation %s is damaged (%v): remove it, which lets halted rollouts go on", ledgerAnnotation, err)
		}
	}
	for _, read := range []func(context.Context) error{p.gatherPolicies, p.gatherDeployments, p.gatherMachines, p.gatherDrift} {
		if err := read(ctx); err != nil {
			return err
		}
	}
	p.world.Index()
	return nil
}

func (p *pass) gatherPolicies(ctx context.Context) error {
	list := &bootstrapv1.KopsMaintenancePolicyList{}
	if err := p.Live.List(ctx, list, client.InNamespace(p.cluster.Namespace)); err != nil {
		return fmt.Errorf("listing policies: %w", err)
	}
	for i := range list.Items {
		if list.Items[i].Spec.ClusterName == p.cluster.Name {
			p.world.Policies = append(p.world.Policies, decide.NewPolicy(&list.Items[i]))
		}
	}
	return nil
}

func (p *pass) inCluster(more ...client.ListOption) []client.ListOption {
	return append(more, client.InNamespace(p.cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: p.cluster.Name})
}

func (p *pass) gatherDeployments(ctx context.Context) error {
	list := &clusterv1.MachineDeploymentList{}
	if err := p.Live.List(ctx, list, p.inCluster()...); err != nil {
		return fmt.Errorf("listing MachineDeployments: %w", err)
	}
	p.world.Deployments = map[string]*decide.Deployment{}
	for i := range list.Items {
		p.world.Deployments[list.Items[i].Name] = decide.NewDeployment(&list.Items[i])
	}
	return nil
}

func (p *pass) gatherMachines(ctx context.Context) error {
	cache, err := p.Clusters.GetReader(ctx, client.ObjectKeyFromObject(p.cluster))
	if err != nil {
		return err
	}
	nodes, machines := &corev1.NodeList{}, &clusterv1.MachineList{}
	if err := cache.List(ctx, nodes, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing Nodes: %w", err)
	}
	if err := p.Client.List(ctx, machines, p.inCluster(client.UnsafeDisableDeepCopy)...); err != nil {
		return fmt.Errorf("listing Machines: %w", err)
	}
	byName := make(map[string]*corev1.Node, len(nodes.Items))
	for i := range nodes.Items {
		byName[nodes.Items[i].Name] = &nodes.Items[i]
		p.tainted = p.tainted || decide.Tainted(&nodes.Items[i])
	}

	fresh := sets.New(p.world.Ledger.Names()...)
	for i := range machines.Items {
		m := decide.NewMachine(&machines.Items[i])
		if m.Busy() || fresh.Has(m.Name) {
			fresh.Insert(m.Name)
			continue
		}
		m.Node = byName[m.NodeName()]
		p.world.Machines = append(p.world.Machines, m)
	}
	for name := range fresh {
		m, err := p.readMachine(ctx, name)
		if err != nil {
			return err
		}
		if m != nil {
			p.world.Machines = append(p.world.Machines, m)
		}
	}
	p.refuseStrays(ctx, nodes.Items)
	return nil
}

// readMachine reads a Machine and its Node afresh. It returns nil if the Machine is gone.
func (p *pass) readMachine(ctx context.Context, name string) (*decide.Machine, error) {
	machine := &clusterv1.Machine{}
	if err := p.Live.Get(ctx, client.ObjectKey{Namespace: p.cluster.Namespace, Name: name}, machine); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	m := decide.NewMachine(machine)
	if m.NodeName() == "" {
		return m, nil
	}
	n := &corev1.Node{}
	if err := p.workload.Get(ctx, client.ObjectKey{Name: m.NodeName()}, n); apierrors.IsNotFound(err) {
		return m, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading Node %s: %w", m.NodeName(), err)
	}
	if m.Record.Run == nil || m.Record.Run.NodeUID == n.UID {
		m.Node = n
	}
	return m, nil
}

func (p *pass) gatherDrift(ctx context.Context) error {
	matters := slices.ContainsFunc(p.world.Policies, func(policy *decide.Policy) bool { return policy.Spec.Automatic.Drift })
	for _, d := range p.world.Deployments {
		matters = matters || decide.HeldVersion(d.Rollouts) != ""
	}
	if !matters {
		return nil
	}
	list := &bootstrapv1.KopsConfigList{}
	if err := p.Client.List(ctx, list, p.inCluster(client.UnsafeDisableDeepCopy)...); err != nil {
		return fmt.Errorf("listing KopsConfigs: %w", err)
	}
	since := map[string]metav1.Time{}
	for i := range list.Items {
		since[list.Items[i].Name] = driftedSince(&list.Items[i])
	}
	for _, m := range p.world.Machines {
		m.DriftedSince = since[m.Spec.Bootstrap.ConfigRef.Name].Time
	}
	return nil
}

func driftedSince(config *bootstrapv1.KopsConfig) metav1.Time {
	condition := meta.FindStatusCondition(config.Status.Conditions, bootstrapv1.UpToDateCondition)
	if condition == nil || condition.Status != metav1.ConditionFalse || condition.Reason != bootstrapv1.DriftedReason {
		return metav1.Time{}
	}
	return condition.LastTransitionTime
}
