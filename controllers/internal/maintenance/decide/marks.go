package decide

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// ScaleDownDisabledAnnotation keeps the cluster autoscaler off a Node.
const ScaleDownDisabledAnnotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// Shielded reports whether the cluster autoscaler leaves the Node alone.
func Shielded(n *corev1.Node) bool { return n.Annotations[ScaleDownDisabledAnnotation] == "true" }

// wanted returns the marks that a record calls for. An unresponsive or broken node loses its
// shields, so that a MachineHealthCheck may replace it. Until then they stay: a node that was
// replaced before its run had failed would halt nothing.
func wanted(record *Record) bootstrapv1.MaintenanceMarks {
	marks := bootstrapv1.MaintenanceMarks{Cordon: record.Broken != ""}
	if run := record.Run; run != nil {
		switch run.Phase {
		case bootstrapv1.PhaseDraining, bootstrapv1.PhaseApplying, bootstrapv1.PhaseVerifying:
			return bootstrapv1.MaintenanceMarks{Cordon: marks.Cordon || !inService(run), ScaleDownDisabled: true, SkipRemediation: true}
		case bootstrapv1.PhaseSettling:
			marks.ScaleDownDisabled, marks.SkipRemediation = true, true
		case bootstrapv1.PhaseUnresponsive:
			marks.Cordon = marks.Cordon || !inService(run)
		}
	}
	return marks
}

// trackMarks claims a mark before it is set, and lets go of it once it is seen to be gone. The
// claim is on the Machine, out of reach of those who can only patch Nodes.
func (s *step) trackMarks() {
	want, owns := wanted(&s.record), &s.record.Owns
	track := func(owned *bool, want, present bool) {
		if !present {
			*owned = want
		}
	}
	if s.seen.OthersCordon {
		owns.Cordon = false
	}
	track(&owns.Cordon, want.Cordon, s.m.Node.Spec.Unschedulable)
	track(&owns.ScaleDownDisabled, want.ScaleDownDisabled, Shielded(s.m.Node))
	track(&owns.SkipRemediation, want.SkipRemediation, metav1.HasAnnotation(s.m.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation))
}

// tidy reports whether nothing is left of the run.
func (s *step) tidy() bool {
	want, owns := wanted(&s.record), s.record.Owns
	return !s.seen.HasBody && !metav1.HasAnnotation(s.m.Node.ObjectMeta, node.PlanAnnotation) &&
		!owns.ScaleDownDisabled && !owns.SkipRemediation &&
		((want.Cordon && s.m.Node.Spec.Unschedulable) || (!want.Cordon && !owns.Cordon))
}

// MarkNode sets and removes the manager's own marks on a Node, as the record calls for.
func MarkNode(n *corev1.Node, record *Record) {
	want := wanted(record)
	if record.Owns.Cordon {
		n.Spec.Unschedulable = want.Cordon
	}
	if record.Owns.ScaleDownDisabled {
		annotate(&n.ObjectMeta, ScaleDownDisabledAnnotation, "true", want.ScaleDownDisabled)
	}
}

// MarkMachine makes the changes to a Machine that are stored together with its new record.
func MarkMachine(machine *clusterv1.Machine, old, record *Record) {
	if record.Owns.SkipRemediation || old.Owns.SkipRemediation {
		annotate(&machine.ObjectMeta, clusterv1.MachineSkipRemediationAnnotation, "", wanted(record).SkipRemediation)
	}
	run := record.Run
	if run != nil && run.Phase == bootstrapv1.PhaseSettling && old.Run.Phase != run.Phase && run.Target.Digest != "" {
		metav1.SetMetaDataAnnotation(&machine.ObjectMeta, node.ConfigurationAnnotation, run.Target.Digest)
		if run.Target.Managed {
			machine.Spec.Version = run.Target.Version
		}
	}
}

// HasPlan reports whether the agent is still to hear from the manager.
func HasPlan(run *Run) bool {
	switch run.Phase {
	case bootstrapv1.PhaseVerifying, bootstrapv1.PhaseSettling, bootstrapv1.PhaseEnding:
		return false
	}
	return true
}

func annotate(object *metav1.ObjectMeta, key, value string, present bool) {
	if present {
		metav1.SetMetaDataAnnotation(object, key, value)
	} else {
		delete(object.Annotations, key)
	}
}
