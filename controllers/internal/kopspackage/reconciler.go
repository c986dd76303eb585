// Package kopspackage reports on KopsPackages and holds their finalizers. A cluster's packages
// depend on each other, so one reconcile serves them all. The scheduler starts the runs that install them.
package kopspackage

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

const (
	reconcileTimeout = time.Minute
	// statusDelay lets the steps of many runs make one status.
	statusDelay = time.Second
	retryDelay  = 250 * time.Millisecond
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopspackages,verbs=patch;delete
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopspackages/status,verbs=update
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes/status,verbs=patch

// Reconciler reconciles the KopsPackages of each Cluster.
type Reconciler struct {
	State *nodestate.Client
}

// SetupWithManager adds the Reconciler to a manager. The scheduler watches all that a package's
// status depends on, so each of its rounds is a reason to look again.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager, options controller.Options) error {
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return ctrl.NewControllerManagedBy(mgr).
		Named("kopspackage").
		WithOptions(options).
		For(&clusterv1.Cluster{}, specChanged).
		Watches(&bootstrapv1.KopsPackage{}, nodestate.OnChange(func(old, asked client.Object, enqueue nodestate.Enqueue) {
			if cluster, matters := nodestate.PackageChanged(old, asked); matters {
				enqueue(cluster, 0)
			}
		})).
		Watches(&bootstrapv1.KopsPackageBundle{}, handler.EnqueueRequestsFromMapFunc(r.State.ClustersWithBundles), specChanged).
		WatchesRawSource(r.State.Scheduled.SourceAfter(statusDelay, func(_ context.Context, cluster types.NamespacedName) []ctrl.Request {
			return []ctrl.Request{{NamespacedName: cluster}}
		})).
		Complete(r)
}

// Reconcile takes the name of a Cluster, which need not exist.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	scope, err := r.State.Open(ctx, req.NamespacedName)
	if err != nil {
		return ctrl.Result{}, err
	}
	p := &progress{}
	if scope == nil {
		p.note(r.withoutCluster(ctx, p, req.NamespacedName))
	} else {
		p.note(r.reportBundle(ctx, scope))
		p.note(r.reconcile(ctx, p, scope))
	}
	if err := errors.Join(p.errs...); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: p.again}, nil
}

// progress keeps one package's trouble from holding up another's.
type progress struct {
	errs  []error
	again time.Duration
}

func (p *progress) note(err error) {
	if apierrors.IsConflict(err) {
		p.retryIn(retryDelay)
	} else {
		p.errs = append(p.errs, client.IgnoreNotFound(err))
	}
}

func (p *progress) retryIn(delay time.Duration) {
	if p.again == 0 || delay < p.again {
		p.again = delay
	}
}

func (r *Reconciler) reconcile(ctx context.Context, p *progress, scope *nodestate.Scope) error {
	if err := scope.ReadSettings(ctx); err != nil || len(scope.Packages) == 0 {
		return err
	}
	for i := range scope.Packages {
		p.note(adopt(ctx, scope, &scope.Packages[i]))
	}
	if err := scope.ReadNodes(ctx); errors.Is(err, nodestate.ErrUnreachable) {
		r.withoutNodes(ctx, p, scope)
		return nil
	} else if err != nil {
		r.blockAll(ctx, p, scope, err)
		return err
	}
	if err := scope.ReadHolders(ctx); err != nil {
		return err
	}
	snapshot, err := scope.Snapshot(ctx)
	if err != nil {
		return err
	}
	if snapshot.Damage != nil {
		r.blockAll(ctx, p, scope, snapshot.Damage)
	} else {
		r.report(ctx, p, scope, snapshot)
	}
	return nil
}

func (r *Reconciler) report(ctx context.Context, p *progress, scope *nodestate.Scope, snapshot *nodestate.Snapshot) {
	nodes := schedule.Evaluate(&snapshot.Snapshot).Assign(scope.Verdicts(), nil).PackageProgress()
	current := map[string]*bootstrapv1.KopsPackage{}
	for i := range scope.Packages {
		current[scope.Packages[i].Name] = &scope.Packages[i]
	}
	for _, request := range snapshot.Packages.Requests {
		// In a move the Cluster is paused, and its Machines may not all be here.
		if report := request.Report(nodes); request.Deleting() && report.Gone && !snapshot.Paused {
			p.note(r.releaseIfConfirmed(ctx, p, scope, current[request.Name]))
		} else {
			p.note(r.writeStatus(ctx, current[request.Name], report))
		}
	}
}

// adopt sets the finalizer, without which nothing is installed, and the owner.
func adopt(ctx context.Context, scope *nodestate.Scope, asked *bootstrapv1.KopsPackage) error {
	if !asked.DeletionTimestamp.IsZero() {
		return nil
	}
	updated := asked.DeepCopy()
	if added := controllerutil.AddFinalizer(updated, bootstrapv1.PackageFinalizer); !scope.Adopt(updated) && !added {
		return nil
	}
	if err := scope.Patch(ctx, updated, asked); err != nil {
		return fmt.Errorf("adopting KopsPackage %s: %w", asked.Name, err)
	}
	*asked = *updated
	return nil
}
