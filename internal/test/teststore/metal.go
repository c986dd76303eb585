package teststore

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// MetalGroup is the worker group of a bare-metal store.
const MetalGroup = "nodes-main"

// MetalOptions describe a bare-metal cluster. Releases is required.
type MetalOptions struct {
	// Releases answers for the digests that kops fetches.
	Releases *Releases
	// ClusterName is metal.example.com by default.
	ClusterName string
	// KubernetesVersion is 1.34.3 by default. It may be a URL, such as Releases.URL + "/v1.34.3".
	KubernetesVersion string
	// APIAddress is 127.0.0.1 by default.
	APIAddress string
	// Set holds further arguments of kops create cluster --set.
	Set []string
	// SkipUpdate leaves the cluster created but never applied.
	SkipUpdate bool
}

// MetalStore is a store that the real kops keeps.
type MetalStore struct {
	Store
	environment []string
}

// Metal makes a bare-metal cluster in the store at dir by running kops, from PATH, offline.
func Metal(ctx context.Context, dir string, options MetalOptions) (*MetalStore, error) {
	version, err := exec.CommandContext(ctx, "kops", "version", "--short").Output()
	if err != nil {
		return nil, fmt.Errorf("running kops, which make bin/tools/kops builds: %w", err)
	}
	m := &MetalStore{Store: Store{Dir: dir, ClusterName: cmp.Or(options.ClusterName, "metal.example.com")}}
	m.environment = []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + filepath.Join(dir, ".home"),
		"KOPS_STATE_STORE=" + m.URL(),
		"KOPS_CLUSTER_NAME=" + m.ClusterName,
		"KOPS_FEATURE_FLAGS=Metal",
		"KOPS_BASE_URL=" + options.Releases.URL + "/kops/" + strings.TrimSpace(string(version)),
		"AWS_EC2_METADATA_DISABLED=true",
	}
	create := []string{
		"create", "cluster", "--cloud=metal", "--zones=main", "--networking=cni", "--channel=none",
		"--kubernetes-version=" + cmp.Or(options.KubernetesVersion, "1.34.3"),
		"--set=spec.api.publicName=" + cmp.Or(options.APIAddress, "127.0.0.1"),
	}
	for _, setting := range options.Set {
		create = append(create, "--set="+setting)
	}
	if _, err := m.Kops(ctx, create...); err != nil {
		return nil, err
	}
	if options.SkipUpdate {
		return m, nil
	}
	return m, m.Update(ctx)
}

// Update runs kops update cluster --yes, which then asks nothing of the API server.
func (m *MetalStore) Update(ctx context.Context) error {
	_, err := m.Kops(ctx, "update", "cluster", "--yes", "--create-kube-config=false", "--ignore-kubelet-version-skew")
	return err
}

// Kops runs a kops command on the cluster and returns its standard output.
func (m *MetalStore) Kops(ctx context.Context, args ...string) (string, error) {
	var stderr strings.Builder
	command := exec.CommandContext(ctx, "kops", args...)
	command.Env, command.Stderr = m.environment, &stderr
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("kops %s: %w\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), nil
}
