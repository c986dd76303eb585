package nodestatus

import (
	"fmt"
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
)

const resultsShown = 8

// validReason keeps an edited record from making the API server reject the whole status.
var validReason = regexp.MustCompile(`^[A-Za-z]\w{0,127}$`)

// Maintenance returns the Maintaining condition and the latest results of a node's record.
func Maintenance(holder capi.Holder) (metav1.Condition, []bootstrapv1.KopsConfigMaintenanceResult) {
	stored, damage := record.Read(holder)
	status := record.StatusFrom(&stored, damage)
	condition := metav1.Condition{
		Type: bootstrapv1.MaintainingCondition, Status: metav1.ConditionFalse, Reason: string(status.State), Message: record.Truncate(maintenanceMessage(status)),
	}
	if status.InProgress() {
		condition.Status = metav1.ConditionTrue
	}
	if validReason.MatchString(status.Reason) {
		condition.Reason = status.Reason
	}
	return condition, maintenanceResults(&stored)
}

func maintenanceMessage(status record.Status) string {
	if status.Request == (record.Request{}) {
		return status.Message
	}
	message := fmt.Sprintf("%s is %s", record.Describe(status.Request), status.State)
	if status.Message != "" {
		message += ": " + status.Message
	}
	return message
}

// maintenanceResults leaves out a withdrawn request, which would end a wait for the next use of its ID.
func maintenanceResults(stored *record.Record) []bootstrapv1.KopsConfigMaintenanceResult {
	var results []bootstrapv1.KopsConfigMaintenanceResult
	for _, result := range stored.Results {
		request := result.Request
		if (request.Source == bootstrapv1.SourceMachine || request.Source == bootstrapv1.SourceMachineDeployment) && record.CarriedOut(stored, request) {
			results = append(results, bootstrapv1.KopsConfigMaintenanceResult{
				Request: fmt.Sprintf("%s/%s/%s", request.Source, request.Kind, request.ID), Outcome: result.Outcome,
			})
		}
	}
	return results[max(0, len(results)-resultsShown):]
}
