// Package controllers adds capkops's controllers to a controller-runtime manager.
package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/controlplane"
	"github.com/capkops/capkops/controllers/internal/daemonpods"
	"github.com/capkops/capkops/controllers/internal/enrollment"
	"github.com/capkops/capkops/controllers/internal/infracluster"
	"github.com/capkops/capkops/controllers/internal/inplace"
	"github.com/capkops/capkops/controllers/internal/kopsconfig"
	"github.com/capkops/capkops/controllers/internal/kopsnode"
	"github.com/capkops/capkops/controllers/internal/kopspackage"
	"github.com/capkops/capkops/controllers/internal/lean"
	"github.com/capkops/capkops/controllers/internal/metrics"
	"github.com/capkops/capkops/controllers/internal/noderun"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/scheduler"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/controllers/internal/workload"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/version"
)

// +kubebuilder:rbac:groups="";events.k8s.io,resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Options configure the controllers. A zero field takes the default of the manager's flag.
type Options struct {
	// AllowedStateStores are what the process's own credentials may open, as URL or NAMESPACE=URL.
	AllowedStateStores []string
	// WatchFilter limits the controllers to objects with this cluster.x-k8s.io/watch-filter label.
	WatchFilter string
	// RefreshInterval is how often each store is read and each API server asked for its version.
	RefreshInterval time.Duration
	// KubeconfigLifetime is how long a generated kubeconfig is valid.
	KubeconfigLifetime time.Duration
	// ConfigConcurrency is how many KopsConfigs, and how many KopsNodes, are reconciled at once.
	ConfigConcurrency int
	// ClusterConcurrency is how many clusters each of the other controllers works on at once.
	ClusterConcurrency int
	// RuntimeExtensionPort is where Cluster API's in-place update hooks are served. Zero serves none.
	RuntimeExtensionPort int
	// RuntimeExtensionCertDir holds that server's tls.crt and tls.key.
	RuntimeExtensionCertDir string
}

// NewManager returns a manager that runs every controller once it is started. It sets the scheme
// and the cache's contents in managerOptions, and takes the rest as given.
func NewManager(ctx context.Context, restConfig *rest.Config, managerOptions ctrl.Options, options Options) (ctrl.Manager, error) {
	if options.RefreshInterval < 0 || options.KubeconfigLifetime < 0 || options.ConfigConcurrency < 0 || options.ClusterConcurrency < 0 {
		return nil, errors.New("intervals, lifetimes and concurrencies must be positive")
	}
	options.RefreshInterval = cmp.Or(options.RefreshInterval, time.Minute)
	options.KubeconfigLifetime = cmp.Or(options.KubeconfigLifetime, 24*time.Hour)
	options.ConfigConcurrency = cmp.Or(options.ConfigConcurrency, 20)
	options.ClusterConcurrency = cmp.Or(options.ClusterConcurrency, 50)
	allowed, err := statestore.ParseAllowed(options.AllowedStateStores)
	if err != nil {
		return nil, err
	}

	managerOptions.Scheme = runtime.NewScheme()
	schemes := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, clusterv1.AddToScheme, bootstrapv1.AddToScheme, controlplanev1.AddToScheme)
	if err := schemes.AddToScheme(managerOptions.Scheme); err != nil {
		return nil, err
	}
	ofClusters, err := labels.Parse(clusterv1.ClusterNameLabel)
	if err != nil {
		return nil, err
	}
	managerOptions.Cache.DefaultTransform = cache.TransformStripManagedFields()
	managerOptions.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Label: ofClusters, Transform: shrinkSecret}}

	mgr, err := ctrl.NewManager(restConfig, managerOptions)
	if err != nil {
		return nil, fmt.Errorf("connecting to the management cluster: %w", err)
	}
	if err := addControllers(ctx, mgr, allowed, options); err != nil {
		return nil, fmt.Errorf("setting up the controllers, which need the CRDs of Cluster API and capkops: %w", err)
	}
	return mgr, nil
}

func shrinkSecret(object any) (any, error) {
	if secret, ok := object.(*corev1.Secret); ok && kopsconfig.IsDataSecret(secret) {
		secrets.Shrink(secret)
	} else if ok {
		summary.DropTexts(secret)
	}
	return cache.TransformStripManagedFields()(object)
}

