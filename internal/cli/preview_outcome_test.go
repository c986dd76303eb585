package cli_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/test/scripted"
)

// fleet is a MachineDeployment of the real manager, whose nodes have scripted agents.
type fleet struct {
	*fixture
	md      *clusterv1.MachineDeployment
	workers map[string]*worker
	agents  []*scripted.Agent
	// applied names the Machines in the order in which their hosts were changed.
	applied []string
}

func newFleet(t *testing.T, name, version string, spec bootstrapv1.KopsConfigSpec, suffixes ...string) *fleet {
	f := &fleet{fixture: live(t, name), workers: map[string]*worker{}}
	f.md = f.deployment(name)
	f.annotate(f.md, node.VersionAnnotation, version)
	set := &clusterv1.MachineSet{ObjectMeta: f.meta(name), Spec: clusterv1.MachineSetSpec{ClusterName: name, Selector: f.md.Spec.Selector, Template: f.md.Spec.Template}}
	set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(f.md, clusterv1.GroupVersion.WithKind("MachineDeployment"))}
	f.create(set)
	for _, suffix := range suffixes {
		w := f.join(f.worker(name+"-"+suffix, version, *spec.DeepCopy()))
		f.change(w.machine, func() {
			w.machine.Labels[clusterv1.MachineDeploymentNameLabel] = name
			w.machine.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, clusterv1.GroupVersion.WithKind("MachineSet"))}
		})
		digest := f.annotation(&corev1.Secret{ObjectMeta: f.meta(w.config.Name)}, node.ConfigurationAnnotation)
		f.change(w.node, func() { scripted.Announce(w.node, digest, time.Now()) })
		key, err := base64.StdEncoding.DecodeString(f.annotation(f.controlPlane, controlplanev1.TrustedKeysAnnotation))
		f.Expect(err).NotTo(HaveOccurred())
		f.workers[suffix], f.agents = w, append(f.agents, &scripted.Agent{
			Client: api.Client, Node: w.node.Name, Trusted: []ed25519.PublicKey{key}, Now: time.Now,
			OnApply: func(*corev1.Node) { f.applied = append(f.applied, w.machine.Name) },
		})
	}
	return f
}

// until lets the agents work until an annotation of the object matches.
func (f *fleet) until(object client.Object, key, pattern string) {
	f.t.Helper()
	f.Eventually(func(g Gomega) string {
		for _, agent := range f.agents {
			g.Expect(agent.Step(f.ctx)).Error().NotTo(HaveOccurred())
		}
		return f.annotation(object, key)
	}).WithPolling(100 * time.Millisecond).Should(MatchRegexp(pattern))
}

func (f *fleet) result(w *worker, id string) *record.Result {
	f.Expect(f.get(w.machine)).To(Succeed())
	stored, err := record.Read(w.machine)
	f.Expect(err).NotTo(HaveOccurred())
	return stored.Result(record.Request{Kind: bootstrapv1.MaintenanceUpgrade, Source: bootstrapv1.SourceMachineDeployment, ID: id})
}

// reader returns the flag of a user who may read all of the namespace and write nothing.
func (f *fixture) reader() string {
	name := f.cluster.Name + "-reader"
	f.create(
		&rbacv1.Role{ObjectMeta: f.meta(name), Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list"}}}},
		&rbacv1.RoleBinding{ObjectMeta: f.meta(name), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: name}}})
	return "--as=" + name
}

func (f *fixture) policyWith(spec bootstrapv1.KopsMaintenancePolicySpec) *bootstrapv1.KopsMaintenancePolicy {
	spec.ClusterName, spec.Drain.LoadBalancerDelay, spec.Settle.LoadBalancerDelay = f.cluster.Name, &metav1.Duration{}, &metav1.Duration{}
	policy := &bootstrapv1.KopsMaintenancePolicy{ObjectMeta: f.meta(f.cluster.Name), Spec: spec}
	f.create(policy)
	return policy
}

func (f *fixture) runningPod(name string, on *worker, labels map[string]string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: f.meta(name), Spec: corev1.PodSpec{
		NodeName: on.node.Name, TerminationGracePeriodSeconds: ptr.To[int64](0), Containers: []corev1.Container{{Name: "main", Image: "image"}},
	}}
	pod.Labels = labels
	f.create(pod)
	f.changeStatus(pod, func() {
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	})
	return pod
}

// budgetFor covers the pods with the label app=NAME.
func (f *fixture) budgetFor(name string, allowed int32) *policyv1.PodDisruptionBudget {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: f.meta(name), Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}}}
	f.create(budget)
	f.changeStatus(budget, func() {
		budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, DisruptionsAllowed: allowed, CurrentHealthy: 2 + allowed, DesiredHealthy: 2}
	})
	return budget
}

