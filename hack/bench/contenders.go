package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/hack/bench/harness"
	"github.com/capkops/capkops/internal/test/testenv"
)

// Each contender gets these limits, and keeps its own default number of workers.
const qps, burst = 5000, 10000

type contender struct {
	name       string
	configKind schema.GroupVersionKind
	// reportsPause says that it marks each config as paused, which is waited for before the clock starts.
	reportsPause bool
	command      func(t *trial, profilerAddress string) (*exec.Cmd, error)
}

func contenders() []contender {
	kopsConfig := bootstrapv1.GroupVersion.WithKind("KopsConfig")
	return []contender{
		{"capkops", kopsConfig, true, func(t *trial, profilerAddress string) (*exec.Cmd, error) {
			return t.manager(harness.Manager, "--profiler-address="+profilerAddress), nil
		}},
		{"kubeadm", schema.GroupVersionKind{Group: kopsConfig.Group, Version: "v1beta2", Kind: "KubeadmConfig"}, true, kubeadmCommand},
		{"floor", kopsConfig, false, bareCommand},
		{"replay", kopsConfig, false, bareCommand},
	}
}

func bareCommand(t *trial, _ string) (*exec.Cmd, error) {
	return exec.Command(os.Args[0], "--be="+t.name, "--kubeconfig="+t.API.KubeconfigPath()), nil
}

func (t *trial) manager(program string, flags ...string) *exec.Cmd {
	return exec.Command(program, append(flags, "--kubeconfig="+t.API.KubeconfigPath(), "--health-addr=0", "--diagnostics-address=0",
		fmt.Sprint("--kube-api-qps=", qps), fmt.Sprint("--kube-api-burst=", burst))...)
}

// kubeadmCommand gives the provider's webhook server a certificate, though no webhook is registered.
func kubeadmCommand(t *trial, _ string) (*exec.Cmd, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(t.API.Dir, "webhook.pem"), append(certificate, key...), 0o600); err != nil {
		return nil, err
	}
	address, err := testenv.FreeAddress()
	if err != nil {
		return nil, err
	}
	return t.manager("cluster-api-kubeadm", "--webhook-port="+address[len("127.0.0.1:"):],
		"--webhook-cert-dir="+t.API.Dir, "--webhook-cert-name=webhook.pem", "--webhook-key-name=webhook.pem",
		"--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
		fmt.Sprint("--clustercache-client-qps=", qps), fmt.Sprint("--clustercache-client-burst=", burst)), nil
}

// createCluster makes a paused Cluster with what each of the contenders needs of one.
func (t *trial) createCluster(ctx context.Context, namespace string) (*clusterv1.Cluster, error) {
	if err := t.API.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); err != nil {
		return nil, err
	}
	name, awsCluster := t.Store.ClusterName, t.aws.cluster.DeepCopy()
	cluster, controlPlane := testenv.NewCluster(namespace, name, t.ControlPlaneSpec(name+"-store"))
	cluster.Spec.Paused, cluster.Spec.ControlPlaneEndpoint = new(true), t.API.Endpoint()
	cluster.Spec.InfrastructureRef = referenceTo(awsCluster)
	if t.name != "kubeadm" {
		return cluster, t.API.CreateProvisioned(ctx, cluster, awsCluster, t.S3.Credentials(namespace, name+"-store"), controlPlane)
	}
	caCert, caKey, err := t.Store.CA()
	if err != nil {
		return nil, err
	}
	cluster.Spec.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{}
	secret := func(suffix string, data map[string][]byte) client.Object {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name + suffix}, Type: clusterv1.ClusterSecretType, Data: data}
	}
	return cluster, t.API.CreateProvisioned(ctx, cluster, awsCluster,
		secret("-ca", map[string][]byte{"tls.crt": caCert, "tls.key": caKey}), secret("-kubeconfig", map[string][]byte{"value": t.API.Kubeconfig}))
}
