package cli

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// machine finds a Machine, or the KopsNode that stands for it if it is a pool's. A name without a kind may be a KopsNode's too.
func (s *session) machine(ctx context.Context, name string, bare bool) (capi.Holder, error) {
	machine, kopsNode := &clusterv1.Machine{}, &bootstrapv1.KopsNode{}
	err := s.named(ctx, kindMachine, name, machine)
	if bare && apierrors.IsNotFound(err) && s.get(ctx, name, kopsNode) == nil {
		return kopsNode, nil
	}
	if err != nil || !snapshot.IsPooled(machine) {
		return machine, err
	}
	// Without the KopsNodes, the manager's refusal says where to ask.
	kopsNodes := &bootstrapv1.KopsNodeList{}
	_ = s.List(ctx, kopsNodes, client.InNamespace(s.namespace))
	for i, n := range kopsNodes.Items {
		if n.Spec.ClusterName == machine.Spec.ClusterName && n.Spec.NodeName == machine.Status.NodeRef.Name {
			return &kopsNodes.Items[i], nil
		}
	}
	return machine, nil
}

// holderOfNode finds a Node's Machine or its KopsNode.
func (s *session) holderOfNode(ctx context.Context, name string) (capi.Holder, error) {
	all, err := snapshot.ListHolders(ctx, s, s.namespace, snapshot.Scope{})
	if err != nil {
		return nil, err
	}
	switch found := slices.DeleteFunc(all.Items, func(h capi.Holder) bool { return snapshot.Worker{Holder: h}.NodeName() != name }); {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		first, second := capi.Key(found[0]), capi.Key(found[1])
		return nil, fmt.Errorf("both %s and %s have a Node %q: name the %s", record.NameNode(first), record.NameNode(second), name, oneOf(first, second))
	case all.Unseen != nil:
		return nil, fmt.Errorf("no Machine in namespace %s has Node %q, and the KopsNodes cannot be read (%v): check the name and --namespace", s.namespace, name, all.Unseen) //nolint:errorlint // The fix is not that of a missing kind.
	}
	return nil, fmt.Errorf("no Machine or KopsNode in namespace %s has Node %q: check the name and --namespace; "+
		"one of kOps's own nodes has a KopsNode once its group is in the KopsManagedControlPlane's spec.enroll.instanceGroups", s.namespace, name)
}

func oneOf(first, second string) string {
	if noun := snapshot.Noun(first, second); noun != "node" {
		return noun
	}
	return "Machine or the KopsNode"
}

// instanceGroup finds a KopsNodeGroup by its name in kOps.
func (s *session) instanceGroup(ctx context.Context, name string) (capi.Group, error) {
	groups := &bootstrapv1.KopsNodeGroupList{}
	if err := s.List(ctx, groups, client.InNamespace(s.namespace)); err != nil {
		return nil, err
	}
	switch found := slices.DeleteFunc(groups.Items, func(g bootstrapv1.KopsNodeGroup) bool { return g.Spec.InstanceGroup != name }); len(found) {
	case 0:
		return nil, fmt.Errorf("no instance group %[1]q is enrolled in namespace %[2]s: add it to the KopsManagedControlPlane's spec.enroll.instanceGroups, "+
			"as capkops generate --enroll --update --instance-group %[1]s does; if that names it already, check the name and run capkops doctor", name, s.namespace)
	case 1:
		return &found[0], nil
	default:
		return nil, fmt.Errorf("both Cluster %s and Cluster %s have an instance group %q: write kopsnodegroup/%s or kopsnodegroup/%s",
			found[0].Spec.ClusterName, found[1].Spec.ClusterName, name, found[0].Name, found[1].Name)
	}
}

func (s *session) pool(ctx context.Context, name string) (capi.Group, error) {
	pool := &clusterv1.MachinePool{}
	if err := s.named(ctx, kindPool, name, pool); err != nil {
		return nil, err
	}
	if capi.KopsConfigName(pool) == "" {
		return nil, fmt.Errorf("capkops does not maintain MachinePool %s, which has no KopsConfig: name one in its spec.template.spec.bootstrap.configRef, and replace its instances", name)
	}
	return pool, nil
}

// groupOf returns nil if the node has no group, or if that is gone.
func (s *session) groupOf(ctx context.Context, holder capi.Holder) (capi.Group, error) {
	var group capi.Group = &clusterv1.MachineDeployment{}
	name := capi.GroupKey(holder)
	switch n, isKopsNode := holder.(*bootstrapv1.KopsNode); {
	case name == "":
		return nil, nil
	case capi.IsEnrolled(holder):
		groups := &bootstrapv1.KopsNodeGroupList{}
		err := s.List(ctx, groups, client.InNamespace(s.namespace))
		for i := range groups.Items {
			if g := &groups.Items[i]; g.Spec.ClusterName == n.Spec.ClusterName && capi.Key(g) == name {
				return g, nil
			}
		}
		return nil, err
	case isKopsNode:
		group, name = &clusterv1.MachinePool{}, n.Spec.MachinePoolName
	}
	if err := s.get(ctx, name, group); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return group, nil
}
