package enroll

import (
	"cmp"
	"fmt"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// uninstall takes the agent off a node that should not have it, and then lets the node go.
func (d *decision) uninstall() {
	if d.enrollment.State == bootstrapv1.EnrollmentUnenrolled {
		// The KopsNode is what keeps a mislabeled Node from being enrolled again.
		why := d.mislabeled()
		d.step.Remove = why == ""
		d.say(bootstrapv1.EnrollmentFailedReason, why)
		return
	}
	if why := d.blocker(); why != "" {
		d.resumeWithOldAgent()
		d.say(bootstrapv1.UnenrollmentBlockedReason, why)
		return
	}
	t := d.in.removal()
	if d.mayLeave(t) {
		d.enrollment.Pod = bootstrapv1.KopsNodeEnrollmentPod{}
		d.dropPod()
		d.step.Remove = true
		return
	}
	// Also while no pod can be created: a run would only put the removal off.
	d.enrollment.State = bootstrapv1.EnrollmentUnenrolling
	obstacle := d.obstacle(t)
	if obstacle == "" {
		d.start(bootstrapv1.EnrollmentUnenrolling, t)
	}
	if failure := d.failure(t); failure != "" {
		d.say(bootstrapv1.EnrollmentFailedReason, "the agent could not be removed: "+failure)
	} else {
		d.say(bootstrapv1.UnenrollingReason, cmp.Or(d.mislabeled(), obstacle, "a pod is removing the agent"))
	}
}

// mislabeled speaks of a Node whose label names an enrolled group, while its host is in one that is not.
func (d *decision) mislabeled() string {
	label, group := d.in.Node.Labels[GroupLabel], d.object.Spec.InstanceGroup
	if d.mistaken() || label == group || !d.in.enrolls(label) {
		return ""
	}
	return fmt.Sprintf("the Node's label %s says %s, but its host is in instance group %s, so its enrollment is undone: correct the label, or add %s to spec.enroll.instanceGroups",
		GroupLabel, label, group, group)
}

// blocker says why the node still needs its agent, or nothing.
func (d *decision) blocker() string {
	switch installed := d.record.Packages.Installed; {
	case d.damage != nil:
		return d.damage.Error()
	case d.record.Run != nil:
		return "the agent is removed when the node's run has ended"
	case len(installed) > 0 && !d.mistaken():
		names := make([]string, len(installed))
		for i := range installed {
			names[i] = string(installed[i].Name)
		}
		return fmt.Sprintf("only the agent can remove the node's packages (%s): delete their KopsPackages, or leave the node out of their selectors", record.Summarize(names))
	}
	return ""
}

// mayLeave reports whether the KopsNode may go although no pod has removed the agent. A pod that failed to
// install it may have left files, so such a node gets one try, and so does one that was enrolled by mistake.
func (d *decision) mayLeave(t task) bool {
	hasAgent := d.enrollment.Revision != "" || HasEnrolledAgent(d.in.Node)
	switch {
	case d.mistaken() && hasAgentFromUserData(d.in.Node):
		return true
	case hasAgent && !d.mistaken():
		return false
	}
	return (d.enrollment.State == "" && !hasAgent) || d.failure(t) != "" || !runsPods(d.in.Node)
}
