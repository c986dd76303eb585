package nodestatus

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// ReportReboot sets RebootRequired, or removes it if there is no Node or its agent does not look at the operating system.
func ReportReboot(on conditions.Setter, holder capi.Holder, n *corev1.Node) {
	stored, _ := record.Read(holder) // The Maintaining condition tells of a damaged one.
	if os := record.OSOf(n, &stored); os.Reported() {
		conditions.Set(on, Advised(holder, rebootCondition(os)))
	} else {
		conditions.Delete(on, bootstrapv1.RebootRequiredCondition)
	}
}

func rebootCondition(os record.OS) metav1.Condition {
	condition := metav1.Condition{Type: bootstrapv1.RebootRequiredCondition, Status: metav1.ConditionTrue}
	var need, advice string
	switch why := quoted(os.RebootReason); {
	case os.StillRequired:
		condition.Reason, need = bootstrapv1.RebootStillRequiredReason, "the operating system still asks for a reboot after one"+why
		advice = fmt.Sprintf(": the node is not rebooted automatically for that cause again, so fix what asks on the host, such as a boot loader "+
			"that picks an old kernel, and annotate the Machine with %s=ID, or replace it", node.RebootAnnotation)
	case os.Reboot == node.RebootRequired:
		condition.Reason, need = bootstrapv1.RebootRequiredReason, "the operating system asks for a reboot"+why
		advice = fmt.Sprintf(": annotate the Machine with %s=ID, unless a policy's automatic.rebootRequired covers it", node.RebootAnnotation)
	case os.Reboot == node.RebootNotRequired:
		condition.Status, condition.Reason, need = metav1.ConditionFalse, bootstrapv1.RebootNotRequiredReason, "no reboot is required"
	default:
		condition.Status, condition.Reason, need = metav1.ConditionUnknown, bootstrapv1.RebootCheckFailedReason, "whether a reboot is required is unknown"+why
	}
	updates := "unknown" + quoted(os.UpdatesUnknown)
	if os.SecurityUpdates != nil {
		updates = fmt.Sprint(*os.SecurityUpdates)
	}
	kernel := "unknown"
	if os.Kernel != "" {
		kernel = record.Quote(os.Kernel)
	}
	condition.Message = fmt.Sprintf("%s%s; running kernel: %s; pending security updates: %s", need, advice, kernel, updates)
	return condition
}

func quoted(why string) string {
	if why == "" {
		return ""
	}
	return " (" + record.Quote(why) + ")"
}
