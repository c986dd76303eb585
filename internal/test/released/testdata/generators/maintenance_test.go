// Runs in controllers/internal/maintenance of the release. See ../README.md.
package maintenance

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/signing"
	"github.com/capkops/capkops/internal/plan"
)

func (f *fixture) save(name string) {
	bare := func(object client.Object) client.Object {
		object.SetResourceVersion("")
		object.SetManagedFields(nil)
		return object
	}
	out := map[string]any{
		"now":          f.clock.Now().UTC(),
		"cluster":      bare(get[clusterv1.Cluster](f, f.namespace, f.cluster.Name)),
		"controlPlane": bare(f.controlPlaneNow()),
		"deployment":   bare(f.deploymentNow()),
		"signingKey":   bare(get[corev1.Secret](f, f.namespace, signing.SecretKey(f.controlPlane).Name)),
	}
	for key, list := range map[string]client.ObjectList{
		"policies": &bootstrapv1.KopsMaintenancePolicyList{}, "packages": &bootstrapv1.KopsPackageList{}, "bundles": &bootstrapv1.KopsPackageBundleList{},
		"pods": &corev1.PodList{}, "replicaSets": &appsv1.ReplicaSetList{}, "podDisruptionBudgets": &policyv1.PodDisruptionBudgetList{},
	} {
		f.Expect(api.Client.List(f.ctx, list, client.InNamespace(f.namespace))).To(Succeed())
		var items []client.Object
		f.Expect(meta.EachListItem(list, func(item runtime.Object) error {
			items = append(items, bare(item.(client.Object)))
			return nil
		})).To(Succeed())
		if len(items) > 0 {
			out[key] = items
		}
	}
	var workers []map[string]any
	for _, w := range f.workers {
		// The Node keeps its managed fields, which say who cordoned it.
		n := w.node()
		n.ResourceVersion = ""
		saved := map[string]any{
			"machine": bare(w.machine()), "config": bare(get[bootstrapv1.KopsConfig](f, f.namespace, w.Node)), "node": n, "applied": len(w.Applied),
		}
		for i, body := range w.bodies() {
			saved[[]string{"secret", "role", "roleBinding"}[i]] = bare(body)
		}
		workers = append(workers, saved)
	}
	out["workers"] = workers
	text, err := json.Marshal(out)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(os.WriteFile(filepath.Join(os.Getenv("FIXTURES"), "maintenance", name+".json"), append(text, '\n'), 0o644)).To(Succeed())
}

// saveWhen lets the manager and the agents take turns, and saves the first state that is wanted.
func (f *fixture) saveWhen(name string, wanted func() bool) {
	f.t.Helper()
	for range 100 {
		if f.pass(); wanted() {
			f.save(name)
			return
		}
		for _, w := range f.workers {
			f.Expect(w.Step(f.ctx)).Error().NotTo(HaveOccurred())
		}
		if wanted() {
			f.save(name)
			return
		}
	}
	f.t.Fatalf("never reached %s", name)
}

func (f *fixture) saveAtRest(name string) {
	f.settle()
	f.save(name)
}

func (w *worker) in(phase bootstrapv1.MaintenancePhase) func() bool {
	return func() bool { return w.phase() == phase }
}

func (w *worker) reports(state node.State) func() bool {
	return func() bool {
		for _, body := range w.bodies() {
			if secret, ok := body.(*corev1.Secret); ok {
				var decoded node.Body
				w.f.Expect(json.Unmarshal(secret.Data[node.BodySecretKey], &decoded)).To(Succeed())
				report, err := plan.OpenReport(w.node().Annotations[node.AppliedAnnotation], decoded.ReportKey)
				return err == nil && report.State == state
			}
		}
		return false
	}
}

