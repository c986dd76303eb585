package lab

import (
	"context"
	"errors"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The management cluster has no DNS, so Cluster API is told the address of the extension's Service.
const (
	extensionService = "capkops-runtime-extension"
	extensionAddress = "10.96.0.100"
)

// SetInPlaceUpdates switches Cluster API's InPlaceUpdates and RuntimeSDK gates. They start off.
func (l *Lab) SetInPlaceUpdates(ctx context.Context, on bool) error {
	var deployment appsv1.Deployment
	if err := l.Management.Get(ctx, Core, &deployment); err != nil {
		return err
	}
	patch := client.MergeFrom(deployment.DeepCopy())
	pod := &deployment.Spec.Template.Spec
	for _, gate := range []string{"InPlaceUpdates", "RuntimeSDK"} {
		for i, arg := range pod.Containers[0].Args {
			pod.Containers[0].Args[i] = strings.Replace(arg, fmt.Sprint(gate, "=", !on), fmt.Sprint(gate, "=", on), 1)
		}
	}
	if on {
		pod.HostAliases = []corev1.HostAlias{{IP: extensionAddress, Hostnames: []string{extensionService + "." + Manager.Namespace + ".svc"}}}
	}
	if err := errors.Join(l.Management.Patch(ctx, &deployment, patch), WaitForRollout(ctx, Core)); err != nil {
		return err
	}
	return waitForWebhook(ctx, `{"apiVersion":"cluster.x-k8s.io/v1beta2","kind":"Cluster","metadata":{"name":"probe"},
		"spec":{"controlPlaneRef":{"apiGroup":"controlplane.cluster.x-k8s.io","kind":"Probe","name":"probe"}}}`)
}

// InstallRuntimeExtension installs capkops with its in-place update hooks, and registers them.
// Cluster API's gates must be on. Uninstall takes the hooks away.
func (l *Lab) InstallRuntimeExtension(ctx context.Context) error {
	if err := l.Uninstall(ctx); err != nil {
		return err
	}
	if err := l.initProviders(ctx, append([]string{"CAPKOPS_RUNTIME_EXTENSION_PORT=9443"}, OwnCredentials...), "kops"); err != nil {
		return err
	}
	// This only claims the address. The release's manifest then sets the selector and the target port.
	err := l.Management.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: Manager.Namespace, Name: extensionService},
		Spec:       corev1.ServiceSpec{ClusterIP: extensionAddress, Ports: []corev1.ServicePort{{Port: 443, TargetPort: intstr.FromInt(1)}}},
	})
	if err != nil {
		return err
	}
	// Cluster API's old pod may still answer for a moment, and refuse the ExtensionConfig.
	err = until(ctx, "the runtime extension to be accepted", func() error {
		return runAll(ctx, []string{"kubectl", "apply", "-f", releaseDir + "/runtime-extension-components.yaml"})
	})
	if err != nil {
		return err
	}
	// A new pod sees the certificate at once, where a running one would wait for the kubelet.
	if err := errors.Join(l.IssueCertificates(ctx), RestartManager(ctx)); err != nil {
		return err
	}
	l.installed = true
	return runAll(ctx, []string{"kubectl", "wait", "--for=condition=Discovered", "--timeout=5m", "extensionconfig/capkops"})
}
