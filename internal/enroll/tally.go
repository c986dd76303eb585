package enroll

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// Tally adds up a cluster's nodes for its NodesEnrolled condition.
type Tally struct {
	// Pending counts the nodes that are getting or losing the agent, or are about to.
	Pending int

	enrolled  int
	problems  []string
	groups    []string
	unlabeled int
}

// Count adds a KopsNode by its Enrolled condition.
func (t *Tally) Count(n *bootstrapv1.KopsNode, enrolled *metav1.Condition) {
	if !slices.Contains(t.groups, n.Spec.InstanceGroup) {
		t.groups = append(t.groups, n.Spec.InstanceGroup)
	}
	switch enrolled.Reason {
	case bootstrapv1.EnrolledReason:
		t.enrolled++
	case bootstrapv1.EnrollingReason, bootstrapv1.UnenrollingReason:
		t.Pending++
	default:
		t.Fail(n.Spec.NodeName, enrolled.Message)
	}
}

// Fail adds a node that cannot go on.
func (t *Tally) Fail(nodeName, why string) {
	t.problems = append(t.problems, fmt.Sprintf("Node %s: %s", nodeName, why))
}

// Skip adds a Node that needs no KopsNode.
func (t *Tally) Skip(n *corev1.Node, claim Claim) {
	if claim == (Claim{}) && n.Labels[GroupLabel] == "" && !hasAgentFromUserData(n) {
		t.unlabeled++
	}
}

// Condition returns NodesEnrolled, or nil if the cluster should have none.
func (t *Tally) Condition(s Settings, inStore StoreGroups) *metav1.Condition {
	total := t.enrolled + t.Pending + len(t.problems)
	if len(s.Groups) == 0 && total == 0 {
		return nil
	}
	var missing, empty []string
	for _, name := range s.namedGroups() {
		if inStore.lacks(name) {
			missing = append(missing, name)
		} else if !slices.Contains(t.groups, name) {
			empty = append(empty, name)
		}
	}
	parts := []string{fmt.Sprintf("nodes enrolled: %d", t.enrolled)}
	condition := &metav1.Condition{Type: controlplanev1.NodesEnrolledCondition, Status: metav1.ConditionTrue, Reason: controlplanev1.NodesEnrolledReason}
	if t.Pending > 0 {
		condition.Status, condition.Reason = metav1.ConditionFalse, controlplanev1.EnrollmentInProgressReason
		parts = append(parts, fmt.Sprintf("in progress: %d", t.Pending))
	}
	if len(missing)+len(t.problems) > 0 || (len(empty) > 0 && t.unlabeled > 0) {
		condition.Status, condition.Reason = metav1.ConditionFalse, controlplanev1.EnrollmentIncompleteReason
	}
	if len(missing) > 0 {
		parts = append(parts, fmt.Sprintf("the state store has no such instance group (%s): correct spec.enroll.instanceGroups", record.Summarize(missing)))
	}
	if len(empty) > 0 && t.unlabeled > 0 {
		parts = append(parts, fmt.Sprintf("some groups have no known Node (%s), and some Nodes lack the label %s: if they are theirs, label them, or enroll %q",
			record.Summarize(empty), GroupLabel, controlplanev1.AllInstanceGroups))
	}
	if len(t.problems) > 0 {
		parts = append(parts, record.Summarize(slices.Sorted(slices.Values(t.problems))))
	}
	condition.Message = strings.Join(parts, "; ")
	return condition
}
