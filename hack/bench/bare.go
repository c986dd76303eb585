package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/hack/bench/harness"
	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/cloud/supported"
)

const (
	bareWorkers = 20
	bareReady   = "waiting for the Clusters"
)

// bareClients are what each of the contenders without a controller does for a KopsConfig.
var bareClients = map[string]func(context.Context, client.Client, *bootstrapv1.KopsConfig, []byte) error{"floor": writeLeast, "replay": replay}

// runBareClient waits for a Cluster to be unpaused, then serves every KopsConfig once.
func runBareClient(ctx context.Context, name string) error {
	restConfig, err := config.GetConfig()
	if err != nil {
		return err
	}
	restConfig.QPS, restConfig.Burst = qps, burst
	scheme := runtime.NewScheme()
	schemes := runtime.NewSchemeBuilder(corev1.AddToScheme, clusterv1.AddToScheme, bootstrapv1.AddToScheme)
	if err := schemes.AddToScheme(scheme); err != nil {
		return err
	}
	c, err := client.NewWithWatch(restConfig, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	configs := &bootstrapv1.KopsConfigList{}
	if err := c.List(ctx, configs); err != nil {
		return err
	}
	fmt.Println(bareReady)
	if err := follow(ctx, c, &clusterv1.ClusterList{}, func(object runtime.Object) bool {
		cluster, ok := object.(*clusterv1.Cluster)
		return ok && !*cluster.Spec.Paused
	}); err != nil {
		return err
	}

	data := make([]byte, harness.UserDataBytes)
	_, _ = rand.Read(data) // It never fails.
	writers, writing := errgroup.WithContext(ctx)
	writers.SetLimit(bareWorkers)
	for i := range configs.Items {
		writers.Go(func() error { return bareClients[name](writing, c, &configs.Items[i], data) })
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func createSecret(ctx context.Context, c client.Client, config *bootstrapv1.KopsConfig, data []byte) error {
	return c.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: config.Namespace, Name: config.Name, Labels: config.Labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(config, bootstrapv1.GroupVersion.WithKind("KopsConfig"))},
		},
		Type: clusterv1.ClusterSecretType,
		Data: map[string][]byte{"value": data},
	})
}

func writeLeast(ctx context.Context, c client.Client, config *bootstrapv1.KopsConfig, data []byte) error {
	if err := createSecret(ctx, c, config, data); err != nil {
		return err
	}
	return c.Status().Patch(ctx, config, client.RawPatch(client.Merge.Type(),
		fmt.Appendf(nil, `{"status":{"dataSecretName":%q,"initialization":{"dataSecretCreated":true}}}`, config.Name)))
}

// replay makes the three requests that capkops does for a Machine, with a status of the same shape.
func replay(ctx context.Context, c client.Client, config *bootstrapv1.KopsConfig, data []byte) error {
	_, kind, _ := supported.OfMachine(schema.GroupKind{Group: cloud.InfrastructureGroup, Kind: "AWSMachine"})
	machine := &unstructured.Unstructured{}
	machine.SetGroupVersionKind(kind)
	if err := c.Get(ctx, client.ObjectKeyFromObject(config), machine, &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}}); err != nil {
		return err
	}
	if err := createSecret(ctx, c, config, data); err != nil {
		return err
	}
	config.ManagedFields, config.Status = nil, bootstrapv1.KopsConfigStatus{
		DataSecretName: config.Name, Ready: true, ObservedGeneration: config.Generation, TargetConfiguration: strings.Repeat("0", 2*sha256.Size),
	}
	config.Status.Initialization.DataSecretCreated = new(true)
	for _, name := range []string{
		bootstrapv1.ReadyCondition, bootstrapv1.UpToDateCondition, bootstrapv1.AgentConfiguredCondition,
		bootstrapv1.InfrastructureValidCondition, bootstrapv1.MaintainingCondition, clusterv1.PausedCondition,
	} {
		conditions.Set(config, metav1.Condition{Type: name, Status: metav1.ConditionTrue, Reason: name})
	}
	return c.Status().Update(ctx, config)
}

// follow shows each object of a kind to see, and each change, until that returns true. If the
// API server ends the watch, as it does when a CRD changes, it shows them all again.
func follow(ctx context.Context, c client.WithWatch, list client.ObjectList, see func(runtime.Object) bool) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		watch, err := c.Watch(ctx, list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
		if err != nil {
			return false, err
		}
		defer watch.Stop()
		for event := range watch.ResultChan() {
			if see(event.Object) {
				return true, nil
			}
		}
		return false, nil
	})
}
