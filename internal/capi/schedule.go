package capi

import (
	"encoding/json"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// RolloutsBackupAnnotation on a KopsManagedControlPlane holds a RolloutsBackup as JSON.
const RolloutsBackupAnnotation = node.Prefix + "rollouts-backup"

// RolloutsBackup holds a copy of each Group's rollouts, which kubectl replace would drop.
type RolloutsBackup map[string]bootstrapv1.MaintenanceRollouts

// ReadRolloutsBackup leaves out what is damaged, which is written again from the Groups.
func ReadRolloutsBackup(controlPlane metav1.Object) (backup RolloutsBackup) {
	if json.Unmarshal([]byte(controlPlane.GetAnnotations()[RolloutsBackupAnnotation]), &backup) != nil {
		return nil
	}
	maps.DeleteFunc(backup, func(_ string, rollouts bootstrapv1.MaintenanceRollouts) bool {
		return record.ValidateRollouts(rollouts) != nil
	})
	return backup
}

// ScheduleGroups converts a cluster's Groups, given by Key, for the rules of maintenance. With damage, no run may start.
func ScheduleGroups(controlPlane metav1.Object, objects map[string]Group) (groups []schedule.Group, damage error) {
	backup := ReadRolloutsBackup(controlPlane)
	for name, object := range objects {
		deployment, isDeployment := object.(*clusterv1.MachineDeployment)
		g := schedule.Group{
			Name: name, Paused: annotations.HasPaused(object) || (isDeployment && ptr.Deref(deployment.Spec.Paused, false)),
			Requests: run.Requested(object.GetAnnotations(), bootstrapv1.SourceMachineDeployment), Approval: approval(object.GetAnnotations()),
		}
		g.OnHold, g.Backup = OnHold(object), backup[name]
		var err error
		if g.Rollouts, err = record.ReadRollouts(object); errors.Is(err, record.ErrNewerFormat) {
			damage = err
		}
		groups = append(groups, g)
	}
	return groups, damage
}

// ScheduleNode converts a Holder, given what record.Read says of it and the cluster's Nodes by name.
// It leaves out InheritedRequests and DriftedSince, which come from other objects.
func ScheduleNode(holder Holder, stored record.Record, damage error, nodes map[string]*corev1.Node) schedule.Node {
	asked := holder.GetAnnotations()
	has := func(annotation string) bool { _, ok := asked[annotation]; return ok }
	n := schedule.Node{
		Name: Key(holder), Labels: holder.GetLabels(), Group: GroupKey(holder), Created: holder.GetCreationTimestamp().Time,
		Deleting: !holder.GetDeletionTimestamp().IsZero(), Paused: has(clusterv1.PausedAnnotation), OnHold: OnHold(holder),
		Requests: run.Requested(asked, bootstrapv1.SourceMachine), SkipRemediation: has(clusterv1.MachineSkipRemediationAnnotation),
		Configuration: asked[node.ConfigurationAnnotation], Approval: approval(asked),
		Record: stored, Damage: damage, NodeName: NodeName(holder, &stored),
	}
	if object := nodes[n.NodeName]; object != nil && (n.Record.Run == nil || n.Record.Run.NodeUID == object.UID) {
		n.Object = object
	}
	switch typed := holder.(type) {
	case *clusterv1.Machine:
		describeMachine(&n, typed)
	case *bootstrapv1.KopsNode:
		describeKopsNode(&n, typed)
	}
	return n
}

func describeMachine(n *schedule.Node, machine *clusterv1.Machine) {
	n.FailureDomain, n.MarkedNew = machine.Spec.FailureDomain, metav1.HasAnnotation(machine.ObjectMeta, node.AwaitsPackagesAnnotation)
	n.UpdateInProgress = metav1.HasAnnotation(machine.ObjectMeta, clusterv1.UpdateInProgressAnnotation)
	if _, pooled := machine.Labels[clusterv1.MachinePoolNameLabel]; pooled {
		n.Unsupported = "the Machine belongs to a MachinePool, whose nodes are maintained through their KopsNodes: ask there"
	} else if KopsConfigName(machine) == "" {
		n.Unsupported = "the Machine was not bootstrapped from a KopsConfig: replace it with one that is"
	}
	if id, asked := machine.Annotations[bootstrapv1.InPlaceUpdateAnnotation]; asked && n.UpdateInProgress {
		n.InPlaceUpdate = &record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceInPlaceUpdate, ID: id}
	}
}

