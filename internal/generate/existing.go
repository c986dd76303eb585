package generate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/cloud"
)

// existingObjects are what the management cluster has of the Cluster.
type existingObjects struct {
	// infrastructureRef is the Cluster's.
	infrastructureRef clusterv1.ContractVersionedObjectReference
	className         string
	infrastructure    *unstructured.Unstructured
	controlPlane      controlplanev1.KopsManagedControlPlaneSpec
	configTemplates   map[string]*bootstrapv1.KopsConfigSpec
	healthChecks      map[string]bool
	workers           []*existingWorkers
}

// existingWorkers is a MachineDeployment or a MachinePool.
type existingWorkers struct {
	metav1.ObjectMeta
	kind     string
	replicas int32
	template clusterv1.MachineTemplateSpec
	// deployment is a MachineDeployment's.
	deployment clusterv1.MachineDeploymentSpec
	// group is empty if it is not known to represent one of the cluster's.
	group string
	// config and infrastructure are a pool's.
	config         *bootstrapv1.KopsConfigSpec
	infrastructure *unstructured.Unstructured
}

func (b *builder) readExisting(ctx context.Context) error {
	b.existing = &existingObjects{configTemplates: map[string]*bootstrapv1.KopsConfigSpec{}, healthChecks: map[string]bool{}}
	if b.options.Management == nil {
		return nil
	}
	err := b.existing.readCluster(ctx, *b.options.Management, b.name, b.options.Enroll)
	if class := b.existing.className; class != "" {
		return fmt.Errorf("the Cluster %s has the ClusterClass %s, and this output would conflict with the objects that it creates: edit the Cluster's spec.topology instead", b.name, class)
	}
	if err == nil && !b.options.Enroll {
		err = b.existing.readProvider(ctx, *b.options.Management, b.name, b.kinds)
	}
	if meta.IsNoMatchError(err) && b.existing.hasNoProvider() {
		return fmt.Errorf("the Cluster %s has no infrastructure provider: add --enroll to update it as it is, or, to add Machines, "+
			"install the provider with clusterctl init and run this again (%w)", b.name, err)
	} else if err != nil {
		return fmt.Errorf("an update must see the objects that are in use, and cannot read the management cluster: %w; choose it with --kubeconfig or --context", err)
	}
	if other := b.existing.controlPlane.ClusterName; other == "" {
		b.warn("namespace %s has no KopsManagedControlPlane %s, so every object is new: if it is in another, give that with --namespace", b.options.Management.Namespace, b.name)
	} else if other != b.kopsName {
		return fmt.Errorf("KopsManagedControlPlane %s represents the kOps cluster %s: give this one a namespace of its own with --namespace", b.name, other)
	}
	return nil
}

// hasNoProvider reports whether the Cluster is as --enroll writes it.
func (e *existingObjects) hasNoProvider() bool {
	return e.infrastructureRef.GroupKind() == controlPlaneKind.GroupKind()
}

func (e *existingObjects) readCluster(ctx context.Context, from Management, name string, needsCluster bool) error {
	controlPlane, cluster := &controlplanev1.KopsManagedControlPlane{}, &clusterv1.Cluster{}
	if err := from.Get(ctx, client.ObjectKey{Namespace: from.Namespace, Name: name}, controlPlane); client.IgnoreNotFound(err) != nil {
		return err
	}
	err := from.Get(ctx, client.ObjectKey{Namespace: from.Namespace, Name: name}, cluster)
	e.controlPlane, e.infrastructureRef, e.className = controlPlane.Spec, cluster.Spec.InfrastructureRef, cluster.Spec.Topology.ClassRef.Name
	if apierrors.IsForbidden(err) && !needsCluster {
		return nil
	}
	return client.IgnoreNotFound(err)
}

