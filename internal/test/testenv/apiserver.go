// Package testenv runs a real etcd, kube-apiserver and Cluster API on loopback, for tests and the demo.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// Options say what to run beside the API server.
type Options struct {
	// Core runs Cluster API's core manager (cluster-api-core on PATH), with its webhooks.
	Core bool
	// CoreFlags are added to that manager's command line.
	CoreFlags []string
	// StandIns are the kOps clusters whose API server this one also poses as.
	StandIns []StandIn
	// Untuned leaves the servers as costly as they are in production, for benchmarks.
	Untuned bool
	// Configure may change the environment before it starts, such as the API server's flags.
	Configure func(*envtest.Environment)
}

// APIServer is a running API server with the CRDs of Cluster API and capkops, kOps's Host CRD,
// and the placeholder infrastructure kinds.
type APIServer struct {
	// Config, Client and Kubeconfig are an administrator's. The client has no cache.
	Config     *rest.Config
	Client     client.WithWatch
	Kubeconfig []byte
	Scheme     *runtime.Scheme
	Env        *envtest.Environment
	// Dir holds logs and other files, until Stop.
	Dir string

	core     *Process
	standIns []StandIn
	cleanups []func() error
}

// StartAPIServer starts etcd and kube-apiserver from KUBEBUILDER_ASSETS.
func StartAPIServer(opts Options) (_ *APIServer, err error) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return nil, errors.New("KUBEBUILDER_ASSETS is not set: run this through make, which fetches etcd and kube-apiserver")
	}
	s := &APIServer{Scheme: runtime.NewScheme(), standIns: opts.StandIns}
	schemes := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme, clusterv1.AddToScheme,
		runtimev1.AddToScheme, bootstrapv1.AddToScheme, controlplanev1.AddToScheme)
	if err := schemes.AddToScheme(s.Scheme); err != nil {
		return nil, err
	}
	if s.Env, err = newEnvironment(opts); err != nil {
		return nil, err
	}
	if s.Dir, err = os.MkdirTemp("", "capkops-testenv-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Stop())
		}
	}()

	// In a directory of ours the certificates outlive a Restart.
	s.Env.ControlPlane.GetAPIServer().CertDir = s.Dir
	if err := s.serveAs(opts.StandIns); err != nil {
		return nil, err
	}
	start := func() (err error) {
		s.Config, err = s.Env.Start()
		return err
	}
	if opts.Untuned {
		err = start()
	} else {
		tune(s.Env)
		err = withOneThread(start)
	}
	if err != nil {
		return nil, fmt.Errorf("starting etcd and kube-apiserver: %w", err)
	}
	if err := s.Trust(opts.StandIns...); err != nil {
		return nil, err
	}
	s.Kubeconfig = s.Env.KubeConfig
	if err := os.WriteFile(s.KubeconfigPath(), s.Kubeconfig, 0o600); err != nil {
		return nil, err
	}
	if s.Client, err = client.NewWithWatch(s.Config, client.Options{Scheme: s.Scheme}); err != nil {
		return nil, err
	}
	if opts.Core {
		if err := s.startCore(opts.CoreFlags); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func newEnvironment(opts Options) (*envtest.Environment, error) {
	dirs, err := ModuleDirs("github.com/capkops/capkops", "sigs.k8s.io/cluster-api", "k8s.io/kops")
	if err != nil {
		return nil, err
	}
	capkops, clusterAPI, kops := dirs[0], dirs[1], dirs[2]
	env := &envtest.Environment{
		// Not left to USE_EXISTING_CLUSTER, which would aim the tests at someone's real cluster.
		UseExistingCluster:    new(false),
		ControlPlane:          envtest.ControlPlane{Etcd: &envtest.Etcd{}},
		ErrorIfCRDPathMissing: true,
		CRDDirectoryPaths: []string{
			filepath.Join(capkops, "config/crd/bases"),
			filepath.Join(clusterAPI, "core/config/crd/bases"),
			filepath.Join(kops, "k8s/crds/kops.k8s.io_hosts.yaml"),
		},
		CRDs:                     placeholderCRDs(),
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: 2 * time.Minute},
		ControlPlaneStartTimeout: 3 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
	}
	env.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		Set("shutdown-watch-termination-grace-period", "1s").
		Append("enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	if opts.Core {
		env.WebhookInstallOptions.Paths = []string{filepath.Join(clusterAPI, "core/config/webhook/manifests.yaml")}
	}
	if opts.Configure != nil {
		opts.Configure(env)
	}
	return env, nil
}

// KubeconfigPath names a file that holds Kubeconfig.
func (s *APIServer) KubeconfigPath() string { return filepath.Join(s.Dir, "kubeconfig") }

// Restart stops kube-apiserver and starts it again on the same address and data.
func (s *APIServer) Restart() error {
	server := s.Env.ControlPlane.GetAPIServer()
	if err := server.Stop(); err != nil {
		return err
	}
	if err := server.Start(); err != nil {
		return err
	}
	return s.Trust(s.standIns...)
}

// Stop ends everything that StartAPIServer started and removes its files.
func (s *APIServer) Stop() error {
	if s.core != nil {
		s.core.Kill()
	}
	var err error
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return errors.Join(err, s.Env.Stop(), os.RemoveAll(s.Dir))
}

// ModuleDirs returns the source directories of modules in this build, in the order given.
func ModuleDirs(modules ...string) ([]string, error) {
	list := exec.Command("go", append([]string{"list", "-m", "-f", "{{.Dir}}"}, modules...)...)
	list.Stderr = os.Stderr
	out, err := list.Output()
	dirs := strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
	if err != nil || len(dirs) != len(modules) {
		return nil, errors.Join(fmt.Errorf("cannot find the source of %v: run `go mod download` in the checkout", modules), err)
	}
	return dirs, nil
}
