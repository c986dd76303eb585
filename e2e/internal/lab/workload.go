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

// UseMetal runs the control plane of the bare-metal cluster.
func (l *Lab) UseMetal(ctx context.Context) error { return l.Use(ctx, metal) }

// Use runs a cluster's control plane in place of any other: the lab has one at a time.
func (l *Lab) Use(ctx context.Context, cluster KopsCluster) error {
	if l.running.Name == cluster.Name {
		return nil
	}
	return timed("the control plane of "+cluster.Name, func() error {
		for _, service := range []string{"kops-controller", "kube-scheduler", "kube-controller-manager", "kube-apiserver"} {
			if err := stopService(ctx, service); err != nil {
				return err
			}
		}
		err := startService(ctx, "etcd", nil, "/lab/cached/debian/extra/usr/bin/etcd", "--data-dir="+workloadDir+"/etcd/"+cluster.Name,
			"--unsafe-no-fsync", "--log-level=warn")
		if err != nil {
			return err
		}
		l.running = cluster
		return l.RestartControlPlane(ctx)
	})
}

// RestartControlPlane does what a kops rolling-update of the control plane would: the API server,
// its controllers and kops-controller start again with the keys and settings now in the store.
func (l *Lab) RestartControlPlane(ctx context.Context) error {
	cluster := l.running
	addon, err := cluster.read(ctx, kopsControllerManifest)
	if err != nil {
		return err
	}
	var addresses []string
	environment := append(cluster.environment(), "KUBECONFIG="+workloadDir+"/kops-controller.kubeconfig")
	if cluster.onAWS() {
		environment = append(environment, kopsControllerOnAWS...)
		if addresses, err = cluster.connectLoadBalancer(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(cluster.writeCredentials(ctx, addresses), writeKopsControllerFiles(addon)); err != nil {
		return err
	}
	if err := cluster.startAPIServer(ctx); err != nil {
		return err
	}
	if l.Workload, err = newClient(WorkloadKubeconfig); err != nil {
		return err
	}
	if err := cluster.applyManifests(ctx); err != nil {
		return err
	}
	common := []string{"--kubeconfig=" + WorkloadKubeconfig, "--leader-elect=false", "--secure-port=0"}
	err = errors.Join(
		startService(ctx, "kube-controller-manager", nil,
			append([]string{"kube-controller-manager", "--root-ca-file=" + workloadDir + "/trusted.crt"}, common...)...),
		startService(ctx, "kube-scheduler", nil, append([]string{"kube-scheduler"}, common...)...),
		startService(ctx, "kops-controller", environment, "kops-controller", "--v=2", "--conf="+workloadDir+"/kops-controller.yaml"))
	if err != nil {
		return err
	}
	return waitForPort(ctx, "3988")
}

func (k KopsCluster) applyManifests(ctx context.Context) error {
	commands := [][]string{workloadKubectl("apply", "--server-side", "-f", workloadDir+"/kops-controller-rbac.yaml")}
	if !k.onAWS() {
		commands = append(commands,
			workloadKubectl("apply", "--server-side", "-f", "/lab/manifests/kops.k8s.io_hosts.yaml", "-f", "/lab/manifests/metal.yaml"),
			workloadKubectl("apply", "--server-side", "-f", "/lab/manifests/network-agent.yaml"),
			workloadKubectl("wait", "--for=condition=Established", "--timeout=2m", "crd/hosts.kops.k8s.io"))
	}
	return runAll(ctx, commands...)
}

func workloadKubectl(args ...string) []string {
	return append([]string{"kubectl", "--kubeconfig=" + WorkloadKubeconfig}, args...)
}

func (k KopsCluster) startAPIServer(ctx context.Context) error {
	in := workloadDir + "/"
	err := startService(ctx, "kube-apiserver", nil, "kube-apiserver",
		"--bind-address="+Address, "--advertise-address="+Address, "--secure-port=443", "--etcd-servers=http://127.0.0.1:2379",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--anonymous-auth=false", "--allow-privileged",
		"--client-ca-file="+in+"trusted.crt", "--tls-cert-file="+in+"kube-apiserver.crt", "--tls-private-key-file="+in+"kube-apiserver.key",
		"--kubelet-client-certificate="+in+"admin.crt", "--kubelet-client-key="+in+"admin.key", "--kubelet-preferred-address-types=InternalIP",
		"--service-account-issuer=https://api.internal."+k.Name, "--service-account-key-file="+in+"service-account.crt",
		"--service-account-signing-key-file="+in+"service-account.key", "--service-cluster-ip-range=100.64.0.0/13")
	if err != nil {
		return err
	}
	return until(ctx, "the workload cluster's API server", func() error {
		return runAll(ctx, workloadKubectl("get", "--raw=/readyz"))
	})
}

func (k KopsCluster) writeCredentials(ctx context.Context, apiAddresses []string) error {
	ca, err := k.readKeyset(ctx, "kubernetes-ca")
	if err != nil {
		return err
	}
	serviceAccount, err := k.readKeyset(ctx, "service-account")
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
		file    string
		subject pkix.Name
		hosts   []string
	}{
		{"admin", pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}, nil},
		{"kube-apiserver", pkix.Name{CommonName: "kubernetes-master"}, append(apiAddresses, "api.internal."+k.Name, "kubernetes.default", "100.64.0.1")},
		{"kops-controller", pkix.Name{CommonName: "system:serviceaccount:kube-system:kops-controller"}, []string{"kops-controller.internal." + k.Name}},
	} {
		pair, err := issue(&ca.primary, holder.subject, holder.hosts...)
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

// writeKopsControllerFiles takes kops-controller's configuration and permissions from its add-on, which has no node to run on.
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

func writeFiles(directory string, files map[string][]byte) error {
	for name, content := range files {
		path := filepath.Join(directory, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
