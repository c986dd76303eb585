//go:build e2e

// Package e2e tests capkops on real nodes. Run it with make test-e2e.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capkops/capkops/e2e/internal/lab"
)

// env is shared by all tests, which run one at a time.
var env *lab.Lab

func TestMain(m *testing.M) {
	keep := flag.String("keep", "0", "1 leaves the objects and hosts of a failed test in place")
	flag.Parse()
	ctrl.SetLogger(klog.Background())
	gomega.SetDefaultEventuallyTimeout(5 * time.Minute)
	gomega.SetDefaultEventuallyPollingInterval(lab.PollInterval)

	var err error
	if env, err = lab.Start(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "The lab did not start:", err)
		os.Exit(1)
	}
	env.Keep = *keep == "1"
	os.Exit(m.Run())
}

// transcribe begins each test. It writes the commands that the test runs as a user would to _artifacts/transcripts.
func transcribe(t *testing.T) {
	t.Helper()
	g := gomega.NewWithT(t)
	end, err := lab.StartTranscript(t.Name())
	g.Expect(err).NotTo(gomega.HaveOccurred())
	t.Cleanup(func() { g.Expect(end()).To(gomega.Succeed()) })
}