func addControllers(ctx context.Context, mgr ctrl.Manager, allowed statestore.Allowed, options Options) error {
	clusters, err := workload.Connect(ctx, mgr, options.WatchFilter, options.ClusterConcurrency)
	if err != nil {
		return err
	}
	cached, err := capi.IndexedClient(ctx, mgr)
	if err != nil {
		return err
	}
	live := mgr.GetAPIReader()
	secretClient := secrets.Client{Client: cached, Live: live}
	stores := statestore.NewCache(live, allowed, options.RefreshInterval)
	targets := target.NewResolver(cached, live, stores, version.Agent())
	recorder := mgr.GetEventRecorder("capkops")

	daemonPods := &daemonpods.Tracker{Clusters: clusters}
	controlPlanes := &controlplane.Reconciler{
		Client: cached, Secrets: secretClient, Stores: stores, Recorder: recorder, Clock: clock.RealClock{},
		Workload: &workload.Gate{Clusters: clusters, Limit: 1}, DaemonPods: daemonPods,
		WatchFilter: options.WatchFilter, RefreshInterval: options.RefreshInterval, KubeconfigLifetime: options.KubeconfigLifetime,
	}
	burst := lean.New(mgr)
	configs := &kopsconfig.Reconciler{
		Client: burst.Client(cached), Live: live, Secrets: secrets.Client{Client: burst.Client(cached), Live: live},
		Infrastructure: infracluster.Readers{Live: burst.Reader(), Cache: mgr.GetCache()}, Stores: stores, Targets: targets, Recorder: recorder, Clock: clock.RealClock{},
		Workload: &workload.Gate{Clusters: clusters, Limit: max(1, options.ConfigConcurrency/4)}, DaemonPods: daemonPods,
		WatchFilter: options.WatchFilter, RefreshInterval: options.RefreshInterval,
	}
	kopsNodes := &kopsnode.Reconciler{
		Client: cached, Stores: stores, Targets: targets, Recorder: recorder, Clock: clock.RealClock{},
		Workload: &workload.Gate{Clusters: clusters, Limit: max(1, options.ConfigConcurrency/4)}, DaemonPods: daemonPods, WatchFilter: options.WatchFilter,
	}
	nodes := &nodestate.Client{
		Cached: cached, Live: live, Clusters: clusters, Recorder: mgr.GetEventRecorder(nodestate.FieldOwner), Clock: clock.RealClock{}, WatchFilter: options.WatchFilter,
	}
	perCluster := controller.Options{MaxConcurrentReconciles: options.ClusterConcurrency}
	if options.RuntimeExtensionPort != 0 {
		hooks := inplace.Options{Port: options.RuntimeExtensionPort, CertDir: options.RuntimeExtensionCertDir, Targets: targets}
		if err := inplace.SetupWithManager(mgr, hooks); err != nil {
			return err
		}
	}
	infrastructureClusters := &infracluster.Reconciler{Client: cached, Live: live, WatchFilter: options.WatchFilter}
	enrollments := &enrollment.Reconciler{
		Client: cached, Live: live, Clusters: clusters, Stores: stores, Clock: clock.RealClock{}, WatchFilter: options.WatchFilter, DefaultImage: version.AgentImage,
	}
	return errors.Join(
		mgr.Add(&metrics.Collector{Client: cached, Clusters: clusters, LastRead: stores.LastRead}),
		infrastructureClusters.SetupWithManager(mgr, perCluster),
		(&scheduler.Reconciler{State: nodes, Stores: stores, Targets: targets}).SetupWithManager(mgr, perCluster),
		(&noderun.Reconciler{State: nodes}).SetupWithManager(mgr),
		(&kopspackage.Reconciler{State: nodes}).SetupWithManager(mgr, perCluster),
		enrollments.SetupWithManager(mgr, perCluster),
		daemonPods.SetupWithManager(mgr, perCluster),
		controlPlanes.SetupWithManager(ctx, mgr, perCluster),
		kopsNodes.SetupWithManager(ctx, mgr, controller.Options{MaxConcurrentReconciles: options.ConfigConcurrency}),
		configs.SetupWithManager(mgr, controller.Options{MaxConcurrentReconciles: options.ConfigConcurrency}),
	)
}
