package maintenancetest

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// activate makes and activates a bundle of that version, with the packages a and b at it too.
func (f *fixture) activate(version bootstrapv1.SemanticVersion, disruption bootstrapv1.PackageDisruption) {
	versions := []bootstrapv1.PackageVersion{{Version: version, Disruption: disruption}}
	f.create(&bootstrapv1.KopsPackageBundle{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: string(version)},
		Spec:       bootstrapv1.KopsPackageBundleSpec{Version: version, Packages: []bootstrapv1.BundlePackage{{Name: "a", Versions: versions}, {Name: "b", Versions: versions}}},
	})
	f.patch(f.controlPlaneNow(), `{"spec":{"packageBundleName":%q}}`, version)
	for _, w := range f.workers {
		if disruption == bootstrapv1.DisruptionNone {
			w.OnApply = func(n *corev1.Node) {
				f.Expect(n.Spec.Unschedulable).To(BeFalse(), "work that needs no drain has cordoned")
			}
		}
	}
}

func (f *fixture) want(name string) *bootstrapv1.KopsPackage {
	asked := &bootstrapv1.KopsPackage{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name},
		Spec:       bootstrapv1.KopsPackageSpec{ClusterName: f.cluster.Name, PackageName: bootstrapv1.PackageName(name)},
	}
	f.create(asked)
	return asked
}

func (f *fixture) packageStatus(name string) bootstrapv1.KopsPackageStatus {
	return get[bootstrapv1.KopsPackage](f, f.namespace, name).Status
}

func (f *fixture) gone(asked *bootstrapv1.KopsPackage) bool {
	return apierrors.IsNotFound(api.Client.Get(f.ctx, client.ObjectKeyFromObject(asked), &bootstrapv1.KopsPackage{}))
}

func hasStatus(state bootstrapv1.PackageState, done, selected int32, detail string) types.GomegaMatcher {
	return And(HaveField("State", state), HaveField("DoneNodes", done), HaveField("SelectedNodes", selected), HaveField("Detail", ContainSubstring(detail)))
}

func (f *fixture) expectNoWrite() {
	f.t.Helper()
	before := f.writes
	f.after(time.Hour)
	f.Expect(f.writes).To(Equal(before))
}

func TestPackagesUnderThePolicy(t *testing.T) {
	f := newFixture(t)
	f.deployment(2)
	f.neverCordonMoreThan(1)
	f.workers[0].pod("evicted", "ReplicaSet")
	policy, asked := f.policy("p", bootstrapv1.KopsMaintenancePolicySpec{Paused: true}), f.want("a")
	f.activate("1.9.0", bootstrapv1.DisruptionDrain)
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageProgressing, 0, 2, "KopsMaintenancePolicy p is paused"))

	f.patch(policy, `{"spec":{"paused":false}}`)
	f.settle()
	f.Expect(f.packageStatus("a")).To(And(hasStatus(bootstrapv1.PackageInstalled, 2, 2, ""), HaveField("TargetVersion", "1.9.0 (latest)"), HaveField("CurrentVersion", "1.9.0")))
	f.Expect(f.pods()).To(BeEmpty())
	f.expectNoWrite()

	f.activate("1.10.0", bootstrapv1.DisruptionReboot)
	f.settle()
	f.Expect(f.packageStatus("a").CurrentVersion).To(Equal("1.10.0"))
	f.Expect(f.workers[0].Applied[1]).To(And(HaveField("Reboot", false), HaveField("Packages.Reboot", true)))

	t.Log("A node that leaves the selector loses the package, and gets it again when it returns")
	f.patch(asked, `{"spec":{"selector":{"matchExpressions":[{"key":"out","operator":"DoesNotExist"}]}}}`)
	f.patch(f.workers[0].machine(), `{"metadata":{"labels":{"out":""}}}`)
	f.settle()
	f.Expect(f.workers[0].Applied[2].Packages.Remove).To(ConsistOf("a"))
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageInstalled, 1, 1, ""))
	f.patch(f.workers[0].machine(), `{"metadata":{"labels":{"out":null}}}`)
	f.settle()
	f.Expect(f.applied()).To(HaveExactElements(4, 2))

	f.holdAll(node.StateApplying)
	f.delete(asked)
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageUninstalling, 0, 2, `packages "-a"`))
	f.holdAll("")
	f.settle()
	f.Expect(f.gone(asked)).To(BeTrue())
	for _, w := range f.workers {
		f.Expect(w.record().Packages).To(BeZero())
		w.expectInService()
	}
	f.expectIdle()
}

