package kopsconfig

import (
	"cmp"
	"fmt"
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
)

const resultsShown = 8

// validReason keeps an edited record from making the API server reject the whole status.
var validReason = regexp.MustCompile(`^[A-Za-z]\w{0,127}$`)

func reportMaintenance(s *scope) {
	if s.machine == nil {
		return
	}
	stored, damage := record.Read(s.machine)
	status := record.StatusFrom(&stored, damage)
	inProgress, reason := metav1.ConditionFalse, string(status.State)
	if status.InProgress() {
		inProgress = metav1.ConditionTrue
	}
	if validReason.MatchString(status.Reason) {
		reason = status.Reason
	}
	mark(s, bootstrapv1.MaintainingCondition, inProgress, reason, record.Truncate(maintenanceMessage(status)))
	s.config.Status.MaintenanceResults = maintenanceResults(&stored)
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

// upgradeAdvice says how the node can get what a new one has.
func upgradeAdvice(s *scope) string {
	if why := upgradeRefusal(s); why != "" {
		return run.RefusedAdvice + why
	}
	return fmt.Sprintf("annotate the Machine with %s=ID, or replace it", node.UpgradeAnnotation)
}

func upgradeRefusal(s *scope) string {
	hasAgent := s.config.Spec.Agent != bootstrapv1.AgentSkip
	if configured := conditions.Get(s.config, bootstrapv1.AgentConfiguredCondition); configured != nil {
		hasAgent = configured.Status == metav1.ConditionTrue
	}
	kubelet := s.machine.Spec.Version
	if s.node != nil {
		hasAgent, kubelet = run.HasAgent(s.node), cmp.Or(s.node.Status.NodeInfo.KubeletVersion, kubelet)
	}
	if !hasAgent {
		return "the node has no capkops-agent: replace the Machine"
	}
	if s.controlPlane != nil {
		if why := run.CloudRefusal(s.controlPlane.Status.CloudProvider); why != "" {
			return why
		}
	}
	if kubelet == "" || s.version == nil || s.version.value == "" {
		return s.refusal
	}
	return cmp.Or(run.VersionRefusal(kubelet, s.version.value), s.refusal)
}
