package enroll

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/util/annotations"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

// install brings the node to the current image and keys.
func (d *decision) install() {
	t := d.in.installation()
	if d.enrollment.State == bootstrapv1.EnrollmentEnrolled && d.enrollment.Revision == t.revision() {
		d.say(bootstrapv1.EnrolledReason, "")
		return
	}
	if why := unsupported(d.in.Node); why != "" {
		d.say(bootstrapv1.NodeUnsupportedReason, record.Advise(capi.Key(d.object), why))
		return
	}
	obstacle := d.obstacle(t)
	if len(t.keys) == 0 {
		obstacle = "the control plane has no signing key yet: see its SigningKeyReady condition"
	}
	if obstacle == "" {
		if d.enrollment.State == bootstrapv1.EnrollmentUnenrolling {
			d.enrollment.Revision = "" // The old agent may be half removed, so it is nothing to fall back on.
		}
		d.start(bootstrapv1.EnrollmentEnrolling, t)
	} else if HasEnrolledAgent(d.in.Node) {
		d.resumeWithOldAgent()
	}
	switch failure := d.failure(t); {
	case failure == "":
		d.say(bootstrapv1.EnrollingReason, cmp.Or(obstacle, "a pod is installing the agent"))
	case d.enrollment.Revision != "":
		d.say(bootstrapv1.EnrollmentFailedReason, "the agent and its keys could not be updated: "+failure)
	default:
		d.say(bootstrapv1.EnrollmentFailedReason, "the agent could not be installed: "+failure)
	}
}

func unsupported(n *corev1.Node) string {
	if n.Status.NodeInfo.OperatingSystem == string(corev1.Windows) {
		return "the agent runs only on Linux: leave this node's group out of spec.enroll.instanceGroups"
	}
	return run.OSRefusal(n.Status.NodeInfo.OSImage)
}

// resumeWithOldAgent lets runs start again while an update of the agent cannot go on.
func (d *decision) resumeWithOldAgent() {
	if d.enrollment.State == bootstrapv1.EnrollmentEnrolling && d.enrollment.Revision != "" && d.in.Pod == nil {
		d.enrollment.State = bootstrapv1.EnrollmentEnrolled
	}
}

// start stores the state first. The scheduler starts runs only on an Enrolled node, by a write that conflicts with this one.
func (d *decision) start(state bootstrapv1.EnrollmentState, t task) {
	d.enrollment.State = state
	d.step.Start, d.step.Revision = d.in.newPod(d.in.Node, t), t.revision()
}

// failure says why the task has failed or cannot be tried, or nothing. It stands while the task is tried again.
func (d *decision) failure(t task) string {
	switch {
	case t.image == "":
		return "this manager is a development build, which knows no agent image: set the KopsManagedControlPlane's spec.enroll.image"
	case d.step.Failure.Revision == t.revision():
		return d.step.Failure.Message
	}
	return ""
}

// obstacle says why no pod may be created now, or nothing.
func (d *decision) obstacle(t task) string {
	switch {
	case d.enrollment.Pod.UID != "":
		return "its pod has yet to end"
	case t.image == "" || (d.failure(t) != "" && d.in.Now.Before(d.step.Failure.RetryAt)):
		return d.failure(t)
	case d.damage != nil:
		return d.damage.Error()
	case d.record.Run != nil:
		return "waiting for its run to end"
	case annotations.HasPaused(d.object):
		return "the KopsNode is paused: remove its cluster.x-k8s.io/paused annotation"
	case !runsPods(d.in.Node):
		return "waiting for the Node to be Ready: fix it, or delete the Node if its instance is gone"
	case d.in.Pod != nil:
		return "waiting for its last pod to be deleted"
	case !d.in.MayStart:
		return "waiting for the pods of other nodes to end"
	}
	return ""
}

func runsPods(n *corev1.Node) bool { return run.Ready(n) && n.DeletionTimestamp.IsZero() }
