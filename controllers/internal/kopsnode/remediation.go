package kopsnode

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// A MachineHealthCheck reads the skip-remediation annotation of a pool's Machine, and a run sets that of the KopsNode.
// The copy has the KopsNode's key as its value, which Cluster API ignores and which tells it from anyone else's.

// protectMachine keeps that copy for as long as a run needs it.
func (r *Reconciler) protectMachine(ctx context.Context, n *bootstrapv1.KopsNode) error {
	stored, damage := record.Read(n)
	// A damaged record does not say whether a run is under way, and the Maintaining condition tells of it.
	if readable := damage == nil; capi.IsEnrolled(n) || !readable {
		return nil
	}
	owned, needed := run.SkipRemediation(&stored, &stored)
	wanted := (owned || needed) && metav1.HasAnnotation(n.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation)
	machines := &clusterv1.MachineList{}
	if err := r.Client.List(ctx, machines, client.InNamespace(n.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: n.Spec.ClusterName}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing the pool's Machines: %w", err)
	}
	for i := range machines.Items {
		machine := &machines.Items[i]
		marked := metav1.HasAnnotation(machine.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation)
		if wanted && !marked && poolNodeOf(machine) == n.Spec.NodeName {
			return r.markMachine(ctx, machine, capi.Key(n))
		} else if !wanted && protectorOf(machine) == n.Name {
			return r.markMachine(ctx, machine, "")
		}
	}
	return nil
}

// releaseMachines removes the copies of a KopsNode that is gone.
func (r *Reconciler) releaseMachines(ctx context.Context, gone client.ObjectKey) error {
	machines := &clusterv1.MachineList{}
	if err := r.Client.List(ctx, machines, client.InNamespace(gone.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing Machines: %w", err)
	}
	for i := range machines.Items {
		if machine := &machines.Items[i]; protectorOf(machine) == gone.Name {
			// During a move the Machine may arrive before its KopsNode.
			if cluster, err := r.watchedCluster(ctx, machine); cluster == nil || ptr.Deref(cluster.Spec.Paused, false) {
				return err
			}
			return r.markMachine(ctx, machine, "")
		}
	}
	return nil
}

// markMachine removes the annotation if key is empty.
func (r *Reconciler) markMachine(ctx context.Context, cached *clusterv1.Machine, key string) error {
	machine := cached.DeepCopy()
	if delete(machine.Annotations, clusterv1.MachineSkipRemediationAnnotation); key != "" {
		metav1.SetMetaDataAnnotation(&machine.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation, key)
	}
	if err := r.Client.Patch(ctx, machine, client.MergeFromWithOptions(cached, client.MergeFromWithOptimisticLock{})); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing %s on Machine %s: %w", clusterv1.MachineSkipRemediationAnnotation, machine.Name, err)
	}
	return nil
}

// protectorOf names the KopsNode whose mark a Machine has, or nothing.
func protectorOf(machine *clusterv1.Machine) string {
	if name, ours := strings.CutPrefix(machine.Annotations[clusterv1.MachineSkipRemediationAnnotation], record.KopsNodePrefix); ours {
		return name
	}
	return ""
}

// poolNodeOf names the Node of a MachinePool's Machine, or nothing.
func poolNodeOf(machine *clusterv1.Machine) string {
	if !metav1.HasLabel(machine.ObjectMeta, clusterv1.MachinePoolNameLabel) {
		return ""
	}
	return machine.Status.NodeRef.Name
}
