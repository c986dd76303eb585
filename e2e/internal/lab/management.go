package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/test/testmanual"
)

// The Deployments of capkops and of Cluster API's core.
var (
	Manager = client.ObjectKey{Namespace: "capkops-system", Name: "capkops-controller-manager"}
	Core    = client.ObjectKey{Namespace: "capi-system", Name: "capi-controller-manager"}
)

var capa = client.ObjectKey{Namespace: "capa-system", Name: "capa-controller-manager"}

const clusterctlConfig = "/root/.config/cluster-api/clusterctl.yaml"

// OwnCredentials are the clusterctl variables with which the manager may open the lab's store.
var OwnCredentials = append([]string{"KOPS_STATE_STORE=" + StateStore}, managerKeys...)

var managerKeys = []string{
	"CAPKOPS_S3_ENDPOINT=" + S3Endpoint,
	"CAPKOPS_S3_ACCESS_KEY_ID=" + S3AccessKeyID,
	"CAPKOPS_S3_SECRET_ACCESS_KEY=" + S3SecretAccessKey,
}

// Clusterctl runs the real clusterctl on the management cluster, with variables as NAME=value.
func Clusterctl(ctx context.Context, variables []string, args ...string) (string, error) {
	return asUser(append([]string{"clusterctl"}, args...)...).with(variables...).run(ctx)
}

// Readme is the project's README, whose instructions the lab follows.
func Readme() (testmanual.Page, error) { return readPage("README.md") }

// EnrollmentGuide is docs/guides/enroll-existing-nodes.md.
func EnrollmentGuide() (testmanual.Page, error) { return readPage("enroll-existing-nodes.md") }

func readPage(name string) (testmanual.Page, error) {
	text, err := os.ReadFile("/lab/src/" + name)
	return testmanual.Page{Text: string(text)}, err
}

func (l *Lab) startManagement(ctx context.Context) (err error) {
	if _, err := os.Stat(clusterctlConfig); err != nil {
		if err := createKind(ctx); err != nil {
			return err
		}
	}
	if l.Management, err = newClient(ManagementKubeconfig); err != nil {
		return err
	}
	err = runAll(ctx,
		[]string{"kind", "load", "image-archive", releaseDir + "/capkops-manager-image-" + runtime.GOARCH + ".tar"},
		[]string{"kubectl", "apply", "--server-side", "-f", "/lab/manifests/lab-machines.yaml",
			"-f", "/lab/manifests/cert-manager.io_issuers.yaml", "-f", "/lab/manifests/cert-manager.io_certificates.yaml"})
	if err != nil {
		return err
	}
	if err := l.Uninstall(ctx); err != nil {
		return err
	}
	if err := l.Management.Get(ctx, Core, &appsv1.Deployment{}); err != nil {
		if err := l.initProviders(ctx, nil, "-"); err != nil {
			return err
		}
	}
	return l.SetInPlaceUpdates(ctx, false)
}

func createKind(ctx context.Context) error {
	err := runAll(ctx,
		[]string{"kind", "delete", "cluster"},
		[]string{"kind", "create", "cluster", "--retain", "--config=/lab/manifests/kind.yaml"})
	if err != nil {
		return err
	}
	readme, err := Readme()
	if err != nil {
		return err
	}
	documented := strings.Join(readme.Blocks("yaml"), "")
	providers := strings.NewReplacer("/path/to/capkops/dist", "/lab/repository", "v0.1.0", Version).Replace(documented)
	return writeFiles(filepath.Dir(clusterctlConfig), map[string][]byte{filepath.Base(clusterctlConfig): []byte(providers + `  - name: cluster-api
    type: CoreProvider
    url: /lab/repository/cluster-api/latest/core-components.yaml
  - name: aws
    type: InfrastructureProvider
    url: /lab/repository/infrastructure-aws/latest/infrastructure-components.yaml
cert-manager:
  externallyProvisioned: true
`)})
}

func (l *Lab) initProviders(ctx context.Context, variables []string, bootstrap string) error {
	return l.runInit(ctx, asUser("clusterctl", "init", "--bootstrap", bootstrap, "--control-plane", "-").with(variables...))
}

