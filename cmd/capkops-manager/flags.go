package main

import (
	goflag "flag"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-api/util/flags"

	"github.com/capkops/capkops/controllers"
)

type settings struct {
	controllers controllers.Options
	diagnostics flags.ManagerOptions

	version    bool
	namespace  string
	healthAddr string
	pprofAddr  string
	syncPeriod time.Duration
	qps        float32
	burst      int

	leaderElect    bool
	leaseName      string
	leaseNamespace string
	leaseDuration  time.Duration
	renewDeadline  time.Duration
	retryPeriod    time.Duration
}

func parseFlags() settings {
	var s settings
	fs := pflag.CommandLine
	fs.BoolVar(&s.version, "version", false, "Print the version and exit.")

	c := &s.controllers
	fs.StringSliceVar(&c.AllowedStateStores, "allowed-state-stores", nil,
		"State stores that the manager's own credentials may open, as URL or NAMESPACE=URL. A URL may end in a cluster's name.")
	fs.DurationVar(&c.RefreshInterval, "store-refresh-interval", time.Minute, "How often each cluster's state store is read.")
	fs.DurationVar(&c.KubeconfigLifetime, "kubeconfig-lifetime", 24*time.Hour, "How long a generated kubeconfig is valid. It is renewed after a third of that.")
	fs.StringVar(&s.namespace, "namespace", "", "Watch only this namespace.")
	fs.StringVar(&c.WatchFilter, "watch-filter", "", "Reconcile only objects whose cluster.x-k8s.io/watch-filter label has this value.")
	fs.IntVar(&c.ConfigConcurrency, "kopsconfig-concurrency", 20, "How many KopsConfigs are reconciled at once.")
	fs.IntVar(&c.ClusterConcurrency, "cluster-concurrency", 50, "How many clusters each of the other controllers works on at once.")
	fs.IntVar(&c.RuntimeExtensionPort, "runtime-extension-port", 0, "Port at which to serve Cluster API's in-place update hooks. 0 turns them off.")
	fs.StringVar(&c.RuntimeExtensionCertDir, "runtime-extension-cert-dir", "/var/run/capkops/runtime-extension", "Directory with that server's tls.crt and tls.key.")
	fs.DurationVar(&s.syncPeriod, "sync-period", 10*time.Minute, "How often every object is reconciled, changed or not.")
	fs.Float32Var(&s.qps, "kube-api-qps", 100, "Requests a second to the management cluster, for each kind.")
	fs.IntVar(&s.burst, "kube-api-burst", 200, "Requests in one burst to the management cluster, for each kind.")
	fs.StringVar(&s.healthAddr, "health-addr", ":9440", "Address of /healthz and /readyz.")
	fs.StringVar(&s.pprofAddr, "profiler-address", "", "Address of a pprof server without authentication, such as localhost:6060.")

	fs.BoolVar(&s.leaderElect, "leader-elect", false, "Work only while holding a Lease. Required with more than one replica.")
	fs.StringVar(&s.leaseName, "leader-elect-lease-name", "capkops-manager", "Name of the Lease.")
	fs.StringVar(&s.leaseNamespace, "leader-elect-namespace", "", "Namespace of the Lease. The default is the pod's.")
	fs.DurationVar(&s.leaseDuration, "leader-elect-lease-duration", 15*time.Second, "How long others wait before they take over a Lease that is not renewed.")
	fs.DurationVar(&s.renewDeadline, "leader-elect-renew-deadline", 10*time.Second, "How long the leader tries to renew before it gives up.")
	fs.DurationVar(&s.retryPeriod, "leader-elect-retry-period", 2*time.Second, "Time between attempts to take or renew the Lease.")

	flags.AddManagerOptions(fs, &s.diagnostics)
	// controller-runtime has put --kubeconfig in the standard library's flags, and klog joins it.
	klog.InitFlags(nil)
	fs.AddGoFlagSet(goflag.CommandLine)
	pflag.Parse()
	return s
}
