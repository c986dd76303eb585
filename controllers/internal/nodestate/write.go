package nodestate

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// LockedPatch fails with a conflict if the object has changed since base was read.
func LockedPatch(base client.Object) client.Patch {
	return client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{})
}

// SetAnnotation sets an annotation, or removes it if the value is empty.
func SetAnnotation(object metav1.Object, key, value string) {
	setAnnotation(object, key, value, value != "")
}

func setAnnotation(object metav1.Object, key, value string, wanted bool) {
	if wanted {
		object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{key: value}))
	} else {
		delete(object.GetAnnotations(), key)
	}
}

// Patch stores an object of the management cluster by compare-and-swap. It must not be changed afterward.
func (s *Scope) Patch(ctx context.Context, updated, base client.Object) error {
	return s.wrote(updated, s.client.Cached.Patch(ctx, updated, LockedPatch(base), client.FieldOwner(FieldOwner)))
}

// PatchStatus is Patch for an object's status.
func (s *Scope) PatchStatus(ctx context.Context, updated, base client.Object) error {
	return s.wrote(updated, s.client.Cached.Status().Patch(ctx, updated, LockedPatch(base)))
}

// UpdateStatus is PatchStatus for an object whose whole status is ours.
func (s *Scope) UpdateStatus(ctx context.Context, updated client.Object) error {
	return s.wrote(updated, s.client.Cached.Status().Update(ctx, updated))
}

// PatchNode is Patch for a Node.
func (s *Scope) PatchNode(ctx context.Context, updated, base *corev1.Node) error {
	workload, err := s.Workload(ctx)
	if err != nil {
		return err
	}
	if err := s.wrote(updated, workload.Patch(ctx, updated, LockedPatch(base))); err != nil {
		return fmt.Errorf("updating Node %s: %w", base.Name, Explain(err))
	}
	return nil
}

func (s *Scope) wrote(object client.Object, err error) error {
	if err == nil {
		s.memory.remember(object)
	} else if apierrors.IsConflict(err) && !isHolderOrNode(object) {
		// What is remembered may be the cause, as after a restore from backup.
		s.memory.ahead.Delete(keyOf(object))
	}
	return err
}

// isHolderOrNode reports that a conflict has the object read afresh.
func isHolderOrNode(object client.Object) bool {
	switch object.(type) {
	case *clusterv1.Machine, *bootstrapv1.KopsNode, *corev1.Node:
		return true
	}
	return false
}

// Adopt gives an object the owner that makes clusterctl move take it along, and reports whether it lacked it.
func (s *Scope) Adopt(object client.Object) bool {
	if slices.ContainsFunc(object.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == s.Cluster.UID }) {
		return false
	}
	object.SetOwnerReferences(util.EnsureOwnerRef(object.GetOwnerReferences(),
		metav1.OwnerReference{APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: s.Cluster.Name, UID: s.Cluster.UID}))
	return true
}

// StoreRecord writes a node's record if it has changed, together with what follows from it, and
// returns the Holder as it then is. n may be nil.
func (s *Scope) StoreRecord(ctx context.Context, holder capi.Holder, n *corev1.Node, next record.Record) (capi.Holder, error) {
	old, err := s.Record(holder)
	next.CopyNumber, next.ManagedVersion = old.CopyNumber, old.ManagedVersion
	if err != nil || record.Equal(&old, &next) {
		return holder, err
	}
	target, installed := run.Installed(&old, &next)
	if installed {
		if next.ManagedVersion = ""; target.Managed {
			next.ManagedVersion = target.Version
		}
	}
	// Unless the Node is at hand, it may have a later copy, which a new number would hide.
	if n != nil {
		next = record.Renumbered(&old, next, s.client.Clock.Now())
	}
	updated, err := withRecord(holder, &old, &next)
	if err != nil {
		return holder, err
	}
	if installed {
		setInstalled(updated, target.Digest, next.ManagedVersion)
	}
	if err := s.Patch(ctx, updated, holder); err != nil {
		return holder, fmt.Errorf("recording the maintenance of %s: %w", record.NameNode(capi.Key(holder)), err)
	}
	if event, ok := record.EventFor(&old, &next); ok {
		s.Announce(ctx, updated, n, event)
	}
	return updated, nil
}

func withRecord(holder capi.Holder, old, next *record.Record) (capi.Holder, error) {
	text, err := record.Encode(*next)
	updated := holder.DeepCopyObject().(capi.Holder)
	SetAnnotation(updated, bootstrapv1.MaintenanceAnnotation, text)
	if ours, wanted := run.SkipRemediation(old, next); ours {
		setAnnotation(updated, clusterv1.MachineSkipRemediationAnnotation, "", wanted)
	}
	return updated, err
}

func setInstalled(holder capi.Holder, digest, managedVersion string) {
	SetAnnotation(holder, node.ConfigurationAnnotation, digest)
	if machine, ok := holder.(*clusterv1.Machine); ok && managedVersion != "" {
		machine.Spec.Version = managedVersion
	}
}

// NoteBegun says that this process is about to write a run's first record, from objects that it has just read afresh.
func (s *Scope) NoteBegun(runID string) { s.memory.begun.Set(runID, struct{}{}, longestLag/2) }

// BegunHere reports that NoteBegun was just called, so that the run's objects need not be read afresh.
func (s *Scope) BegunHere(runID string) bool {
	_, ok := s.memory.begun.Get(runID)
	return ok
}

func eventType(event record.Event) string {
	if event.Warning {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}

// Event records an event in the management cluster.
func (s *Scope) Event(object client.Object, event record.Event) {
	s.client.Recorder.Eventf(object, nil, eventType(event), event.Reason, "Maintain", "%s", event.Message)
}

// Announce records an event on a Holder and, unless it is nil, on its Node.
func (s *Scope) Announce(ctx context.Context, holder capi.Holder, n *corev1.Node, event record.Event) {
	ctrl.LoggerFrom(ctx).Info(event.Message, keyOf(holder).kind.Elem().Name(), holder.GetName(), "reason", event.Reason)
	if s.Event(holder, event); n != nil {
		s.NodeEvent(ctx, n, event)
	}
}

// NodeEvent writes to the workload cluster, where the manager has no recorder.
func (s *Scope) NodeEvent(ctx context.Context, n *corev1.Node, event record.Event) {
	now := metav1.NewTime(s.client.Clock.Now())
	workload, err := s.Workload(ctx)
	if err == nil {
		err = workload.Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "capkops-"},
			InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID},
			Source:         corev1.EventSource{Component: FieldOwner},
			Type:           eventType(event), Reason: event.Reason, Message: event.Message,
			FirstTimestamp: now, LastTimestamp: now, Count: 1,
		})
	}
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Recording an event", "Node", n.Name)
	}
}