func (l *Lab) runInit(ctx context.Context, clusterctlInit invocation) error {
	// clusterctl tests for cert-manager in a namespace that its last run may not have finished deleting.
	if _, err := Run(ctx, "kubectl", "wait", "--for=delete", "--timeout=2m", "namespace/cert-manager-test"); err != nil {
		return err
	}
	if _, err := clusterctlInit.run(ctx); err != nil {
		return err
	}
	return l.IssueCertificates(ctx)
}

// Install installs capkops afresh with clusterctl init, and waits for the manager.
func (l *Lab) Install(ctx context.Context, variables ...string) error {
	if err := l.Uninstall(ctx); err != nil {
		return err
	}
	if err := l.initProviders(ctx, variables, "kops"); err != nil {
		return err
	}
	l.installed = slices.Equal(variables, OwnCredentials)
	return WaitForRollout(ctx, Manager)
}

// EnsureInstalled installs capkops with OwnCredentials, unless this run has done so.
func (l *Lab) EnsureInstalled(ctx context.Context) error {
	if l.installed {
		return nil
	}
	return l.Install(ctx, OwnCredentials...)
}

// Uninstall removes capkops and the AWS provider, and the namespaces that failed tests left.
func (l *Lab) Uninstall(ctx context.Context) error {
	l.installed, l.installedAWS = false, false
	var namespaces corev1.NamespaceList
	if err := l.Management.List(ctx, &namespaces, client.HasLabels{runLabel}); err != nil {
		return err
	}
	for _, namespace := range namespaces.Items {
		if err := l.Forget(ctx, namespace.Name); err != nil {
			return err
		}
	}
	// clusterctl would keep the AWS provider's CRDs, for the sake of the identity that the provider made itself.
	err := errors.Join(
		l.ifInstalled(ctx, capa,
			[]string{"clusterctl", "delete", "--infrastructure", "aws", "--include-namespace"},
			[]string{"kubectl", "delete", "crds", "--selector=cluster.x-k8s.io/provider=infrastructure-aws"}),
		l.ifInstalled(ctx, Manager,
			[]string{"kubectl", "delete", "extensionconfigs", "--all"},
			[]string{"clusterctl", "delete", "--bootstrap", "kops", "--include-namespace", "--include-crd"}))
	if err != nil {
		return err
	}
	return runAll(ctx, []string{"kubectl", "wait", "--for=delete", "--timeout=3m", "namespace/" + capa.Namespace, "namespace/" + Manager.Namespace})
}

func (l *Lab) ifInstalled(ctx context.Context, provider client.ObjectKey, commands ...[]string) error {
	if err := l.Management.Get(ctx, client.ObjectKey{Name: provider.Namespace}, &corev1.Namespace{}); err != nil {
		return client.IgnoreNotFound(err)
	}
	return runAll(ctx, commands...)
}

// WaitForRollout waits until a Deployment of the management cluster has only ready pods of its latest template.
func WaitForRollout(ctx context.Context, deployment client.ObjectKey) error {
	return runAll(ctx, []string{"kubectl", "rollout", "status", "--timeout=5m", "--namespace", deployment.Namespace, "deployment/" + deployment.Name})
}

// waitForWebhook waits until a dry run admits an object. A ready pod is not yet behind its Service.
func waitForWebhook(ctx context.Context, manifest string) error {
	return until(ctx, "a provider's webhooks", func() error {
		_, err := invocation{command: []string{"kubectl", "create", "--dry-run=server", "-f", "-"}, stdin: []byte(manifest)}.run(ctx)
		return err
	})
}

// RestartManager replaces the manager's pods, so that it remembers nothing.
func RestartManager(ctx context.Context) error {
	if _, err := Run(ctx, "kubectl", "rollout", "restart", "--namespace", Manager.Namespace, "deployment/"+Manager.Name); err != nil {
		return err
	}
	return WaitForRollout(ctx, Manager)
}

// KillManager sends SIGKILL to the manager in a pod, which the kubelet then starts again.
func KillManager(ctx context.Context, pod *corev1.Pod) error {
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	return runAll(ctx, []string{"docker", "exec", kindNode, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", id})
}
