package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/hack/bench/harness"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/firstboot"
	"github.com/capkops/capkops/internal/test/scripted"
	"github.com/capkops/capkops/internal/test/testenv"
)

const (
	namespace   = "bench"
	clusterName = "cluster"
	// rolled is the MachineDeployment that is upgraded.
	rolled = "workers"
	// oldVersion is one minor version behind the store.
	oldVersion = "v1.33.4"
)

// machineName also names the Machine's KopsConfig, Secret and Node.
func machineName(deployment string, i int) string { return fmt.Sprintf("%s-%05d", deployment, i) }

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

func selecting(deployment string) metav1.LabelSelector {
	return metav1.LabelSelector{MatchLabels: map[string]string{clusterv1.MachineDeploymentNameLabel: deployment}}
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, format, args...))
}

// concurrently calls do with each number below n.
func concurrently(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return do(groupCtx, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (b *bench) createCluster(ctx context.Context) error {
	spec := b.ControlPlaneSpec("store")
	if b.largestBundle {
		spec.PackageBundleName = bundleName
	}
	cluster, controlPlane := testenv.NewCluster(namespace, clusterName, spec)
	// Beside Machines that have booted, the manager makes a signing key only when asked.
	controlPlane.Annotations = map[string]string{controlplanev1.TrustedKeysAnnotation: controlplanev1.TrustedKeysNew}
	cluster.Spec.ControlPlaneEndpoint, b.cluster = b.API.Endpoint(), cluster
	if err := b.API.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); err != nil {
		return err
	}
	if err := b.API.CreateProvisioned(ctx, cluster, b.S3.Credentials(namespace, "store"), controlPlane); err != nil {
		return err
	}
	ca, _, err := b.Store.CA()
	if err != nil {
		return err
	}
	if _, err := testenv.PublishCAs(ctx, b.API.Client, ca); err != nil {
		return err
	}
	source := bootstrap.Source{StateStore: b.Store.URL(), ClusterName: b.Store.ClusterName, Nodeup: spec.Nodeup}
	installed, err := firstboot.Configuration(ctx, source, oldVersion, bootstrapv1.KopsConfigSpec{})
	if err != nil {
		return err
	}
	b.installed = installed.Configuration.Digest
	return summary.Keeper{Client: b.API.Client, Clock: clock.RealClock{}}.Keep(ctx, clusterName, controlPlane, installed)
}

func (b *bench) createPolicy(ctx context.Context, deployment string, spec bootstrapv1.KopsMaintenancePolicySpec) error {
	spec.ClusterName, spec.Selector = clusterName, selecting(deployment)
	spec.Drain.LoadBalancerDelay = &metav1.Duration{}
	return b.API.Create(ctx, &bootstrapv1.KopsMaintenancePolicy{ObjectMeta: named(deployment), Spec: spec})
}

// closedWindow does not open for half a day.
func closedWindow() bootstrapv1.KopsMaintenancePolicySpec {
	return bootstrapv1.KopsMaintenancePolicySpec{Windows: []bootstrapv1.MaintenanceWindow{
		{Start: time.Now().UTC().Add(12 * time.Hour).Format("15:04"), Duration: metav1.Duration{Duration: time.Hour}},
	}}
}

// createDeployment leaves a MachineDeployment as Cluster API would once its Machines have joined.
// Its template has no version, so their target is the store's.
func (b *bench) createDeployment(ctx context.Context, name string, size int, spec bootstrapv1.KopsConfigSpec) error {
	deployment, templates := testenv.NewDeployment(b.cluster, name, int32(size), spec)
	deployment.ObjectMeta = ownedBy(b.cluster, clusterv1.ClusterKind, name, name)
	if err := b.API.Create(ctx, append(templates, deployment)...); err != nil {
		return err
	}
	set := &clusterv1.MachineSet{ObjectMeta: ownedBy(deployment, "MachineDeployment", name, name), Spec: clusterv1.MachineSetSpec{
		ClusterName: clusterName, Replicas: deployment.Spec.Replicas, Selector: selecting(name), Template: deployment.Spec.Template,
	}}
	if err := b.API.Create(ctx, set); err != nil {
		return err
	}
	userData := make([]byte, harness.UserDataBytes)
	_, _ = rand.Read(userData) // It never fails.
	return concurrently(ctx, size, func(ctx context.Context, i int) error {
		return b.createMachine(ctx, set, machineName(name, i), spec, slices.Clone(userData))
	})
}

func (b *bench) createMachine(ctx context.Context, set *clusterv1.MachineSet, name string, spec bootstrapv1.KopsConfigSpec, userData []byte) error {
	n := scripted.NewNode(name, oldVersion)
	machine := &clusterv1.Machine{
		ObjectMeta: ownedBy(set, "MachineSet", set.Name, name), Spec: testenv.MachineSpec(b.cluster, "KopsConfig", testenv.PlaceholderMachine, name),
	}
	machine.Spec.Version, machine.Spec.ProviderID, machine.Spec.Bootstrap.DataSecretName = oldVersion, n.Spec.ProviderID, &name
	if err := b.API.Create(ctx, n, machine); err != nil {
		return err
	}
	joined := mergePatch(`{"status":{"phase":"Running","nodeRef":{"name":%q},"initialization":{"bootstrapDataSecretCreated":true,"infrastructureProvisioned":true}}}`, name)
	if err := b.API.Client.Status().Patch(ctx, machine, joined); err != nil {
		return err
	}
	config := &bootstrapv1.KopsConfig{ObjectMeta: ownedBy(machine, "Machine", set.Name, name), Spec: *spec.DeepCopy()}
	if err := b.API.Create(ctx, config); err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: named(name), Type: clusterv1.ClusterSecretType, Data: map[string][]byte{"value": userData}}
	secret.Labels = map[string]string{clusterv1.ClusterNameLabel: clusterName}
	secret.Annotations = map[string]string{node.ConfigurationAnnotation: b.installed, node.LabelsAnnotation: "{}"}
	secret.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(config, bootstrapv1.GroupVersion.WithKind("KopsConfig"))}
	return b.API.Create(ctx, secret)
}

func ownedBy(owner client.Object, ownerKind, deployment, name string) metav1.ObjectMeta {
	object := named(name)
	object.Labels = map[string]string{clusterv1.ClusterNameLabel: clusterName, clusterv1.MachineDeploymentNameLabel: deployment}
	object.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, clusterv1.GroupVersion.WithKind(ownerKind))}
	return object
}

func (b *bench) requestUpgrade(ctx context.Context, object client.Object) error {
	return b.API.Client.Patch(ctx, object, mergePatch(`{"metadata":{"annotations":{%q:"bench"}}}`, node.UpgradeAnnotation))
}
