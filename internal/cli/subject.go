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
	"k8s.io/apimachinery/pkg/labels"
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

// subject is what a command's arguments name. A Node stands for its Machine.
type subject struct {
	kind    kind
	object  client.Object
	cluster string
}

func (t subject) String() string { return string(t.kind) + "/" + t.object.GetName() }

// scope is the Machines that the subject stands for, unless it is a policy.
func (t subject) scope() snapshot.Scope {
	switch t.kind {
	case kindMachine:
		return snapshot.Scope{Machine: t.object.GetName()}
	case kindDeployment:
		return snapshot.Scope{Deployment: t.object.GetName()}
	}
	return snapshot.Scope{}
}

func (s *session) subject(ctx context.Context, takes kinds, args []string) (subject, error) {
	k, name, err := takes.parse(args)
	if err != nil {
		return subject{}, err
	}
	switch k {
	case kindCluster:
		cluster := &clusterv1.Cluster{}
		return subject{k, cluster, name}, s.named(ctx, k, name, cluster)
	case kindDeployment:
		deployment := &clusterv1.MachineDeployment{}
		err := s.named(ctx, k, name, deployment)
		return subject{k, deployment, deployment.Spec.ClusterName}, err
	case kindPolicy:
		policy := &bootstrapv1.KopsMaintenancePolicy{}
		err := s.named(ctx, k, name, policy)
		return subject{k, policy, policy.Spec.ClusterName}, err
	}
	machine, err := s.machine(ctx, k, name)
	if err != nil {
		return subject{}, err
	}
	return subject{kindMachine, machine, machine.Spec.ClusterName}, nil
}

// clusterOrMachine is subject for a command that takes the bare name of either.
func (s *session) clusterOrMachine(ctx context.Context, takes kinds, args []string) (subject, error) {
	t, err := s.subject(ctx, takes, args)
	if len(args) > 1 || strings.Contains(args[0], "/") {
		return t, err
	}
	switch machine, machineErr := s.subject(ctx, kinds{kindMachine}, args); {
	case machineErr == nil && err == nil:
		return subject{}, fmt.Errorf("both a Cluster and a Machine are called %[1]s: write cluster/%[1]s or machine/%[1]s", args[0])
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

func (s *session) machinesIn(ctx context.Context, t subject) ([]clusterv1.Machine, error) {
	if machine, ok := t.object.(*clusterv1.Machine); ok {
		return []clusterv1.Machine{*machine}, nil
	}
	has := func(m clusterv1.Machine) bool { return t.scope().Has(&m) }
	if policy, ok := t.object.(*bootstrapv1.KopsMaintenancePolicy); ok {
		has = policySelects(policy)
	}
	list := &clusterv1.MachineList{}
	err := s.List(ctx, list, client.InNamespace(s.namespace))
	return slices.DeleteFunc(list.Items, func(m clusterv1.Machine) bool { return m.Spec.ClusterName != t.cluster || !has(m) }), err
}

// policiesSelecting returns the policies of any of a cluster's Machines.
func (s *session) policiesSelecting(ctx context.Context, cluster string, machines []clusterv1.Machine) ([]bootstrapv1.KopsMaintenancePolicy, error) {
	list := &bootstrapv1.KopsMaintenancePolicyList{}
	err := s.List(ctx, list, client.InNamespace(s.namespace))
	return slices.DeleteFunc(list.Items, func(p bootstrapv1.KopsMaintenancePolicy) bool {
		return p.Spec.ClusterName != cluster || !slices.ContainsFunc(machines, policySelects(&p))
	}), err
}

func policySelects(policy *bootstrapv1.KopsMaintenancePolicy) func(clusterv1.Machine) bool {
	selector := schedule.SelectorOf(policy)
	return func(m clusterv1.Machine) bool { return selector.Matches(labels.Set(m.Labels)) }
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