func TestAFailedPackageHaltsAndIsNotRetried(t *testing.T) {
	f := newFixture(t)
	f.deployment(3)
	f.neverCordonMoreThan(0)
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	a, first := f.want("a"), f.workers[0]
	f.want("b")
	first.Ending, first.Reason, first.Culprit = node.StateRolledBack, "its health command failed", "a"
	cordons := first.OnApply
	first.OnApply = func(n *corev1.Node) {
		if cordons(n); len(first.Applied) == 1 {
			first.Ending = ""
		}
	}
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageFailed, 0, 3, "its health command failed"))
	f.Expect(f.packageStatus("b")).To(hasStatus(bootstrapv1.PackageInstalled, 3, 3, ""), "only the culprit halts")
	f.Expect(f.maintaining()).To(condition(metav1.ConditionFalse, controlplanev1.MaintenanceHaltedReason, "package a halted at Machine "+first.Node))
	f.Expect(f.applied()).To(HaveExactElements(2, 1, 1))
	f.expectNoWrite()

	t.Log("The halt outlives the manager and the Machine")
	f.delete(first.machine())
	f.restart()
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageFailed, 0, 2, node.RetryAnnotation))

	f.annotate(a, node.RetryAnnotation, "1")
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageInstalled, 2, 2, ""))
	f.expectIdle()
}

func TestAHaltedPackageHoldsNoDependency(t *testing.T) {
	f := newFixture(t)
	failing, other := f.worker(), f.worker()
	f.create(&bootstrapv1.KopsPackageBundle{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "needs"},
		Spec: bootstrapv1.KopsPackageBundleSpec{Version: "1.0.0", Packages: []bootstrapv1.BundlePackage{
			{Name: "a", Versions: []bootstrapv1.PackageVersion{{Version: "1.0.0", Requires: []bootstrapv1.PackageRequirement{{Name: "b"}}}}},
			{Name: "b", Versions: []bootstrapv1.PackageVersion{{Version: "1.0.0"}}},
		}},
	})
	f.patch(f.controlPlaneNow(), `{"spec":{"packageBundleName":"needs"}}`)
	b := f.want("b")
	f.settle()
	failing.Ending = node.StateRolledBack
	f.want("a")
	f.settle()
	f.Expect(f.packageStatus("a").State).To(Equal(bootstrapv1.PackageFailed))

	failing.Ending = ""
	f.delete(b)
	f.settle()
	f.Expect(other.record().Packages.Installed).To(BeEmpty())
	f.Expect(f.gone(b)).To(BeTrue())
}

func TestAFailureIsForgottenWithItsBundle(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	f.settle()
	w.Ending = node.StateFailed
	f.activate("2.0.0", bootstrapv1.DisruptionNone)
	f.settle()
	f.Expect(f.packageStatus("a")).To(And(HaveField("State", bootstrapv1.PackageFailed), HaveField("CurrentVersion", "1.0.0")))

	f.patch(f.controlPlaneNow(), `{"spec":{"packageBundleName":"1.0.0"}}`)
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageInstalled, 1, 1, ""))
	f.Expect(w.record().Packages.Failures).To(BeEmpty())
	f.Expect(f.controlPlaneNow().Status.NewerPackageBundleName).To(Equal("2.0.0"))
	f.expectIdle()
}

func TestOnlyTheAgentsReportInstallsAPackage(t *testing.T) {
	f := newFixture(t)
	liar, older := f.worker(), f.worker()
	f.annotate(liar.node(), node.ComponentAnnotationPrefix+"a", "99.0.0")
	older.IgnoresPackages = true
	f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	f.settle()
	f.Expect(liar.Applied).To(HaveLen(1))
	f.Expect(older.record().Packages.Installed).To(BeEmpty())
	f.Expect(f.packageStatus("a")).To(And(hasStatus(bootstrapv1.PackageFailed, 1, 2, "newer agent"), HaveField("CurrentVersion", "1.0.0")))
}

