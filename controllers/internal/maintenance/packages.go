package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
	"github.com/capkops/capkops/internal/packages"
)

// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopspackagebundles,verbs=get;list;watch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopspackages,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopspackages/status,verbs=update

// listPackages asks the API server only if the cache has some, so that a cluster without any pays nothing.
func (r *Reconciler) listPackages(ctx context.Context, cluster client.ObjectKey) (found []bootstrapv1.KopsPackage, err error) {
	for _, reader := range []client.Reader{r.Client, r.Live} {
		list := &bootstrapv1.KopsPackageList{}
		if err := reader.List(ctx, list, client.InNamespace(cluster.Namespace)); err != nil {
			return nil, fmt.Errorf("listing KopsPackages: %w", err)
		}
		if found = slices.DeleteFunc(list.Items, func(p bootstrapv1.KopsPackage) bool { return p.Spec.ClusterName != cluster.Name }); len(found) == 0 {
			break
		}
	}
	return found, nil
}

// openPackages does all that needs no workload cluster.
func (p *pass) openPackages(ctx context.Context) error {
	active, err := p.reportBundle(ctx)
	if err != nil {
		return err
	}
	asked, err := p.listPackages(ctx, client.ObjectKeyFromObject(p.cluster))
	if err != nil || len(asked) == 0 {
		return err
	}
	for i := range asked {
		if err := p.adoptPackage(ctx, &asked[i]); err != nil {
			return err
		}
	}
	p.packages = packages.NewCatalog(p.controlPlane.Spec.PackageBundleName, active, asked)
	return nil
}

// adoptPackage sets the finalizer before anything is installed, and the owner that makes clusterctl move take it along.
func (p *pass) adoptPackage(ctx context.Context, asked *bootstrapv1.KopsPackage) error {
	if !asked.DeletionTimestamp.IsZero() {
		return nil
	}
	before := asked.DeepCopy()
	controllerutil.AddFinalizer(asked, bootstrapv1.PackageFinalizer)
	asked.OwnerReferences = util.EnsureOwnerRef(asked.OwnerReferences,
		metav1.OwnerReference{APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: p.cluster.Name, UID: p.cluster.UID})
	if equality.Semantic.DeepEqual(before.ObjectMeta, asked.ObjectMeta) {
		return nil
	}
	if err := p.Client.Patch(ctx, asked, lockedPatch(before)); err != nil {
		return fmt.Errorf("adopting KopsPackage %s: %w", asked.Name, err)
	}
	return nil
}

// reportPackages writes each KopsPackage's status, and lets go of those that have left every node.
func (p *pass) reportPackages(ctx context.Context) error {
	if p.packages == nil {
		return nil
	}
	var errs []error
	progress := p.world.PackageProgress()
	for _, wish := range p.packages.Requests {
		standing := wish.Report(progress)
		// In a move the Cluster is paused, and its Machines may not all be here.
		if wish.Deleting() && standing.Gone && !p.world.Paused {
			errs = append(errs, p.tolerate(p.releaseIfCurrent(ctx, wish.KopsPackage)))
		} else {
			errs = append(errs, p.tolerate(p.writePackageStatus(ctx, wish.KopsPackage, standing)))
		}
	}
	return errors.Join(errs...)
}

// releaseIfCurrent makes sure that no stale cache has hidden a Machine that has the package.
func (p *pass) releaseIfCurrent(ctx context.Context, asked *bootstrapv1.KopsPackage) error {
	if !controllerutil.ContainsFinalizer(asked, bootstrapv1.PackageFinalizer) {
		return nil
	}
	machines := &clusterv1.MachineList{}
	if err := p.Live.List(ctx, machines, p.inCluster()...); err != nil {
		return fmt.Errorf("listing Machines: %w", err)
	}
	for i := range machines.Items {
		fresh, seen := decide.NewMachine(&machines.Items[i]), p.world.Machine(machines.Items[i].Name)
		hasIt := slices.ContainsFunc(fresh.Record.Packages.Installed, func(i bootstrapv1.InstalledPackage) bool { return i.Name == asked.Spec.PackageName })
		if hasIt && (seen == nil || machineNews(seen.Machine, fresh.Machine) || !equality.Semantic.DeepEqual(seen.Labels, fresh.Labels)) {
			p.wakeIn(shortPoll)
			return nil
		}
		if hasIt && seen.Node == nil && fresh.DeletionTimestamp.IsZero() {
			if again, err := p.readMachine(ctx, fresh.Name); err != nil || (again != nil && again.Node != nil) {
				p.wakeIn(shortPoll)
				return err
			}
		}
	}
	return p.releasePackage(ctx, asked)
}

