package main

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

func (t *tour) showSecret(ctx context.Context) error {
	step("Creating a Cluster, a KopsManagedControlPlane and a MachineDeployment of %d. capkops writes each Machine's bootstrap data", replicas)
	t.cluster, t.controlPlane = testenv.NewCluster(metav1.NamespaceDefault, "demo", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore:           controlplanev1.StateStore{URL: t.store.URL()},
		ClusterName:          t.store.ClusterName,
		ControlPlaneEndpoint: t.api.Endpoint(),
		Agent:                []controlplanev1.Binary{{Architecture: "amd64", URLs: []string{t.releases.URL + "/agent"}, SHA256: t.releases.Digest("/agent")}},
	})
	deployment, templates := testenv.NewDeployment(t.cluster, "workers", replicas, bootstrapv1.KopsConfigSpec{InstanceGroup: teststore.MetalGroup})
	hosts := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kops-system"}}
	if err := t.api.Create(ctx, append(templates, hosts, t.controlPlane, t.cluster, deployment)...); err != nil {
		return err
	}
	configs, err := t.awaitConfigs(ctx, bootstrapv1.ReadyCondition, bootstrapv1.DataSecretCreatedReason)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{}
	if err := t.api.Client.Get(ctx, client.ObjectKeyFromObject(&configs[0]), secret); err != nil {
		return err
	}
	userData, owner := string(secret.Data["value"]), secret.OwnerReferences[0]
	firstLine, _, _ := strings.Cut(userData, "\n")
	fmt.Printf("Secret:         %s (one of %d)\n", secret.Name, len(configs))
	fmt.Printf("Owner:          %s %s\n", owner.Kind, owner.Name)
	fmt.Printf("Configuration:  %s\n", secret.Annotations[node.ConfigurationAnnotation])
	fmt.Printf("User data:      %s ... (%d lines, %d bytes)\n", firstLine, strings.Count(userData, "\n"), len(userData))
	return nil
}

// awaitConfigs returns the KopsConfigs once a condition of each has the reason.
func (t *tour) awaitConfigs(ctx context.Context, conditionType, reason string) ([]bootstrapv1.KopsConfig, error) {
	configs := &bootstrapv1.KopsConfigList{}
	var other *metav1.Condition
	err := await(ctx, "the KopsConfigs to be "+reason, func(ctx context.Context) (bool, error) {
		if err := t.api.Client.List(ctx, configs); err != nil {
			return false, err
		}
		for i := range configs.Items {
			if other = conditions.Get(&configs.Items[i], conditionType); other == nil || other.Reason != reason {
				return false, nil
			}
		}
		return len(configs.Items) == replicas, nil
	})
	if err != nil {
		return nil, fmt.Errorf("%w; one has %v", err, other)
	}
	return configs.Items, nil
}
