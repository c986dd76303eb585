package enrollment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/enroll"
)

// maxChanges is how many nodes one reconcile changes, so that a large cluster's pods are not kept waiting.
const maxChanges = 100

// round takes each of a cluster's nodes one step on.
type round struct {
	*scope
	// workload has no cache.
	workload client.Client
	nodes    map[types.UID]*corev1.Node
	claims   enroll.Claims
	// pods are by name, and running counts those that are not being deleted.
	pods    map[string]*corev1.Pod
	running int

	changes, statusWrites int
	tally                 enroll.Tally
	errs                  []error
}

// reconcileNodes returns no Tally if it could not look at the nodes.
func (s *scope) reconcileNodes(ctx context.Context) (*enroll.Tally, error) {
	ro := &round{scope: s}
	if err := ro.observe(ctx); err != nil {
		return nil, err
	}
	slices.SortFunc(s.kopsNodes, func(a, b *bootstrapv1.KopsNode) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	known, names := map[types.UID]bool{}, map[string]bool{}
	for _, object := range s.kopsNodes {
		ro.note(object.Spec.NodeName, ro.advance(ctx, object, known[object.Spec.NodeUID]))
		known[object.Spec.NodeUID], names[object.Spec.NodeName] = true, true
	}
	ro.deleteStrayPods(ctx, known)
	for _, n := range ro.nodes {
		if !known[n.UID] {
			ro.note(n.Name, ro.add(ctx, n, names[n.Name]))
		}
	}
	maps.DeleteFunc(s.failures, func(uid types.UID, _ enroll.Failure) bool { return !known[uid] })
	ro.pollPods()
	return &ro.tally, errors.Join(ro.errs...)
}

func (ro *round) observe(ctx context.Context) error {
	cached, err := ro.Clusters.GetReader(ctx, ro.key)
	if err == nil {
		ro.workload, err = ro.workloadClient(ctx)
	}
	if err := cmp.Or(err, ro.watchNodes(ctx)); err != nil {
		return nodestate.Explain(err)
	}
	nodes, machines := &corev1.NodeList{}, &clusterv1.MachineList{}
	if err := cached.List(ctx, nodes, client.UnsafeDisableDeepCopy); err != nil {
		// A cache that may not list says only that it has timed out.
		return fmt.Errorf("listing Nodes: %w", nodestate.Explain(cmp.Or(ro.workload.List(ctx, nodes, client.Limit(1)), err)))
	}
	inCluster := client.MatchingLabels{clusterv1.ClusterNameLabel: ro.key.Name}
	if err := ro.Client.List(ctx, machines, client.InNamespace(ro.key.Namespace), inCluster, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing Machines: %w", err)
	}
	ro.claims, ro.nodes = enroll.FindClaims(nodes.Items, machines.Items, ro.pools), make(map[types.UID]*corev1.Node, len(nodes.Items))
	for i := range nodes.Items {
		ro.nodes[nodes.Items[i].UID] = &nodes.Items[i]
	}
	if !ro.enrolls() {
		return nil
	}
	return ro.readPods(ctx)
}

// note keeps one node's trouble from holding up another's.
func (ro *round) note(nodeName string, err error) {
	if err == nil {
		return
	}
	if ro.retryIfStale(err) != nil {
		ro.errs = append(ro.errs, fmt.Errorf("for Node %s: %w", nodeName, err))
		ro.tally.Fail(nodeName, err.Error())
	} else {
		ro.tally.Pending++
	}
}

// beginChange returns errStale if the change must be left to the next reconcile.
func (ro *round) beginChange(ctx context.Context) error {
	if ro.changes++; ro.changes > maxChanges {
		return errStale
	}
	ro.wakeIn(retryDelay)
	return ro.confirm(ctx)
}

// add gives a Node its KopsNode, if it needs one. That of an earlier Node of its name must go first.
func (ro *round) add(ctx context.Context, n *corev1.Node, nameInUse bool) error {
	claim, now := ro.claims.ByNode[n.Name], ro.Clock.Now()
	needed, wait := ro.settings.Needs(n, ro.claims, now)
	if !needed {
		ro.tally.Skip(n, claim)
		return nil
	}
	if wait == 0 && !nameInUse {
		if err := ro.create(ctx, n, claim); err != nil {
			return err
		}
	}
	if ro.wakeIn(wait); claim.Pool == nil {
		ro.tally.Pending++
	}
	return nil
}

func (ro *round) create(ctx context.Context, n *corev1.Node, claim enroll.Claim) error {
	if err := ro.beginChange(ctx); err != nil {
		return err
	}
	// The cache may lack a request that must not fire, or still have a Node that is gone.
	n, err := ro.readNode(ctx, n.Name, n.UID)
	if n == nil {
		return err
	}
	object, err := ro.settings.NewKopsNode(n, claim, ro.Clock.Now())
	if err != nil {
		return err
	}
	return createNamed(ctx, ro.scope, object, n.Name, func(other *bootstrapv1.KopsNode) string { return other.Spec.NodeName })
}

// createNamed gives the object the first name that is free. It returns errStale if one for the same subject exists.
func createNamed[T any, P interface {
	*T
	client.Object
}](ctx context.Context, s *scope, object P, subject string, subjectOf func(P) string) error {
	for _, name := range enroll.Names(s.key.Name, subject) {
		object.SetName(name)
		err := s.Client.Create(ctx, object)
		if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			s.namespaceEnding = true
			return nil
		} else if !apierrors.IsAlreadyExists(err) {
			return err
		}
		other := P(new(T))
		if err := s.Live.Get(ctx, client.ObjectKeyFromObject(object), other); err != nil {
			return err
		}
		if capi.ClusterName(other) == s.key.Name && subjectOf(other) == subject {
			return errStale
		}
	}
	return fmt.Errorf("the name %s is taken by an object that stands for something else: delete that", object.GetName())
}

