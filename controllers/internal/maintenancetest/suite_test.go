package maintenancetest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

var (
	// api is the management cluster, and workloadAPI the workload cluster of every test.
	api, workloadAPI *testenv.APIServer
	// manager has only the permissions that a release gives, and supplied only those that the
	// manual lists for a supplied kubeconfig.
	managerConfig     *rest.Config
	manager, supplied client.WithWatch
	workloadReads     *readCache
	releases          *teststore.Releases
	originalStore     *teststore.Store
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	code, err := runSuite(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runSuite(m *testing.M) (code int, err error) {
	releases = teststore.NewReleases()
	defer releases.Close()
	dir, err := os.MkdirTemp("", "capkops-maintenance-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if originalStore, err = teststore.Cloud(dir, "minimal-1.34"); err != nil {
		return 0, err
	}
	if err := originalStore.SetFileRepository(releases.URL); err != nil {
		return 0, err
	}
	// Few of these tests watch anything, and the cache would decode every write once more.
	options := testenv.Options{Configure: func(env *envtest.Environment) {
		env.ControlPlane.GetAPIServer().Configure().Set("watch-cache", "false")
	}}
	if api, err = testenv.StartAPIServer(options); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, api.Stop()) }()
	if workloadAPI, err = testenv.StartAPIServer(options); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, workloadAPI.Stop()) }()
	user, err := api.ManagerUser(context.Background())
	if err != nil {
		return 0, err
	}
	managerConfig = user.Config()
	reads, err := newReadCache(api)
	if err != nil {
		return 0, err
	}
	if manager, err = reads.client(managerConfig); err != nil {
		return 0, err
	}
	if workloadReads, err = newReadCache(workloadAPI); err != nil {
		return 0, err
	}
	if supplied, err = suppliedClient(context.Background()); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

func suppliedClient(ctx context.Context, without ...string) (client.WithWatch, error) {
	user, err := workloadAPI.WorkloadUser(ctx, without...)
	if err != nil {
		return nil, err
	}
	return workloadReads.client(user.Config())
}
