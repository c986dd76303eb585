// Package maintenance upgrades and reboots nodes in place.
//
// One pass handles one Cluster: it reads the world, lets package decide judge it, stores what it
// is about to do, and then does it. All state is in annotations, so any pass may be the last.
package maintenance

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/packages"
	"github.com/capkops/capkops/internal/problem"
)

const (
	fieldOwner  = "capkops-maintenance"
	passTimeout = 2 * time.Minute

	atOnce = 10 * time.Millisecond
	// Pods, budgets and the store are not watched, so whatever waits for them polls.
	shortPoll = 2 * time.Second
	// The rest of a run is woken by its Node, and polls only for its timeouts.
	longPoll = 15 * time.Second
)

// Targets says what a Machine should be. A problem.Problem is an answer; another error is retried.
type Targets interface {
	// Version also says whether the manager owns Machine.spec.version.
	Version(context.Context, *controlplanev1.KopsManagedControlPlane, *clusterv1.Machine) (version string, managed bool, err error)
	Configuration(ctx context.Context, controlPlane *controlplanev1.KopsManagedControlPlane, config *bootstrapv1.KopsConfig, version string) (node.Configuration, error)
	CloudProvider(context.Context, *controlplanev1.KopsManagedControlPlane) (string, error)
}

// Reconciler carries out the maintenance of each adopted Cluster.
type Reconciler struct {
	Client client.Client
	// Live has no cache.
	Live        client.Reader
	Clusters    clustercache.ClusterCache
	Targets     Targets
	WatchFilter string
	Clock       clock.PassiveClock

	recorder   events.EventRecorder
	controller controller.Controller
	// attentive holds the Clusters to which the health of any node may matter.
	attentive sync.Map
	// strays holds, for each Cluster, the requests on Nodes without a Machine that were answered.
	strays sync.Map
}

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines;machinedeployments,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs,verbs=get;list;watch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsmaintenancepolicies,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsmaintenancepolicies/status,verbs=update
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// pass is one Reconcile.
type pass struct {
	*Reconciler
	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
	// workload has no cache.
	workload client.Client
	world    *decide.World
	// packages is nil if the cluster has no KopsPackage. tainted says that a Node awaits some.
	packages *packages.Catalog
	tainted  bool
	// work holds what was resolved for each Machine that may start.
	work map[string]work
	next time.Duration
}

// Reconcile takes a Cluster's maintenance one step on.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	p, err := r.newPass(ctx, req.NamespacedName)
	if p == nil {
		r.attentive.Delete(req.NamespacedName)
		r.strays.Delete(req.NamespacedName)
		if client.IgnoreNotFound(err) == nil {
			err = r.packagesWithoutCluster(ctx, req.NamespacedName)
		}
		return ctrl.Result{}, err
	}

	r.attentive.Store(req.NamespacedName, true)
	if err := p.openPackages(ctx); apierrors.IsConflict(err) {
		return ctrl.Result{RequeueAfter: settleDelay}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	if err := p.gather(ctx); errors.Is(err, clustercache.ErrClusterNotConnected) {
		err = errors.Join(p.packagesWithoutNodes(ctx), p.stall(ctx, "the workload cluster's API server cannot be reached; maintenance goes on when it can"))
		if err != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{RequeueAfter: p.next}, nil
	} else if damaged := problem.From(err); damaged != nil {
		return ctrl.Result{}, p.stall(ctx, damaged.Message)
	} else if err != nil {
		return ctrl.Result{}, err
	}
	if err := p.tolerate(p.act(ctx)); err != nil {
		if p.next == 0 {
			return ctrl.Result{}, err
		}
		// The back-off for one node's error would make the others miss their timeouts.
		ctrl.LoggerFrom(ctx).Error(err, "Maintaining nodes")
		return ctrl.Result{RequeueAfter: shortPoll}, nil
	}
	if p.quiet() {
		r.attentive.Delete(req.NamespacedName)
	}
	return ctrl.Result{RequeueAfter: p.next}, nil
}

func (r *Reconciler) newPass(ctx context.Context, key client.ObjectKey) (*pass, error) {
	p := &pass{Reconciler: r, cluster: &clusterv1.Cluster{}, work: map[string]work{}}
	if err := r.Client.Get(ctx, key, p.cluster); err != nil {
		return nil, err
	}
	if _, ours := capi.ControlPlaneKey(p.cluster); !ours || (r.WatchFilter != "" && !labels.HasWatchLabel(p.cluster, r.WatchFilter)) {
		return nil, nil
	}
	// A pause and the ledger are never taken from the cache.
	p.cluster = &clusterv1.Cluster{}
	err := r.Live.Get(ctx, key, p.cluster)
	if err == nil {
		p.controlPlane, err = capi.ControlPlane(ctx, r.Live, p.cluster)
	}
	if p.controlPlane == nil {
		return nil, err
	}
	return p, nil
}

func (p *pass) act(ctx context.Context) error {
	schedule := p.world.Schedule(vetter{ctx, p})
	for _, slot := range schedule.Released {
		if err := p.release(ctx, slot); err != nil {
			return err
		}
	}
	// Nothing below may happen unless the ledger that allows it is stored.
	if err := p.storeLedger(ctx, p.world.HoldsMove(schedule)); err != nil {
		return err
	}

	// One node's trouble must not hold up another's.
	var errs []error
	try := func(err error) { errs = append(errs, p.tolerate(err)) }
	decided := map[*decide.Machine]bool{}
	for _, refusal := range schedule.Refusals {
		m := refusal.Machine
		decided[m] = true
		try(p.store(ctx, m, p.world.WithResult(m, m.Record, refusal.Request, bootstrapv1.OutcomeRefused, refusal.Message)))
	}
	for _, start := range schedule.Starts {
		decided[start.Machine] = true
		try(p.begin(ctx, start))
	}
	try(p.report(ctx))
	for _, m := range p.world.Machines {
		switch {
		case decided[m]:
			// One step a pass, so that a failure reaches the ledger before its run has ended.
		case m.Record.Run != nil:
			try(p.advance(ctx, m))
		default:
			try(p.store(ctx, m, p.world.AtRest(m)))
			try(p.admit(ctx, m))
		}
	}

	if schedule.Again {
		p.wakeIn(shortPoll)
	}
	if wake := p.world.Wake(); !wake.IsZero() {
		p.wakeIn(wake.Sub(p.world.Now))
	}
	return errors.Join(errs...)
}

// tolerate turns a lost race into another pass.
func (p *pass) tolerate(err error) error {
	if apierrors.IsConflict(err) {
		p.wakeIn(settleDelay)
		return nil
	}
	return err
}

func (p *pass) wakeIn(delay time.Duration) {
	if p.next == 0 || delay < p.next {
		p.next = delay
	}
}

// quiet reports whether only a new request can give this Cluster something to do.
func (p *pass) quiet() bool {
	for _, m := range p.world.Machines {
		// A Node that seems deleted may only have yet to reach the cache.
		if m.Pending != nil || m.Busy() || (m.Node == nil && m.NodeName() != "") {
			return false
		}
	}
	return len(p.world.Policies) == 0 && len(p.world.Ledger.Names()) == 0 && p.next == 0 && p.packages == nil && !p.tainted
}