func (r *Reconciler) releasePackage(ctx context.Context, asked *bootstrapv1.KopsPackage) error {
	updated := asked.DeepCopy()
	if !controllerutil.RemoveFinalizer(updated, bootstrapv1.PackageFinalizer) {
		return nil
	}
	if err := r.Client.Patch(ctx, updated, lockedPatch(asked)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("releasing KopsPackage %s: %w", asked.Name, err)
	}
	return nil
}

func (r *Reconciler) writePackageStatus(ctx context.Context, asked *bootstrapv1.KopsPackage, standing packages.Report) error {
	updated := asked.DeepCopy()
	status := standing.Status
	status.Conditions, status.ObservedGeneration = updated.Status.Conditions, asked.Generation
	ready := metav1.Condition{Type: bootstrapv1.ReadyCondition, Status: metav1.ConditionFalse, Reason: standing.Reason, Message: status.Detail, ObservedGeneration: asked.Generation}
	if status.State == bootstrapv1.PackageInstalled {
		ready.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, ready)
	if updated.Status = status; equality.Semantic.DeepEqual(asked.Status, status) {
		return nil
	}
	if err := r.Client.Status().Update(ctx, updated); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing the status of KopsPackage %s: %w", asked.Name, err)
	}
	return nil
}

// blocked keeps what was last known of the nodes.
func blocked(asked *bootstrapv1.KopsPackage, reason, detail string) packages.Report {
	standing := packages.Report{Status: asked.Status, Reason: reason}
	standing.Status.State, standing.Status.Detail = bootstrapv1.PackageBlocked, detail
	return standing
}

// packagesWithoutCluster answers the KopsPackages of a Cluster that gets no pass.
func (r *Reconciler) packagesWithoutCluster(ctx context.Context, key client.ObjectKey) error {
	asked, err := r.listPackages(ctx, key)
	if err != nil || len(asked) == 0 {
		return err
	}
	cluster := &clusterv1.Cluster{}
	if err = r.Live.Get(ctx, key, cluster); client.IgnoreNotFound(err) != nil {
		return err
	}
	if err == nil && (cluster.Spec.Paused != nil && *cluster.Spec.Paused || r.WatchFilter != "" && !labels.HasWatchLabel(cluster, r.WatchFilter)) {
		return nil
	}
	var errs []error
	for i := range asked {
		if p := &asked[i]; !p.DeletionTimestamp.IsZero() {
			errs = append(errs, r.releasePackage(ctx, p))
		} else {
			errs = append(errs, r.writePackageStatus(ctx, p, blocked(p, bootstrapv1.PackageClusterNotFoundReason,
				fmt.Sprintf("there is no Cluster %s with a KopsManagedControlPlane in this namespace: create it", key.Name))))
		}
	}
	return errors.Join(errs...)
}

// packagesWithoutNodes answers the KopsPackages of a cluster that cannot be reached.
func (p *pass) packagesWithoutNodes(ctx context.Context) error {
	available := meta.FindStatusCondition(p.controlPlane.Status.Conditions, controlplanev1.AvailableCondition)
	if p.packages == nil || annotations.IsPaused(p.cluster, p.controlPlane) {
		return nil
	}
	// Nothing tells this controller when the control plane notices, nor when enough time has passed.
	p.wakeIn(time.Minute)
	down, vanished := available != nil && available.Status == metav1.ConditionFalse, !p.cluster.DeletionTimestamp.IsZero()
	if !down && !vanished {
		return nil
	}
	vanished = vanished || p.Clock.Since(available.LastTransitionTime.Time) >= decide.VanishedAfter
	var errs []error
	for _, wish := range p.packages.Requests {
		if wish.Deleting() && vanished {
			p.record(wish.KopsPackage, decide.Event{Warning: true, Reason: bootstrapv1.PackageClusterUnreachableReason,
				Message: "the cluster cannot be reached, so any of its nodes that are left keep the package"})
			errs = append(errs, p.tolerate(p.releasePackage(ctx, wish.KopsPackage)))
			continue
		}
		errs = append(errs, p.tolerate(p.writePackageStatus(ctx, wish.KopsPackage, blocked(wish.KopsPackage, bootstrapv1.PackageClusterUnreachableReason,
			"the workload cluster's API server cannot be reached: see the KopsManagedControlPlane's Available condition"))))
	}
	return errors.Join(errs...)
}

func packageChanged(old, object client.Object) (client.ObjectKey, urgency) {
	key := client.ObjectKey{Namespace: object.GetNamespace(), Name: object.(*bootstrapv1.KopsPackage).Spec.ClusterName}
	return key, alwaysIf(old == nil || ownersOrSpecDiffer(old, object) || annotationsDiffer(old, object, node.RetryAnnotation))
}