func describeKopsNode(n *schedule.Node, object *bootstrapv1.KopsNode) {
	if n.Object != nil && n.Object.UID != object.Spec.NodeUID {
		n.Object = nil
	}
	// A KopsNode that someone deletes is created again, once its run has ended. Only its Node's deletion counts.
	if n.Deleting {
		n.Deleting, n.NotEnrolled = false, "its KopsNode was deleted, and is about to be created again"
	}
	if n.Type = object.Spec.Type; run.IsControlPlane(n.Object) {
		n.Type = bootstrapv1.NodeTypeControlPlane
	}
	if n.Object != nil {
		n.FailureDomain = n.Object.Labels[corev1.LabelTopologyZone]
		n.Deleting = !n.Object.DeletionTimestamp.IsZero()
	}
	// Without this label a selector would take it for a Machine.
	if n.Labels[bootstrapv1.NodeTypeLabel] != string(n.Type) {
		n.Labels = labels.Merge(n.Labels, labels.Set{bootstrapv1.NodeTypeLabel: string(n.Type)})
	}
	n.DriftUnknown = !conditions.IsTrue(object, bootstrapv1.UpToDateCondition) && !conditions.IsFalse(object, bootstrapv1.UpToDateCondition)
	n.StatusPending = object.Status.ObservedGeneration != 0 && object.Status.ObservedGeneration < object.Generation
	n.BootUnknown = object.Status.NodeupConfigOutdated == nil
	if n.OutdatedAtBoot = OutdatedAtBoot(object); !IsEnrolled(object) {
		return
	}
	switch enrolled := meta.FindStatusCondition(object.Status.Conditions, bootstrapv1.EnrolledCondition); {
	case object.Spec.Enrollment.State == bootstrapv1.EnrollmentEnrolled:
	case enrolled != nil && enrolled.Reason == bootstrapv1.NodeUnsupportedReason:
		n.Unsupported = enrolled.Message
	case enrolled != nil && enrolled.Reason == bootstrapv1.EnrollmentFailedReason:
		n.NotEnrolled = "its enrollment has failed: " + enrolled.Message
	default:
		n.NotEnrolled = "its agent is being installed or removed"
	}
}

// ScheduleControlPlane converts what a KopsManagedControlPlane says for the rules of maintenance.
func ScheduleControlPlane(controlPlane *controlplanev1.KopsManagedControlPlane) schedule.ControlPlane {
	return schedule.ControlPlane{Enroll: controlPlane.Spec.Enroll, Etcd: controlPlane.Status.EtcdClusters}
}

// OnHold reports whether maintenance is paused on a Holder, a Group or a control plane by capkops's own annotation.
func OnHold(object metav1.Object) bool {
	_, paused := object.GetAnnotations()[node.PausedAnnotation]
	return paused
}

// NodeName is that of the Holder's Node. A run remembers it, because a move drops a Machine's nodeRef.
func NodeName(holder Holder, stored *record.Record) string {
	if stored.Run != nil {
		return stored.Run.NodeName
	}
	if n, ok := holder.(*bootstrapv1.KopsNode); ok {
		return n.Spec.NodeName
	}
	return holder.(*clusterv1.Machine).Status.NodeRef.Name
}

// DriftedSince is zero unless the KopsConfig or the KopsNode says that its node has drifted.
func DriftedSince(object conditions.Getter) time.Time {
	condition := meta.FindStatusCondition(object.GetConditions(), bootstrapv1.UpToDateCondition)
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