func TestAnUnfitNodeHaltsNoOther(t *testing.T) {
	f := newFixture(t)
	agentless, silent, sound := f.worker(), f.worker(), f.worker()
	f.unannotate(agentless.node(), node.ComponentAnnotationPrefix+"agent")
	silent.setReady(corev1.ConditionUnknown)
	f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	f.after(10 * time.Minute)
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageBlocked, 1, 3, "no capkops-agent"))
	f.Expect(sound.Applied).To(HaveLen(1))
	f.Expect(silent.Plans).To(BeEmpty())
}

func TestPackagesSurviveAMoveAndEveryKill(t *testing.T) {
	f := newFixture(t)
	w, asked := f.worker(), f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionDrain)
	for i := 0; f.packageStatus("a").State != bootstrapv1.PackageInstalled; i++ {
		f.Expect(i).To(BeNumerically("<", 200))
		f.killAfter = 1 + i%8
		f.reconcileAll()
		f.Expect(w.Step(f.ctx)).Error().NotTo(HaveOccurred())
	}
	f.restart()
	f.settle()
	f.Expect(get[bootstrapv1.KopsPackage](f, f.namespace, "a").OwnerReferences).To(ConsistOf(HaveField("UID", f.cluster.UID)))

	// As a move does: the object is made anew, without its status, while the Cluster is paused.
	f.patch(f.cluster, `{"spec":{"paused":true}}`)
	f.delete(asked)
	f.settle()
	f.patch(asked, `{"metadata":{"finalizers":null}}`)
	f.settle()
	f.want("a")
	f.patch(f.cluster, `{"spec":{"paused":false}}`)
	f.restart()
	f.settle()
	f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageInstalled, 1, 1, ""))
	f.Expect(w.Applied).To(HaveLen(1))
	w.expectInService()
}

func TestWhatHasVanishedHoldsNoFinalizer(t *testing.T) {
	for name, vanish := range map[string]func(*fixture, *worker){
		"Node":    func(f *fixture, w *worker) { f.delete(w.node()) },
		"Machine": func(f *fixture, w *worker) { f.delete(w.machine()) },
		"host": func(f *fixture, w *worker) {
			f.patchStatus(w.node(), `{"conditions":[{"type":"Ready","status":"Unknown","lastTransitionTime":%q}]}`, f.clock.Now().UTC().Format(time.RFC3339))
			f.after(schedule.VanishedAfter / 2)
			f.Expect(f.packageStatus("a").State).NotTo(BeEmpty())
			f.clock.Step(schedule.VanishedAfter / 2)
		},
		"Cluster": func(f *fixture, _ *worker) { f.delete(f.cluster) },
		"API server": func(f *fixture, _ *worker) {
			f.disconnect()
			f.patchStatus(f.controlPlaneNow(), `{"conditions":[{"type":"Available","status":"False","reason":"APIServerUnreachable","message":"","lastTransitionTime":%q}]}`,
				f.clock.Now().UTC().Format(time.RFC3339))
			f.settle()
			f.Expect(f.packageStatus("a")).To(hasStatus(bootstrapv1.PackageBlocked, 0, 1, "cannot be reached"))
			f.clock.Step(schedule.VanishedAfter)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			w, asked := f.worker(), f.want("a")
			f.activate("1.0.0", bootstrapv1.DisruptionNone)
			f.settle()
			w.Silent = true
			f.delete(asked)
			f.settle()
			f.Expect(f.gone(asked)).To(BeFalse())
			vanish(f, w)
			f.settle()
			f.Expect(f.gone(asked)).To(BeTrue())
		})
	}
}

func TestAStaleCacheDoesNotReleaseAPackage(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	before := &clusterv1.MachineList{Items: []clusterv1.Machine{*w.machine()}}
	asked := f.want("a")
	f.activate("1.0.0", bootstrapv1.DisruptionNone)
	f.settle()
	f.frozen = before
	f.unannotate(w.node(), bootstrapv1.MaintenanceCopyAnnotation) // It would show that the cache is stale.
	f.restart()
	f.delete(asked)
	f.settle()
	f.Expect(f.gone(asked)).To(BeFalse())
	f.frozen = nil
	f.settle()
	f.Expect(f.gone(asked)).To(BeTrue())
	f.Expect(w.Applied).To(HaveLen(2))
}
