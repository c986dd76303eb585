package infracluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/capkops/capkops/controllers"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

// The tests share one API server, Cluster API's controllers, and a manager that has only the
// released ClusterRole and starts before either provider's CRDs exist.
var (
	api                *testenv.APIServer
	awsStore, gceStore *teststore.Store
	// providerRequests counts what the manager has asked of any infrastructure provider's objects.
	providerRequests atomic.Int64
	// beforeRequest maps a path to a func() that runs before each of the manager's requests for it.
	beforeRequest sync.Map

	installProviders = sync.OnceValue(func() error {
		return errors.Join(api.InstallProvider(testenv.AWSProvider), api.InstallProvider(testenv.GCPProvider))
	})
)

func TestMain(m *testing.M) {
	SetDefaultEventuallyTimeout(5 * time.Minute)
	SetDefaultEventuallyPollingInterval(time.Second)
	SetDefaultConsistentlyDuration(3 * time.Second)
	SetDefaultConsistentlyPollingInterval(time.Second)
	ctrl.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(io.Discard))))
	if err := runSuite(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type observed struct{ http.RoundTripper }

func (o observed) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.Contains(request.URL.Path, "/infrastructure.cluster.x-k8s.io/") {
		providerRequests.Add(1)
	}
	if hook, found := beforeRequest.Load(request.URL.Path); found {
		hook.(func())()
	}
	return o.RoundTripper.RoundTrip(request)
}

func runSuite(m *testing.M) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dir, err := os.MkdirTemp("", "capkops-infrastructure-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	releases := teststore.NewReleases()
	defer releases.Close()
	var standIns []testenv.StandIn
	for name, store := range map[string]**teststore.Store{"minimal-1.34": &awsStore, "minimal_gce": &gceStore} {
		if *store, err = teststore.Cloud(filepath.Join(dir, name), name); err != nil {
			return err
		}
		cert, key, err := (*store).CA()
		if err := errors.Join(err, (*store).SetFileRepository(releases.URL)); err != nil {
			return err
		}
		standIns = append(standIns, testenv.StandIn{ClusterName: (*store).ClusterName, CACert: cert, CAKey: key})
	}
	options := testenv.Options{Core: true, CoreFlags: []string{"--feature-gates=ClusterTopology=true"}, StandIns: standIns}
	if api, err = testenv.StartAPIServer(options); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, api.Stop()) }()

	user, err := api.ManagerUser(ctx)
	if err != nil {
		return err
	}
	config := user.Config()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return observed{next} })
	mgr, err := controllers.NewManager(ctx, config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}},
		controllers.Options{AllowedStateStores: []string{"file://" + dir}, RefreshInterval: 20 * time.Second})
	if err != nil {
		return err
	}
	return testenv.RunBeside(ctx, mgr, m.Run)
}
