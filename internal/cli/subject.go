package cli

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

const cliFieldOwner = "capkops-cli"

// subject is what a command's arguments name. A Node stands for its Machine or its KopsNode.
type subject struct {
	kind    kind
	object  client.Object
	cluster string
}

// String is how the commands take it.
func (t subject) String() string {
	if t.kind == kindInstanceGroup {
		return capi.Key(t.object)
	}
	return t.resource()
}

// resource is how kubectl takes it.
func (t subject) resource() string {
	if t.kind == kindInstanceGroup {
		t.kind = kindNodeGroup
	}
	return string(t.kind) + "/" + t.object.GetName()
}

func (t subject) isNode() bool { return t.kind == kindMachine || t.kind == kindKopsNode }

func (t subject) isGroup() bool {
	return slices.Contains(kinds{kindDeployment, kindPool, kindInstanceGroup, kindNodeGroup}, t.kind)
}

// scope is the nodes that the subject stands for, unless it is a policy.
func (t subject) scope() snapshot.Scope {
	switch {
	case t.isNode():
		return snapshot.Scope{Node: capi.Key(t.object)}
	case t.isGroup():
		return snapshot.Scope{Group: capi.Key(t.object)}
	}
	return snapshot.Scope{}
}

func (s *session) subject(ctx context.Context, takes kinds, args []string) (subject, error) {
	k, name, err := takes.parse(args)
	if err != nil {
		return subject{}, err
	}
	object, err := s.find(ctx, k, name, name == args[0] && len(args) == 1)
	if err != nil {
		return subject{}, err
	}
	switch typed := object.(type) {
	case *clusterv1.Cluster:
		return subject{k, object, name}, nil
	case *bootstrapv1.KopsMaintenancePolicy:
		return subject{k, object, typed.Spec.ClusterName}, nil
	case *clusterv1.Machine:
		k = kindMachine
	case *bootstrapv1.KopsNode:
		k = kindKopsNode
	}
	return subject{k, object, capi.ClusterName(object)}, nil
}

func (s *session) find(ctx context.Context, k kind, name string, bare bool) (client.Object, error) {
	switch k {
	case kindMachine:
		return s.machine(ctx, name, bare)
	case kindNode:
		return s.holderOfNode(ctx, name)
	case kindInstanceGroup:
		return s.instanceGroup(ctx, name)
	case kindPool:
		return s.pool(ctx, name)
	}
	object := map[kind]client.Object{
		kindCluster: &clusterv1.Cluster{}, kindDeployment: &clusterv1.MachineDeployment{}, kindPolicy: &bootstrapv1.KopsMaintenancePolicy{},
		kindKopsNode: &bootstrapv1.KopsNode{}, kindNodeGroup: &bootstrapv1.KopsNodeGroup{},
	}[k]
	return object, s.named(ctx, k, name, object)
}

// clusterOrMachine is subject for a command that takes the bare name of either.
func (s *session) clusterOrMachine(ctx context.Context, takes kinds, args []string) (subject, error) {
	t, err := s.subject(ctx, takes, args)
	if len(args) > 1 || strings.Contains(args[0], "/") {
		return t, err
	}
	switch machine, machineErr := s.subject(ctx, kinds{kindMachine}, args); {
	case machineErr == nil && err == nil:
		return subject{}, fmt.Errorf("both a Cluster and a %[2]s are called %[1]s: write cluster/%[1]s or %[3]s", args[0], snapshot.Noun(capi.Key(machine.object)), machine)
	case machineErr == nil && apierrors.IsNotFound(err):
		return machine, nil
	}
	return t, err
}

// scoped returns the clusters to look at, and the part of them that is meant. With no arguments that is all of the namespace's.
func (s *session) scoped(ctx context.Context, takes kinds, args []string) ([]clusterv1.Cluster, snapshot.Scope, error) {
	var t subject
	var err error
	if len(args) > 0 {
		if t, err = s.subject(ctx, takes, args); err != nil {
			return nil, snapshot.Scope{}, err
		}
	}
	if cluster, ok := t.object.(*clusterv1.Cluster); ok {
		return []clusterv1.Cluster{*cluster}, t.scope(), nil
	}
	clusters, err := s.clusters(ctx, t.cluster)
	return clusters, t.scope(), err
}

func (s *session) controlPlaneOf(ctx context.Context, name string) (*clusterv1.Cluster, *controlplanev1.KopsManagedControlPlane, error) {
	cluster := &clusterv1.Cluster{}
	if err := s.get(ctx, name, cluster); err != nil {
		return nil, nil, err
	}
	if !capi.IsKopsCluster(cluster) {
		return cluster, nil, notKops(name)
	}
	controlPlane, err := capi.ControlPlane(ctx, s, cluster)
	return cluster, controlPlane, err
}

// holdersIn leaves out the KopsNodes of a cluster or a policy if the user may not list them.
func (s *session) holdersIn(ctx context.Context, t subject) ([]capi.Holder, error) {
	if t.isNode() {
		return []capi.Holder{t.object}, nil
	}
	has := t.scope().Has
	if policy, ok := t.object.(*bootstrapv1.KopsMaintenancePolicy); ok {
		has = policySelects(policy)
	}
	all, err := snapshot.ListHolders(ctx, s, s.namespace, t.scope())
	return slices.DeleteFunc(all.Items, func(h capi.Holder) bool { return capi.ClusterName(h) != t.cluster || !has(h) }), err
}

// policiesSelecting returns the policies of any of a cluster's nodes.
func (s *session) policiesSelecting(ctx context.Context, cluster string, holders []capi.Holder) ([]bootstrapv1.KopsMaintenancePolicy, error) {
	list := &bootstrapv1.KopsMaintenancePolicyList{}
	err := s.List(ctx, list, client.InNamespace(s.namespace))
	return slices.DeleteFunc(list.Items, func(p bootstrapv1.KopsMaintenancePolicy) bool {
		return p.Spec.ClusterName != cluster || !slices.ContainsFunc(holders, policySelects(&p))
	}), err
}

func policySelects(policy *bootstrapv1.KopsMaintenancePolicy) func(capi.Holder) bool {
	selector := schedule.SelectorOf(policy)
	return func(h capi.Holder) bool { return selector.Matches(snapshot.Worker{Holder: h}.Labels()) }
}

// edit reads an object afresh, and stores what change makes of it unless the object has changed meanwhile. Then it starts over.
func (s *session) edit(ctx context.Context, object client.Object, change func() error) (changed bool, err error) {
	name := object.GetName()
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	err = retry.RetryOnConflict(backoff, func() error {
		// A decoder keeps the keys that a map has already.
		reflect.ValueOf(object).Elem().SetZero()
		if err := s.get(ctx, name, object); err != nil {
			return err
		}
		before := object.DeepCopyObject().(client.Object)
		if err := change(); err != nil {
			return err
		}
		if changed = !equality.Semantic.DeepEqual(before, object); !changed {
			return nil
		}
		if err := s.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), client.FieldOwner(cliFieldOwner)); err != nil {
			return fmt.Errorf("changing %s: %w", name, err)
		}
		return nil
	})
	return changed, err
}

func putAnnotation(object client.Object, key, value string) {
	meta := metav1.ObjectMeta{Annotations: object.GetAnnotations()}
	metav1.SetMetaDataAnnotation(&meta, key, value)
	object.SetAnnotations(meta.Annotations)
}
