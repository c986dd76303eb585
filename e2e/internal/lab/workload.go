package lab

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"
)

const kopsControllerManifest = "addons/kops-controller.addons.k8s.io/k8s-1.16.yaml"

func (l *Lab) startWorkload(ctx context.Context) error {
	if err := createStore(ctx); err != nil {
		return err
	}
	err := startService(ctx, "etcd", nil, "/lab/cached/debian/extra/usr/bin/etcd", "--data-dir="+workloadDir+"/etcd",
		"--unsafe-no-fsync", "--log-level=warn")
	if err != nil {
		return err
	}
	return l.RestartControlPlane(ctx)
}

// RestartControlPlane does what a kops rolling-update of the control plane would: the API server,
// its controllers and kops-controller start again with the keys and settings now in the store.
func (l *Lab) RestartControlPlane(ctx context.Context) error {
	addon, err := ReadStore(ctx, kopsControllerManifest)
	if err != nil {
		return err
	}
	if err := errors.Join(writeCredentials(ctx), writeKopsControllerFiles(addon)); err != nil {
		return err
	}
	if err := startAPIServer(ctx); err != nil {
		return err
	}
	if l.Workload, err = newClient(WorkloadKubeconfig); err != nil {
		return err
	}
	err = runAll(ctx,
		workloadKubectl("apply", "--server-side", "-f", "/lab/manifests/kops.k8s.io_hosts.yaml", "-f", "/lab/manifests/metal.yaml",
			"-f", workloadDir+"/kops-controller-rbac.yaml"),
		workloadKubectl("wait", "--for=condition=Established", "--timeout=2m", "crd/hosts.kops.k8s.io"))
	if err != nil {
		return err
	}
	common := []string{"--kubeconfig=" + WorkloadKubeconfig, "--leader-elect=false", "--secure-port=0"}
	err = errors.Join(
		startService(ctx, "kube-controller-manager", nil,
			append([]string{"kube-controller-manager", "--root-ca-file=" + workloadDir + "/trusted.crt"}, common...)...),
		startService(ctx, "kube-scheduler", nil, append([]string{"kube-scheduler"}, common...)...),
		startService(ctx, "kops-controller", append([]string{"KUBECONFIG=" + workloadDir + "/kops-controller.kubeconfig"}, kopsEnvironment...),
			"kops-controller", "--v=2", "--conf="+workloadDir+"/kops-controller.yaml"))
	if err != nil {
		return err
	}
	return waitForPort(ctx, "3988")
}

func workloadKubectl(args ...string) []string {
	return append([]string{"kubectl", "--kubeconfig=" + WorkloadKubeconfig}, args...)
}

func startAPIServer(ctx context.Context) error {
	in := workloadDir + "/"
	err := startService(ctx, "kube-apiserver", nil, "kube-apiserver",
		"--bind-address="+Address, "--advertise-address="+Address, "--secure-port=443", "--etcd-servers=http://127.0.0.1:2379",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--anonymous-auth=false", "--allow-privileged",
		"--client-ca-file="+in+"trusted.crt", "--tls-cert-file="+in+"kube-apiserver.crt", "--tls-private-key-file="+in+"kube-apiserver.key",
		"--kubelet-client-certificate="+in+"admin.crt", "--kubelet-client-key="+in+"admin.key", "--kubelet-preferred-address-types=InternalIP",
		"--service-account-issuer=https://api.internal."+KopsClusterName, "--service-account-key-file="+in+"service-account.crt",
		"--service-account-signing-key-file="+in+"service-account.key", "--service-cluster-ip-range=100.64.0.0/13")
	if err != nil {
		return err
	}
	return until(ctx, "the workload cluster's API server", func() error {
		return runAll(ctx, workloadKubectl("get", "--raw=/readyz"))
	})
}

func writeCredentials(ctx context.Context) error {
	ca, err := readKeyset(ctx, "kubernetes-ca")
	if err != nil {
		return err
	}
	serviceAccount, err := readKeyset(ctx, "service-account")
	if err != nil {
		return err
	}
	files := map[string][]byte{
		"trusted.crt":              ca.trusted,
		"kubernetes-ca.crt":        ca.primary.certificate,
		"kubernetes-ca.key":        ca.primary.key,
		"keypair-ids.yaml":         fmt.Appendf(nil, "kubernetes-ca: %q\n", ca.primaryID),
		"service-account.crt":      serviceAccount.trusted,
		"service-account.key":      serviceAccount.primary.key,
		"serviceaccount/namespace": []byte("kube-system"),
	}
	for _, holder := range []struct {
		file     string
		subject  pkix.Name
		dnsNames []string
	}{
		{"admin", pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}, nil},
		{"kube-apiserver", pkix.Name{CommonName: "kubernetes-master"}, []string{"api.internal." + KopsClusterName, "kubernetes.default"}},
		{"kops-controller", pkix.Name{CommonName: "system:serviceaccount:kube-system:kops-controller"}, []string{"kops-controller.internal." + KopsClusterName}},
	} {
		pair, err := issue(&ca.primary, holder.subject, holder.dnsNames...)
		if err != nil {
			return err
		}
		files[holder.file+".crt"], files[holder.file+".key"] = pair.certificate, pair.key
		if files[holder.file+".kubeconfig"], err = kubeconfig(ca, pair); err != nil {
			return err
		}
	}
	return writeFiles(workloadDir, files)
}

// writeKopsControllerFiles takes kops-controller's configuration and rights from its add-on, which has no node to run on.
func writeKopsControllerFiles(addon []byte) error {
	var configuration, rbac string
	for document := range strings.SplitSeq(string(addon), "\n---\n") {
		var object struct {
			APIVersion string
			Data       map[string]string
		}
		if err := yaml.Unmarshal([]byte(document), &object); err != nil {
			return fmt.Errorf("parsing %s: %w", kopsControllerManifest, err)
		}
		configuration += object.Data["config.yaml"]
		if strings.HasPrefix(object.APIVersion, "rbac.") {
			rbac += "---\n" + document + "\n"
		}
	}
	return writeFiles(workloadDir, map[string][]byte{
		"kops-controller.yaml":      []byte(strings.ReplaceAll(configuration, "/etc/kubernetes/kops-controller/pki", workloadDir)),
		"kops-controller-rbac.yaml": []byte(rbac),
	})
}

func writeFiles(folder string, files map[string][]byte) error {
	for name, content := range files {
		path := filepath.Join(folder, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
