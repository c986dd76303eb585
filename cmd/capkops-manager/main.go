// capkops-manager runs the provider's controllers in a management cluster.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-api/util/flags"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/capkops/capkops/controllers"
	"github.com/capkops/capkops/internal/version"
)

func main() {
	unsetEmptyVariables()
	s := parseFlags()
	if s.version {
		fmt.Println("capkops-manager", version.Version)
		return
	}
	if os.Getenv("GOGC") == "" {
		go paceCollector()
	}
	ctrl.SetLogger(klog.Background())
	err := run(s)
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "capkops-manager:", err)
		os.Exit(1)
	}
}

func run(s settings) error {
	if pflag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: it takes only flags, which --help lists", pflag.Arg(0))
	}
	restConfig, err := ctrl.GetConfig()
	if err != nil {
		return fmt.Errorf("no management cluster: give --kubeconfig, set KUBECONFIG, or run in a pod: %w", err)
	}
	restConfig.QPS, restConfig.Burst, restConfig.UserAgent = s.qps, s.burst, "capkops-manager/"+version.Version

	tlsOptions, metrics, err := flags.GetManagerOptions(s.diagnostics)
	if err != nil {
		return err
	}
	metrics.TLSOpts = tlsOptions
	options := ctrl.Options{
		Metrics:                       *metrics,
		HealthProbeBindAddress:        s.healthAddr,
		PprofBindAddress:              s.pprofAddr,
		Cache:                         cache.Options{SyncPeriod: &s.syncPeriod},
		LeaderElection:                s.leaderElect,
		LeaderElectionID:              s.leaseName,
		LeaderElectionNamespace:       cmp.Or(s.leaseNamespace, os.Getenv("POD_NAMESPACE")),
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &s.leaseDuration,
		RenewDeadline:                 &s.renewDeadline,
		RetryPeriod:                   &s.retryPeriod,
	}
	if s.namespace != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{s.namespace: {}}
	}

	ctx := ctrl.SetupSignalHandler()
	mgr, err := controllers.NewManager(ctx, restConfig, options, s.controllers)
	if err != nil {
		return err
	}
	if err := errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping)); err != nil {
		return err
	}
	klog.InfoS("Starting", "version", version.Version)
	return mgr.Start(ctx)
}
