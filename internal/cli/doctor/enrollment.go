package doctor

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/preflight"
)

func isEnrolled(w snapshot.Worker) bool { return capi.IsEnrolled(w.Holder) }

func isKopsNode(w snapshot.Worker) bool { return w.KopsNode() != nil }

func isUnsupported(w snapshot.Worker) bool {
	return w.Enrollment().Reason == bootstrapv1.NodeUnsupportedReason
}

// checkEnrollment asks each of kOps's own nodes, and then the control plane, which also knows of groups that do not exist.
func (d *doctor) checkEnrollment(ctx context.Context) finding {
	if err := d.Unseen(); err != nil {
		return found(unchecked, "%v", err)
	}
	nodes := d.eachOf(isEnrolled, "done", checkEnrolled)(ctx)
	// The later checks would only repeat that they have no agent.
	d.passing = slices.DeleteFunc(d.passing, isUnsupported)
	all := snapshot.Condition(d.ControlPlane, controlplanev1.NodesEnrolledCondition)
	switch {
	case !d.scope.IsCluster() || nodes.verdict == broken || (all.Reason == "" && !d.Enrolls()):
		return nodes
	case all.Status == metav1.ConditionTrue && nodes.text == "":
		return found(warning, "the groups in spec.enroll have no node")
	case all.Status == metav1.ConditionTrue:
		return nodes
	case all.Reason == controlplanev1.EnrollmentIncompleteReason && nodes.verdict == warning:
		return found(warning, "%s", all.Message)
	case all.Reason == controlplanev1.EnrollmentIncompleteReason:
		return found(broken, "%s: %s", all.Reason, all.Message)
	}
	return worstOf(nodes, found(waiting, "%s", cmp.Or(all.Message, "the manager has not reported "+all.Type+" yet")))
}

func checkEnrolled(_ context.Context, w snapshot.Worker) finding {
	switch c := w.Enrollment(); c.Reason {
	case bootstrapv1.EnrolledReason:
		return finding{}
	case bootstrapv1.EnrollmentFailedReason:
		return found(broken, "%s: %s", c.Reason, c.Message)
	case bootstrapv1.NodeUnsupportedReason, bootstrapv1.UnenrollmentBlockedReason:
		return found(warning, "%s: %s", c.Reason, c.Message)
	default:
		return found(waiting, "%s: %s", c.Reason, cmp.Or(c.Message, "the manager has not said more"))
	}
}

// checkDrift is for KopsNodes, on which drift can stand in the way of a reboot and of new certificates.
func (d *doctor) checkDrift(_ context.Context, w snapshot.Worker) finding {
	n := w.KopsNode()
	switch state, reason, message := w.Drift(); {
	case capi.IsEnrolled(n) && ptr.Deref(n.Status.NodeupConfigOutdated, false):
		advice := preflight.RollingUpdateAdvice
		if n.Spec.Type == bootstrapv1.NodeTypeControlPlane {
			advice = preflight.ForcedUpdateAdvice
		}
		return found(warning, "it is neither rebooted nor patched, because kOps has applied another configuration to its group since it was launched").
			fix("%s; capkops diff -n %s %s shows what differs", advice, d.Cluster.Namespace, w.Key())
	case state == bootstrapv1.DriftedReason:
		return found(warning, "it has drifted: %s", message).fix("see capkops diff -n %s %s", d.Cluster.Namespace, w.Key())
	case state == snapshot.Unknown && reason == "":
		return found(unchecked, "the manager has not compared it with the state store yet")
	case state == snapshot.Unknown:
		return unknownDrift(reason, message)
	}
	return finding{}
}
