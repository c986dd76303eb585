// Package harness holds what the benchmarks share: their servers and their gauges.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	// Manager is where make builds the manager.
	Manager = "bin/capkops-manager"
	// StoreVersion is the Kubernetes version of the store's cluster.
	StoreVersion = "v1.34.0"
	// UserDataBytes is about the size of capkops's user data for the store.
	UserDataBytes = 14 << 10
)

// Main runs a benchmark until it ends or is interrupted, and exits if it fails.
func Main(run func(context.Context) error) {
	log.SetLogger(klog.Background().V(1))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// Servers are an AWS state store behind S3, and an API server that is both the management cluster
// and that store's cluster.
type Servers struct {
	API   *testenv.APIServer
	Store *teststore.Store
	S3    *teststore.S3
}

// Start starts the servers, which keep the store in dir.
func Start(dir string, configure func(*envtest.Environment)) (*Servers, error) {
	store, err := teststore.Cloud(dir, "minimal-aws")
	if err != nil {
		return nil, err
	}
	cert, key, err := store.CA()
	if err != nil {
		return nil, err
	}
	api, err := testenv.StartAPIServer(testenv.Options{
		StandIns: []testenv.StandIn{{ClusterName: store.ClusterName, CACert: cert, CAKey: key}},
		Untuned:  true,
		Configure: func(env *envtest.Environment) {
			env.ControlPlane.Etcd.Configure().Set("quota-backend-bytes", fmt.Sprint(8<<30))
			configure(env)
		},
	})
	if err != nil {
		return nil, err
	}
	return &Servers{API: api, Store: store, S3: teststore.NewS3(dir)}, nil
}

// Stop ends the servers.
func (s *Servers) Stop() error {
	s.S3.Close()
	return s.API.Stop()
}

// InTempDir calls use with a directory that is removed afterward.
func InTempDir(use func(dir string) error) error {
	dir, err := os.MkdirTemp("", "capkops-bench-")
	if err != nil {
		return err
	}
	return errors.Join(use(dir), os.RemoveAll(dir))
}

// ControlPlaneSpec adopts the store's cluster. Its agent stands for the one that a released manager
// knows, so that the user data is as long.
func (s *Servers) ControlPlaneSpec(credentialsSecretName string) controlplanev1.KopsManagedControlPlaneSpec {
	spec := controlplanev1.KopsManagedControlPlaneSpec{
		StateStore:           controlplanev1.StateStore{URL: s.S3.URL, CredentialsSecretName: credentialsSecretName},
		ClusterName:          s.Store.ClusterName,
		ControlPlaneEndpoint: s.API.Endpoint(),
		Nodeup:               teststore.NodeupDigests(),
		NodeupVersion:        teststore.NodeupVersion,
	}
	for _, architecture := range []string{"amd64", "arm64"} {
		spec.Agent = append(spec.Agent, controlplanev1.Binary{
			Architecture: architecture, SHA256: strings.Repeat("a", 64), URLs: []string{"https://releases.invalid/v0.1.0/capkops-agent-linux-" + architecture},
		})
	}
	return spec
}
