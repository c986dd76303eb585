package enrollment_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capkops/capkops/internal/test/testenv"
)

// One API server is both the management cluster and the workload cluster. Each test has its own
// namespace, instance group and manager, and the managers have only the permissions of a release.
var (
	api           *testenv.APIServer
	managerConfig *rest.Config
	kubeconfig    []byte
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them than there are processors can run at once.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	ctrl.SetLogger(logr.Discard())
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	SetDefaultConsistentlyDuration(1500 * time.Millisecond)
	SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	if err := runSuite(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runSuite(m *testing.M) (err error) {
	ctx := context.Background()
	if api, err = testenv.StartAPIServer(testenv.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, api.Stop()) }()
	user, err := api.ManagerUser(ctx)
	if err != nil {
		return err
	}
	managerConfig = user.Config()
	if kubeconfig, err = api.SuppliedKubeconfig(ctx, "rbac.yaml", "rbac-enroll.yaml"); err != nil {
		return err
	}
	if m.Run() != 0 {
		return errors.New("tests failed")
	}
	return nil
}
