package inplace

import (
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
)

func TestWhatIsClaimed(t *testing.T) {
	for name, c := range map[string]struct {
		edit    func(*rollout)
		claimed bool
	}{
		"the next minor":       {func(c *rollout) { c.toVersion = "v1.33.0" }, true},
		"files":                {func(c *rollout) { c.to.Files = []bootstrapv1.File{{Path: "/a"}} }, true},
		"kubelet settings":     {func(c *rollout) { c.to.Kubelet = &bootstrapv1.KubeletSettings{} }, true},
		"no version at all":    {func(c *rollout) { c.fromVersion, c.toVersion = "", "" }, true},
		"a skipped minor":      {func(c *rollout) { c.toVersion = "v1.34.0" }, false},
		"a downgrade":          {func(c *rollout) { c.toVersion = "v1.32.0" }, false},
		"a version taken away": {func(c *rollout) { c.toVersion = "" }, false},
		"past the API server":  {func(c *rollout) { c.toVersion, c.controlPlaneVersion = "v1.33.1", "v1.33.0" }, false},
		"taints":               {func(c *rollout) { c.to.Taints = []bootstrapv1.Taint{{Key: "a"}} }, true},
		"the CPU manager":      {func(c *rollout) { c.to.Kubelet = &bootstrapv1.KubeletSettings{CPUManagerPolicy: "static"} }, false},
		"commands":             {func(c *rollout) { c.to.PreNodeupCommands = []string{"true"} }, false},
		"another group":        {func(c *rollout) { c.to.InstanceGroup = "other" }, false},
		"another source":       {func(c *rollout) { c.to.ConfigSource = bootstrapv1.ConfigSourceServed }, false},
		"no agent":             {func(c *rollout) { c.from.Agent, c.to.Agent = bootstrapv1.AgentSkip, bootstrapv1.AgentSkip }, false},
		"OpenStack":            {func(c *rollout) { c.cloud = "openstack" }, false},
	} {
		t.Run(name, func(t *testing.T) {
			proposed := rollout{fromVersion: "v1.32.5", toVersion: "v1.32.5", controlPlaneVersion: "v1.34.3", cloud: "aws"}
			c.edit(&proposed)
			why := proposed.beyondAgent()
			NewWithT(t).Expect(why == "").To(Equal(c.claimed), why)
		})
	}
}

func TestAFailureIsReportedUntilTheMachineIsFixed(t *testing.T) {
	g := NewWithT(t)
	request := record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceInPlaceUpdate, ID: "a"}
	byHand := func(id string) bootstrapv1.MaintenanceResult {
		return bootstrapv1.MaintenanceResult{Request: record.Request{Kind: request.Kind, ID: id}, Outcome: bootstrapv1.OutcomeSucceeded}
	}
	stored := &record.Record{Results: []bootstrapv1.MaintenanceResult{byHand("before")}}
	g.Expect(progress(stored, request)).To(Equal(queued))
	stored.Results = append(stored.Results, bootstrapv1.MaintenanceResult{Request: request, Outcome: bootstrapv1.OutcomeRolledBack, Message: "why"})
	g.Expect(progress(stored, request)).Error().To(MatchError(ContainSubstring("RolledBack: why")))
	stored.Results = append(stored.Results, byHand("after"))
	g.Expect(progress(stored, request)).To(BeEmpty())
}
