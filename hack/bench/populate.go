package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/hack/bench/harness"
	"github.com/capkops/capkops/internal/test/testenv"
)

func (t *trial) createMachine(ctx context.Context, cluster *clusterv1.Cluster, name string) error {
	awsMachine, err := t.aws.newMachine(cluster, name)
	if err != nil {
		return err
	}
	labels := map[string]string{clusterv1.ClusterNameLabel: cluster.Name}
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name, Labels: labels},
		Spec:       testenv.MachineSpec(cluster, t.configKind.Kind, testenv.PlaceholderMachine, name),
	}
	machine.Spec.Version, machine.Spec.InfrastructureRef = harness.StoreVersion, referenceTo(awsMachine)
	if err := t.API.Create(ctx, awsMachine, machine); err != nil {
		return err
	}
	config := &unstructured.Unstructured{}
	config.SetGroupVersionKind(t.configKind)
	config.SetNamespace(cluster.Namespace)
	config.SetName(name)
	config.SetLabels(labels)
	config.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(machine, clusterv1.GroupVersion.WithKind("Machine"))})
	return t.API.Create(ctx, config)
}

func (t *trial) populate(ctx context.Context) (err error) {
	if err := t.API.InstallProvider(testenv.AWSProvider); err != nil {
		return err
	}
	if t.aws, err = generateAWSObjects(ctx, t.Store); err != nil {
		return err
	}
	for i := range t.clusters {
		cluster, err := t.createCluster(ctx, fmt.Sprint("cluster-", i))
		if err != nil {
			return err
		}
		t.paused = append(t.paused, cluster)
	}
	creators, ctx := errgroup.WithContext(ctx)
	creators.SetLimit(16)
	for i := range t.machines {
		creators.Go(func() error { return t.createMachine(ctx, t.paused[i%t.clusters], fmt.Sprint("machine-", i)) })
	}
	bulk := make([]byte, 100_000)
	_, _ = rand.Read(bulk) // It never fails.
	for i := range t.noise {
		creators.Go(func() error {
			return t.API.Create(ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: t.paused[0].Namespace, Name: fmt.Sprint("unrelated-", i)}, Data: map[string][]byte{"value": slices.Clone(bulk)},
			})
		})
	}
	return creators.Wait()
}
