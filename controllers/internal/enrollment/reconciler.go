// Package enrollment keeps each cluster's KopsNodes and KopsNodeGroups, and runs the pods that put
// the agent on kOps's own nodes and take it off again. The rules are in internal/enroll.
package enrollment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/enroll"
)

const (
	reconcileTimeout = time.Minute
	retryDelay       = 250 * time.Millisecond
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machines;machinepools,verbs=get;list;watch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsnodes;kopsnodegroups,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsnodes/status,verbs=patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes/status,verbs=patch

// Reconciler reconciles the KopsNodes and KopsNodeGroups of each Cluster.
type Reconciler struct {
	Client client.Client
	// Live has no cache.
	Live     client.Reader
	Clusters clustercache.ClusterCache
	Stores   *statestore.Cache
	Clock    clock.PassiveClock

	WatchFilter string
	// DefaultImage stands in for spec.enroll.image. A development build has none.
	DefaultImage string

	controller controller.Controller
	// active holds the failures of each Cluster that enrolls or has a MachinePool. No other's Nodes and Machines matter.
	active sync.Map
}

// failures are by the Node's UID.
type failures map[types.UID]enroll.Failure

// scope is what one reconcile knows. Its objects may be shared with a cache, so they are never changed.
type scope struct {
	*Reconciler
	key client.ObjectKey
	// cluster and controlPlane are nil if they are gone.
	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
	settings     enroll.Settings
	kopsNodes    []*bootstrapv1.KopsNode
	groups       []*bootstrapv1.KopsNodeGroup
	pools        []clusterv1.MachinePool
	failures     failures

	confirmed bool
	// namespaceEnding means that nothing can be created, so there is no use in trying again.
	namespaceEnding bool
	again           time.Duration
}

// errStale means that a cache is behind, so that another reconcile must follow.
var errStale = errors.New("the cache is out of date")

// Reconcile takes the name of a Cluster, which need not exist.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	s := &scope{Reconciler: r, key: req.NamespacedName}
	if err := s.retryIfStale(s.reconcile(ctx)); err != nil || s.namespaceEnding {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: s.again}, nil
}

func (s *scope) reconcile(ctx context.Context) (err error) {
	if s.cluster, s.controlPlane, err = readOwners(ctx, s.Client, s.key); err != nil {
		return err
	}
	stage := s.stageOf(s.cluster, s.controlPlane)
	if stage == ignored {
		s.active.Delete(s.key)
		return nil
	}
	if err := s.readObjects(ctx); err != nil {
		return err
	}
	if stage == ending {
		s.active.Delete(s.key)
		return s.releaseAll(ctx)
	}
	if !s.enrolls() && len(s.pools)+len(s.kopsNodes)+len(s.groups) == 0 && s.controlPlane.Annotations[enroll.SuccessorAnnotation] == "" {
		s.active.Delete(s.key)
		return nil
	}
	remembered, _ := s.active.LoadOrStore(s.key, failures{})
	s.failures = remembered.(failures)
	s.settings = enroll.Settings{
		Cluster: s.cluster, Groups: s.controlPlane.Spec.Enroll.InstanceGroups,
		Image: cmp.Or(s.controlPlane.Spec.Enroll.Image, s.DefaultImage), Keys: secrets.TrustedKeys(s.controlPlane),
	}
	if err := s.restoreDeleted(ctx); err != nil {
		return err
	}
	tally, err := s.reconcileNodes(ctx)
	return errors.Join(s.retryIfStale(s.reconcileGroups(ctx)), s.report(ctx, tally, err))
}

// stage says what a Cluster needs of this manager.
type stage int

const (
	ignored stage = iota
	running
	ending
)

