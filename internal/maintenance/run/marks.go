package run

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// ScaleDownDisabledAnnotation keeps the cluster autoscaler off a Node.
const ScaleDownDisabledAnnotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// ScaleDownDisabled reports whether the cluster autoscaler leaves the Node alone.
func ScaleDownDisabled(n *corev1.Node) bool {
	return n.Annotations[ScaleDownDisabledAnnotation] == "true"
}

// protected reports whether neither autoscaler would remove the Node once it is empty.
func protected(n *corev1.Node) bool {
	return ScaleDownDisabled(n) && (!IsKarpenters(n) || DoNotDisrupt(n))
}

// DoNotDisrupt reports whether Karpenter leaves the Node alone.
func DoNotDisrupt(n *corev1.Node) bool { return n.Annotations[DoNotDisruptAnnotation] == "true" }

// wantedMarks returns the marks that a record calls for. An unresponsive or broken node loses its
// protection, so that a MachineHealthCheck may replace it. Until then it stays: a node that was
// replaced before its run had failed would halt nothing.
func wantedMarks(r *record.Record) bootstrapv1.MaintenanceMarks {
	marks := bootstrapv1.MaintenanceMarks{Cordon: r.Broken != ""}
	if run := r.Run; run != nil {
		switch run.Phase {
		case bootstrapv1.PhaseDraining, bootstrapv1.PhaseApplying, bootstrapv1.PhaseVerifying, bootstrapv1.PhaseRenewing:
			return bootstrapv1.MaintenanceMarks{Cordon: marks.Cordon || Drains(run), ScaleDownDisabled: true, SkipRemediation: true, DoNotDisrupt: true}
		case bootstrapv1.PhaseSettling:
			marks.ScaleDownDisabled, marks.SkipRemediation, marks.DoNotDisrupt = true, true, true
		case bootstrapv1.PhaseUnresponsive:
			marks.Cordon = marks.Cordon || Drains(run)
		}
	}
	return marks
}

// trackMarks claims a mark before it is set, and lets go of it once it is seen to be gone. The
// claim is in the record, out of reach of those who can only patch Nodes.
func (s *step) trackMarks() {
	want, owns := wantedMarks(&s.Record), &s.Record.Owns
	track := func(owned *bool, want, present bool) {
		if !present {
			*owned = want
		}
	}
	track(&owns.SkipRemediation, want.SkipRemediation, s.SkipRemediation)
	if s.Node == nil {
		return
	}
	if s.OthersCordon {
		owns.Cordon = false
	}
	track(&owns.Cordon, want.Cordon, s.Node.Spec.Unschedulable)
	track(&owns.ScaleDownDisabled, want.ScaleDownDisabled, ScaleDownDisabled(s.Node))
	track(&owns.DoNotDisrupt, want.DoNotDisrupt && IsKarpenters(s.Node), DoNotDisrupt(s.Node))
}

// MarkNode sets and removes the manager's own marks on a Node, as the record calls for.
func MarkNode(n *corev1.Node, r *record.Record) {
	want := wantedMarks(r)
	if r.Owns.Cordon {
		n.Spec.Unschedulable = want.Cordon
	}
	if want.Cordon && !excluded(n) {
		metav1.SetMetaDataLabel(&n.ObjectMeta, corev1.LabelNodeExcludeBalancers, excludedValue)
	} else if !want.Cordon && excludedByManager(n) {
		delete(n.Labels, corev1.LabelNodeExcludeBalancers)
	}
	if markChecks(n, r.Run); r.Run == nil || r.Run.Phase != bootstrapv1.PhasePreparing {
		setScheduled(n, false)
	}
	protect := func(annotation string, owned, wanted bool) {
		if owned && wanted {
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, annotation, "true")
		} else if owned {
			delete(n.Annotations, annotation)
		}
	}
	protect(ScaleDownDisabledAnnotation, r.Owns.ScaleDownDisabled, want.ScaleDownDisabled)
	protect(DoNotDisruptAnnotation, r.Owns.DoNotDisrupt, want.DoNotDisrupt)
}

// SkipRemediation says whether a change of record decides the skip-remediation annotation, and if so how.
func SkipRemediation(old, r *record.Record) (ours, wanted bool) {
	return r.Owns.SkipRemediation || old.Owns.SkipRemediation, wantedMarks(r).SkipRemediation
}

// Installed returns the target that a change of record shows to be on the node, if it does.
func Installed(old, r *record.Record) (bootstrapv1.MaintenanceTarget, bool) {
	if r.Run == nil || r.Run.Phase != bootstrapv1.PhaseRenewing || old.Run.Phase == r.Run.Phase {
		return bootstrapv1.MaintenanceTarget{}, false
	}
	return r.Run.Target, r.Run.Target.Digest != ""
}

// HasPlan reports whether the agent is still to hear from the manager.
func HasPlan(run *record.Run) bool {
	switch run.Phase {
	case bootstrapv1.PhaseVerifying, bootstrapv1.PhaseRenewing, bootstrapv1.PhaseSettling, bootstrapv1.PhaseEnding:
		return false
	}
	return true
}

// LacksCopy reports whether the Node is to be given a copy of the record. One whose agent was removed keeps nothing of capkops's.
// signer is the record.SignerOf the signing key, or empty while there is none and so no copy can be made.
func LacksCopy(n *corev1.Node, holder, signer string, r *record.Record) bool {
	return signer != "" && r.CopyNumber != 0 && HasAgent(n) && record.CopyHeaderOf(n) != record.CopyHeader{Number: r.CopyNumber, Holder: holder, Signer: signer}
}
