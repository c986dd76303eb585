package inplace

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/target"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/testenv"
)

func TestWhatIsClaimed(t *testing.T) {
	for name, c := range map[string]struct {
		edit    func(*rollout)
		claimed bool
	}{
		"the next minor": {func(c *rollout) { c.toVersion = "v1.33.0" }, true},
		"files":          {func(c *rollout) { c.to.Files = []bootstrapv1.File{{Path: "/a"}} }, true},
		"a file's onChange": {func(c *rollout) {
			c.from.Files = []bootstrapv1.File{{Path: "/a"}}
			c.to.Files = []bootstrapv1.File{{Path: "/a", OnChange: bootstrapv1.FileOnChange{Action: bootstrapv1.FileActionNone}}}
		}, true},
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

func TestEachMachineMustBeAbleToFollow(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	cluster, controlPlane := testenv.NewCluster("default", "c", controlplanev1.KopsManagedControlPlaneSpec{})
	object := metav1.ObjectMeta{Namespace: "default", Name: "w"}
	machine := &clusterv1.Machine{ObjectMeta: object, Spec: testenv.MachineSpec(cluster, "KopsConfig", testenv.PlaceholderMachine, "w")}
	machine.Annotations, machine.Spec.Bootstrap.DataSecretName, machine.Spec.ProviderID = map[string]string{node.ConfigurationAnnotation: "installed"}, new("w"), "id"
	scheme, schemes := runtime.NewScheme(), runtime.NewSchemeBuilder(corev1.AddToScheme, clusterv1.AddToScheme, bootstrapv1.AddToScheme)
	g.Expect(schemes.AddToScheme(scheme)).To(Succeed())

	for why, edit := range map[string]func(*clusterv1.Machine, *bootstrapv1.KopsConfig){
		"^$":                        func(*clusterv1.Machine, *bootstrapv1.KopsConfig) {},
		"preNodeupCommands changes": func(_ *clusterv1.Machine, c *bootstrapv1.KopsConfig) { c.Spec.PreNodeupCommands = []string{"true"} },
		"second Node":               func(_ *clusterv1.Machine, c *bootstrapv1.KopsConfig) { c.Status.TargetConfiguration = "renamed" },
		"is not known":              func(m *clusterv1.Machine, _ *bootstrapv1.KopsConfig) { m.Annotations = nil },
		"w: Flatcar": func(m *clusterv1.Machine, _ *bootstrapv1.KopsConfig) {
			m.Status.NodeInfo = &corev1.NodeSystemInfo{OSImage: "Flatcar"}
		},
	} {
		m, config := machine.DeepCopy(), &bootstrapv1.KopsConfig{ObjectMeta: object}
		edit(m, config)
		api := fake.NewClientBuilder().WithScheme(scheme).WithObjects(m, config).Build()
		for digest, text := range map[string]string{"installed": "{}", "renamed": "useIPBasedNodeNames: true"} {
			in := summary.Input{Configuration: node.Configuration{Digest: digest, BootConfig: []byte("{}")}, NodeupConfig: []byte(text)}
			g.Expect(summary.Keeper{Client: api, Clock: &clocktesting.FakePassiveClock{}}.Keep(ctx, "c", controlPlane, in)).To(Succeed())
		}
		h := &hooks{client: api, targets: target.NewResolver(api, api, nil, nil)}
		g.Expect(h.unfitMachine(ctx, controlPlane, &clusterv1.MachineSet{ObjectMeta: object}, bootstrapv1.KopsConfigSpec{})).To(MatchRegexp(why))
	}
}
