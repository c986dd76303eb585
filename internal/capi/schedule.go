package capi

import (
	"encoding/json"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// RolloutsBackupAnnotation on a KopsManagedControlPlane holds a RolloutsBackup as JSON.
const RolloutsBackupAnnotation = node.Prefix + "rollouts-backup"

// RolloutsBackup holds a copy of each MachineDeployment's rollouts, which kubectl replace would drop.
type RolloutsBackup map[string]bootstrapv1.MaintenanceRollouts

// ScheduleGroups converts a cluster's MachineDeployments for the rules of maintenance. With damage, no run may start.
func ScheduleGroups(controlPlane metav1.Object, deployments map[string]*clusterv1.MachineDeployment) (groups []schedule.Group, damage error) {
	var backup RolloutsBackup
	if json.Unmarshal([]byte(controlPlane.GetAnnotations()[RolloutsBackupAnnotation]), &backup) != nil {
		backup = nil // It is written again from the MachineDeployments.
	}
	for name, deployment := range deployments {
		g := schedule.Group{
			Name: name, Paused: ptr.Deref(deployment.Spec.Paused, false) || annotations.HasPaused(deployment),
			Requests: run.Requested(deployment.Annotations, bootstrapv1.SourceMachineDeployment), Approval: approval(deployment.Annotations),
		}
		g.OnHold = OnHold(deployment)
		if record.ValidateRollouts(backup[name]) == nil {
			g.Backup = backup[name]
		}
		var err error
		if g.Rollouts, err = record.ReadRollouts(deployment); errors.Is(err, record.ErrNewerFormat) {
			damage = err
		}
		groups = append(groups, g)
	}
	return groups, damage
}

// ScheduleNode converts a Machine, given what record.Read says of it and the cluster's Nodes by name.
// It leaves out InheritedRequests and DriftedSince, which come from other objects.
func ScheduleNode(machine *clusterv1.Machine, stored record.Record, damage error, nodes map[string]*corev1.Node) schedule.Node {
	has := func(annotation string) bool { _, ok := machine.Annotations[annotation]; return ok }
	n := schedule.Node{
		Name: machine.Name, Labels: machine.Labels, Group: machine.Labels[clusterv1.MachineDeploymentNameLabel], FailureDomain: machine.Spec.FailureDomain,
		Created: machine.CreationTimestamp.Time, Deleting: !machine.DeletionTimestamp.IsZero(), Paused: has(clusterv1.PausedAnnotation),
		Requests: run.Requested(machine.Annotations, bootstrapv1.SourceMachine), UpdateInProgress: has(clusterv1.UpdateInProgressAnnotation),
		SkipRemediation: has(clusterv1.MachineSkipRemediationAnnotation), MarkedNew: has(node.AwaitsPackagesAnnotation),
		Configuration: machine.Annotations[node.ConfigurationAnnotation], Approval: approval(machine.Annotations),
		Record: stored, Damage: damage, NodeName: NodeName(machine, &stored),
	}
	n.OnHold = OnHold(machine)
	if _, pooled := machine.Labels[clusterv1.MachinePoolNameLabel]; pooled {
		n.Unsupported = "the node belongs to a MachinePool, whose instances change only by replacement"
	} else if KopsConfigName(machine) == "" {
		n.Unsupported = "the Machine was not bootstrapped from a KopsConfig: replace it with one that is"
	}
	if id, asked := machine.Annotations[bootstrapv1.InPlaceUpdateAnnotation]; asked && n.UpdateInProgress {
		n.InPlaceUpdate = &record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceInPlaceUpdate, ID: id}
	}
	if object := nodes[n.NodeName]; object != nil && (n.Record.Run == nil || n.Record.Run.NodeUID == object.UID) {
		n.Object = object
	}
	return n
}

// OnHold reports whether maintenance is paused on a Machine, a MachineDeployment or a control plane by capkops's own annotation.
func OnHold(object metav1.Object) bool {
	_, paused := object.GetAnnotations()[node.PausedAnnotation]
	return paused
}

// NodeName is that of the Machine's Node. A run remembers it, because a move drops nodeRef.
func NodeName(machine *clusterv1.Machine, stored *record.Record) string {
	if stored.Run != nil {
		return stored.Run.NodeName
	}
	return machine.Status.NodeRef.Name
}

// DriftedSince is zero unless the KopsConfig says that its node has drifted.
func DriftedSince(config *bootstrapv1.KopsConfig) time.Time {
	condition := meta.FindStatusCondition(config.Status.Conditions, bootstrapv1.UpToDateCondition)
	if condition == nil || condition.Status != metav1.ConditionFalse || condition.Reason != bootstrapv1.DriftedReason {
		return time.Time{}
	}
	return condition.LastTransitionTime.Time
}

func approval(annotations map[string]string) *string {
	if id, given := annotations[node.ApproveAnnotation]; given {
		return &id
	}
	return nil
}
