package enroll

import (
	"cmp"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// Input is what is known of one KopsNode.
type Input struct {
	Settings
	KopsNode *bootstrapv1.KopsNode
	// Node is nil if it is gone, or if the Node of that name is another.
	Node  *corev1.Node
	Claim Claim
	// Pod is the one that has the node's PodName, if any.
	Pod     *corev1.Pod
	Failure Failure
	// MayStart means that the cluster has fewer than MaxPods.
	MayStart bool
	Now      time.Time
}

// Step says what to do, in this order. Each part needs those before it to have succeeded.
type Step struct {
	// Store is the KopsNode with its new metadata and spec, if they change. It must be written with an optimistic lock.
	Store     *bootstrapv1.KopsNode
	DeletePod bool
	// CleanNode is the Node without capkops's marks, if it has any that must go.
	CleanNode *corev1.Node
	// Start is a pod to create. Its UID and Revision then go in the KopsNode's spec.enrollment.pod.
	Start    *corev1.Pod
	Revision string
	// Remove deletes the KopsNode.
	Remove bool

	// Condition is Enrolled. It is nil for a KopsNode that has none, or has lost its Node.
	Condition *metav1.Condition
	// Failure replaces the Input's.
	Failure Failure
}

// Acts reports whether the Step writes more than a condition.
func (s Step) Acts() bool {
	return s.Store != nil || s.DeletePod || s.CleanNode != nil || s.Start != nil || s.Remove
}

// decision is a Step in the making.
type decision struct {
	in   Input
	step Step
	// object is the KopsNode as it will be, and enrollment points into it.
	object     *bootstrapv1.KopsNode
	enrollment *bootstrapv1.KopsNodeEnrollment
	record     record.Record
	damage     error
}

// Decide returns a KopsNode's next Step.
func Decide(in Input) Step {
	d := &decision{in: in, object: in.KopsNode.DeepCopy(), step: Step{Failure: in.Failure}}
	d.enrollment = &d.object.Spec.Enrollment
	d.record, d.damage = record.Read(in.KopsNode)
	if in.Node == nil {
		d.dropPod()
		d.step.Remove = d.record.Run == nil && !errors.Is(d.damage, record.ErrNewerFormat)
		return d.step
	}

	pool := in.Claim.Pool
	if d.record.Run != nil && d.object.Spec.Type != bootstrapv1.NodeTypeMachinePool {
		pool = nil // A run ends under the rules that it began with.
	}
	identify(&d.object.Spec, in.Node, pool)
	if d.object.Spec.Type == bootstrapv1.NodeTypeMachinePool {
		d.dropPod()
		d.step.Remove = in.Claim.Other && d.record.Run == nil
	} else {
		d.decideEnrollment()
	}
	in.setMetadata(d.object, pool)
	if !equality.Semantic.DeepEqual(d.object.Spec, in.KopsNode.Spec) || !equality.Semantic.DeepEqual(d.object.ObjectMeta, in.KopsNode.ObjectMeta) {
		d.step.Store = d.object
	}
	return d.step
}

func (d *decision) decideEnrollment() {
	d.followPod()
	if d.enrollment.State == bootstrapv1.EnrollmentUnenrolled {
		if clean := withoutMarks(d.in.Node, d.in.Claim); !equality.Semantic.DeepEqual(clean, d.in.Node) {
			d.step.CleanNode = clean
		}
	}
	if d.wanted() {
		d.install()
	} else {
		d.uninstall()
	}
}

// mistaken reports whether the node has turned out not to be kOps's own.
func (d *decision) mistaken() bool {
	return d.in.Claim.Other || (d.enrollment.Revision == "" && d.enrollment.State != bootstrapv1.EnrollmentUnenrolled && hasAgentFromUserData(d.in.Node))
}

func (d *decision) wanted() bool { return d.in.enrolls(d.object.Spec.InstanceGroup) && !d.mistaken() }

func (d *decision) task() task {
	if d.wanted() {
		return d.in.installation()
	}
	return d.in.removal()
}

// followPod takes in the result of the pod that the KopsNode names, and deletes any pod that has no more to do.
func (d *decision) followPod() {
	created := d.enrollment.Pod
	var result podResult
	switch pod := d.in.Pod; {
	case created.UID == "":
	case pod == nil || pod.UID != created.UID:
		result.failure = "the pod was deleted before its result was read: keep whatever deletes it away from it"
	default:
		if result = resultOf(pod, d.in.Now); result == (podResult{}) && created.Revision == d.task().revision() {
			return
		}
	}
	d.enrollment.Pod = bootstrapv1.KopsNodeEnrollmentPod{}
	d.dropPod()
	switch {
	case result.succeeded && d.enrollment.State == bootstrapv1.EnrollmentUnenrolling:
		*d.enrollment, d.step.Failure = bootstrapv1.KopsNodeEnrollment{State: bootstrapv1.EnrollmentUnenrolled}, Failure{}
	case result.succeeded:
		d.takeReport(result.report, created.Revision)
	case result.failure != "":
		d.step.Failure = d.step.Failure.Next(created.Revision, result.failure, d.in.Now)
	}
}

func (d *decision) takeReport(text, revision string) {
	report, err := parseReport(text)
	if err != nil {
		d.step.Failure = d.step.Failure.Next(revision, err.Error(), d.in.Now)
		return
	}
	d.step.Failure = Failure{}
	*d.enrollment = bootstrapv1.KopsNodeEnrollment{
		State: bootstrapv1.EnrollmentEnrolled, Revision: revision,
		KopsVersion: report.KopsVersion, NodeupConfigHash: report.NodeupConfigHash, TrustedCAs: report.TrustedCAs, StaticPods: report.StaticPods,
	}
	d.object.Spec.InstanceGroup = cmp.Or(report.InstanceGroup, d.object.Spec.InstanceGroup)
	if report.ControlPlane {
		d.object.Spec.Type = bootstrapv1.NodeTypeControlPlane
	}
	// A node that should not have the agent must not be open to runs even for a moment.
	if !d.wanted() && len(d.record.Packages.Installed) == 0 {
		d.enrollment.State = bootstrapv1.EnrollmentUnenrolling
	}
}

func (d *decision) dropPod() {
	d.step.DeletePod = d.in.Pod != nil && d.in.Pod.DeletionTimestamp.IsZero()
}

// say sets the condition, which is true whenever runs may start.
func (d *decision) say(reason, message string) {
	d.step.Condition = &metav1.Condition{Type: bootstrapv1.EnrolledCondition, Status: metav1.ConditionFalse, Reason: reason, Message: record.Truncate(message)}
	if d.enrollment.State == bootstrapv1.EnrollmentEnrolled {
		d.step.Condition.Status = metav1.ConditionTrue
	}
}
