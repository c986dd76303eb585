package testenv

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Provider is an infrastructure provider whose CRDs a test can install. None of its controllers run.
type Provider struct {
	module, sum string
	// contract is the value of the label cluster.x-k8s.io/v1beta1, which its kustomization adds.
	contract string
	plurals  []string
	// webhooks names the binary on PATH that serves its admission webhooks, if there is one.
	webhooks string
}

// The releases that capkops is checked against.
var (
	AWSProvider = Provider{
		module: "sigs.k8s.io/cluster-api-provider-aws/v2@v2.13.0", sum: "h1:yQz7GBrIkPLuEJ5MXNuZ/6eUssTJK8reUnZ6t5QIPnU=",
		contract: "v1beta1_v1beta2", plurals: []string{"awsclusters", "awsclustertemplates", "awsmachines", "awsmachinetemplates", "awsmachinepools"},
	}
	GCPProvider = Provider{
		module: "sigs.k8s.io/cluster-api-provider-gcp@v1.13.1", sum: "h1:l4zdwsHFwcA8CP5P4NPar9fUu5kMwucKhp2IQBHduJs=",
		contract: "v1beta1", plurals: []string{"gcpclusters", "gcpmachines", "gcpmachinetemplates"}, webhooks: "gcp-webhooks",
	}
)

// DownloadModule returns the source directory of a MODULE@VERSION that is not in this build, if it has the checksum.
func DownloadModule(version, sum string) (string, error) {
	download := exec.Command("go", "mod", "download", "-json", version)
	download.Dir = os.TempDir() // Outside this module, so that go.sum stays as it is.
	out, err := download.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", download, err, out)
	}
	var module struct{ Dir, Sum string }
	if err := json.Unmarshal(out, &module); err != nil {
		return "", fmt.Errorf("%s: %w", download, err)
	}
	if module.Sum != sum {
		return "", fmt.Errorf("%s has the checksum %s, not %s", version, module.Sum, sum)
	}
	return module.Dir, nil
}

// InstallProvider downloads the provider's module, and installs its CRDs and any webhooks.
func (s *APIServer) InstallProvider(provider Provider) error {
	dir, err := DownloadModule(provider.module, provider.sum)
	if err != nil {
		return err
	}
	if provider.webhooks != "" {
		if err := s.startWebhooks(provider.webhooks, filepath.Join(dir, "config/webhook/manifests.yaml")); err != nil {
			return fmt.Errorf("installing the webhooks of %s: %w", provider.module, err)
		}
	}
	files := envtest.CRDInstallOptions{ErrorIfPathMissing: true}
	for _, plural := range provider.plurals {
		files.Paths = append(files.Paths, filepath.Join(dir, "config/crd/bases", placeholderGroup+"_"+plural+".yaml"))
	}
	if err := envtest.ReadCRDFiles(&files); err != nil {
		return err
	}
	for _, crd := range files.CRDs {
		crd.Labels = map[string]string{"cluster.x-k8s.io/v1beta1": provider.contract}
	}
	_, err = envtest.InstallCRDs(s.Config, envtest.CRDInstallOptions{CRDs: files.CRDs, MaxTime: 2 * time.Minute})
	return err
}

func (s *APIServer) startWebhooks(binary, manifest string) error {
	webhooks := &envtest.WebhookInstallOptions{Paths: []string{manifest}, LocalServingHost: "127.0.0.1", MaxTime: 2 * time.Minute}
	s.cleanups = append(s.cleanups, webhooks.Cleanup)
	if err := webhooks.PrepWithoutInstalling(); err != nil {
		return err
	}
	// Before kustomize, every provider's configurations have the same names as Cluster API's.
	for _, configuration := range webhooks.MutatingWebhooks {
		configuration.Name = binary + "-" + configuration.Name
	}
	for _, configuration := range webhooks.ValidatingWebhooks {
		configuration.Name = binary + "-" + configuration.Name
	}
	health, err := FreeAddress()
	if err != nil {
		return err
	}
	process, err := s.StartProcess(exec.Command(binary, "--kubeconfig="+s.KubeconfigPath(), "--health-addr="+health,
		"--webhook-port="+strconv.Itoa(webhooks.LocalServingPort), "--webhook-cert-dir="+webhooks.LocalServingCertDir))
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() error { process.Kill(); return nil })
	if err := process.WaitReady(health); err != nil {
		return err
	}
	return webhooks.Install(s.Config)
}