func (r *Reconciler) stageOf(cluster *clusterv1.Cluster, controlPlane *controlplanev1.KopsManagedControlPlane) stage {
	switch {
	case cluster == nil:
		return ending
	case r.WatchFilter != "" && !labels.HasWatchLabel(cluster, r.WatchFilter):
		return ignored
	case !cluster.DeletionTimestamp.IsZero():
		return ending
	// In a move the Cluster is paused, and its control plane may not be here.
	case annotations.IsPaused(cluster, cluster):
		return ignored
	case controlPlane == nil || !controlPlane.DeletionTimestamp.IsZero():
		return ending
	case annotations.HasPaused(controlPlane):
		return ignored
	}
	return running
}

func readOwners(ctx context.Context, reader client.Reader, key client.ObjectKey) (*clusterv1.Cluster, *controlplanev1.KopsManagedControlPlane, error) {
	cluster := &clusterv1.Cluster{}
	if err := reader.Get(ctx, key, cluster); err != nil {
		return nil, nil, client.IgnoreNotFound(err)
	}
	controlPlane, err := capi.ControlPlane(ctx, reader, cluster)
	return cluster, controlPlane, client.IgnoreNotFound(err)
}

// confirm comes before a reconcile's first change, so that none follows a pause or undoes a newer spec.enroll.
func (s *scope) confirm(ctx context.Context) error {
	if s.confirmed {
		return nil
	}
	cluster, controlPlane, err := readOwners(ctx, s.Live, s.key)
	if err != nil {
		return fmt.Errorf("reading the Cluster and its control plane: %w", err)
	}
	stage := s.stageOf(cluster, controlPlane)
	if stage != s.stageOf(s.cluster, s.controlPlane) || (stage == running && (controlPlane.Generation != s.controlPlane.Generation ||
		nodestate.AnnotationsDiffer(s.controlPlane, controlPlane, controlplanev1.TrustedKeysAnnotation, enroll.SuccessorAnnotation))) {
		return errStale
	}
	s.confirmed = true
	return nil
}

// readObjects goes by each spec, since anyone may remove a label.
func (s *scope) readObjects(ctx context.Context) error {
	nodes, groups, pools := &bootstrapv1.KopsNodeList{}, &bootstrapv1.KopsNodeGroupList{}, &clusterv1.MachinePoolList{}
	for _, list := range []client.ObjectList{nodes, groups, pools} {
		if err := s.Client.List(ctx, list, client.InNamespace(s.key.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return fmt.Errorf("reading the %T: %w", list, err)
		}
	}
	s.kopsNodes, s.groups = ofCluster(s.key.Name, nodes.Items), ofCluster(s.key.Name, groups.Items)
	for _, pool := range ofCluster(s.key.Name, pools.Items) {
		s.pools = append(s.pools, *pool)
	}
	return nil
}

func ofCluster[T any, P interface {
	*T
	client.Object
}](cluster string, items []T) (found []P) {
	for i := range items {
		if item := P(&items[i]); capi.ClusterName(item) == cluster {
			found = append(found, item)
		}
	}
	return found
}

// enrolls reports whether the cluster may have pods. Its condition outlasts the last of them.
func (s *scope) enrolls() bool {
	for _, n := range s.kopsNodes {
		if capi.IsEnrolled(n) {
			return true
		}
	}
	return s.controlPlane != nil && (len(s.controlPlane.Spec.Enroll.InstanceGroups) > 0 ||
		meta.FindStatusCondition(s.controlPlane.Status.Conditions, controlplanev1.NodesEnrolledCondition) != nil)
}

func (s *scope) wakeIn(delay time.Duration) {
	if delay > 0 && (s.again == 0 || delay < s.again) {
		s.again = delay
	}
}

// retryIfStale turns the errors that others' writes cause into another reconcile.
func (s *scope) retryIfStale(err error) error {
	if _, several := err.(interface{ Unwrap() []error }); !several && (errors.Is(err, errStale) || apierrors.IsConflict(err) || apierrors.IsNotFound(err)) {
		s.wakeIn(retryDelay)
		return nil
	}
	return err
}