func (f *fixture) resourceVersions(objects ...client.Object) (versions []string) {
	for _, object := range objects {
		f.Expect(f.get(object)).To(Succeed())
		versions = append(versions, object.GetResourceVersion())
	}
	return versions
}

func submatch(pattern, text string) string {
	return append(regexp.MustCompile("(?m)"+pattern).FindStringSubmatch(text), "", "")[1]
}

func TestPreviewEqualsOutcome(t *testing.T) {
	f := newFleet(t, "web", storeVersion, bootstrapv1.KopsConfigSpec{
		Kubelet: &bootstrapv1.KubeletSettings{MaxPods: ptr.To[int32](110)},
		Files:   []bootstrapv1.File{{Path: "/etc/motd", Content: "Welcome.\nAsk team A.\n", OnChange: bootstrapv1.FileOnChange{Action: bootstrapv1.FileActionNone}}},
	}, "a", "b", "c", "d")
	a, b, c, d := f.workers["a"], f.workers["b"], f.workers["c"], f.workers["d"]
	f.policyWith(bootstrapv1.KopsMaintenancePolicySpec{
		Disruption: bootstrapv1.UpgradeMinimal, Canary: bootstrapv1.MaintenanceCanary{Nodes: 1, Soak: &metav1.Duration{}, RequireApproval: true},
	})
	reader := f.reader()
	dryRun := func(id string) func() result {
		return func() result { return f.run("upgrade", "md/web", "--dry-run", "--id", id, reader) }
	}
	f.Eventually(dryRun("none")).Should(exits(0, `^4 Machines \(.*\) are up to date`, `4 Machines \(.*\): nothing, because`))
	f.Expect(f.run("diff", "md/web", reader)).To(exits(0))

	// A node that has had a turn goes after those that have not.
	f.Expect(f.run("upgrade", "web-a")).To(exits(0))
	f.until(a.machine, bootstrapv1.MaintenanceAnnotation, "Succeeded")
	for _, w := range []*worker{a, b} {
		f.change(w.config, func() { w.config.Spec.Files[0].Content = "Welcome.\nAsk team B.\n" })
	}
	f.change(d.config, func() {
		d.config.Spec.Kubelet.MaxPods, d.config.Spec.PreNodeupCommands = ptr.To[int32](120), []string{"true"}
	})
	f.Eventually(dryRun("refused")).Should(And(exits(2, "Machine web-d: refused", "a refusal would halt"), Not(exits(2, "not known|cannot be shown"))))
	foreseen := submatch(`needs replacement:\n +(.+)$`, dryRun("refused")().Out)
	f.Expect(f.run("upgrade", "md/web", "--id", "refused", "--wait")).To(exits(2, "Halted"))
	f.until(d.machine, bootstrapv1.MaintenanceAnnotation, "Refused")
	f.Expect(f.result(d, "refused").Message).To(HavePrefix(foreseen + ": replace"))
	f.Expect(dryRun("refused")()).To(exits(2, "web-d: nothing, because this ID has ended there as Refused", "^Held: .*halted at Machine web-d"))

	f.change(d.config, func() { d.config.Spec.PreNodeupCommands = nil })
	blocking, _ := f.budgetFor("shop", 0), f.budgetFor("blog", 1)
	held := f.runningPod("shop-1", d, map[string]string{"app": "shop"})
	notDrained := f.runningPod("shop-2", a, map[string]string{"app": "shop"})
	skipped := f.runningPod("shop-3", d, map[string]string{"app": "shop", clusterv1.PodDrainLabel: "skip"})
	evicted := f.runningPod("blog-1", d, map[string]string{"app": "blog"})
	f.Eventually(dryRun("march")).Should(And(exits(2, "web-d: drain"), Not(exits(2, "not known|cannot be shown"))))
	objects := []client.Object{f.md, blocking, held, notDrained, skipped, evicted, a.node, b.node, c.node, d.node}
	before := f.resourceVersions(objects...)
	preview := dryRun("march")()
	f.Expect(f.resourceVersions(objects...)).To(Equal(before))
	f.Expect(preview).To(exits(2, `^  kubelet maxPods: 110 -> 120$`, `^     Welcome\.\n    -Ask team A\.\n    \+Ask team B\.$`, `^Limits: +1 at a time`,
		`^Eviction: PodDisruptionBudget live/shop allows no disruption .*: it holds 1 pod on Machine web-d\n\z`))
	f.Expect(preview.Out).NotTo(MatchRegexp(`[0-9a-f]{12}`))
	f.Expect(f.run("diff", "md/web", reader)).To(HaveField("Out", strings.Replace(preview.Out, `"march"`, "with a new ID", 1)))

	f.Expect(f.run("upgrade", "md/web", "--id", "march")).To(exits(0))
	f.until(f.md, bootstrapv1.RolloutsAnnotation, bootstrapv1.WaitForApprovalReason)
	f.Expect(f.applied).To(Equal([]string{submatch(`^Canary: +(\S+) first.*capkops approve md/web$`, preview.Out)}))
	f.Expect(f.run("upgrade", "md/web", "--dry-run")).To(exits(2, `preview of upgrade "march"`, "none would start now: .*capkops approve"))
	f.annotate(f.md, node.ApproveAnnotation, "march")
	f.until(d.machine, bootstrapv1.MaintenanceAnnotation, "pod live/shop-1 is held by PodDisruptionBudget live/shop")
	f.Expect(api.Client.Delete(f.ctx, blocking)).To(Succeed())
	f.until(f.md, bootstrapv1.RolloutsAnnotation, "Completed")

	f.Expect(f.applied).To(And(Equal([]string{"web-b", "web-a", "web-d"}), Equal(regexp.MustCompile(`web-\w`).FindAllString(submatch(`^Order:(.*)$`, preview.Out), -1))))
	actions := map[string]bootstrapv1.MaintenanceAction{"nothing": bootstrapv1.ActionNone, "live": bootstrapv1.ActionLive, "drain and nodeup": bootstrapv1.ActionFull}
	var seen []bootstrapv1.MaintenanceAction
	for _, w := range []*worker{a, b, c, d} {
		outcome := f.result(w, "march")
		f.Expect(outcome.Outcome).To(Equal(bootstrapv1.OutcomeSucceeded))
		f.Expect(actions).To(HaveKeyWithValue(submatch(`^  .*`+w.machine.Name+`[^:]*: ([a-z ]+), because`, preview.Out), outcome.Action), w.machine.Name)
		seen = append(seen, outcome.Action)
	}
	f.Expect(slices.Compact(seen)).To(HaveLen(len(actions)))
	f.Expect([]error{f.get(notDrained), f.get(skipped)}).To(HaveEach(Succeed()))
	f.Eventually(func() result { return f.run("diff", "md/web") }).Should(exits(0))
}