// readNode asks the API server. It returns nil if the Node is gone, or is another of that name.
func (ro *round) readNode(ctx context.Context, name string, uid types.UID) (*corev1.Node, error) {
	n := &corev1.Node{}
	if err := ro.workload.Get(ctx, client.ObjectKey{Name: name}, n); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the Node: %w", nodestate.Explain(err))
	}
	if n.UID != uid {
		return nil, nil
	}
	return n, nil
}

// advance judges a KopsNode from the caches, and again from the API servers if there is something to do.
// A duplicate, which a person has made, is treated as one whose Node is gone.
func (ro *round) advance(ctx context.Context, object *bootstrapv1.KopsNode, duplicate bool) (err error) {
	uid := object.Spec.NodeUID
	in := enroll.Input{Settings: ro.settings, KopsNode: object, Claim: ro.claims.ByNode[object.Spec.NodeName], MayStart: ro.running < enroll.MaxPods, Now: ro.Clock.Now()}
	if !duplicate {
		in.Node, in.Pod, in.Failure = ro.nodes[uid], ro.pods[enroll.PodName(uid)], ro.failures[uid]
	}
	step := enroll.Decide(in)
	if step.Acts() {
		if err := ro.refresh(ctx, &in, duplicate); err != nil {
			return err
		}
		step = enroll.Decide(in)
		if object, err = ro.act(ctx, in, step); err != nil {
			return err
		}
	}
	if step.Remove {
		ctrl.LoggerFrom(ctx).Info("Deleted a KopsNode", "kopsNode", object.Name)
	}
	if step.Remove || in.Node == nil {
		return nil
	}
	ro.wakeIn(ro.failures[uid].RetryAt.Sub(in.Now))
	if err := ro.retryIfStale(ro.setEnrolled(ctx, object, step.Condition)); err != nil {
		return err
	}
	if step.Condition != nil {
		ro.tally.Count(object, step.Condition)
	}
	return nil
}

func (ro *round) refresh(ctx context.Context, in *enroll.Input, duplicate bool) (err error) {
	if err := ro.beginChange(ctx); err != nil {
		return err
	}
	fresh := &bootstrapv1.KopsNode{}
	if err := ro.Live.Get(ctx, client.ObjectKeyFromObject(in.KopsNode), fresh); err != nil {
		return fmt.Errorf("reading the KopsNode: %w", err)
	}
	if fresh.UID != in.KopsNode.UID {
		return errStale
	}
	if in.KopsNode = fresh; !duplicate {
		in.Node, err = ro.readNode(ctx, fresh.Spec.NodeName, fresh.Spec.NodeUID)
	}
	return err
}

// act returns the KopsNode as it then is.
func (ro *round) act(ctx context.Context, in enroll.Input, step enroll.Step) (*bootstrapv1.KopsNode, error) {
	object := in.KopsNode
	if step.Store != nil {
		if err := ro.Client.Patch(ctx, step.Store, nodestate.LockedPatch(object)); err != nil {
			return nil, fmt.Errorf("updating the KopsNode: %w", err)
		}
		object = step.Store
	}
	if in.Node != nil {
		ro.failures[in.Node.UID] = step.Failure
	}
	if step.DeletePod {
		if err := ro.deletePod(ctx, in.Pod); err != nil {
			return nil, err
		}
	}
	if step.CleanNode != nil {
		if err := ro.workload.Patch(ctx, step.CleanNode, nodestate.LockedPatch(in.Node)); err != nil {
			return nil, fmt.Errorf("removing the agent's annotations: %w", nodestate.Explain(err))
		}
	}
	switch {
	case step.Start != nil:
		return ro.startPod(ctx, object, step)
	case step.Remove:
		return object, ro.remove(ctx, object)
	}
	return object, nil
}