func TestSaveFixtures(t *testing.T) {
	scenario := func(name string, size int, play func(*fixture, *clusterv1.MachineDeployment, *worker)) {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			deployment := f.fleet(size)
			play(f, deployment, f.workers[0])
		})
	}
	scenario("upgrade", 3, func(f *fixture, d *clusterv1.MachineDeployment, _ *worker) {
		w := f.workers[1]
		w.pod("web", "ReplicaSet")
		f.replicaSet("web", 1, 1)
		f.annotate(d, node.UpgradeAnnotation, "one")
		f.saveWhen("upgrade-preparing", w.in(bootstrapv1.PhasePreparing))
		f.saveWhen("upgrade-prepared", w.reports(node.StatePrepared))
		f.saveWhen("upgrade-draining", w.in(bootstrapv1.PhaseDraining))
		f.saveWhen("upgrade-released", w.in(bootstrapv1.PhaseApplying))
		f.saveWhen("upgrade-applying", w.reports(node.StateApplying))
		f.saveWhen("upgrade-verifying", w.in(bootstrapv1.PhaseVerifying))
		f.saveWhen("upgrade-settling", w.in(bootstrapv1.PhaseSettling))
		f.saveWhen("upgrade-ending", w.in(bootstrapv1.PhaseEnding))
		f.saveWhen("upgrade-between-nodes", w.in(""))
		f.saveAtRest("upgrade-completed")
	})
	scenario("unresponsive", 2, func(f *fixture, d *clusterv1.MachineDeployment, w *worker) {
		w.HoldAt = node.StateApplying
		f.annotate(d, node.UpgradeAnnotation, "one")
		f.settle()
		f.clock.Step(time.Hour)
		f.saveAtRest("upgrade-unresponsive")
	})
	scenario("withdrawn", 2, func(f *fixture, d *clusterv1.MachineDeployment, w *worker) {
		w.pod("web", "")
		f.budget("web")
		f.annotate(d, node.UpgradeAnnotation, "one")
		f.saveAtRest("upgrade-drain-blocked")
		f.unannotate(d, node.UpgradeAnnotation)
		f.saveWhen("upgrade-cancelling", w.in(bootstrapv1.PhaseCancelling))
		f.saveAtRest("upgrade-withdrawn")
	})
	scenario("halted", 2, func(f *fixture, d *clusterv1.MachineDeployment, w *worker) {
		w.Ending, w.Reason = node.StateRolledBack, "the kubelet will not start"
		f.annotate(d, node.UpgradeAnnotation, "one")
		f.saveWhen("upgrade-rolled-back", w.in(bootstrapv1.PhaseEnding))
		f.saveAtRest("upgrade-halted")
	})
	scenario("broken", 2, func(f *fixture, d *clusterv1.MachineDeployment, w *worker) {
		w.Ending, w.Reason = node.StateBroken, "the kubelet will not start"
		f.annotate(d, node.UpgradeAnnotation, "one")
		f.saveAtRest("upgrade-broken")
	})
	scenario("refused", 2, func(f *fixture, d *clusterv1.MachineDeployment, _ *worker) {
		f.targets.Managed = "v1.35.0"
		f.annotate(d, node.UpgradeAnnotation, "one")
		f.saveAtRest("upgrade-refused")
	})
	scenario("reboot", 2, func(f *fixture, _ *clusterv1.MachineDeployment, w *worker) {
		w.HoldAt = node.StateApplying
		f.annotate(w.node(), node.RebootAnnotation, "one")
		f.annotate(f.workers[1].machine(), node.RebootAnnotation, "two")
		f.saveAtRest("reboot-applying-and-waiting")
		w.HoldAt = ""
		f.saveAtRest("reboot-completed")
	})
	scenario("soak", 3, func(f *fixture, d *clusterv1.MachineDeployment, _ *worker) {
		f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{
			MaxUnavailable: new(intstr.FromInt(2)), Settle: bootstrapv1.MaintenanceSettle{Soak: &metav1.Duration{Duration: time.Hour}},
		})
		f.annotate(d, node.RebootAnnotation, "one")
		f.saveAtRest("reboot-soaking")
	})
	scenario("automatic", 2, func(f *fixture, _ *clusterv1.MachineDeployment, w *worker) {
		f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Automatic: bootstrapv1.MaintenanceAutomatic{Drift: true}})
		w.Ending = node.StateRolledBack
		w.drift()
		f.workers[1].drift()
		f.saveWhen("automatic-applying", w.reports(node.StateApplying))
		f.saveAtRest("automatic-halted")
	})
	scenario("in-place", 1, func(f *fixture, _ *clusterv1.MachineDeployment, w *worker) {
		f.targets.Managed = ""
		f.patch(w.machine(), `{"metadata":{"annotations":{%q:"one",%q:""}},"spec":{"version":%q}}`,
			bootstrapv1.InPlaceUpdateAnnotation, clusterv1.UpdateInProgressAnnotation, newVersion)
		f.saveWhen("in-place-applying", w.reports(node.StateApplying))
	})
	scenario("packages", 2, func(f *fixture, _ *clusterv1.MachineDeployment, w *worker) {
		f.want("a")
		f.activate("1.0.0", bootstrapv1.DisruptionDrain)
		f.saveWhen("packages-applying", w.reports(node.StateApplying))
		f.saveAtRest("packages-installed")
		w.Ending, w.Reason, w.Culprit = node.StateRolledBack, "its health command failed", "a"
		f.activate("2.0.0", bootstrapv1.DisruptionDrain)
		f.saveAtRest("packages-halted")
	})
}