func TestUpgradeToAVersion(t *testing.T) {
	f := newFleet(t, "to", "v1.33.4", bootstrapv1.KopsConfigSpec{}, "a")
	w := f.workers["a"]
	policy := f.policyWith(bootstrapv1.KopsMaintenancePolicySpec{Paused: true})
	f.Eventually(func() result { return f.run("diff", "md/to") }).Should(exits(0))
	f.Expect(f.run("upgrade", "md/to", "--to", "1.34.0", "--dry-run")).To(exits(2,
		"Kubernetes: v1.33.4 -> v1.34.0", "what else comes with v1.34.0 is not known", "to-a: drain and nodeup", "^Held: +KopsMaintenancePolicy to is paused"))
	f.Expect(f.run("reboot", "md/to", "--dry-run")).To(exits(2, "to-a: drain and reboot", "no PodDisruptionBudget would block"))
	f.Expect(f.annotation(f.md, node.VersionAnnotation)).To(Equal("v1.33.4"))

	f.Expect(f.run("upgrade", "md/to", "--to", "1.34.0", "--id", "minor")).To(exits(0, `"minor" to v1.34.0 asked for`))
	f.until(f.md, bootstrapv1.RolloutVersionAnnotation, "v1.34.0")
	f.Expect(f.run("upgrade", "md/to", "--to", "v1.33.5")).To(exits(1, "unfinished and holds version v1.34.0"))
	f.Expect(f.run("upgrade", "md/to", "--to", "v1.34.0")).To(exits(0, `"minor" to v1.34.0 was asked for already`))
	f.change(policy, func() { policy.Spec.Paused = false })
	f.until(f.md, bootstrapv1.RolloutsAnnotation, "Completed")
	f.Expect(f.result(w, "minor")).To(And(HaveField("Action", bootstrapv1.ActionFull), HaveField("To.Version", "v1.34.0")))
	f.Expect(f.run("upgrade", "md/to", "--to", "v1.34.1", "--id", "minor")).To(exits(1, "was to version v1.34.0"))
	f.Expect(f.annotation(f.md, node.VersionAnnotation)).To(Equal("v1.34.0"))
}
