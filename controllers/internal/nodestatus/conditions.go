// Package nodestatus works out what the status of a Machine's KopsConfig and that of a KopsNode both say of a running node.
package nodestatus

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/problem"
)

// Object is a KopsConfig or a KopsNode.
type Object interface {
	client.Object
	conditions.Setter
}

// Advised fits a condition's message to the kind of its node.
func Advised(holder capi.Holder, condition metav1.Condition) metav1.Condition {
	condition.Message = record.Advise(capi.Key(holder), condition.Message)
	return condition
}

// ReportPause sets the Paused condition, and reports whether it is true. cluster may be nil.
func ReportPause(object Object, kind string, cluster *clusterv1.Cluster) bool {
	condition := metav1.Condition{Type: clusterv1.PausedCondition, Status: metav1.ConditionTrue, Reason: clusterv1.PausedReason}
	switch {
	case cluster != nil && ptr.Deref(cluster.Spec.Paused, false):
		condition.Message = "the Cluster's spec.paused is true"
	case annotations.HasPaused(object):
		condition.Message = "the " + kind + " has the annotation " + clusterv1.PausedAnnotation
	default:
		condition.Status, condition.Reason = metav1.ConditionFalse, clusterv1.NotPausedReason
	}
	conditions.Set(object, condition)
	return condition.Status == metav1.ConditionTrue
}

// WarnOfChanges records an event for each condition that has turned bad since before.
func WarnOfChanges(recorder events.EventRecorder, object Object, action string, before []metav1.Condition) {
	for _, now := range object.GetConditions() {
		was := meta.FindStatusCondition(before, now.Type)
		if needsAttention(now) && (was == nil || was.Reason != now.Reason) {
			note := (&problem.Problem{Message: now.Message}).Note()
			recorder.Eventf(object, nil, corev1.EventTypeWarning, now.Reason, action, "%s", note)
		}
	}
}

func needsAttention(condition metav1.Condition) bool {
	switch condition.Type {
	case bootstrapv1.ReadyCondition, bootstrapv1.CertificatesValidCondition:
		return condition.Status == metav1.ConditionFalse && !strings.HasPrefix(condition.Reason, "WaitingFor")
	case bootstrapv1.InfrastructureValidCondition:
		return condition.Status == metav1.ConditionFalse
	case bootstrapv1.UpToDateCondition:
		// A store that is down is told once, on the control plane, and not on each of its nodes.
		return slices.Contains([]string{bootstrapv1.DriftedReason, bootstrapv1.TemplateChangedReason, bootstrapv1.SecretConflictReason}, condition.Reason)
	}
	return false
}
