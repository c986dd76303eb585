package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
)

// Holders are the Machines and then the KopsNodes of a namespace. A pool's Machine that has a KopsNode is left out.
type Holders struct {
	Items []capi.Holder
	// Unseen says that the user may not list KopsNodes, or that the management cluster has no such kind.
	Unseen error
}

// ListHolders lists only the kinds that a scope can have, and leaves it to the caller to apply that.
func ListHolders(ctx context.Context, reader client.Reader, namespace string, scope Scope) (found Holders, err error) {
	machines, kopsNodes := &clusterv1.MachineList{}, &bootstrapv1.KopsNodeList{}
	switch in := client.InNamespace(namespace); {
	case scope.OfKopsNodes():
		err = reader.List(ctx, kopsNodes, in)
	case scope.Group != "":
		err = reader.List(ctx, machines, in, client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: scope.Group})
	default:
		if err = reader.List(ctx, machines, in); err == nil {
			found.Unseen, err = listOptional(ctx, reader, namespace, kopsNodes)
		}
	}
	hasKopsNode := map[[2]string]bool{}
	for i := range kopsNodes.Items {
		hasKopsNode[nodeOf(&kopsNodes.Items[i])] = true
	}
	for i := range machines.Items {
		if m := &machines.Items[i]; !IsPooled(m) || !hasKopsNode[nodeOf(m)] {
			found.Items = append(found.Items, m)
		}
	}
	for i := range kopsNodes.Items {
		found.Items = append(found.Items, &kopsNodes.Items[i])
	}
	return found, err
}

func nodeOf(holder capi.Holder) [2]string {
	return [...]string{capi.ClusterName(holder), Worker{Holder: holder}.NodeName()}
}

// IsPooled reports whether a Machine belongs to a MachinePool.
func IsPooled(machine *clusterv1.Machine) bool {
	_, pooled := machine.Labels[clusterv1.MachinePoolNameLabel]
	return pooled
}

// listOptional is for kinds that roles and installations from before enrollment lack.
func listOptional(ctx context.Context, reader client.Reader, namespace string, list client.ObjectList) (unseen, err error) {
	err = reader.List(ctx, list, client.InNamespace(namespace))
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return err, nil
	}
	return nil, err
}

func (s *Snapshot) readGroups(ctx context.Context, reader client.Reader) error {
	deployments, pools, groups := &clusterv1.MachineDeploymentList{}, &clusterv1.MachinePoolList{}, &bootstrapv1.KopsNodeGroupList{}
	if err := reader.List(ctx, deployments, client.InNamespace(s.Cluster.Namespace)); err != nil {
		return err
	}
	var err error
	if s.unseenPools, err = listOptional(ctx, reader, s.Cluster.Namespace, pools); err != nil {
		return err
	}
	if s.unseenGroups, err = listOptional(ctx, reader, s.Cluster.Namespace, groups); err != nil {
		return err
	}
	for i := range deployments.Items {
		s.Groups = append(s.Groups, &deployments.Items[i])
	}
	for i := range pools.Items {
		if capi.KopsConfigName(&pools.Items[i]) != "" {
			s.Groups = append(s.Groups, &pools.Items[i])
		}
	}
	for i := range groups.Items {
		s.Groups = append(s.Groups, &groups.Items[i])
	}
	s.Groups = slices.DeleteFunc(s.Groups, func(g capi.Group) bool { return capi.ClusterName(g) != s.Cluster.Name })
	return nil
}

// Enrolls reports whether the control plane asks for any of kOps's own nodes.
func (s *Snapshot) Enrolls() bool {
	return s.ControlPlane != nil && len(s.ControlPlane.Spec.Enroll.InstanceGroups) > 0
}

// ExpectsKopsNodes reports whether the scope is of such nodes, or is a cluster that enrolls some.
func (s *Snapshot) ExpectsKopsNodes() bool {
	return s.scope.OfKopsNodes() || (s.scope.IsCluster() && s.Enrolls())
}

// Unseen says why KopsNodes or their groups are missing from a Snapshot that should have some.
func (s *Snapshot) Unseen() error {
	var err error
	if s.ExpectsKopsNodes() {
		err = s.unseenNodes
	}
	for _, w := range s.Workers {
		if capi.IsEnrolled(w.Holder) {
			err = cmp.Or(err, s.unseenGroups)
		} else if w.KopsNode() != nil {
			err = cmp.Or(err, s.unseenPools)
		}
	}
	if err == nil {
		return nil
	}
	fix := "upgrade capkops with clusterctl upgrade, which installs their CRDs"
	if apierrors.IsForbidden(err) {
		fix = "run this as a user who may list kopsnodes, kopsnodegroups and machinepools"
	}
	return fmt.Errorf("the KopsNodes or their groups cannot be read (%w): %s", err, fix)
}