func (e *existingObjects) readProvider(ctx context.Context, from Management, cluster string, kinds cloud.Kinds) (err error) {
	if e.infrastructure, err = from.find(ctx, kinds.Cluster, cluster); err != nil {
		return err
	}
	templates, deployments, pools := &bootstrapv1.KopsConfigTemplateList{}, &clusterv1.MachineDeploymentList{}, &clusterv1.MachinePoolList{}
	checks := &clusterv1.MachineHealthCheckList{}
	for _, list := range []client.ObjectList{templates, deployments, pools, checks} {
		if err := from.List(ctx, list, client.InNamespace(from.Namespace)); err != nil {
			return err
		}
	}
	for _, check := range checks.Items {
		e.healthChecks[check.Name] = true
	}
	for i := range templates.Items {
		e.configTemplates[templates.Items[i].Name] = &templates.Items[i].Spec.Template.Spec
	}
	for _, deployment := range deployments.Items {
		w := e.add(deploymentKind, deployment.ObjectMeta, deployment.Spec.Replicas, deployment.Spec.Template)
		w.deployment = deployment.Spec
		if config := e.configTemplates[w.template.Spec.Bootstrap.ConfigRef.Name]; config != nil && deployment.Spec.ClusterName == cluster {
			w.group = config.InstanceGroup
		}
	}
	for _, pool := range pools.Items {
		if err := e.addPool(ctx, from, cluster, &pool, kinds.Pool); err != nil {
			return err
		}
	}
	return nil
}

func (e *existingObjects) add(kind string, metadata metav1.ObjectMeta, replicas *int32, template clusterv1.MachineTemplateSpec) *existingWorkers {
	w := &existingWorkers{ObjectMeta: metadata, kind: kind, replicas: ptr.Deref(replicas, 0), template: template}
	e.workers = append(e.workers, w)
	return w
}

func (e *existingObjects) addPool(ctx context.Context, from Management, cluster string, pool *clusterv1.MachinePool, kind schema.GroupVersionKind) (err error) {
	w := e.add(poolKind, pool.ObjectMeta, pool.Spec.Replicas, pool.Spec.Template)
	if pool.Spec.ClusterName != cluster || w.template.Spec.Bootstrap.ConfigRef.Kind != configKind || w.template.Spec.InfrastructureRef.GroupKind() != kind.GroupKind() {
		return nil
	}
	config := &bootstrapv1.KopsConfig{}
	if err := from.Get(ctx, client.ObjectKey{Namespace: from.Namespace, Name: w.template.Spec.Bootstrap.ConfigRef.Name}, config); err != nil {
		return client.IgnoreNotFound(err)
	}
	w.config, w.group = &config.Spec, config.Spec.InstanceGroup
	w.infrastructure, err = from.find(ctx, kind, w.template.Spec.InfrastructureRef.Name)
	return err
}

// templateFor lays a generated template over the one that exists. The KopsConfig or its template
// stays too, since it may be the owner's own.
func (w *existingWorkers) templateFor(generated clusterv1.MachineTemplateSpec) clusterv1.MachineTemplateSpec {
	template, labels := *w.template.DeepCopy(), map[string]string{}
	maps.Copy(labels, template.Labels)
	maps.Copy(labels, generated.Labels)
	template.Labels, template.Spec.Bootstrap.DataSecretName = labels, nil
	template.Spec.InfrastructureRef, template.Spec.FailureDomain = generated.Spec.InfrastructureRef, generated.Spec.FailureDomain
	return template
}

// find returns nil for an object that does not exist.
func (m Management) find(ctx context.Context, kind schema.GroupVersionKind, name string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	if err := m.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: name}, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

func (e *existingObjects) find(kind, name string) *existingWorkers {
	if i := slices.IndexFunc(e.workers, func(w *existingWorkers) bool { return w.kind == kind && w.Name == name }); i >= 0 {
		return e.workers[i]
	}
	return nil
}

func (e *existingObjects) workersOf(group string) []*existingWorkers {
	return slices.DeleteFunc(slices.Clone(e.workers), func(w *existingWorkers) bool { return w.group != group })
}

// owners has the group of each object of a kind, by name.
func (e *existingObjects) owners(kind string) map[string]string {
	owners := map[string]string{}
	for _, w := range e.workers {
		if w.kind == kind {
			owners[w.Name] = w.group
		}
	}
	return owners
}

// configOwners covers the pools too, which have their group's name as a KopsConfigTemplate does.
func (e *existingObjects) configOwners() map[string]string {
	owners := e.owners(poolKind)
	for name, config := range e.configTemplates {
		owners[name] = config.InstanceGroup
	}
	return owners
}
