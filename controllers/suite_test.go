package controllers_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/capkops/capkops/controllers"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	refreshInterval    = 2 * time.Second
	kubeconfigLifetime = 10 * time.Minute
)

// All tests share one API server, Cluster API's real controllers, and one manager that has only
// the released ClusterRole. Each has its own namespace and its own copy of a store.
var (
	api        *testenv.APIServer
	releases   *teststore.Releases
	cloudStore *teststore.Store
	metalStore *teststore.MetalStore
	// allowedDir is the one place where the manager's own credentials may open stores.
	allowedDir string
	managerLog string
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them than there are processors can run at once.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	SetDefaultEventuallyTimeout(2 * time.Minute)
	SetDefaultEventuallyPollingInterval(200 * time.Millisecond)
	SetDefaultConsistentlyDuration(2 * refreshInterval)
	SetDefaultConsistentlyPollingInterval(200 * time.Millisecond)
	if err := runSuite(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runSuite(m *testing.M) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dir, err := os.MkdirTemp("", "capkops-controllers-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	allowedDir, managerLog = filepath.Join(dir, "allowed"), filepath.Join(dir, "manager.log")
	log, err := os.Create(managerLog)
	if err != nil {
		return err
	}
	// At level 5 controller-runtime's queue reads its items without a lock.
	logging := textlogger.NewConfig(textlogger.Output(log), textlogger.Verbosity(4))
	if err := logging.VModule().Set("priorityqueue=4,*=5"); err != nil {
		return err
	}
	ctrl.SetLogger(textlogger.NewLogger(logging))

	releases = teststore.NewReleases()
	defer releases.Close()
	standIns, err := makeStores(ctx, dir)
	if err != nil {
		return err
	}
	if api, err = testenv.StartAPIServer(testenv.Options{Core: true, StandIns: standIns}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, api.Stop()) }()
	if err := api.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kops-system"}}); err != nil {
		return err
	}

	user, err := api.ManagerUser(ctx)
	if err != nil {
		return err
	}
	mgr, err := controllers.NewManager(ctx, user.Config(), ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}}, controllers.Options{
		AllowedStateStores: []string{"file://" + allowedDir},
		RefreshInterval:    refreshInterval,
		KubeconfigLifetime: kubeconfigLifetime,
	})
	if err != nil {
		return err
	}
	return testenv.RunBeside(ctx, mgr, m.Run)
}

func makeStores(ctx context.Context, dir string) ([]testenv.StandIn, error) {
	var err error
	if cloudStore, err = teststore.Cloud(filepath.Join(dir, "cloud"), "minimal-1.34"); err != nil {
		return nil, err
	}
	for _, object := range []string{teststore.CompletedSpec, teststore.WorkerConfig("nodes")} {
		if err := cloudStore.Replace(object, "1.34.0-alpha.1", "1.34.0"); err != nil {
			return nil, err
		}
	}
	if metalStore, err = teststore.Metal(ctx, filepath.Join(dir, "metal"), teststore.MetalOptions{Releases: releases, KubernetesVersion: "1.34.0"}); err != nil {
		return nil, err
	}
	var standIns []testenv.StandIn
	for _, store := range []*teststore.Store{cloudStore, &metalStore.Store} {
		cert, key, err := store.CA()
		if err := errors.Join(err, store.SetFileRepository(releases.URL)); err != nil {
			return nil, err
		}
		standIns = append(standIns, testenv.StandIn{ClusterName: store.ClusterName, CACert: cert, CAKey: key})
	}
	return standIns, nil
}
