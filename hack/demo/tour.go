package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

const replicas = 2

func tour(ctx context.Context, api *testenv.APIServer, store *teststore.Store) error {
	step("Applying a Cluster, a KopsManagedControlPlane, a KopsConfigTemplate and a MachineDeployment of %d", replicas)
	cluster, controlPlane := testenv.NewCluster(metav1.NamespaceDefault, "demo", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore:           controlplanev1.StateStore{URL: store.URL()},
		ClusterName:          store.ClusterName,
		ControlPlaneEndpoint: api.Endpoint(),
	})
	deployment, templates := testenv.NewDeployment(cluster, "workers", replicas, bootstrapv1.KopsConfigSpec{
		InstanceGroup:     teststore.MetalGroup,
		PreNodeupCommands: []string{"echo 'Hello from capkops'"},
	})
	hosts := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kops-system"}}
	if err := api.Create(ctx, append(templates, hosts, controlPlane, cluster, deployment)...); err != nil {
		return err
	}

	step("Waiting for the KopsConfigs")
	config, err := awaitConfigs(ctx, api.Client)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{}
	if err := api.Client.Get(ctx, client.ObjectKey{Namespace: config.Namespace, Name: config.Status.DataSecretName}, secret); err != nil {
		return err
	}
	step("Secret %s, owned by %s %s, holds %d bytes of user data:",
		secret.Name, secret.OwnerReferences[0].Kind, secret.OwnerReferences[0].Name, len(secret.Data["value"]))
	fmt.Print(abridge(string(secret.Data["value"])))
	return nil
}

// awaitConfigs prints each change of state, and returns one of the KopsConfigs once all are ready.
func awaitConfigs(ctx context.Context, c client.Client) (*bootstrapv1.KopsConfig, error) {
	configs := &bootstrapv1.KopsConfigList{}
	shown := map[string]string{}
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 3*time.Minute, true, func(ctx context.Context) (bool, error) {
		if err := c.List(ctx, configs); err != nil {
			return false, err
		}
		ready := 0
		for _, config := range configs.Items {
			condition := conditions.Get(&config, bootstrapv1.ReadyCondition)
			if condition == nil {
				continue
			}
			if line := fmt.Sprintf("Ready=%s %s %s", condition.Status, condition.Reason, condition.Message); shown[config.Name] != line {
				shown[config.Name] = line
				fmt.Printf("kopsconfig/%s  %s\n", config.Name, line)
			}
			if condition.Status == metav1.ConditionTrue {
				ready++
			}
		}
		return ready == replicas, nil
	})
	if err != nil {
		return nil, fmt.Errorf("the KopsConfigs did not turn ready: %w", err)
	}
	return &configs.Items[0], nil
}

var privateKey = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----`)

// abridge hides the host's key, and shortens long lines, which hold encoded files.
func abridge(userData string) string {
	const width = 120
	var out strings.Builder
	for line := range strings.Lines(privateKey.ReplaceAllString(userData, "(the host's private key)")) {
		if len(line) > width {
			line = line[:width] + "…\n"
		}
		out.WriteString("    " + line)
	}
	return out.String()
}
